import numpy as np
import pytest
from sklearn import metrics
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression

import msda_jax
from msda_jax.core.problem import Source
from msda_jax.core.release import Release
from msda_jax.evaluate.metrics import measure
from msda_jax.methods.auto.learners import Effort, Labelled, fit_forest, fit_linear
from msda_jax.model.learners import Forest
from msda_jax.sites.moments import drawn_source, fit_moments
from tests.fixtures import toy

TEN = tuple("0123456789")


def shifted():
    """Every domain has a large offset of its own, which only adapting removes."""
    return toy.sources(shift=4), toy.target(shift=4)


def test_the_stored_forest_is_scikit_learns():
    rng = np.random.default_rng(0)
    z, new = rng.normal(size=(2, 200, 5)).astype("f")
    y = (z[:, 0] > 0) + 2 * (z[:, 1] > 0.5)
    forest = fit_forest([Labelled(z, y, np.ones(200))], 4, Effort(200, 200, 7), 3, Release(1))
    theirs = ExtraTreesClassifier(7, min_samples_leaf=2, random_state=3).fit(z, y)
    np.testing.assert_allclose(forest(new), theirs.predict_proba(new), atol=1e-6)


def test_the_metrics_are_scikit_learns():
    rng = np.random.default_rng(0)
    p, y = rng.multinomial(5, [0.5, 0.3, 0.2], 80) / 5, rng.integers(3, size=80)
    assert measure("auc", p, y) == pytest.approx(metrics.roc_auc_score(y, p, multi_class="ovr"))
    assert measure("balanced-accuracy", p, y) == pytest.approx(
        metrics.balanced_accuracy_score(y, p.argmax(1))
    )
    assert measure("mae", p[:, :1], y) == pytest.approx(metrics.mean_absolute_error(y, p[:, 0]))


def test_it_adapts_where_the_rehearsal_gains_and_says_by_how_much():
    summary = toy.adapt(*shifted(), "auto").summary
    assert summary["accuracy"] > 0.95 > 0.8 > summary["unadapted_accuracy"]
    assert summary["verdict"]["outcome"] == "helped"
    assert "gained" in summary["verdict"]["reason"]
    assert {fold["source"] for fold in summary["rehearsal"]["folds"]} == {"site0", "site1", "site2"}
    assert {"smuda", "smuda clusters"} <= set(summary["candidates"])


def test_it_keeps_the_printed_baseline_where_sites_differ_in_class_shares():
    rng = np.random.default_rng(0)

    def site(name, share):
        y = (rng.random(300) < share).astype(int)
        return msda_jax.Domain(name, rng.normal(size=(300, 4)) + 1.5 * y[:, None], y)

    sources, target = [site("a", 0.1), site("b", 0.9), site("c", 0.5)], site("t", 0.9)
    result = toy.adapt(sources, target, "auto")
    pooled = LogisticRegression().fit(
        np.vstack([s.x for s in sources]), np.concatenate([s.y for s in sources])
    )
    assert result.summary["unadapted_accuracy"] > pooled.score(target.x, target.y) - 0.02
    assert result.summary["accuracy"] >= result.summary["unadapted_accuracy"]
    assert result.summary["scores"]["candidate_accuracy"]["own mean"] < 0.8


def test_with_no_gain_the_model_is_the_unadapted_one():
    result = toy.adapt(toy.sources(shift=0), toy.target(shift=0), "auto")
    assert "unadapted model was kept" in result.summary["verdict"]["reason"]
    assert result.model.ensemble is result.unadapted.ensemble


def test_a_target_farther_off_than_any_source_is_warned_of():
    far, near = (toy.adapt(toy.sources(), toy.target(shift=s), "auto").summary for s in (6, 0.2))
    assert ["as far from" in str(s["warnings"]) for s in (far, near)] == [True, False]


def test_a_mislabelled_source_gets_no_weight_and_is_named():
    first, second, third = toy.sources()
    wrong = toy.changed(second, y=np.roll(second.y, 1))
    summary = toy.adapt([first, wrong, third], toy.target(), "auto").summary
    assert summary["weights"]["site1"] == 0
    assert [w.split()[0] for w in summary["warnings"] if "disagrees" in w] == ["site1"]
    assert summary["accuracy"] > 0.95


@pytest.mark.parametrize("classes", [TEN[:3], TEN[4:5]])
def test_a_target_with_few_of_ten_classes_is_not_harmed(classes):
    sources = toy.sources(classes=TEN, among=TEN, rows=200, shift=0.8)
    summary = toy.adapt(sources, toy.target(classes=classes, among=TEN), "auto").summary
    assert summary["accuracy"] >= summary["unadapted_accuracy"] > 0.9
    assert summary["rehearsal"]["other_cases"] > 0.5


def test_three_of_ten_classes_on_real_data(real_data):
    target, *sources = map(
        msda_jax.read_domain, sorted((real_data / "office-caltech10-surf").glob("*.*"))
    )
    few = target.subset(np.flatnonzero(np.isin(target.y, np.unique(target.y)[:3])))
    summary = toy.adapt(sources, few, "auto").summary
    assert summary["accuracy"] >= summary["unadapted_accuracy"] - 0.005


