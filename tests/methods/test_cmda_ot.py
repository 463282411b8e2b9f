import numpy as np
import pytest

from msda_jax.methods.cmda_ot.stages import vote
from msda_jax.sites import transport
from tests.fixtures import toy


def run(target=None, validation=None, **overrides):
    config = toy.config(**overrides)
    target = target or toy.target()
    return toy.adapt(toy.sources(), target, "cmda-ot", config=config, validation=validation).summary


def test_each_source_accounts_for_its_vote_choice_and_weights():
    summary = run(toy.target(shift=8), transport__epsilon=(0.01, 0.1), transport__eta=(0, 0.1))
    assert summary["accuracy"] > 0.98 > summary["unadapted_accuracy"]
    assert any(facts["kept"] for facts in summary["sources"].values())
    for facts in summary["sources"].values():
        assert sorted(facts["vote"]) == list(toy.CLASSES)
        assert facts["kept"] == (facts["score_transported"] > facts["score_original"])
        assert facts["score_transported"] == max(point["score"] for point in facts["grid"])
        assert len(facts["grid"]) == 4
        assert facts["solver"]["converged"]
    scores = np.array([facts["round_scores"] for facts in summary["sources"].values()])
    weights = [facts["round_weights"] for facts in summary["sources"].values()]
    np.testing.assert_allclose(weights, scores / scores.sum(axis=0), atol=1e-6)


@pytest.mark.parametrize(
    "overrides",
    [
        {"federation.algorithm": "fedsgd", "federation.rounds": 10},
        {"federation.algorithm": "peer-to-peer"},
        {"transport.penalty": "lpl1", "transport.keep": "always"},
        {"transport.keep": "never", "clusters.neighbours": 0},
        {"client.widths": (16,)},
    ],
)
def test_variants_learn(overrides):
    assert run(**overrides)["accuracy"] > 0.95


def test_sample_weights():
    weights = list(run(federation__weighting="samples")["weights"].values())
    np.testing.assert_allclose(weights, np.array([90, 99, 108]) / 297, atol=1e-6)


def test_given_labels_replace_the_vote_and_zero_scores_are_announced():
    cats = toy.domain("cats", 7, classes=("cat",), spread=0.1, shift=0)
    summary = run(validation=toy.changed(cats, y=["dog"] * 90), transport__keep="never")
    assert summary["validation"] == {"rows": 90, "labels": "given"}
    assert list(summary["weights"].values()) == pytest.approx([1 / 3] * 3)
    assert "Every client scored zero in round 1: equal weights." in summary["warnings"]


def test_an_unconverged_plan_is_reported():
    assert "site0: the transport solver did not" in run(transport__max_iterations=1)["warnings"][0]


@pytest.mark.parametrize(
    ("ballots", "winner"), [([0, 1, 1], 1), ([2, 1], 2), ([2], 2), ([-1, 1, 0], 1), ([-1], -1)]
)
def test_majority_then_nearest_source(ballots, winner):
    assert vote(np.c_[ballots[::-1]], -np.arange(len(ballots)), 3).tolist() == [winner]


def test_a_huge_transport_splits_into_stratified_blocks_within_the_budget():
    y = np.repeat([0, 1, 2], [30_000, 20_000, 10_000])
    blocks = transport.split_blocks(y, 60_000, 512, np.array([0, 1]))
    for side in zip(*blocks, strict=True):
        np.testing.assert_array_equal(np.sort(np.concatenate(side)), np.arange(60_000))
    for rows, columns in blocks:
        assert 32 * len(rows) * len(columns) <= 512 * 2**20
        np.testing.assert_allclose(
            np.bincount(y[rows]) / len(rows), [1 / 2, 1 / 3, 1 / 6], atol=1e-3
        )


def test_blocks_transport_correctly():
    config = toy.config(transport__memory_mb=2, transport__keep="always")
    result = toy.adapt(
        toy.sources(1, rows=600), toy.target(rows=600, shift=3), "cmda-ot", config=config
    )
    assert result.summary["sources"]["site0"]["solver"]["blocks"] == 3
    assert result.summary["accuracy"] > 0.95


def test_the_gate_drops_a_transport_that_harms():
    # Transport spreads each source's three classes over a target that has only two.
    target = toy.target(classes=("cat", "dog"))
    for facts in run(target, validation=target)["sources"].values():
        assert facts["score_transported"] < facts["score_original"]
        assert not facts["kept"]


@pytest.mark.parametrize(("rule", "weight"), [("accuracy", 0), ("equal", 0.5)])
def test_a_mislabelled_client_spoils_the_average_only_if_it_has_weight(rule, weight):
    first, second = toy.sources(2)
    sources = [first, toy.changed(second, y=np.roll(second.y, 1))]
    config = toy.config(federation__weighting=rule, transport__keep="never", federation__rounds=1)
    result = toy.adapt(sources, toy.target(), "cmda-ot", config=config, validation=toy.target())
    assert result.weights["site1"] == pytest.approx(weight, abs=0.05)
    assert (result.summary["accuracy"] > 0.95) == (weight == 0)
