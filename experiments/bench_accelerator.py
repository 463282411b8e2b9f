"""Checks the default device against the CPU, and then times it beside the peers.

It needs no network or data, and each part is stopped in time to end within 8 minutes. A part whose
peer is not installed is left out: `pip install ".[peers]"` has them all. On a TPU the peers, other
than ott-jax, run on the host's processor.
"""

import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX would leave PyTorch no memory.

import functools
import importlib.util
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import msda_jax
from common import Study, parser, race

SECONDS, CLASSES = 450, 4
# Each script's peer, its target on a GPU, and how to read the peer's time over ours from its table.
PARTS = {
    "sliced": ("ott", 4, lambda t: t.ratio.min()),
    "transport": ("ot", 100, lambda t: t.ratio.min()),
    "step": ("torch", 3, lambda t: t.ms.filter(like="PyTorch").min() / t.ms["ours, tensorfloat32"]),
    "sinkhorn": ("ott", 3, lambda t: t.ratio[t.solver == "dense OTT"].iloc[-1]),
    "targets": ("msda_jax", 3, lambda t: t.ratio.min()),
}
MORE_FLAGS = {"targets": ["--methods", "smuda", "--targets", "8"]}  # So as to end in time.


def domains() -> tuple[Any, np.ndarray]:
    rng, y = np.random.default_rng(0), np.arange(200) % CLASSES
    centres = 2 * rng.normal(size=(CLASSES, 16))
    *sources, target = (
        centres[y] + rng.normal(size=(4, 200, 16)) + rng.normal(size=(4, 1, 16))
    ).astype("f")
    return msda_jax.stack_sources([(x, y) for x in sources]), target


def whole(method: Any, config: str | None, key: Any) -> Any:
    return method(key, *domains(), num_classes=CLASSES, config=config).probabilities


def differences() -> pd.DataFrame:
    sources, target = domains()
    x, y, key = sources.x[0], sources.y[0], np.zeros(2, np.uint32)

    def moved(x: Any) -> Any:
        cost = ((x[:, None] - target) ** 2).mean(axis=2)
        solved = msda_jax.class_regularized_ot(
            cost, y, num_classes=CLASSES, epsilon=0.5, eta=1.0, tolerance=1e-5
        )
        return (msda_jax.barycentric_map(solved.plan, target) ** 2).sum()

    def many(x: Any) -> Any:
        return jnp.vstack([x + i / 10 for i in range(12)])

    def in_blocks(x: Any) -> Any:
        options = {"num_classes": CLASSES, "epsilon": 8.0, "eta": 16.0, "block": 64}
        return msda_jax.class_regularized_map(x, y, target, **options)

    def adapted(x: Any) -> Any:
        return msda_jax.smuda(key, sources, x, num_classes=CLASSES, config="quick").probabilities

    checks = {
        "SWD's gradient": (1e-3, jax.grad(lambda x: msda_jax.sliced_wasserstein(key, x, target))),
        "Sinkhorn's plan": (1e-3, lambda x: msda_jax.sinkhorn(x, target).plan),
        "the divergence's gradient": (
            1e-2,
            jax.grad(lambda x: msda_jax.sinkhorn_divergence(x, target).value),
        ),
        "the streamed divergence's gradient": (
            1e-2,
            jax.grad(lambda x: msda_jax.sinkhorn_divergence(many(x), many(target)).value),
        ),
        "the streamed map": (1e-2, lambda x: msda_jax.sinkhorn_map(many(x), target).points),
        "class transport in blocks": (1e-2, lambda x: in_blocks(x).points),
        "SMUDA on many targets": (5e-2, lambda x: jax.vmap(adapted)(jnp.stack([x, target]))),
        "class transport's gradient": (1e-2, jax.grad(moved)),
        "GMM samples": (
            1e-3,
            lambda x: msda_jax.sample_gmm(key, msda_jax.fit_gmm(x, y, num_classes=CLASSES), 99)[0],
        ),
        "FedAvg": (1e-5, lambda x: msda_jax.fedavg([x, target], [1.0, 3.0])),
        "SMUDA": (5e-2, lambda _: whole(msda_jax.smuda, "quick", key)),
        "CMDA-OT": (5e-2, lambda _: whole(msda_jax.cmda_ot, "quick", key)),
    }
    rows = {}
    for name, (limit, check) in checks.items():
        program = jax.jit(check, keep_unused=True)
        own, cpu = (
            np.asarray(program(jax.device_put(x, d)))
            for d in (jax.devices()[0], jax.devices("cpu")[0])
        )
        gap = np.linalg.norm(own - cpu) / np.linalg.norm(cpu)
        rows[name] = {"relative difference": gap, "limit": limit, "agrees": bool(gap < limit)}
    return pd.DataFrame(rows).T.rename_axis("check")


def many_runs(counts: tuple[int, ...]) -> pd.DataFrame:
    config = "quick" if jax.default_backend() == "cpu" else None
    program = jax.jit(jax.vmap(functools.partial(whole, msda_jax.smuda, config)))
    first, later = race(
        [functools.partial(program, jax.random.split(jax.random.key(0), n)) for n in counts], 2
    )
    table = {"seconds": later, "times one run's": later / later[0], "compile s": first - later}
    return pd.DataFrame(table, pd.Index(counts, name="runs"))


def main() -> None:
    study, end, rows = Study(parser(__doc__)), time.monotonic() + SECONDS, {}
    study.table("checks", "Against the CPU", checks := differences(), ".2g")
    runs = many_runs((1, 4) if study.quick else (1, 16, 256))
    study.table(
        "runs", "Whole SMUDA under vmap. The target on a GPU: 256 runs in 16 times one", runs, ".3g"
    )
    for name, (peer, target, ratio) in PARTS.items():
        script, out = Path(__file__).with_name(f"bench_{name}.py"), study.out / name
        rows[name] = {"peer": peer, "GPU target": target, "least ratio": "peer not installed"}
        if importlib.util.find_spec(peer):
            command = [sys.executable, script, *sys.argv[1:], "--data", "", "--out", out]
            command += MORE_FLAGS.get(name, [])
            try:
                subprocess.run(command, check=True, timeout=max(end - time.monotonic(), 0))
                rows[name]["least ratio"] = round(
                    ratio(pd.read_csv(out / f"{name}.csv", index_col=0)), 1
                )
            except subprocess.TimeoutExpired:
                rows[name]["least ratio"] = "out of time"
    study.table(
        "accelerator", "The peer's time over ours", pd.DataFrame(rows).T.rename_axis("work"), ".3g"
    )
    sys.exit(0 if checks.agrees.all() else "This device disagrees with the CPU.")


if __name__ == "__main__":
    main()
