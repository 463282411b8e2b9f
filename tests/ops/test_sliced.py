import jax
import numpy as np
import ot
import pytest

from msda_jax import sliced_wasserstein
from msda_jax.ops.sorting import sort_rows, sorted_rows

KEY = jax.random.key(0)


def directions(rng, count, width):
    drawn = rng.normal(size=(count, width))
    return drawn / np.linalg.norm(drawn, axis=1, keepdims=True)


@pytest.mark.parametrize(("x", "y", "expected"), [([0, 1], [0, 1, 2], 0.5), ([0], [3], 9)])
def test_known_answers(x, y, expected):
    assert sliced_wasserstein(KEY, np.c_[x], np.c_[y]) == pytest.approx(expected)


def test_a_set_is_at_distance_zero_from_itself_with_zero_gradient():
    x = np.random.default_rng(0).normal(size=(20, 3))
    value, gradient = jax.value_and_grad(lambda moved: sliced_wasserstein(KEY, moved, x))(x)
    assert value == 0
    np.testing.assert_array_equal(gradient, 0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("m", "weighted"), [(30, False), (17, False), (17, True)])
def test_agrees_with_pot(seed, m, weighted):
    rng = np.random.default_rng(seed)
    x, y, lines = rng.normal(size=(30, 4)), rng.normal(1, 2, (m, 4)), directions(rng, 9, 4)
    a, b = (rng.dirichlet(np.ones(n)) if weighted else None for n in (30, m))
    root = ot.sliced_wasserstein_distance(x, y, a, b, projections=lines.T)
    ours = sliced_wasserstein(KEY, x, y, a=a, b=b, projections=lines)
    assert ours == pytest.approx(root**2, rel=1e-4)


def test_gradient_is_the_gap_to_the_partner_of_equal_rank():
    rng = np.random.default_rng(0)
    x, y, lines = rng.normal(size=(40, 5)), rng.normal(size=(40, 5)), directions(rng, 7, 5)
    ranks = (x @ lines.T).argsort(axis=0).argsort(axis=0)
    gaps = x @ lines.T - np.take_along_axis(np.sort(y @ lines.T, axis=0), ranks, axis=0)
    gradient = jax.grad(lambda x: sliced_wasserstein(KEY, x, y, projections=lines))(x)
    np.testing.assert_allclose(gradient, 2 * gaps @ lines / gaps.size, atol=1e-6)


@pytest.mark.parametrize("junk", [1e6, np.nan])
def test_vmapped_padding_is_inert(junk):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 12, 3)), rng.normal(size=(8, 3))
    mask = np.arange(12) < np.c_[[7, 12]]
    lanes = jax.vmap(jax.value_and_grad(lambda x, a: sliced_wasserstein(KEY, x, y, a=a)))
    values, gradients = jax.jit(lanes)(np.where(mask[..., None], x, junk), mask)
    alone = [sliced_wasserstein(KEY, x[i, mask[i]], y) for i in range(2)]
    np.testing.assert_allclose(values, alone, rtol=1e-4)
    np.testing.assert_array_equal(gradients[~mask], 0)


@pytest.mark.parametrize("outlier", [0.0, 1e9])
def test_fast_sort_survives_an_outlier(outlier):
    values = np.random.default_rng(0).normal(size=(4, 500)).astype(np.float32)
    values[:, 3] = outlier
    np.testing.assert_allclose(jax.jit(sort_rows)(values)[0], np.sort(values), atol=1e-5)


@pytest.mark.parametrize("shape", [(48, 1), (48, 2), (50, 37), (48, 256), (200, 465)])
def test_many_rows_are_sorted_side_by_side(shape):
    values = np.random.default_rng(0).integers(100, size=(2, *shape)).astype(np.float32)
    found, order = jax.jit(jax.vmap(sort_rows))(values)
    np.testing.assert_array_equal(found, np.sort(values))
    np.testing.assert_array_equal(order, np.argsort(values, kind="stable"))


def test_unequal_widths_are_refused():
    with pytest.raises(AssertionError):
        sliced_wasserstein(KEY, np.ones((3, 2)), np.ones((3, 4)))


@pytest.mark.parametrize("shape", [(3, 50), (50, 1), (50, 2), (130, 465), (48, 5000)])
def test_rows_sorted_without_an_order_equal_numpys_exactly(shape):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=shape) * 10.0 ** rng.integers(-20, 20, shape)).astype("f")
    values[0, 0], values[1, -1], values[2, :2] = np.inf, -np.inf, 0
    np.testing.assert_array_equal(jax.jit(sorted_rows)(values), np.sort(values))
    values[0, 0] = np.nan
    assert np.isnan(jax.jit(sorted_rows)(values)[0]).sum() == 1
