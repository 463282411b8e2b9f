"""Class-regularised transport against POT's `sinkhorn_l1l2_gl`, in float64 and float32.

Ours is float32. `ratio` is against POT's faster precision, with both default stopping rules. The
equal-accuracy ratio tightens our tolerance until our marginal error is no more than that of POT's
float32, or down to 1e-5, which is about all that float32 holds.

On a CPU the two take three turns, and each keeps its best, since other load comes in spells.

On a GPU, POT runs on PyTorch on that GPU.
"""

import functools
import math
import time
import warnings
from collections import defaultdict

import jax
import numpy as np
import ot
import pandas as pd
from scipy.special import xlogy

import msda_jax
from common import Rows, Study, parser, race, seconds

EPSILON, ETA = 0.01, 0.1  # On a cost whose maximum is 1.
REPEATS = 9  # The first few calls also wait for fresh pages of memory.


def objective(plan: np.ndarray, cost: np.ndarray, labels: np.ndarray) -> float:
    plan = np.asarray(plan, float)
    norms = sum(np.linalg.norm(plan[labels == c], axis=0).sum() for c in np.unique(labels))
    return np.sum(plan * cost) + EPSILON * xlogy(plan, plan).sum() + ETA * norms


def pot_plan(cost: np.ndarray, labels: np.ndarray) -> np.ndarray:
    a, b = (np.full(size, 1 / size, cost.dtype) for size in cost.shape)
    arrays = [a, labels, b, cost]
    if jax.default_backend() == "gpu":
        import torch

        arrays = [torch.as_tensor(array, device="cuda") for array in arrays]
    with warnings.catch_warnings(action="ignore"):
        return ot.backend.to_numpy(ot.da.sinkhorn_l1l2_gl(*arrays, EPSILON, ETA))


def measure(x: np.ndarray, names: np.ndarray, target: np.ndarray, turns: int = 1) -> Rows:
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
    first, solved, plans = seconds(solve), solve(), {}
    best: dict[str, float] = defaultdict(lambda: math.inf)
    for _ in range(turns):
        for dtype in ("float64", "float32"):
            start = time.perf_counter()
            plans[dtype] = pot_plan(cost.astype(dtype), labels)
            best[dtype] = min(best[dtype], time.perf_counter() - start)
        errors = {
            dtype: sum(np.abs(plan.sum(axis) - 1 / cost.shape[1 - axis]).sum() for axis in (0, 1))
            for dtype, plan in plans.items()
        }
        tolerance = float(np.clip(np.nan_to_num(errors["float32"], nan=1), 1e-5, 1e-3))
        medians = race([solve, functools.partial(solve, tolerance=tolerance)], REPEATS)[1]
        for name, median in zip(("own", "exact"), medians, strict=True):
            best[name] = min(best[name], median)
    own, exact = best.pop("own"), best.pop("exact")
    row = {
        "size": f"{len(x)} x {len(target)}",
        "ours s": own,
        **{f"POT {dtype} s": value for dtype, value in best.items()},
        "ratio": min(best.values()) / own,
        "equal-accuracy ratio": min(best.values()) / exact,
        "compile s": max(first - own, 0),
        **{
            f"objective, ours - POT {dtype}": objective(solved.plan, cost, labels)
            - objective(plan, cost, labels)
            for dtype, plan in plans.items()
        },
        "marginal error": float(solved.marginal_error),
        **{f"POT {dtype} marginal error": float(error) for dtype, error in errors.items()},
        "converged": bool(solved.converged),
    }
    return [row]


def main() -> None:
    study, rng = Study(parser(__doc__)), np.random.default_rng(0)
    cases = {}
    for size in (
        [100] if study.quick else [1000] if jax.default_backend() == "cpu" else [1000, 4000]
    ):
        labels, centres = np.arange(size) % 10, rng.normal(size=(10, 32))
        x, target = centres[labels] + rng.normal(size=(2, size, 32))
        cases[f"synthetic {size}"] = (x, labels, target + 0.5)
    for data, domains in (study.data_sets() if study.args.data else {}).items():
        source, target = sorted(domains, key=lambda domain: -len(domain.x))[:2]
        cases[data] = (source.x[:4000], source.y[:4000], target.x[:4000])
    turns = 3 if jax.default_backend() == "cpu" and not study.quick else 1
    rows = {
        name: study.part(name, functools.partial(measure, *c, turns)) for name, c in cases.items()
    }
    table = pd.concat(rows).droplevel(1).rename_axis("cost")
    study.table("transport", f"Epsilon {EPSILON}, eta {ETA}", table, ".3g")


if __name__ == "__main__":
    main()