def test_drawn_rows_have_their_classs_mean_and_covariance():
    rng, y = np.random.default_rng(0), np.arange(4000) % 2
    x = rng.normal(size=(4000, 3)) @ rng.normal(size=(3, 3)) + 100 + 0.5 * y[:, None]
    source = Source("a", x, y, ("p", "q"))
    drawn = drawn_source(source, fit_moments(source), np.zeros(3), 0)
    for c in (0, 1):
        np.testing.assert_allclose(drawn.x[drawn.y == c].mean(0), x[y == c].mean(0), atol=0.1)
        np.testing.assert_allclose(
            np.corrcoef(drawn.x[drawn.y == c].T), np.corrcoef(x[y == c].T), atol=0.15
        )


def test_bundles_with_moments_rehearse_as_no_pooling_does(msda, tmp_path):
    sources, target = shifted()
    for source in sources:
        words = ["--moments", "--config", "quick", "--out", tmp_path / f"{source.name}.msda"]
        assert "mean and covariance" in msda("export", toy.write(tmp_path, source), *words)[1]
    bundles = toy.adapt(sorted(tmp_path.glob("*.msda")), target, "auto")
    apart = toy.adapt(sources, target, "auto", config=toy.config(auto__pooling=False))
    assert bundles.summary["rehearsal"]["rows"] == "sampled"
    assert bundles.summary["accuracy"] > 0.95
    np.testing.assert_allclose(
        bundles.predictions.probabilities, apart.predictions.probabilities, atol=1e-4
    )


def test_one_source_is_judged_on_weaker_evidence():
    summary = toy.adapt(toy.sources(1), toy.target(), "auto").summary
    assert summary["rehearsal"] is None
    assert "weaker evidence" in summary["verdict"]["reason"]


def test_the_metric_changes_what_is_best():
    rng = np.random.default_rng(0)

    def site(name):
        y = (rng.random(500) < 0.08).astype(int)
        return msda_jax.Domain(name, rng.normal(size=(500, 3)) + 0.8 * y[:, None], y)

    sources, target = list(map(site, "abc")), site("t")
    plain, balanced = (
        toy.adapt(sources, target, "auto", config=toy.config(auto__metric=m)).summary
        for m in ("accuracy", "balanced accuracy")
    )
    assert plain["accuracy"] > balanced["accuracy"]
    assert balanced["scores"]["balanced_accuracy"] > plain["scores"]["balanced_accuracy"] + 0.1
    with pytest.raises(msda_jax.InputError, match="metric is one of"):
        toy.adapt(sources, target, "auto", config=toy.config(auto__metric="rmse"))


def test_a_budget_cuts_the_folds_and_the_whole_methods():
    config = toy.config(auto__budget=0.001)
    summary = toy.adapt(toy.sources(5, shift=4), toy.target(shift=4), "auto", config=config).summary
    assert len(summary["rehearsal"]["folds"]) == 2
    assert "smuda" not in summary["candidates"]


def test_the_benchmark_scores_peers_and_does_not_run_twice(msda, tmp_path):
    for domain in toy.sources(shift=4):
        toy.write(tmp_path / "toys", domain)
    words = [
        "benchmark",
        tmp_path / "toys",
        "--config",
        "quick",
        "--method",
        "auto",
        "--labels",
        5,
        "--out",
        tmp_path / "out",
    ]
    status, out, _ = msda(*words)
    assert status == 0
    assert all(
        part in out
        for part in (
            "Mean rank",
            "Helped was right",
            "SKADA CORAL",
            "range held",
            "suggested labels",
        )
    )
    scores = {}
    for row in toy.table(tmp_path / "out/benchmark.csv"):
        scores.setdefault(row["method"], []).append(float(row["score"]))
    assert np.mean(scores["own-standardised logistic"]) > 0.95 > np.mean(scores["pooled logistic"])
    assert len(scores["auto"]) == 3
    assert msda(*words)[1:] == (out, "")


def test_a_shift_from_one_class_to_another_is_not_taken_for_uneven_shares():
    near = toy.target(shift=0, rows=150)
    dog, cat = (near.x[near.y == name].mean(axis=0) for name in ("dog", "cat"))
    summary = toy.adapt(toy.sources(), toy.changed(near, x=near.x + dog - cat), "auto").summary
    assert summary["accuracy"] > 0.95 > 0.7 > summary["unadapted_accuracy"]


def test_candidates_share_their_parts_even_after_loading(monkeypatch, tmp_path):
    config = toy.config(auto__methods=(), auto__temperature=5)
    toy.adapt(*shifted(), "auto", config=config).model.save(tmp_path / "m.msda")
    model, applied, apply = msda_jax.load_model(tmp_path / "m.msda").predictor, [], Forest.__call__
    monkeypatch.setattr(Forest, "__call__", lambda f, z: applied.append(f) or apply(f, z))
    model(toy.target().x)
    uses = [leaf for _, leaf in model.leaves() if isinstance(leaf.parts[-1], Forest)]
    assert len(applied) == len(set(applied)) == 2 < len(uses)


@pytest.mark.filterwarnings("error")
def test_the_linear_learner_has_its_penalty_with_no_deprecated_argument():
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=(60, 40)), np.arange(60) % 2
    root = (10 / z.var(axis=0).sum()) ** 0.5  # Shrinking the rows is the same as a penalty.

    found = fit_linear([Labelled(z, y, np.ones(60))], 2, Effort(100, 100, 1))

    expected = LogisticRegression(tol=1e-8).fit(root * z, y).coef_[0] * root
    np.testing.assert_allclose(found.kernel[:, 1], expected, atol=0.01)
