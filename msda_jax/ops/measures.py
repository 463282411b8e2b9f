"""Weighted point sets, in which a zero weight marks padding."""

from typing import Any

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def as_float(x: ArrayLike) -> Array:
    """Returns `x` in float32 or wider."""
    x = jnp.asarray(x)
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def common_float(*arrays: ArrayLike | None) -> Any:
    """Returns the type, float32 or wider, to which JAX would promote the arrays."""
    return jnp.result_type(jnp.float32, *(jnp.asarray(a) for a in arrays if a is not None))


def dot(left: ArrayLike, right: ArrayLike) -> Array:
    """By default a GPU multiplies in TF32 and a TPU in bfloat16."""
    return jnp.matmul(left, right, precision="highest")


def normalized_weights(weights: ArrayLike | None, count: int) -> Array:
    """Returns [count] weights that sum to one; None means uniform. Bad weights become NaN."""
    weights = jnp.ones(count) if weights is None else as_float(weights)
    chex.assert_shape(weights, (count,))
    weights = jnp.where(weights.min() >= 0, weights / weights.max(), jnp.nan)
    return weights / weights.sum()


def weighted_points(
    x: ArrayLike, weights: ArrayLike | None, dtype: Any = None
) -> tuple[Array, Array]:
    """Returns [n, d] points with their padding zeroed, and [n] normalised weights."""
    x = jnp.asarray(x, dtype or common_float(x))
    chex.assert_rank(x, 2)
    chex.assert_axis_dimension_gt(x, 0, 0)
    weights = normalized_weights(weights, len(x)).astype(x.dtype)
    return jnp.where(weights[:, None] > 0, x, 0.0), weights  # Multiplying would keep NaNs.


def centred(x: Array, weights: Array) -> tuple[Array, Array]:
    """Returns the points less their weighted mean, and that mean."""
    mean = jnp.matmul(weights, x, precision="highest")
    return jnp.where(weights[:, None] > 0, x - mean, 0.0), mean


def squared_distances(x: Array, y: Array) -> Array:
    """Returns [n, m] squared distances. Centre the points first: an offset cancels badly."""
    cross = jnp.matmul(x, y.T, precision="highest")
    return jnp.maximum(jnp.sum(x * x, axis=1)[:, None] + jnp.sum(y * y, axis=1) - 2 * cross, 0.0)


def marginal_error(plan: Array, a: Array, b: Array) -> Array:
    """Returns the L1 error of the plan's row sums plus that of its column sums."""
    return jnp.abs(plan.sum(axis=1) - a).sum() + jnp.abs(plan.sum(axis=0) - b).sum()
