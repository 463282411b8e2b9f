"""Spectral clustering with static shapes."""

import jax
import jax.numpy as jnp
from jax import Array

from msda_jax.ops.lapack import one_by_one
from msda_jax.ops.measures import dot, squared_distances

_TRIES, _ROUNDS = 10, 20


def spectral_labels(key: Array, x: Array, count: int, neighbours: int, mask: Array) -> Array:
    """Returns the cluster of each of [n, d] rows, from their neighbour graph on a sphere.

    `mask` is False on padding, whose clusters mean nothing.
    """
    real, rows = mask[:, None], mask.sum()
    x = jnp.where(real, x - x.mean(axis=0, where=real), 0)
    x = jnp.c_[x, jnp.full(len(x), 0.5 * jnp.sqrt(jnp.sum(x * x) / rows) + 1e-12)]
    x /= jnp.linalg.norm(x, axis=1, keepdims=True)
    apart = jnp.eye(len(x), dtype=bool) | ~mask
    nearest = jax.lax.top_k(jnp.where(apart, -3, dot(x, x.T)), min(neighbours, len(x) - 1))[1]
    graph = jnp.zeros((len(x), len(x))).at[jnp.arange(len(x))[:, None], nearest].set(1) * ~apart
    # A faint link between all rows joins a graph that has more pieces than clusters.
    graph = (graph + graph.T + 0.02 * neighbours / rows) * (real & mask)
    scale = jnp.where(mask, graph.sum(axis=1), 1) ** -0.5
    # Padding gets eigenvalues below any of the graph's.
    walk = scale[:, None] * graph * scale - 2 * jnp.diag(~mask)
    vectors = one_by_one(jnp.linalg.eigh)(walk)[1][:, -count:]
    vectors /= jnp.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
    labels, misfit = jax.vmap(lambda key: _k_means(key, vectors, mask, count))(
        jax.random.split(key, _TRIES)
    )
    return labels[misfit.argmin()]


def _k_means(key: Array, x: Array, mask: Array, count: int) -> tuple[Array, Array]:
    def seed(nearest: Array, key: Array) -> tuple[Array, Array]:
        odds = jnp.where(mask, 2 * jnp.log(nearest + 1e-12), -jnp.inf)
        centre = x[jax.random.categorical(key, odds)]
        return jnp.minimum(nearest, jnp.sum((x - centre) ** 2, axis=1)), centre

    def refine(centres: Array, _: None) -> tuple[Array, None]:
        nearest = squared_distances(x, centres).argmin(axis=1)
        members = jax.nn.one_hot(nearest, count) * mask[:, None]
        sizes = members.sum(axis=0)[:, None]
        return jnp.where(sizes > 0, dot(members.T, x) / jnp.maximum(sizes, 1), centres), None

    centres = jax.lax.scan(seed, jnp.full(len(x), 4.0), jax.random.split(key, count))[1]
    distances = squared_distances(x, jax.lax.scan(refine, centres, length=_ROUNDS)[0])
    return distances.argmin(axis=1), distances.min(axis=1).sum(where=mask)
