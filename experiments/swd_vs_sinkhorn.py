"""Sliced Wasserstein against the Sinkhorn divergence: cost, gradient noise and accuracy.

To run it on your own data, pass --data a folder with one labelled file for each domain.
"""

import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import msda_jax
from common import Rows, Study, parser, race
from msda_jax import Domain

BASE = {"batch": 256, "dimension": 32, "projections": 48, "epsilon": 0.1}
AXES = {
    "batch": [64, 256, 1024, 4096],
    "dimension": [8, 32, 256, 1024],
    "projections": [8, 48, 200, 1000],
    "epsilon": [1.0, 0.1, 0.03, 0.01],
}
# The same budget for both: two values of its own setting by two of the discrepancy's weight.
TUNING = {
    "swd": [{"adapt.projections": count} for count in (16, 128)],
    "sinkhorn": [{"adapt.sinkhorn_epsilon": epsilon} for epsilon in (0.05, 0.3)],
}
WEIGHTS = (0.3, 1.0)


def gradients(point: dict[str, Any]) -> dict[str, Callable[..., Any]]:
    """Returns jitted (key, x, y) -> ((value, converged), gradient in x) for each discrepancy."""

    def sliced(key: Any, x: Any, y: Any) -> Any:
        return msda_jax.sliced_wasserstein(key, x, y, num_projections=point["projections"]), True

    def sinkhorn(key: Any, x: Any, y: Any) -> Any:
        return msda_jax.sinkhorn_divergence(x, y, relative_epsilon=point["epsilon"], tolerance=1e-2)

    both = {"swd": sliced, "sinkhorn": sinkhorn}
    return {n: jax.jit(jax.value_and_grad(f, 1, has_aux=True)) for n, f in both.items()}


def clouds(point: dict[str, Any], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draws from two ten-class mixtures whose classes lie a little apart."""
    count, width = point["batch"], point["dimension"]
    centres, moves = np.random.default_rng(0).normal(size=(2, 10, width))
    rng, classes = np.random.default_rng([1, seed]), np.arange(count) % 10
    x, y = centres[classes] + 0.5 * rng.normal(size=(2, count, width))
    return (x + 0.3 * moves[classes]).astype("f"), y.astype("f")


def kernel_rows(axis: str, options: list[Any]) -> Rows:
    rows = []
    for value in options:
        point = BASE | {axis: value}
        x, y = map(jax.device_put, clouds(point, 0))
        for name, function in gradients(point).items():
            if (axis, name) in {("projections", "sinkhorn"), ("epsilon", "swd")}:
                continue
            start = time.perf_counter()
            program = function.lower(key := jax.random.key(0), x, y).compile()
            row = {axis: value, "discrepancy": name, "compile s": time.perf_counter() - start}
            _, (taken,) = race([functools.partial(program, key, x, y)], 3)
            # Noise comes from the directions and from the reference batch, as in training.
            draws = [program(jax.random.key(i), x, clouds(point, i)[1]) for i in range(1, 7)]
            grads = np.array([grad for _, grad in draws])
            variance = grads.var(axis=0, ddof=1).sum()
            signal = np.sum(grads.mean(axis=0) ** 2) - variance / len(grads)
            row |= {
                "ms": 1e3 * taken,
                "working MB": program.memory_analysis().temp_size_in_bytes / 2**20,
                "noise / signal": np.sqrt(variance / max(signal, 1e-30)),
                "converged": all(bool(converged) for (_, converged), _ in draws),
            }
            rows.append(row)
    return rows


def accuracy_rows(study: Study, domains: list[Domain], seed: int) -> Rows:
    """Times adaptation alone: the sources are exported first, and each program is warmed up."""
    target, *sources = domains
    steps = study.config.adapt.steps
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        bundles = [Path(folder, f"{source.name}.msda") for source in sources]
        for source, bundle in zip(sources, bundles, strict=True):
            msda_jax.export(source, bundle, config=study.config, seed=seed, small="keep")

        def run(changes: dict[str, Any], steps: int) -> dict[str, Any]:
            config = msda_jax.load_config(study.config, changes | {"adapt.steps": steps})
            start = time.perf_counter()
            result = msda_jax.adapt(bundles, target, method="smuda", config=config, seed=seed)
            taken, accuracy = time.perf_counter() - start, 100 * result.summary["accuracy"]
            return {"steps": steps, "seconds": taken, "accuracy": accuracy}

        for name, own in TUNING.items():
            settings = [
                setting | {"adapt.discrepancy": name, "adapt.discrepancy_weight": weight}
                for setting in own[: 1 if study.quick else None]
                for weight in WEIGHTS
            ]
            for setting in settings[:: len(WEIGHTS)]:
                run(setting, 1)
            for setting in settings:
                label = ", ".join(f"{k[6:]} {v}" for k, v in setting.items() if v != name)
                tried = [run(setting, count) for count in (max(steps // 5, 1), steps)]
                rows += [{"discrepancy": name, "setting": label, **row} for row in tried]
    return rows


def main() -> None:
    study = Study(parser(__doc__))
    sets = study.data_sets(4)
    for axis, options in AXES.items():
        options = options[1:2] if study.quick else options
        rows = study.part(axis, functools.partial(kernel_rows, axis, options))
        table = rows.set_index([axis, "discrepancy"])
        study.table(axis, f"Value and gradient by {axis}, from {BASE}", table, ".3g")
        panels = {c: table[c].unstack() for c in ("ms", "working MB", "noise / signal")}
        study.lines(axis, panels, loglog=True)

    study.cache_compilation()
    rows = pd.concat(
        study.part(
            f"{data}-{seed}", functools.partial(accuracy_rows, study, own, seed), own
        ).assign(set=data)
        for data, own in sets.items()
        for seed in study.seeds
    )
    means = rows.groupby(["set", "discrepancy", "setting", "steps"], sort=False).mean()
    study.table("accuracy", "SMUDA on each set's first domain, every setting", means)
    final = means.xs(rows.steps.max(), level="steps")
    best = final.loc[final.groupby(["set", "discrepancy"], sort=False).accuracy.idxmax()]
    study.table("best", "Each discrepancy's best setting, chosen with target labels", best)
    panels = {
        data: own.pivot_table("accuracy", "seconds", "discrepancy")
        for data, own in means.reset_index().groupby("set", sort=False)
    }
    study.lines("accuracy", panels, linestyle="", marker="o", ylabel="accuracy, %")


if __name__ == "__main__":
    main()
