"""One scorer serves every command."""

import numpy as np
import pytest

import msda_jax
from tests.fixtures import toy
from tests.fixtures.cases import line, ward


def weighted(seed):
    return ward(seed).assign(n=lambda f: np.where((f.u > 0.5) == (f.label == "ill"), 1, 9))


def coded(seed):
    return line(seed).assign(label=lambda f: f.label.where(f.index % 50 > 0, -9999))


@pytest.mark.parametrize(("make", "column"), [(weighted, "n"), (coded, None)])
def test_adapt_sweep_and_benchmark_score_alike(make, column, msda, tmp_path):
    (folder := tmp_path / "set").mkdir()
    *sources, target = paths = [folder / f"{name}.csv" for name in "abct"]
    for seed, path in enumerate(paths):
        make(seed).to_csv(path, index=False)
    given = {"config": toy.config(auto__methods=())}
    given["options"] = msda_jax.ReadOptions(weight_column=column)
    words = ["--method", "auto", "--config", "quick", "--set", "auto.methods="]
    words += ["--weight-column", column] * bool(column)

    score = msda_jax.adapt(sources, target, **given).summary["accuracy" if column else "rmse"]
    (swept,) = msda_jax.sweep(sources, target, methods="auto", **given)
    assert msda("benchmark", folder, *words, "--out", tmp_path / "out")[0] == 0

    rows = {r["method"]: r for r in toy.table(tmp_path / "out/benchmark.csv") if r["target"] == "t"}
    assert float(rows["auto"]["score"]) == pytest.approx(score, rel=1e-3)
    assert swept["score"] == pytest.approx(score)
    assert column or float(rows["pooled ridge"]["score"]) < 0.35
