import numpy as np
import pytest

import msda_jax
from tests.fixtures import toy

SOURCES = [toy.amounts(name, seed) for seed, name in enumerate("ab")]
TARGET = toy.amounts("target", 9, shift=2)
TRUTH = TARGET.y.astype(float)


@pytest.mark.parametrize("method", ["smuda", "cmda-ot", "auto"])
def test_adapting_undoes_a_shift_and_the_run_resumes_and_predicts(method, msda, tmp_path):
    sources = [toy.amounts(name, seed, shift=seed - 1) for seed, name in enumerate("abc")]
    words = ["--source", *(toy.write(tmp_path, s) for s in sources), "--method", method]
    words += ["--target", toy.write(tmp_path, TARGET), "--out", run := tmp_path / "run"]
    status, out, errors = msda("adapt", *words)
    assert status == 0, errors
    results, rows = toy.results(run), toy.table(run / "predictions.csv")
    found = np.array([float(row["prediction"]) for row in rows])
    assert results["rmse"] == pytest.approx(np.sqrt(np.mean((found - TRUTH) ** 2)), rel=1e-4)
    assert results["rmse"] < 15 < 25 < results["unadapted_rmse"]
    assert (results["task"], results["accuracy"]) == ("regression", None)
    assert "200 rows, regression" in out
    assert f"{results['rmse']:.4g}" in (run / "report.html").read_text()
    assert "Phases: 0 computed" in msda("adapt", *words)[1]
    assert msda("predict", run, tmp_path / "target.csv", "--out", tmp_path / "new.csv")[0] == 0
    assert toy.table(tmp_path / "new.csv") == rows


def test_bundles_match_rows_and_target_labels_change_nothing(tmp_path):
    for source in SOURCES:
        msda_jax.export(source, tmp_path / f"{source.name}.msda", config="quick")
    bundles = sorted(tmp_path.iterdir())
    found = toy.adapt(bundles, toy.changed(TARGET, y=None)).predictions.labels
    np.testing.assert_array_equal(found, toy.adapt(bundles, TARGET).predictions.labels)
    from_rows = toy.adapt(SOURCES, TARGET).predictions.labels
    np.testing.assert_allclose(found, from_rows, atol=1e-3)
    with pytest.raises(msda_jax.InputError, match="bundle is for regression"):
        toy.adapt(sorted(tmp_path.iterdir()), TARGET, task="classification")


def test_whole_numbers_in_order_are_quantities_with_a_warning():
    counts = [toy.changed(s, y=s.y.astype(float) // 10) for s in SOURCES]
    summary = toy.adapt(counts, TARGET.x, "source-only").summary
    assert summary["task"] == "regression"
    assert any("--task classification" in warning for warning in summary["warnings"])
    assert toy.adapt(counts, TARGET.x, "source-only", task="classification").summary["classes"]


def test_what_regression_cannot_take_is_named():
    with pytest.raises(msda_jax.InputError, match="decision does not do regression"):
        toy.adapt(SOURCES, TARGET, "decision")
    with pytest.raises(msda_jax.InputError, match="a: row 2: the label 'lots'"):
        toy.adapt([toy.changed(SOURCES[0], y=[1.5, "lots", *SOURCES[0].y[2:]])], TARGET)


def test_a_sweep_reports_errors():
    (row,) = msda_jax.sweep(SOURCES, TARGET, methods="smuda", config="quick")
    assert row["rmse"] == pytest.approx(toy.adapt(SOURCES, TARGET).summary["rmse"])


def test_the_estimator(tmp_path):
    x, y = np.r_[SOURCES[0].x, TARGET.x], np.r_[SOURCES[0].y.astype(float), TRUTH * np.nan]
    fitted = msda_jax.MSDARegressor("smuda").fit(x, y, sample_domain=np.repeat([1, -1], 200))
    fitted.save(tmp_path / "model.msda")
    assert msda_jax.MSDARegressor.load(tmp_path / "model.msda").score(TARGET.x, TRUTH) > 0.85
    with pytest.raises(msda_jax.InputError, match="not for classification"):
        msda_jax.MSDAClassifier.load(tmp_path / "model.msda")


def test_a_source_is_weighted_by_its_nearness_to_the_target():
    sources = [toy.amounts(name, seed) for seed, name in enumerate("ab")]
    summary = toy.adapt(sources, toy.amounts("t", 9), "source-only").summary
    nearness = np.array([1 / summary["sources"][name]["target_to_gmm_before"] for name in "ab"])
    assert abs(nearness[0] / nearness[1] - 1) > 0.01
    np.testing.assert_allclose(list(summary["weights"].values()), nearness / nearness.sum(), 1e-4)


def test_smuda_takes_sources_with_different_counts_of_quantile_groups():
    small, large = toy.amounts("small", 0, rows=100), toy.amounts("large", 1, rows=300)
    target = toy.amounts("target", 2)
    both = toy.adapt([small, large], target).summary["sources"]
    alone = toy.adapt([small], target).summary["sources"]
    assert both["small"]["target_to_gmm_after"] == alone["small"]["target_to_gmm_after"]
