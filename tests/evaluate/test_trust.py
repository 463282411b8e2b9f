"""The estimate, the sets, a few labels, and drift."""

import functools
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import msda_jax
from msda_jax.core.problem import Given, Target
from msda_jax.evaluate.calibration import Evidence, fit_calibration
from msda_jax.evaluate.few_labels import fit_correction
from msda_jax.evaluate.rehearsal import FoldResult, Rehearsal
from msda_jax.model.parts import applied
from tests.fixtures import toy

ALONE = {"preset": "quick", "auto.methods": ()}


def overlapping(name, seed, rows=800, gap=1.0):
    """The best possible accuracy is Phi(gap), and P(1 | x) is a known sigmoid."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows)
    return msda_jax.Domain(name, rng.normal(size=(rows, 3)) + np.outer(2 * y - 1, [gap, 0, 0]), y)


@functools.cache
def fitted():
    sources = [overlapping(name, i) for i, name in enumerate("abc")]
    return toy.adapt(sources, overlapping("t", 9, 2000), "auto", config=ALONE)


def test_the_estimate_finds_the_bayes_rate_and_follows_each_batch():
    estimate = fitted().summary["estimate"]
    assert estimate["low"] < norm.cdf(1) < estimate["high"] < estimate["low"] + 0.15
    assert estimate["value"] == pytest.approx(fitted().summary["accuracy"], abs=0.03)
    x = overlapping("new", 10).x
    easy = fitted().model.predict(x[abs(x[:, 0]) > 1]).estimate
    assert easy.value > estimate["value"] + 0.07


def test_probabilities_are_calibrated():
    truth = 1 / (1 + np.exp(-2 * overlapping("t", 9, 2000).x[:, 0]))
    assert abs(fitted().predictions.probabilities[:, 1] - truth).mean() < 0.04
    assert fitted().summary["scores"]["calibration_error"] < 0.04


@pytest.mark.parametrize("coverage", [0.9, 0.98])
def test_sets_cover_as_asked(coverage):
    new = overlapping("new", 11, 3000)
    sets = fitted().model.predict(new, coverage=coverage).sets
    assert sets[np.arange(3000), new.y.astype(int)].mean() == pytest.approx(coverage, abs=0.02)


def test_a_target_harder_than_every_source_gets_larger_sets():
    rng = np.random.default_rng(0)

    def calibrated(gap):
        """Exact probabilities, and labels drawn from them."""
        y = rng.integers(2, size=4000)
        p = 1 / (1 + np.exp(-2 * gap * (rng.normal(size=4000) + gap * (2 * y - 1))))
        return np.c_[1 - p, p], y

    folds = tuple(
        FoldResult(Target(name, p), y, p, p) for name in "abc" for p, y in [calibrated(2)]
    )
    rehearsal = Rehearsal("accuracy", folds, 0.0, 1.0, 0.0, "pooled")
    target = Target("t", rng.normal(size=(4000, 2)))
    for gap, covered in ((2, norm.cdf(2)), (0.6, 0.9)):
        p, y = calibrated(gap)
        found = fit_calibration(target, p, Evidence(rehearsal))
        p = applied(found.parts, p, target)
        assert found.decision.sets(p)[range(4000), y].mean() == pytest.approx(covered, abs=0.03)
        estimate = found.estimator(p)
        assert estimate.low < norm.cdf(gap) < estimate.high


def test_a_target_harder_than_every_source_gets_a_wider_range():
    sources, widths = [overlapping(name, i, gap=2) for i, name in enumerate("abc")], []
    for gap in (2, 0.6):
        summary = toy.adapt(sources, overlapping("t", 9, gap=gap), "auto", config=ALONE).summary
        estimate = summary["estimate"]
        assert estimate["low"] < summary["accuracy"] < estimate["high"]
        widths.append(estimate["high"] - estimate["low"])
    assert widths[1] > 3 * widths[0]


def test_intervals_and_the_expected_error():
    sources = [toy.amounts(name, seed) for seed, name in enumerate("abc")]
    result = toy.adapt(sources, toy.amounts("t", 9, rows=1000), "auto", coverage=0.8)
    assert result.summary["estimate"]["value"] == pytest.approx(3, rel=0.15)
    assert np.ptp(result.predictions.intervals[0]) == pytest.approx(2 * 3 * norm.ppf(0.9), rel=0.15)
    assert result.summary["scores"]["coverage"] == pytest.approx(0.8, abs=0.06)


def test_without_a_rehearsal_the_range_is_wide_and_says_why():
    estimate = toy.adapt(toy.sources(), toy.target(), "source-only").summary["estimate"]
    assert estimate["value"] - estimate["low"] > 0.15
    assert "no rehearsal" in estimate["basis"]


def test_only_a_drifted_batch_is_warned_of():
    x = overlapping("new", 12).x
    with warnings.catch_warnings(action="error"):
        for rows in (1, 5, 40, 800):
            fitted().model.predict(x[:rows])
    for changed in (x + np.array([0, 2, 0]), x * [1, 5, 1]):
        with pytest.warns(UserWarning, match="drifted.*'2'"):
            fitted().model.predict(changed)


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_labelled_row_is_judged_by_the_model_without_its_label(outputs):
    rng = np.random.default_rng(0)
    target, p = Target("t", rng.normal(size=(50, 4))), rng.dirichlet(np.ones(3), 50)[:, :outputs]
    given = Given(np.arange(8), rng.integers(3, size=8))
    without, _ = fit_correction(target, p, Given(given.rows[1:], given.truth[1:]))
    np.testing.assert_allclose(
        fit_correction(target, p, given)[1][0], applied([without], p, target)[0], atol=1e-6
    )


@pytest.fixture
def sheet(msda, tmp_path):
    """A run whose target has two classes swapped, which only labels can reveal."""
    for domain in toy.sources():
        toy.write(tmp_path, domain)
    target = toy.target()
    truth = np.array([{"cat": "dog", "dog": "cat"}.get(y, y) for y in target.y])
    frame = pd.DataFrame(target.x, columns=target.features).assign(
        label=truth, key=[f"{i:03}" for i in range(90)]
    )
    frame.to_csv(tmp_path / "t.csv", index=False)
    words = [
        "adapt",
        "--source",
        *tmp_path.glob("site*"),
        "--target",
        tmp_path / "t.csv",
        "--id-column",
        "key",
    ]
    words += ["--config", "quick", "--out", tmp_path / "run"]
    assert msda(*words)[0] == 0
    assert msda("suggest", tmp_path / "run", "--count", 24, "--out", tmp_path / "s.csv")[0] == 0
    filled = pd.read_csv(tmp_path / "s.csv", dtype={"key": str})
    assert list(filled) == ["row", "key", "label"]
    assert filled.label.isna().all()
    return words, filled.assign(label=truth[filled.row - 1])


def test_labels_mend_the_model_however_the_sheet_was_saved(sheet, msda, tmp_path):
    (words, filled), run = sheet, tmp_path / "run"
    assert toy.results(run)["accuracy"] < 0.4
    half = filled.assign(label=filled.label.where(filled.index < 18))
    half.to_csv(tmp_path / "plain.csv", index=False)
    loud = half.assign(label=half.label.str.upper(), key=half.key.astype(int)).rename(
        columns=str.title
    )
    (tmp_path / "saved.csv").write_text(
        "To label;;\n;;\n" + loud.to_csv(sep=";", index=False), "utf-16"
    )
    half.drop(columns="row").to_excel(tmp_path / "ids.xlsx", index=False)
    found = []
    for name in ("plain.csv", "saved.csv", "ids.xlsx"):
        status, _, errors = msda(*words, "--target-labels", tmp_path / name)
        assert status == 0, errors
        found.append(toy.table(run / "predictions.csv"))
    results = toy.results(run)
    assert found[0] == found[1] == found[2]
    assert list(found[0][0]) == [
        "key",
        "prediction",
        "confidence",
        "p_cat",
        "p_dog",
        "p_owl",
        "set",
        "row",
        "novelty",
    ]
    assert results["accuracy"] > 0.7
    assert results["scores"]["labelled_rows"] == 90 - 18
    assert results["phases"]["computed"] == 0
    assert "18 target labels" in results["estimate"]["basis"]
    assert msda("suggest", run, "--count", 500, "--out", tmp_path / "next.csv")[0] == 0
    assert sorted([*pd.read_csv(tmp_path / "next.csv").row, *half.row[:18]]) == list(range(1, 91))
    assert "no record of writing it" in msda("suggest", run, "--out", tmp_path / "plain.csv")[2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("row,label\n3,\n", "no label is filled"),
        ("row,label\n3,cta\n", "row 2: the label 'cta'"),
        ("row,label\n0,cat\n", "from 1 to 90"),
        ("row,label\n3,cat\n3,dog\n", "another label"),
        ("row,key,label\n3,7,cat\n", "made for other rows"),
        ("line,label\n3,cat\n", "needs a column row"),
    ],
)
def test_a_bad_sheet_is_named(text, message, tmp_path):
    (tmp_path / "s.csv").write_text(text)
    target = msda_jax.Domain("t", toy.target().x, ids={"key": np.arange(90)})
    with pytest.raises(msda_jax.InputError, match=message):
        toy.adapt(toy.sources(), target, "auto", target_labels=tmp_path / "s.csv")


def test_labels_remove_a_sites_offset_and_narrow_the_estimate():
    sources, target = [toy.amounts(n, s) for s, n in enumerate("abc")], toy.amounts("t", 9)
    target = toy.changed(target, y=target.y.astype(float) + 25)
    summary = toy.adapt(
        sources, target, "auto", target_labels=dict(enumerate(target.y[:20], start=1))
    ).summary
    assert summary["rmse"] < 6 < 20 < summary["unadapted_rmse"]
    assert summary["estimate"]["high"] < 8
