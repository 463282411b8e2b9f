import jax
import numpy as np
import ot
import pytest

from msda_jax import barycentric_map, sinkhorn, sinkhorn_divergence

PLAN = [[0.365529, 0.134471], [0.134471, 0.365529]]
PAIR = np.c_[[0.0, 1.0]]


@pytest.mark.parametrize(("x", "y"), [(PAIR, PAIR + 30), (PAIR + 10_000, PAIR + 10_000)])
def test_far_points_give_the_closed_form_plan(x, y):
    solved = sinkhorn(x, y, epsilon=1.0)
    assert solved.converged
    np.testing.assert_allclose(solved.plan, PLAN, atol=1e-5)


def test_a_weightless_row_is_zero_and_maps_to_a_finite_point():
    plan = sinkhorn(np.c_[[0, 1, 2]], PAIR, a=np.array([0.5, 0.5, 0]), epsilon=1.0).plan
    np.testing.assert_allclose(plan, [*PLAN, [0, 0]], atol=1e-5)
    np.testing.assert_allclose(barycentric_map(plan, PAIR).T, [[0.26894, 0.73106, 0.5]], atol=1e-4)


def test_stopping_short_is_flagged_with_its_error():
    x, y = np.random.default_rng(0).normal(size=(2, 20, 2))
    plan, converged, error, _ = sinkhorn(x, y, epsilon=0.01, max_iterations=1)
    assert not converged
    true_error = sum(np.abs(plan.sum(axis) - 1 / 20).sum() for axis in (0, 1))
    assert error == pytest.approx(true_error, rel=1e-3)
    assert error > 0.01


@pytest.mark.parametrize("seed", range(3))
def test_plan_and_divergence_agree_with_pot(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(15, 3)), rng.normal(1, 1, (11, 3))
    a, b = rng.dirichlet(np.ones(15)), rng.dirichlet(np.ones(11))

    def solve(x, a, y, b):
        plan = ot.sinkhorn(a, b, ot.dist(x, y), 2.0)
        return plan, np.sum(plan * (ot.dist(x, y) + 2 * np.log(plan / np.outer(a, b))))

    plan, cost = solve(x, a, y, b)
    np.testing.assert_allclose(sinkhorn(x, y, a=a, b=b, epsilon=2.0).plan, plan, atol=1e-4)
    expected = cost - (solve(x, a, x, a)[1] + solve(y, b, y, b)[1]) / 2
    value, converged = sinkhorn_divergence(x, y, a=a, b=b, epsilon=2.0)
    assert converged
    assert value == pytest.approx(expected, rel=1e-3)


def test_vmapped_gradients_ignore_padding():
    x, y = np.random.default_rng(0).normal(size=(2, 10, 3))
    mask = np.arange(10) < np.c_[[6, 10]]
    gradient = jax.grad(lambda x, a: sinkhorn_divergence(x, y, a=a, relative_epsilon=0.2).value)
    lanes = jax.jit(jax.vmap(gradient))(np.where(mask[..., None], x, np.nan), mask)
    np.testing.assert_allclose(lanes[0, :6], jax.jit(gradient)(x[:6], None), atol=2e-3)
    np.testing.assert_array_equal(lanes[0, 6:], 0)


def test_identical_points_give_an_even_plan():
    np.testing.assert_allclose(sinkhorn(np.ones((2, 1)), np.ones((2, 1))).plan, 0.25, atol=1e-6)


def test_a_norms_divergence_is_the_same_under_grad():
    from ott.geometry.costs import PNormP

    x, y = np.random.default_rng(0).normal(size=(2, 20, 3)).astype("f")

    def value(x):
        return sinkhorn_divergence(x, y, epsilon=0.8, cost_fn=PNormP(3)).value

    assert float(jax.value_and_grad(value)(x)[0]) == pytest.approx(float(value(x)), rel=1e-5)
