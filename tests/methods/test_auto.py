import numpy as np
import pytest
import scipy.sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import msda_jax
from msda_jax.evaluate import criteria
from msda_jax.model.ensemble import networks_in
from tests.fixtures import toy

TEN = tuple("0123456789")
LABEL_FREE = {"preset": "quick", "auto.evidence": "label-free"}
each_evidence = pytest.mark.parametrize(
    "config", ["quick", LABEL_FREE], ids=["rehearsed", "label-free"]
)


def test_a_mislabelled_source_gets_the_lowest_weight_and_is_named():
    first, second, third = toy.sources()
    wrong = toy.changed(second, y=np.roll(second.y, 1))
    summary = toy.adapt([first, wrong, third], toy.target(), "auto", config=LABEL_FREE).summary
    assert summary["weights"]["site1"] < 0.02
    assert [w.split()[0] for w in summary["warnings"] if "disagrees" in w] == ["site1"]
    assert summary["accuracy"] > 0.95


def test_two_sources_that_contradict_each_other_are_warned_of():
    first, second = toy.sources(2)
    wrong = toy.changed(second, y=np.roll(second.y, 1))
    warnings = toy.adapt([first, wrong], toy.target(), "source-only").summary["warnings"]
    assert any("No two sources agree" in warning for warning in warnings)


def test_a_target_with_three_of_ten_classes_is_not_harmed():
    sources = toy.sources(classes=TEN, among=TEN, rows=200)
    target = toy.target(classes=TEN[:3], among=TEN)
    summary = toy.adapt(sources, target, "auto", config=LABEL_FREE).summary
    assert summary["accuracy"] >= summary["unadapted_accuracy"] > 0.9
    assert summary["scores"]["candidate_accuracy"]["normalised"] < 0.9
    assert any("Label shift" in warning for warning in summary["warnings"])
    assert summary["verdict"]["outcome"] == "hurt"
    assert "unadapted model was kept" in summary["verdict"]["reason"]
    assert toy.adapt(sources, target, "smuda").summary["verdict"]["outcome"] == "hurt"


@each_evidence
@pytest.mark.parametrize("name", toy.CLASSES)
def test_a_target_of_one_class_is_not_split(name, config):
    assert (
        toy.adapt(toy.sources(), toy.target(classes=(name,)), "auto", config=config).summary[
            "accuracy"
        ]
        > 0.95
    )


@each_evidence
def test_a_class_that_every_source_splits_alike_is_kept_whole(config):
    first, *others = toy.sources(4)
    for name in toy.CLASSES:
        target = first.subset(np.flatnonzero(first.y == name))
        assert toy.adapt(others, target, "auto", config=config).summary["accuracy"] == 1
        verdict = toy.adapt(others, target, "smuda").summary["verdict"]
        assert verdict["outcome"] == "hurt"
        assert verdict["evidence"]["penalty"] > 0.25


@pytest.mark.parametrize("seed", range(3))
@each_evidence
def test_an_uneven_target_of_two_overlapping_classes_is_not_evened_out(seed, config):
    rng = np.random.default_rng(seed)

    def domain(name, share):
        y = (rng.random(400) < share).astype(int)
        x = rng.normal(size=(400, 6)) + 0.35 * rng.normal(size=6) + 1.2 * y[:, None]
        return msda_jax.Domain(name, x, y)

    sources, target = [domain(name, 0.5) for name in "abc"], domain("target", 0.08)
    summary = toy.adapt(sources, target, "auto", config=config).summary
    evened = "balanced clusters" if summary["rehearsal"] else "normalised"
    assert summary["scores"]["candidate_accuracy"][evened] < 0.75
    assert summary["accuracy"] > summary["unadapted_accuracy"] - 0.02
    assert toy.adapt(sources, target, "smuda").summary["verdict"]["outcome"] != "helped"


@pytest.mark.parametrize("seed", range(3))
@each_evidence
def test_a_far_target_is_adapted_though_the_sources_agree_on_one_class(seed, config):
    rng = np.random.default_rng(seed)
    near = toy.target(rows=150, spread=1.5)
    dog, cat = (near.x[near.y == name].mean(axis=0) for name in ("dog", "cat"))
    far = toy.changed(near, x=near.x + 4 * (dog - cat) + rng.normal(size=6))
    summary = toy.adapt(toy.sources(spread=1.5), far, "auto", config=config).summary
    assert summary["accuracy"] > 0.85 > 0.5 > summary["unadapted_accuracy"]
    assert summary["verdict"]["outcome"] == "helped"


