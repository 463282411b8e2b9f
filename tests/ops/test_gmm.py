import functools

import jax
import numpy as np
import pytest

from msda_jax import fit_gmm, sample_gmm


@pytest.mark.parametrize("junk", [1e6, np.nan])
def test_vmapped_fit_agrees_with_numpy_and_ignores_padding(junk):
    mask = np.arange(20) < np.c_[[13, 20]]
    z, y = np.random.default_rng(0).normal(size=(2, 20, 3)), np.tile(np.arange(20) % 2, (2, 1))
    fit = jax.vmap(functools.partial(fit_gmm, num_classes=3, shrinkage=0.1))
    gmm = fit(np.where(mask[..., None], z, junk), y, mask)
    np.testing.assert_allclose(gmm.prior, [[7 / 13, 6 / 13, 0], [0.5, 0.5, 0]], atol=1e-6)
    for lane, label in np.ndindex(2, 2):
        rows = z[lane, mask[lane] & (y[lane] == label)]
        cov = np.cov(rows.T, bias=True)
        shrunk = 0.9 * cov + 0.1 * np.trace(cov) / 3 * np.eye(3)
        chol = gmm.chol[lane, label]
        np.testing.assert_allclose(gmm.mean[lane, label], rows.mean(axis=0), atol=1e-6)
        np.testing.assert_allclose(chol @ chol.T, shrunk, atol=1e-3)


@pytest.mark.parametrize("rows", [1, 3])
def test_a_tiny_class_with_a_constant_column_gives_samples_near_its_mean(rows):
    z = np.random.default_rng(0).normal(size=(30, 16))
    y = (np.arange(30) < rows).astype(int)
    z[:rows] += 50
    z[:, 0] = 7
    points, labels = sample_gmm(jax.random.key(0), fit_gmm(z, y, num_classes=2), 600)
    assert (labels == 1).any()
    assert np.abs(points[labels == 1] - z[:rows].mean(axis=0)).max() < 8


def test_samples_have_the_moments_of_the_data():
    rng = np.random.default_rng(0)
    y = (np.arange(400) < 100).astype(int)
    z = rng.normal(size=(400, 2)) @ [[2, 1], [0, 1]] + 5 * y[:, None]
    points, labels = sample_gmm(jax.random.key(1), fit_gmm(z, y, num_classes=3), 20_000)
    np.testing.assert_allclose(np.bincount(labels) / 20_000, [0.75, 0.25], atol=0.01)
    np.testing.assert_allclose(np.cov(points.T), np.cov(z.T), rtol=0.05)
