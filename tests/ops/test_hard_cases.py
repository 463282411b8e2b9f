"""Inputs on which a kernel could be wrong with no warning."""

import jax
import jax.numpy as jnp
import numpy as np
import ot
import pytest

import msda_jax
from msda_jax.ops import information
from msda_jax.ops.hierarchical import match_groups
from msda_jax.sites.stages import transport_block

X, Y, KEY = np.array([[0.0], [1], [5]]), np.array([[1.0], [2]]), jax.random.key(0)


def test_fedavg_keeps_types():
    models = [{"w": jnp.full(2, v, jnp.bfloat16), "n": jnp.int32(2**30 + 4 * v)} for v in (1, 2)]
    mean = msda_jax.fedavg(models, [1, 3])
    assert (mean["w"].dtype, mean["n"].dtype) == (jnp.bfloat16, jnp.int32)
    assert (mean["w"][0], mean["n"]) == (1.75, 2**30 + 7)


@pytest.mark.parametrize("junk", [np.nan, np.inf])
def test_fedavg_ignores_a_model_without_weight(junk):
    assert msda_jax.fedavg([np.r_[junk], np.r_[3.0]], np.array([0, 1])) == 3


@pytest.mark.parametrize("scores", [(2, -1), (1, np.nan)])
def test_fedavg_refuses_bad_scores(scores):
    models = [np.ones(1), np.ones(1)]
    with pytest.raises(msda_jax.InputError, match="scores"):
        msda_jax.fedavg(models, np.array(scores))
    assert np.isnan(jax.jit(msda_jax.fedavg)(models, np.array(scores))).all()


@pytest.mark.parametrize("huge", [1e7, 1e12, 1e35, np.inf])
@pytest.mark.parametrize("pairs", [([0], [0]), ([0, 0, 1, 1, 2, 3], [2, 3, 2, 3, 0, 0])])
def test_a_huge_cost_forbids_its_pair(huge, pairs):
    cost = (np.arange(4)[:, None] - np.arange(4) - 0.5) ** 2
    cost[pairs] = huge
    solved = msda_jax.class_regularized_ot(
        cost, np.zeros(4, int), num_classes=1, epsilon=0.5, eta=0.0
    )
    expected = ot.sinkhorn([], [], np.minimum(cost, 300), 0.5, numItermax=20_000, warn=False)
    assert solved.converged
    np.testing.assert_allclose(solved.plan, expected, atol=2e-3)


@pytest.mark.parametrize("kernel", [msda_jax.sinkhorn, msda_jax.sinkhorn_divergence])
@pytest.mark.parametrize(
    "bad",
    [
        {"epsilon": -1.0},
        {"relative_epsilon": 0.0},
        {"a": np.r_[2.0, -1, 0]},
        {"b": np.r_[-1.0, -1]},
    ],
)
def test_bad_settings_are_refused_or_flagged(kernel, bad):
    with pytest.raises(msda_jax.InputError, match=next(iter(bad))):
        kernel(X, Y, **bad)
    assert not jax.jit(lambda options: kernel(X, Y, **options))(bad).converged


@pytest.mark.parametrize("epsilon", [1e3, 1e4, 1e6, 1e8])
def test_a_divergence_at_a_huge_epsilon_is_right_or_flagged(epsilon):
    value, converged = msda_jax.sinkhorn_divergence(X, Y, epsilon=epsilon)
    limit = 0.25 + (X.var() - Y.var()) ** 2 / epsilon
    assert value >= 0
    assert not converged or value == pytest.approx(limit, abs=5e-3)
    assert converged or epsilon > 1e4


def test_nearly_equal_sets_have_no_negative_divergence():
    for x in np.random.default_rng(0).normal(size=(20, 30, 3)):
        assert 0 <= msda_jax.sinkhorn_divergence(x, x + 1e-6).value < 1e-3


def test_a_label_out_of_range_is_refused():
    with pytest.raises(msda_jax.InputError, match="class indices"):
        msda_jax.fit_gmm(X, np.array([0, -1, 1]), num_classes=2)


def products(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            yield equation.params["precision"]
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner := getattr(inner, "jaxpr", inner), "eqns"):
                yield from products(inner)


ROWS, LABELS, ONES = np.ones((6, 3), "f"), np.arange(6) % 3, np.ones(6, "f")
SETTINGS = {"epsilon": 0.1, "eta": 0.1, "slack": 0.1, "max_iterations": 5}
MEASURES = {
    "sliced": jax.grad(lambda x: msda_jax.sliced_wasserstein(KEY, x, ROWS)),
    "sinkhorn": lambda x: msda_jax.sinkhorn(x, ROWS),
    "divergence": jax.grad(lambda x: msda_jax.sinkhorn_divergence(x, ROWS).value),
    "transport": lambda x: transport_block(
        3, "l1l2", True, {"x": x, "target": x, "y": LABELS, "a": ONES, "b": ONES}, SETTINGS
    ),
    "gmm": lambda x: msda_jax.sample_gmm(KEY, msda_jax.fit_gmm(x, LABELS, num_classes=3), 4),
    "groups": lambda x: match_groups(*[x[None], ONES[None] > 0] * 2),
    "centroids": lambda x: information.centroid_loss(x, ROWS, ROWS[:3]),
    "neighbours": lambda x: information.neighbour_disagreement(x, ROWS, LABELS),
    "shares": lambda x: information.share_mismatch(x, ROWS[0]),
    "fedavg": lambda x: msda_jax.fedavg([x, x], ONES[:2]),
}


@pytest.mark.parametrize("name", MEASURES)
def test_every_product_states_its_precision(name):
    found = set(products(jax.make_jaxpr(MEASURES[name])(ROWS).jaxpr))
    assert found == {(jax.lax.Precision.HIGHEST,) * 2}