@pytest.mark.parametrize("seed", range(3))
def test_clusters_beat_the_sources_own_discriminant_under_a_new_nuisance(seed):
    rng, y = np.random.default_rng(seed), np.arange(600) % 3
    centres, nuisance = rng.normal(size=(3, 20)), rng.normal(size=20)
    x, target = centres[y] + 0.5 * rng.normal(size=(2, 600, 20))
    target += 0.3 * rng.normal(size=(600, 1)) * (nuisance + centres[0] - centres[1])
    sources = {"a": (x[:300], y[:300]), "b": (x[300:], y[300:])}
    summary = toy.adapt(sources, msda_jax.Domain("t", target, y), "auto").summary
    accuracy = summary["scores"]["candidate_accuracy"]["balanced clusters"]
    assert accuracy > LinearDiscriminantAnalysis().fit(x, y).score(target, y) + 0.03


def test_a_class_that_no_source_covers_is_warned_of():
    def warned(target):
        summary = toy.adapt(toy.sources(), toy.changed(target, y=None), "source-only").summary
        return any("no source covers" in warning for warning in summary["warnings"])

    target = toy.target()
    x = target.x.copy()
    x[:20] = x.mean(axis=0) + 0.2 * np.random.default_rng(0).normal(size=(20, 6))
    assert warned(toy.changed(target, x=x))
    assert not warned(target)


def test_a_collapsed_model_scores_finitely_and_below_a_sound_one():
    labels = np.arange(60) // 20
    links = scipy.sparse.csr_array(np.eye(60, k=1) + np.eye(60, k=-1))
    sound, collapsed = np.eye(3)[labels], np.eye(3)[0 * labels]
    assert criteria.neighbour_consistency(collapsed, links) == pytest.approx(0)
    assert criteria.neighbour_consistency(sound, links) == pytest.approx(1 - 3 / 59, abs=1e-3)


def test_it_works_from_bundles_alone_and_says_that_it_helped(tmp_path):
    for source in toy.sources():
        msda_jax.export(source, tmp_path / f"{source.name}.msda", config="quick")
    summary = toy.adapt(sorted(tmp_path.iterdir()), toy.target(shift=3), "auto").summary
    assert list(summary["candidates"]) == ["unadapted", "normalised", "smuda"]
    assert summary["accuracy"] > 0.95 > 0.8 > summary["unadapted_accuracy"]
    assert summary["verdict"]["outcome"] == "helped"


@each_evidence
def test_labelled_rows_choose_the_candidate_that_is_right_on_them(config):
    sources, target = toy.sources(), toy.target(shift=4)
    plain = toy.adapt(sources, target, "auto", config=config)
    # These labels say that the unadapted model is right, which no other evidence would.
    given = toy.changed(target, y=plain.unadapted.predict(target).labels)
    swayed = toy.adapt(sources, target, "auto", validation=given, config=config)
    assert swayed.summary["accuracy"] < 0.8 < 0.95 < plain.summary["accuracy"]


def test_the_methods_and_the_budget_hold_without_a_rehearsal():
    def candidates(**overrides):
        config = toy.config(auto__evidence="label-free", **overrides)
        return list(
            toy.adapt(toy.sources(2), toy.target(), "auto", config=config).summary["candidates"]
        )

    assert candidates(auto__methods="decision") == ["unadapted", "normalised", "decision"]
    assert candidates(auto__methods=()) == candidates(auto__budget=1) == ["unadapted", "normalised"]


@pytest.mark.parametrize("rows", [[0, 1], [0] * 30])
def test_a_target_of_two_rows_or_of_copies(rows):
    result = toy.adapt(toy.sources(), toy.target().subset(np.array(rows)), "auto")
    assert result.summary["accuracy"] == 1


def test_every_member_has_its_own_embeddings():
    config = toy.config(auto__evidence="label-free", auto__temperature=10)
    # Only a target that needs adapting gets a blend of several networks for each source.
    target = toy.changed(toy.target(), x=toy.target().x + np.resize([4, -4], 6))
    model = toy.adapt(toy.sources(2), target, "auto", config=config).model
    found = model.embeddings(target)
    assert len(found) == len(networks_in(model.predictor)) > 4
    assert {"site0", "site1"} <= set(found)
