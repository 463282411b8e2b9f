"""Transport without the matrix."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import ot
import pytest
from ott.geometry.costs import Cosine, CostFn
from ott.geometry.geometry import Geometry
from ott.tools import sinkhorn_divergence as ott_divergence
from scipy.spatial.distance import cdist

import msda_jax
from msda_jax.ops import tiles, transport_problem

TIGHT = {"epsilon": 0.8, "tolerance": 1e-5}


@jax.tree_util.register_pytree_node_class
class Cubed(CostFn):
    def __call__(self, x, y):
        return jnp.sum(abs(x - y) ** 3) / 3


@pytest.fixture(scope="module")
def small_tiles():
    """Then a few dozen points take several ragged tiles each way."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "_CPU_TILE", (16, 12))
        patch.setattr(transport_problem, "MOST_DENSE", 0)
        jax.clear_caches()
        yield
    jax.clear_caches()


def clouds(n=45, m=31, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(n, 3)), 1 + 1.3 * rng.normal(size=(m, 3))
    a, b = rng.uniform(0.2, 1, n), rng.uniform(0.2, 1, m)
    return [array.astype("f") for array in (x, y, a / a.sum(), b / b.sum())]


def padded(x, a, count=6):
    return np.r_[x, np.full((count, 3), np.nan, "f")], np.r_[a, np.zeros(count, "f")]


@pytest.mark.parametrize(
    ("cost_fn", "taus"),
    [(None, (1, 1)), (None, (0.8, 0.8)), (None, (0.7, 1)), (Cubed(), (1, 1)), (Cosine(), (1, 1))],
)
def test_the_divergence_and_its_gradients_are_dense_otts(small_tiles, cost_fn, taus):
    x, y, a, b = clouds()
    loose = dict(zip(("tau_a", "tau_b"), taus, strict=True))

    def dense(x, y, a):
        cost = cost_fn.all_pairs if cost_fn else lambda p, q: ((p[:, None] - q) ** 2).sum(axis=2)
        costs = [cost(*pair) / 0.8 for pair in ((x, y), (x, x), (y, y))]
        options = {"a": a / a.sum(), "b": b, "solve_kwargs": {"threshold": 1e-5, **loose}}
        found = ott_divergence.sinkhorn_divergence(
            Geometry, cost_matrix=costs, epsilon=1.0, **options
        )
        return 0.8 * found[0]

    def ours(x, y, a):
        x, a = jnp.r_[x, jnp.full((6, 3), jnp.nan)], jnp.r_[a, jnp.zeros(6)]
        return msda_jax.sinkhorn_divergence(x, y, a=a, b=b, cost_fn=cost_fn, **loose, **TIGHT)

    (value, converged), gradients = jax.value_and_grad(ours, (0, 1, 2), has_aux=True)(x, y, a)
    expected, their_gradients = jax.value_and_grad(dense, (0, 1, 2))(x, y, a)

    assert converged
    assert float(value) == pytest.approx(float(expected), rel=1e-3)
    for found, theirs in zip(gradients, their_gradients, strict=True):
        np.testing.assert_allclose(found, theirs, atol=2e-3 * abs(theirs).max())


def test_the_map_and_potentials_are_pots(small_tiles):
    x, y, a, b = clouds()
    cost = cdist(x, y, "sqeuclidean")
    plan = ot.sinkhorn(a.astype(float), b / b.astype(float).sum(), cost, 0.8, stopThr=1e-7)
    (x_more, a_more), (y_more, b_more) = padded(x, a), padded(y, b)
    found = msda_jax.sinkhorn_map(x_more, y_more, a=a_more, b=b_more, **TIGHT)

    assert found.converged
    np.testing.assert_allclose(found.points[:45], plan @ y / a[:, None], atol=1e-3)
    np.testing.assert_allclose(found.points[45:], [b @ y] * 6, atol=1e-3)
    rebuilt = np.exp((found.f[:45, None] + found.g[:31] - cost) / 0.8)
    np.testing.assert_allclose(rebuilt, plan, atol=1e-5)
    assert np.isneginf(found.f[45:]).all()


