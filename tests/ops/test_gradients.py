"""Each public kernel's gradient against central differences, and unbalanced plans against POT."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from ott.geometry import costs

import msda_jax

X, Y = np.array([[0.0], [1], [2]]), np.array([[0.0], [1], [3]])
RNG = np.random.default_rng(0)
POINTS = {
    "x": RNG.normal(size=(6, 2)),
    "y": RNG.normal(size=(5, 2)),
    "a": RNG.uniform(1, 2, 6),
    "b": RNG.uniform(1, 2, 5),
}
LABELS, KEY, EXACT = np.arange(6) % 2, jax.random.key(0), {"tolerance": 1e-11}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


def cost(x, y):
    return ((x[:, None] - y) ** 2).sum(axis=2)


def test_a_known_gradient_through_class_transport():
    def moved(x, eta, epsilon):
        solved = msda_jax.class_regularized_ot(
            cost(x, Y), np.array([0, 0, 1]), num_classes=2, epsilon=epsilon, eta=eta, **EXACT
        )
        return msda_jax.barycentric_map(solved.plan, Y)[0, 0]

    found = ravel_pytree(jax.value_and_grad(moved, (0, 1, 2))(X, 0.5, 1.0))[0]

    np.testing.assert_allclose(
        found, [0.307774, 0.182422, -0.198184, 0.015763, 0.083185, 0.125066], atol=2e-6
    )


def test_a_relative_epsilon_moves_with_the_points():
    def moved(x):
        return msda_jax.barycentric_map(
            msda_jax.sinkhorn(x, Y, relative_epsilon=0.5, **EXACT).plan, Y
        )[0, 0]

    np.testing.assert_allclose(jax.grad(moved)(X)[:, 0], [0.139012, -0.204487, 0.065475], atol=2e-6)


def class_plan(x, y, a, b, own, **more):
    more |= {name: own for name in ("tau_a", "tau_b") if name in more}
    return msda_jax.class_regularized_ot(
        cost(x, y), LABELS, num_classes=2, epsilon=own, eta=own / 3, a=a, b=b, **EXACT, **more
    ).plan


def gaussians(x, y, a, b, own):
    return msda_jax.fit_gmm(x, LABELS, num_classes=2, shrinkage=own)


KERNELS = {
    "swd": lambda x, y, a, b, own: msda_jax.sliced_wasserstein(KEY, x, y, a=a, b=b),
    "swd, p = 1": lambda x, y, a, b, own: msda_jax.sliced_wasserstein(KEY, x, y, p=1),
    "sinkhorn": lambda x, y, a, b, own: (
        msda_jax.sinkhorn(x, y, a=a, b=b, relative_epsilon=own, **EXACT).plan
    ),
    "unbalanced": lambda x, y, a, b, own: (
        msda_jax.sinkhorn(x, y, a=a, b=b, epsilon=own, tau_a=0.8, **EXACT).plan
    ),
    "divergence": lambda x, y, a, b, own: (
        msda_jax.sinkhorn_divergence(x, y, a=a, b=b, relative_epsilon=own, **EXACT).value
    ),
    "l1l2": class_plan,
    "lpl1": lambda **given: class_plan(**given, penalty="lpl1"),
    "loose rows": lambda **given: class_plan(**given, tau_a=None),
    "both loose": lambda **given: class_plan(**given, tau_a=None, tau_b=None),
    "barycentre": lambda x, y, a, b, own: msda_jax.barycentric_map(cost(x, y), y),
    "gmm": gaussians,
    "samples": lambda **given: msda_jax.sample_gmm(KEY, gaussians(**given), 4)[0],
    "fedavg": lambda x, y, a, b, own: msda_jax.fedavg(list(x), a),
}


@pytest.mark.parametrize("name", KERNELS)
def test_against_central_differences(name):
    flat, rebuilt = ravel_pytree(POINTS | {"own": 0.7})

    @jax.jit
    def value(flat):
        found = ravel_pytree(KERNELS[name](**rebuilt(flat)))[0]
        return found @ jnp.cos(jnp.arange(len(found)) ** 2.0)

    expected = [
        (value(flat + step) - value(flat - step)) / 2e-5 for step in 1e-5 * np.eye(len(flat))
    ]

    np.testing.assert_allclose(jax.jit(jax.grad(value))(flat), expected, atol=2e-5)
    assert np.abs(expected).max() > 1e-3


def test_padding_gets_no_gradient_and_changes_none():
    def total(c, a):
        labels = np.resize(LABELS, len(c))
        return msda_jax.class_regularized_ot(
            c, labels, num_classes=2, epsilon=0.5, eta=0.2, a=a, **EXACT
        ).plan[0, 0]

    c = cost(POINTS["x"], POINTS["y"])

    found = jax.grad(total)(np.r_[c, np.full((2, 5), np.nan)], np.r_[np.ones(6), 0, 0])

    np.testing.assert_allclose(
        found, np.r_[jax.grad(total)(c, np.ones(6)), np.zeros((2, 5))], atol=1e-8
    )


@pytest.mark.parametrize("taus", [(0.9, 1.0), (0.7, 0.8)])
def test_unbalanced_plans_match_pot(taus):
    ot = pytest.importorskip("ot")
    x, y, a, b = POINTS.values()
    weights = [0.3 * tau / (1 - tau) if tau < 1 else np.inf for tau in taus]
    expected = ot.unbalanced.sinkhorn_unbalanced(
        a / a.sum(), b / b.sum(), cost(x, y), 0.3, weights, c=np.ones((6, 5)), stopThr=1e-12
    )
    x, given = (
        np.r_[x, [[9, 9]]],
        {
            "a": np.r_[a, 0],
            "b": b,
            "epsilon": 0.3,
            "tau_a": taus[0],
            "tau_b": taus[1],
            "tolerance": 1e-8,
        },
    )

    for solved in (
        msda_jax.sinkhorn(x, y, **given),
        msda_jax.class_regularized_ot(cost(x, y), np.arange(7) % 2, num_classes=2, eta=0, **given),
    ):
        assert solved.converged
        np.testing.assert_allclose(solved.plan, np.r_[expected, np.zeros((1, 5))], atol=1e-6)


def test_another_cost_and_another_power_match_pot():
    ot = pytest.importorskip("ot")
    x, y, directions = POINTS["x"], POINTS["y"], np.eye(2)

    plan = msda_jax.sinkhorn(x, y, epsilon=0.3, cost_fn=costs.Cosine(), **EXACT).plan

    np.testing.assert_allclose(
        plan, ot.sinkhorn(ot.unif(6), ot.unif(5), ot.dist(x, y, "cosine"), 0.3), atol=1e-6
    )
    for p in (1, 3):
        found = msda_jax.sliced_wasserstein(KEY, x, y, projections=directions, p=p)
        assert found == pytest.approx(
            ot.sliced_wasserstein_distance(x, y, projections=directions, p=p) ** p
        )
