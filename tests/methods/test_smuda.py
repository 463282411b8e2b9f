import numpy as np
import pytest

import msda_jax
from tests.fixtures import toy


def test_adaptation_recovers_from_a_shift_with_the_head_frozen():
    config = toy.config(adapt__rescale=False, adapt__class_shares="equal")
    result = toy.adapt(toy.sources(), toy.target(shift=3), config=config)
    assert result.summary["accuracy"] > 0.95 > 0.8 > result.summary["unadapted_accuracy"]
    for after, before in zip(
        *(m.ensemble.members for m in (result.model, result.unadapted)), strict=True
    ):
        new, old = after.variables["params"], before.variables["params"]
        np.testing.assert_equal(new["head"], old["head"])
        assert not np.allclose(new["dense0"]["kernel"], old["dense0"]["kernel"])


def test_weights_count_the_unadapted_models_confident_rows():
    target = toy.target(shift=2)
    result = toy.adapt(toy.sources(), target, config=toy.config(ensemble__threshold=0.8))
    members = result.unadapted.ensemble.members
    counts = np.array([np.sum(m.outputs(target.x)[1].max(axis=1) > 0.8) for m in members])
    assert len(set(counts)) > 1
    np.testing.assert_allclose(list(result.weights.values()), counts / counts.sum(), atol=1e-6)


def test_no_confident_source_gives_equal_weights_and_says_so():
    result = toy.adapt(toy.sources(2), toy.target(), config=toy.config(ensemble__threshold=0.99999))
    assert list(result.weights.values()) == [0.5, 0.5]
    assert "equal weights" in result.summary["warnings"][0]


def test_a_sources_network_leaves_out_its_tiny_class():
    first, second = toy.sources(2)
    rare = toy.changed(first, y=np.where(np.arange(90) == 2, "owl", np.resize(["cat", "dog"], 90)))
    result = toy.adapt([rare, second], toy.target())

    assert [len(member.classes) for member in result.model.ensemble.members] == [2, 3]
    assert "site0: its own network leaves out 'owl'" in " ".join(result.summary["warnings"])


@pytest.mark.parametrize(
    ("overrides", "term"),
    [
        ({"adapt.discrepancy": "sinkhorn"}, "unconverged"),
        (
            {"adapt.diversity": 0.5, "adapt.pseudo_labels": 0.1, "adapt.neighbours": 0.1},
            "diversity",
        ),
        ({"adapt.source_use": "reference"}, "source_loss"),
        ({"compute.matmul": "bfloat16"}, "discrepancy"),
        (
            {"source.holdout": 0.2, "network.weight_norm": True, "adapt.double_softmax": True},
            "entropy",
        ),
    ],
)
def test_options_train_and_lower_the_discrepancy(overrides, term):
    result = toy.adapt(toy.sources(1), toy.target(), config=toy.config(**overrides))
    curves = result.summary["curves"]["site0: adaptation"]
    assert result.summary["accuracy"] > 0.95
    assert len(curves[term]) == 20
    assert np.mean(curves["discrepancy"][-5:]) < np.mean(curves["discrepancy"][:5])


def test_divergence_is_an_error():
    with pytest.raises(msda_jax.InputError, match="site0: training diverged"):
        toy.adapt(toy.sources(1), toy.target(), config=toy.config(source__learning_rate=1e30))


def test_real_sensor_data_gains_from_adaptation(real_data):
    target, *sources = sorted((real_data / "activities").glob("*.csv"))[:4]
    summary = msda_jax.adapt(sources, target, method="smuda").summary
    assert summary["accuracy"] > max(0.88, summary["unadapted_accuracy"])


@pytest.mark.parametrize("rule", ["swd", "agreement", "uniform"])
def test_the_other_weightings(rule):
    first, second, third = toy.sources()
    sources = [
        first,
        toy.changed(second, y=np.roll(second.y, 1)),
        toy.changed(third, x=third.x + 2),
    ]
    config = toy.config(ensemble__weighting=rule)
    summary = toy.adapt(sources, toy.target(), "source-only", config=config).summary
    facts = {
        key: np.array([own[key] for own in summary["sources"].values()])
        for key in ("target_to_gmm_before", "confident_rows", "trust")
    }
    assert facts["trust"][1] < 0.1
    assert facts["target_to_gmm_before"].argmax() == 2
    scores = {
        "swd": 1 / facts["target_to_gmm_before"],
        "agreement": facts["confident_rows"] * facts["trust"],
        "uniform": np.ones(3),
    }[rule]
    np.testing.assert_allclose(list(summary["weights"].values()), scores / scores.sum(), atol=1e-6)
