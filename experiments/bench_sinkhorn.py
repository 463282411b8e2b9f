"""The Sinkhorn divergence's value and gradient, beside dense OTT, GeomLoss and POT.

Then one gradient at a size that needs tiles, what a warm start saves, and what blocks cost in
class-regularised transport. GeomLoss and POT need PyTorch, and are left out without it.
"""

import functools
import importlib.util
import resource
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from ott.geometry.pointcloud import PointCloud
from ott.tools.sinkhorn_divergence import sinkhorn_divergence

import msda_jax
from common import Study, parser, race, seconds

WIDTH = 64
CLASSES = 10
SHARE = 0.05  # Epsilon over the mean cost, as by default.


def clouds(count: int, apart: float = 0.0) -> tuple[np.ndarray, np.ndarray, float]:
    """Returns two sets, whose classes lie so far `apart`, and their epsilon."""
    rng = np.random.default_rng(0)
    centres = apart * rng.normal(size=(CLASSES, WIDTH)).astype("f")
    x, y = (
        centres[np.arange(count) % CLASSES] + spread * rng.standard_normal((count, WIDTH), "f")
        for spread in (1.0, 1.2)
    )
    return x, y + 0.1, SHARE * float(x.var(axis=0).sum() + y.var(axis=0).sum())


def ours(epsilon: float, tolerance: float = 1e-3) -> Any:
    def value(x: Any, y: Any) -> Any:
        return msda_jax.sinkhorn_divergence(x, y, epsilon=epsilon, tolerance=tolerance)

    return jax.jit(jax.grad(value, has_aux=True))


def entries(x: np.ndarray, y: np.ndarray, epsilon: float) -> Iterator[tuple[str, Callable]]:
    def dense(x: Any, y: Any) -> Any:
        options = {"epsilon": epsilon, "solve_kwargs": {"threshold": 1e-3}}
        return sinkhorn_divergence(PointCloud, x, y, **options)[0]

    program = ours(epsilon)
    yield "ours", lambda: program(x, y)[0]
    yield "dense OTT", functools.partial(jax.jit(jax.grad(dense)), x, y)
    if not all(map(importlib.util.find_spec, ("torch", "geomloss"))):
        return
    import geomloss
    import ot
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"

    def gradient(loss: Callable) -> np.ndarray:
        moved = torch.tensor(x, device=device, requires_grad=True)
        loss(moved, torch.tensor(y, device=device)).backward()
        return moved.grad.cpu().numpy()

    def pot(x: Any, y: Any) -> Any:
        # POT's threshold is on the L2 error, which is this much for an even L1 error of 1e-3.
        options = {"reg": epsilon, "tol": 1e-3 / len(x) ** 0.5, "grad": "envelope"}
        across, *within = (ot.solve_sample(*p, **options).value for p in ((x, y), (x, x), (y, y)))
        return across - sum(within) / 2

    halved = geomloss.SamplesLoss(blur=(epsilon / 2) ** 0.5, backend="tensorized")
    yield "GeomLoss", functools.partial(gradient, lambda x, y: 2 * halved(x, y))
    yield "POT", functools.partial(gradient, pot)


def against_peers(count: int, apart: float) -> Iterator[dict[str, Any]]:
    x, y, epsilon = clouds(count, apart)
    exact = np.asarray(ours(epsilon, 1e-5)(x, y)[0])
    found = {}

    def kept(name: str, work: Callable) -> Any:
        found[name] = np.asarray(work())

    works = {name: functools.partial(kept, name, work) for name, work in entries(x, y, epsilon)}
    first, later = race(list(works.values()), 15 if count < 1000 else 1)
    for name, start, time in zip(works, first, later, strict=True):
        yield {
            "case": f"{count} {'in classes' if apart else 'Gaussian'}",
            "solver": name,
            "seconds": time,
            "ratio": time / later[0],
            "gradient error": np.linalg.norm(found[name] - exact) / np.linalg.norm(exact),
            "compile s": max(start - time, 0),
        }


def alone(count: int) -> dict[str, Any]:
    x, y, epsilon = clouds(count)
    program = ours(epsilon).lower(x, y).compile()
    results = []
    time = seconds(lambda: results.append(jax.device_get(program(x, y))))
    return {
        "seconds": time,
        "converged": bool(results[0][1]),
        "working MB": program.memory_analysis().temp_size_in_bytes / 2**20,
        "process's peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10,
    }


def warm_starts(count: int) -> dict[str, float]:
    """Twenty steps of a gradient flow, at a fifth of the default epsilon."""
    x, y, epsilon = clouds(count, 0.5)

    def step(warm: bool, state: Any, _: None) -> Any:
        def value(x: Any) -> Any:
            found, start = msda_jax.warm_divergence(state[1] * warm, x, y, epsilon=epsilon / 5)
            return found.value, start

        gradient, start = jax.grad(value, has_aux=True)(state[0])
        return (state[0] - 0.005 * count * gradient, start), None

    def flow(warm: bool, x: Any) -> Any:
        state = (x, np.zeros(3 * count, "f"))
        return jax.lax.scan(functools.partial(step, warm), state, length=20)[0][0]

    flows = [functools.partial(jax.jit(flow, static_argnums=0), warm, x) for warm in (False, True)]
    return dict(zip(("cold", "warm"), race(flows, 1)[1], strict=True))


def blocks(count: int) -> Iterator[dict[str, Any]]:
    x, y, epsilon = clouds(count, 0.5)
    labels = np.arange(count) % CLASSES
    options = {"num_classes": CLASSES, "epsilon": epsilon, "eta": 10 * epsilon}
    centres = np.array([y[labels == c].mean(axis=0) for c in range(CLASSES)])
    maps = [
        msda_jax.class_regularized_map(x, labels, y, block=count // k, **options) for k in (1, 2, 8)
    ]
    for found in maps:
        nearest = ((found.points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        gap = np.linalg.norm(found.points - maps[0].points) / np.linalg.norm(maps[0].points - x)
        yield {
            "blocks": int(found.blocks),
            "gap over move": gap,
            "own class": np.mean(nearest == labels),
        }


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--largest", type=int, default=100_000, help="default: %(default)s")
    study = Study(flags)
    largest, middle = (2000, 1200) if study.quick else (study.args.largest, 8192)
    table = pd.DataFrame([alone(largest)], pd.Index([largest], name="points"))
    study.table("largest", "One gradient, before any peer has taken memory", table, ".4g")
    cases = [(465, 0.0), (465, 1.0), (middle, 0.0)]
    table = pd.DataFrame(row for case in cases for row in against_peers(*case))
    study.table("sinkhorn", "Against the peers", table.set_index(["case", "solver"]), ".3g")
    table = pd.DataFrame([warm_starts(465)], pd.Index([465], name="points"))
    study.table("warm", "Seconds for a flow", table, ".3g")
    table = pd.DataFrame(blocks(middle // 2)).set_index("blocks")
    study.table("blocks", "Class-regularised transport in blocks", table, ".3g")


if __name__ == "__main__":
    main()
