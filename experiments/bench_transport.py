"""Class-regularised transport against POT's `sinkhorn_l1l2_gl`, with default stopping rules.

On a GPU, POT runs on PyTorch on that GPU.
"""

import functools
import time
import warnings

import jax
import numpy as np
import ot
import pandas as pd
from scipy.special import xlogy

import msda_jax
from common import Rows, Study, parser, race

EPSILON, ETA = 0.01, 0.1  # On a cost whose maximum is 1.


def objective(plan: np.ndarray, cost: np.ndarray, labels: np.ndarray) -> float:
    plan = np.asarray(plan, float)
    norms = sum(np.linalg.norm(plan[labels == c], axis=0).sum() for c in np.unique(labels))
    return np.sum(plan * cost) + EPSILON * xlogy(plan, plan).sum() + ETA * norms


def pot_plan(cost: np.ndarray, labels: np.ndarray) -> np.ndarray:
    a, b = (np.full(size, 1 / size) for size in cost.shape)
    arrays = [a, labels, b, cost]
    if jax.default_backend() == "gpu":
        import torch

        arrays = [torch.as_tensor(array, device="cuda") for array in arrays]
    with warnings.catch_warnings(action="ignore"):
        return ot.backend.to_numpy(ot.da.sinkhorn_l1l2_gl(*arrays, EPSILON, ETA))


def measure(x: np.ndarray, names: np.ndarray, target: np.ndarray) -> Rows:
    classes, labels = np.unique(names, return_inverse=True)
    cost = ot.dist(x.astype(float), target.astype(float))
    cost /= cost.max()
    solve = functools.partial(
        msda_jax.class_regularized_ot,
        *jax.device_put((cost.astype("f"), labels.astype("i"))),
        num_classes=len(classes),
        epsilon=EPSILON,
        eta=ETA,
    )
    (first,), (own,) = race([solve], 5)
    start = time.perf_counter()
    theirs = pot_plan(cost, labels)
    peer, solved = time.perf_counter() - start, solve()
    row = {
        "size": f"{len(x)} x {len(target)}",
        "ours s": own,
        "POT s": peer,
        "ratio": peer / own,
        "compile s": max(first - own, 0),
        "objective, ours - POT": objective(solved.plan, cost, labels)
        - objective(theirs, cost, labels),
        "marginal error": float(solved.marginal_error),
        "POT's marginal error": sum(
            np.abs(theirs.sum(axis) - 1 / cost.shape[1 - axis]).sum() for axis in (0, 1)
        ),
        "converged": bool(solved.converged),
    }
    return [row]


def main() -> None:
    study, rng = Study(parser(__doc__)), np.random.default_rng(0)
    cases = {}
    for size in [100] if study.quick else [500, 1000, 4000]:
        labels, centres = np.arange(size) % 10, rng.normal(size=(10, 32))
        x, target = centres[labels] + rng.normal(size=(2, size, 32))
        cases[f"synthetic {size}"] = (x, labels, target + 0.5)
    for data, domains in (study.data_sets() if study.args.data else {}).items():
        source, target = sorted(domains, key=lambda domain: -len(domain.x))[:2]
        cases[data] = (source.x[:4000], source.y[:4000], target.x[:4000])
    rows = {name: study.part(name, functools.partial(measure, *c)) for name, c in cases.items()}
    table = pd.concat(rows).droplevel(1).rename_axis("cost")
    study.table("transport", f"Epsilon {EPSILON}, eta {ETA}", table, ".3g")


if __name__ == "__main__":
    main()