@pytest.mark.parametrize("loose", [{}, {"tau_a": 0.7, "tau_b": 0.9}])
def test_the_map_has_the_plans_values_and_gradient(small_tiles, loose):
    x, y, a, b = clouds()
    y, b = padded(y, b)
    options = {"a": a, "b": b, **TIGHT, **loose}

    def dense(x):
        return jnp.sum(msda_jax.barycentric_map(msda_jax.sinkhorn(x, y, **options).plan, y) * x)

    def streamed(x):
        return jnp.sum(msda_jax.sinkhorn_map(x, y, **options).points * x)

    for found, expected in zip(*(jax.value_and_grad(f)(x) for f in (streamed, dense)), strict=True):
        np.testing.assert_allclose(found, expected, atol=5e-3)


@pytest.mark.parametrize("kernel", ["sinkhorn_divergence", "sinkhorn_map"])
def test_lanes_stop_apart_and_say_so(small_tiles, kernel):
    x, y, *_ = clouds()
    solve = functools.partial(getattr(msda_jax, kernel), x, y, max_iterations=40)
    lanes = jax.vmap(lambda epsilon: solve(epsilon=epsilon))(jnp.array([2.0, 1e-3, -1.0]))

    assert lanes.converged.tolist() == [True, False, False]
    np.testing.assert_allclose(lanes[0][0], solve(epsilon=2.0)[0], atol=1e-5)


def test_a_warm_start_needs_few_iterations():
    x, y, *_ = clouds()
    start = msda_jax.warm_divergence(None, x, y, epsilon=0.1)[1]
    brief = {"epsilon": 0.1, "max_iterations": 8}
    warm, _ = msda_jax.warm_divergence(start, 1.0002 * x, y, **brief)

    assert warm.converged
    assert not msda_jax.sinkhorn_divergence(1.0002 * x, y, **brief).converged
    cold = msda_jax.sinkhorn_divergence(1.0002 * x, y, epsilon=0.1)
    assert float(warm.value) == pytest.approx(float(cold.value), rel=1e-3)


def classes(n=360):
    rng = np.random.default_rng(0)
    labels = np.arange(n) * 3 // n
    x, y = 3 * np.eye(3, dtype="f")[labels] + rng.normal(size=(2, n, 3)).astype("f") / 2
    return x, labels, y + 1


@pytest.mark.parametrize("penalty", ["l1l2", "lpl1"])
def test_one_block_is_exact_and_several_are_near(penalty):
    x, labels, y = classes()
    options = {"num_classes": 3, "epsilon": 0.5, "eta": 1.0, "penalty": penalty}
    plan = msda_jax.class_regularized_ot(cdist(x, y, "sqeuclidean").astype("f"), labels, **options)
    exact = msda_jax.barycentric_map(plan.plan, y)
    more, a = padded(x, np.ones(360, "f"), 40)
    one, four = (
        msda_jax.class_regularized_map(more, np.r_[labels, [-1] * 40], y, a=a, block=k, **options)
        for k in (400, 100)
    )

    assert (one.blocks, four.blocks, one.converged, four.converged) == (1, 4, True, True)
    np.testing.assert_allclose(one.points[:360], exact, atol=5e-3)
    assert np.median(np.linalg.norm(four.points[:360] - exact, axis=1)) < 0.25
    np.testing.assert_allclose(four.mass, a / 360, atol=1e-4)


def test_a_block_with_no_column_is_flagged():
    x, labels, y = classes()
    b = np.arange(360) < 2
    options = {"num_classes": 3, "epsilon": 0.5, "eta": 1.0, "block": 90}
    assert not msda_jax.class_regularized_map(x, labels, y, b=b, **options).converged
