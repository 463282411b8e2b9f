"""What is said of a class that accuracy hides."""

import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.fixtures.cases import run, three, ward


def unit(seed, rows=1500, gap=1.2, share=0.08):
    return ward(seed, rows, gap, ill=np.random.default_rng(seed + 99).random(rows) < share)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    out = tmp_path_factory.mktemp("rare")
    return run(three(unit), unit(9, 4000), out=out), out


def test_the_scores_to_expect_are_near_the_truth(plain):
    result, truth = plain[0], unit(9, 4000).label == "ill"
    found, expected = result.predictions, result.summary["estimates"]
    real = {
        "auc": roc_auc_score(truth, found.probabilities[:, 0]),
        "recall": np.mean(found.labels[truth] == "ill"),
        "constant_accuracy": 1 - truth.mean(),
    }

    for name, value in real.items():
        assert expected[name]["low"] - 0.01 <= value <= expected[name]["high"] + 0.01
        assert expected[name]["value"] == pytest.approx(value, abs=0.05)


def test_sets_cover_each_class(plain):
    assert 0.85 < min(plain[0].summary["scores"]["class_coverage"].values()) < 0.96


def test_the_report_leads_with_recall(plain):
    first = (plain[1] / "report.html").read_text().partition("Did adapting help")[0]

    assert "Finds about" in first
    assert "always giving the commonest answer" in first
    assert "% right" not in first


def test_the_metric_moves_the_decision_and_no_probability(plain):
    config = {"auto.methods": (), "auto.metric": "balanced-accuracy"}

    result = run(three(unit), unit(9, 4000), config=config)

    np.testing.assert_array_equal(
        result.predictions.probabilities, plain[0].predictions.probabilities
    )
    assert result.summary["scores"]["recall"] > 0.6 > plain[0].summary["scores"]["recall"]
    assert result.summary["positive_share"] == pytest.approx(0.08, abs=0.02)


def test_a_model_that_predicts_one_class_says_so():
    summary = run(three(unit, gap=0.3), unit(9, gap=0.3)).summary

    assert "one_class" in summary["warning_kinds"]


def test_twenty_labels_leave_a_good_ranking_alone(plain):
    target = unit(9, 4000)
    rows = np.array(plain[0].summary["suggested_rows"][:20]) - 1

    after = run(three(unit), target, target_labels={i + 1: target.label[i] for i in rows})

    before, after = (
        roc_auc_score(np.delete(target.label == "ill", rows), np.delete(p, rows, axis=0)[:, 0])
        for p in (plain[0].predictions.probabilities, after.predictions.probabilities)
    )
    assert after > before - 0.003


def test_the_surgical_unit_is_described_truthfully(real_data, msda, tmp_path):
    target = real_data / "icu" / "surgical.csv"
    sources = [file for file in sorted(target.parent.glob("*.csv")) if file != target]
    words = ["--source", *sources, "--target", target, "--id-column", "patient", "--out", tmp_path]

    _, out, _ = msda("adapt", *words)

    summary = json.loads((tmp_path / "results.json").read_text())
    assert out.index("AUC") < out.index("Expected accuracy") < out.index("A constant guess")
    assert min(summary["scores"]["class_coverage"].values()) > 0.84
    expected = summary["estimates"]["auc"]
    assert expected["low"] < summary["scores"]["auc"] < expected["high"] < expected["low"] + 0.12
    assert "uncovered" not in summary["warning_kinds"]
