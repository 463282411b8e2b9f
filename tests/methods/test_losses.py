"""Each loss term, against NumPy. Every test fails if its term is off or has the wrong sign."""

import jax
import numpy as np
import optax
import pytest
from scipy.special import entr, expit, log_softmax, softmax

import msda_jax
from msda_jax.core.architecture import Architecture
from msda_jax.methods.decision.objective import Joint
from msda_jax.nn.network import Network
from msda_jax.ops import information
from tests.fixtures import toy

RNG = np.random.default_rng(0)
X, HEAD = RNG.normal(size=(40, 1)).astype("f"), np.array([[2.0, -1, 0]], "f")
KEY = jax.random.key(0)


def shifted(offset, x):
    return x + offset, (x + offset) @ HEAD


def test_the_alignment_loss_and_its_gradient():
    goal = RNG.normal(3, 1, (40, 1)).astype("f")

    def expected(offset):
        z = X.astype(float) + offset
        distance = np.mean((np.sort(z, axis=0) - np.sort(goal, axis=0)) ** 2)
        return 0.7 * distance + 0.4 * entr(softmax(z @ HEAD, axis=1)).sum(axis=1).mean()

    step = msda_jax.align_step(shifted, optax.sgd(1.0), entropy=0.4, weight=0.7)
    state, info = jax.jit(step.update)(step.init(0.5), KEY, X, goal)
    assert info.loss == pytest.approx(expected(0.5), rel=1e-5)
    assert 0.5 - state.params == pytest.approx((expected(0.501) - expected(0.499)) / 2e-3, rel=1e-4)


def test_the_gmm_is_sampled_in_its_shares():
    gmm = msda_jax.GMM(np.array([0.25, 0.75]), np.array([[0.0], [8]]), np.zeros((2, 1, 1)))
    step = msda_jax.align_step(shifted, optax.sgd(0.0), discrepancy=lambda key, x, y: y.mean())
    assert step.update(step.init(0.0), KEY, X, gmm)[1].terms["discrepancy"] == 6


def test_the_supervised_loss():
    y = np.arange(40) % 3
    step = msda_jax.supervised_step(shifted, optax.sgd(0.1), label_smoothing=0.3)
    state, before = step.update(step.init(2.0), X, y)
    log_p = log_softmax((X + 2) @ HEAD, axis=1)
    assert before.loss == pytest.approx(-0.7 * log_p[range(40), y].mean() - 0.3 * log_p.mean())
    assert step.update(state, X, y)[1].loss < before.loss


@pytest.mark.parametrize(("optimizer", "expected"), [(None, [2.5, 3.5]), (optax.sgd(2.0), [5, 7])])
def test_a_federated_round(optimizer, expected):
    step = msda_jax.fedavg_step(optimizer)
    state, info = step.update(
        step.init(np.zeros(2)), np.array([[1.0, 2], [3, 4]]), np.array([1, 3])
    )
    np.testing.assert_allclose(state.params, expected)
    assert info.loss == 2.5**2 + 3.5**2


def events_of(method, phase, **overrides):
    events = []
    config = toy.config(**overrides)
    toy.adapt(toy.sources(2), toy.target(spread=2), method, config=config, callback=events.append)
    return [event.metrics for event in events if event.phase == phase]


WEIGHTS = {
    "entropy": 0.2,
    "diversity": 0.3,
    "pseudo_labels": 0.5,
    "neighbours": 0.7,
    "source_loss": 1.1,
}


def test_smuda_descends_the_weighted_sum_of_its_terms():
    settings = {f"adapt.{name}": weight for name, weight in WEIGHTS.items()}
    settings |= {"adapt.discrepancy_weight": 1.3, "adapt.source_use": "loss"}
    for metrics in events_of("smuda", "adapt", **settings):
        terms = [
            metrics[name] * weight for name, weight in (WEIGHTS | {"discrepancy": 1.3}).items()
        ]
        assert min(terms) > 0
        assert metrics["loss"] == pytest.approx(sum(terms), rel=1e-5)


def test_by_default_smuda_closes_the_sliced_distance():
    on, off = (
        np.mean(
            [m["discrepancy"] for m in events_of("smuda", "adapt", adapt__steps=200, **own)[-20:]]
        )
        for own in ({}, {"adapt__discrepancy_weight": 0})
    )
    assert on < 0.75 * off


def unit(z):
    z = z - z.mean(axis=0)
    return z / np.linalg.norm(z, axis=1, keepdims=True)


def pseudo_label_loss(z, p):
    centroids = p.T @ unit(z)
    nearest = (unit(z) @ centroids.T / np.linalg.norm(centroids, axis=1)).argmax(axis=1)
    return -np.log(p[range(len(p)), nearest] + 1e-6).mean()


def test_the_label_free_terms():
    z, p = RNG.normal(size=(20, 4)), softmax(RNG.normal(size=(20, 3)), axis=1)
    prior, mean = np.array([0.6, 0.3, 0.1]), p.mean(axis=0)
    assert information.share_mismatch(p, prior) == pytest.approx(mean @ np.log(mean / prior), 1e-4)
    found, _ = information.centroid_loss(z, p, np.zeros((3, 4)))
    assert found == pytest.approx(pseudo_label_loss(z, p), 1e-5)
    nearest = np.argsort(-unit(z) @ unit(z).T, axis=1)[:, 1:4]
    expected = 1 - np.einsum("nc,nkc->nk", p, p[nearest]).mean()
    assert information.neighbour_disagreement(z, p, np.arange(20)) == pytest.approx(expected, 1e-5)


def test_decisions_loss():
    views, kernels = RNG.normal(size=(2, 2, 30, 4)).astype("f")
    kernels, logits, prior = kernels[:, :3].mT, np.array([1.0, -1]), np.array([0.5, 0.3, 0.2])
    recipe = Joint((Network(Architecture(4, (), 3)),) * 2, ((0, 1, 2), (2, 0, 1)), 3, 30)
    data = {
        "x": list(views),
        "counts": {"x": 30},
        "frozen": [{"head": {"kernel": k, "bias": np.zeros(3)}, "stats": {}} for k in kernels],
        "prior": prior,
        "settings": {"pseudo_labels": 0.3},
    }
    params = {"encoders": [{}, {}], "weights": logits}
    found, _ = recipe.loss(params, {"centroids": np.zeros((3, 8))}, data, KEY)

    weights, (first, second) = expit(logits) / expit(logits).sum(), softmax(views @ kernels, axis=2)
    p = weights[0] * first + weights[1] * second[:, [1, 2, 0]]
    z = np.hstack([np.sqrt(weight) * unit(x) for weight, x in zip(weights, views, strict=True)])
    diversity = p.mean(axis=0) @ np.log(p.mean(axis=0) / prior)
    expected = entr(p).sum(axis=1).mean() + diversity + 0.3 * pseudo_label_loss(z, p)
    assert found == pytest.approx(expected, rel=1e-4)


def test_decision_learns_to_discount_a_mislabelled_source():
    first, second, third = toy.sources()
    wrong = toy.changed(second, y=np.roll(second.y, 1))
    config = toy.config(decision__weight_learning_rate=0.1)
    weights = toy.adapt([first, wrong, third], toy.target(), "decision", config=config).weights
    assert weights["site1"] < 0.15
