"""Each public kernel is right, or says that it is not. Fixed shapes compile once."""

import jax
import numpy as np
import ot
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import msda_jax

KEY, LABELS = jax.random.key(0), np.arange(7) % 2
seeded = settings(max_examples=25, derandomize=True, deadline=None, database=None)
seeds, scales = st.integers(0, 2**31), st.sampled_from([1e-3, 1.0, 1e3])


def cost_of(x, y):
    return np.sum((x[:, None] - y) ** 2, axis=2)


def class_plan(x, y, a, b, unit, labels=LABELS):
    return msda_jax.class_regularized_ot(
        cost_of(x, y), labels, num_classes=2, epsilon=unit, eta=unit, a=a, b=b, tolerance=1e-4
    ).plan


# Each gives a number or a plan that does not depend on the unit of squared distance.
KERNELS = {
    "sliced": lambda x, y, a, b, unit: (
        msda_jax.sliced_wasserstein(KEY, x, y, a=a, b=b, num_projections=8) / unit
    ),
    "sinkhorn": lambda x, y, a, b, unit: msda_jax.sinkhorn(x, y, a=a, b=b, epsilon=unit).plan,
    "divergence": lambda x, y, a, b, unit: (
        msda_jax.sinkhorn_divergence(x, y, a=a, b=b, epsilon=unit).value / unit
    ),
    "class": class_plan,
}
each_kernel = pytest.mark.parametrize("name", KERNELS)


def sample(seed):
    rng = np.random.default_rng(seed)
    return (
        rng.normal(size=(7, 2)),
        rng.normal(1, 1, (5, 2)),
        *(rng.uniform(0.2, 1, n) for n in (7, 5)),
    )


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=5e-3, atol=1e-3)


@each_kernel
@seeded
@given(seeds, scales, st.sampled_from([0, 300]), scales)
def test_scale_shift_and_the_weights_sum(name, seed, scale, shift, mass):
    x, y, a, b = sample(seed)
    moved = KERNELS[name]((x + shift) * scale, (y + shift) * scale, a * mass, b, scale**2)
    assert_close(moved, KERNELS[name](x, y, a, b, 1.0))


@each_kernel
@seeded
@given(seeds, st.permutations(range(5)))
def test_permutation(name, seed, order):
    x, y, a, b = sample(seed)
    plain = KERNELS[name](x, y, a, b, 1.0)
    assert_close(
        KERNELS[name](x, y[order], a, b[order], 1.0), plain[:, order] if plain.ndim else plain
    )


@each_kernel
@seeded
@given(seeds, st.sampled_from([0.0, 1e15, np.nan]))
def test_padding(name, seed, junk):
    x, y, a, b = sample(seed)
    found = KERNELS[name](x, np.r_[y, np.full((2, 2), junk)], a, np.r_[b, 0, 0], 1.0)
    plain = KERNELS[name](x, y, a, b, 1.0)
    assert_close(found, np.pad(plain, [(0, 0), (0, 2)]) if plain.ndim else plain)


@each_kernel
@pytest.mark.parametrize("x64", [False, True])
def test_mixed_types_are_promoted(name, x64):
    expected = KERNELS[name](*sample(0), 1.0)
    with jax.enable_x64(x64):
        for types in ("fdff", "dfff", "fffd", "ffff"):
            found = KERNELS[name](*map(np.asarray, sample(0), types), 1.0)
            assert found.dtype == ("d" if x64 and "d" in types else "f")
            assert_close(found, expected)


@seeded
@given(seeds, st.integers(-8, 10))
def test_an_extreme_epsilon_is_right_or_flagged(seed, power):
    x, y, a, b = sample(seed)
    a, b, cost, epsilon = a / a.sum(), b / b.sum(), cost_of(x, y), 10.0**power
    exact = power < -2
    expected = (
        ot.emd(a, b, cost)
        if exact
        else ot.sinkhorn(a, b, cost, epsilon, "sinkhorn_log", 5000, warn=False)
    )
    for solved in (
        msda_jax.sinkhorn(x, y, a=a, b=b, epsilon=epsilon),
        msda_jax.class_regularized_ot(
            cost, LABELS, num_classes=2, epsilon=epsilon, eta=0.0, a=a, b=b
        ),
    ):
        assert solved.converged or power < 0
        if solved.converged:
            assert np.sum(solved.plan * cost) == pytest.approx(np.sum(expected * cost), rel=0.01)


@seeded
@given(seeds, scales, st.permutations(range(7)), st.booleans())
def test_the_gmm_and_its_samples(seed, scale, order, x64):
    x = (sample(seed)[0] + 100) * scale
    padded = np.r_[x[order], [[np.nan] * 2]].astype("f"), np.r_[LABELS[order], 0], np.arange(8) < 7
    with jax.enable_x64(x64):
        gmm = msda_jax.fit_gmm(*padded, num_classes=2, shrinkage=0.0)
        points, labels = map(np.asarray, msda_jax.sample_gmm(KEY, gmm, 4000))
    rows, chol = x[LABELS == 0] / scale, np.asarray(gmm.chol[0]) / scale
    assert_close(chol @ chol.T, np.cov(rows.T, bias=True))
    np.testing.assert_allclose(points[labels == 0].mean(0, "d") / scale, rows.mean(0), atol=0.2)


@seeded
@given(seeds, scales, st.booleans())
def test_the_weighted_means(seed, scale, x64):
    x, y, a, b = sample(seed)
    plan = np.outer(a, np.r_[b, 0]) * np.random.default_rng(seed).uniform(size=(7, 6))
    with jax.enable_x64(x64):
        moved = np.asarray(
            msda_jax.barycentric_map(plan.astype("f"), np.r_[y, [[np.nan] * 2]] * scale)
        )
        mean = np.asarray(msda_jax.fedavg(list(x.astype("f")), a * scale))
    assert_close(moved / scale, plan[:, :5] @ y / plan.sum(1, keepdims=True))
    assert_close(mean, np.average(x, 0, a))
