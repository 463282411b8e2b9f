"""One Gaussian per class: what SMUDA keeps of a source."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from msda_jax.core.gaussians import GMM
from msda_jax.ops.guards import is_traced, require
from msda_jax.ops.lapack import one_by_one
from msda_jax.ops.measures import as_float, dot

_FLOOR = 1e-4  # Share of the pooled variance that keeps a one-row class from being singular.


def fit_gmm(
    z: ArrayLike,
    y: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    num_classes: int,
    shrinkage: ArrayLike = 0.01,
) -> GMM:
    """Fits one Gaussian per class (SMUDA Eq. 1), shrunk so that none is singular.

    Args:
        z: [n, d] embeddings.
        y: [n] class indices; an absent class gets prior 0.
        mask: [n] False on padding.
        num_classes: C.
        shrinkage: How far each covariance moves towards a sphere of the same total variance.
    """
    require("shrinkage", shrinkage, (lambda v: 0 <= v <= 1, "from 0 to 1"))
    if not is_traced((y, mask)):
        real = np.asarray(y)[... if mask is None else np.asarray(mask, bool)]
        require("y", real, (lambda v: np.isin(v, range(num_classes)).all(), "class indices"))
    return _fit_gmm(z, y, mask, num_classes, shrinkage)


@functools.partial(jax.jit, static_argnums=3)
def _fit_gmm(
    z: ArrayLike, y: ArrayLike, mask: ArrayLike | None, num_classes: int, shrinkage: Array
) -> GMM:
    z = as_float(z)
    y = jnp.asarray(y)
    mask = jnp.ones(y.shape, bool) if mask is None else jnp.asarray(mask, bool)
    chex.assert_rank([z, y, mask], [2, 1, 1])
    chex.assert_equal_shape_prefix([z, y, mask], 1)
    width = z.shape[1]
    mask = mask & (y >= 0) & (y < num_classes)
    z = jnp.where(mask[:, None], z, 0.0)  # Multiplying would keep NaNs.
    count = jnp.zeros(num_classes, z.dtype).at[y].add(mask)

    def moments(label: Array) -> tuple[Array, Array]:
        share = (mask & (y == label)) / jnp.maximum(count[label], 1)
        mean = jnp.matmul(share, z, precision="highest")
        return mean, jnp.matmul((z - mean).T * share, z - mean, precision="highest")

    # Mapping sequentially avoids a [C, n, d] intermediate.
    mean, cov = jax.lax.map(moments, jnp.arange(num_classes))
    prior = count / jnp.maximum(count.sum(), 1)
    variance = jnp.trace(cov, axis1=1, axis2=2) / width
    sphere = shrinkage * variance + _FLOOR * jnp.maximum(variance, dot(prior, variance)) + 1e-20
    cov = (1 - shrinkage) * cov + sphere[:, None, None] * jnp.eye(width, dtype=z.dtype)
    return GMM(prior, mean, jax.vmap(one_by_one(jnp.linalg.cholesky))(cov))


@functools.partial(jax.jit, static_argnames="count")
def sample_gmm(key: Array, gmm: GMM, count: int) -> tuple[Array, Array]:
    """Draws [count, d] points and their [count] classes."""
    chex.assert_rank(list(gmm), [1, 2, 3])
    class_key, noise_key = jax.random.split(key)
    labels = jax.random.choice(class_key, len(gmm.prior), (count,), p=gmm.prior)
    return sample_classes(noise_key, gmm, labels), labels


def sample_classes(key: Array, gmm: GMM, labels: Array) -> Array:
    """Draws [n, d] points, one from the Gaussian of each of the [n] `labels`."""
    gmm = GMM(*map(jnp.asarray, gmm))
    noise = jax.random.normal(key, (len(labels), gmm.mean.shape[1]), gmm.mean.dtype)

    def draw(row: tuple[Array, Array]) -> Array:
        label, white = row
        return gmm.mean[label] + jnp.matmul(gmm.chol[label], white, precision="highest")

    # Batching bounds the [count, d, d] gather of factors.
    return jax.lax.map(draw, (labels, noise), batch_size=256)


@functools.partial(jax.jit, static_argnames="count")
def sample_each_class(key: Array, gmm: GMM, count: int) -> Array:
    """Draws [C, count, d] points: the pseudo-domain of SMUDA."""
    classes, width = gmm.mean.shape
    noise = jax.random.normal(key, (classes, count, width), gmm.mean.dtype)
    return gmm.mean[:, None] + jnp.einsum("cij,cnj->cni", gmm.chol, noise, precision="highest")
