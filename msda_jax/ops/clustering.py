"""Spectral clustering. Its graph takes NumPy's arrays or JAX's, and each has its own solvers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from msda_jax.core.arrays import namespace
from msda_jax.ops.lapack import one_by_one

TRIES = 10


class Solvers(NamedTuple):
    """`eigenvectors(matrix, count)` gives the leading ones, and `k_means(points, count)` labels."""

    eigenvectors: Callable[[Any, int], Any]
    k_means: Callable[[Any, int], Any]


def spectral_labels(points: Any, mask: Any, count: int, neighbours: int, solvers: Solvers) -> Any:
    """Returns the cluster of each of [n, d] `points`, from their graph of nearest `neighbours`.

    `mask` is False on padding, whose clusters mean nothing.
    """
    xp = namespace(points)
    graph = _neighbour_graph(points, mask, min(neighbours, len(points) - 1))
    # A faint link between all rows joins a graph that has more pieces than clusters.
    graph = (graph + graph.T + 0.02 * neighbours / mask.sum()) * (mask[:, None] & mask)
    scale = xp.where(mask, graph.sum(axis=1), 1) ** -0.5
    # Padding gets eigenvalues below any of the graph's.
    walk = scale[:, None] * graph * scale - xp.diag(2.0 * ~mask)
    vectors = solvers.eigenvectors(walk, count)
    vectors /= xp.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
    return solvers.k_means(vectors, count)


def _neighbour_graph(points: Any, mask: Any, neighbours: int) -> Any:
    xp = namespace(points)
    points = points.astype(float)
    unlinkable = xp.eye(len(points), dtype=bool) | ~mask
    gaps = xp.where(unlinkable, xp.inf, (points**2).sum(axis=1) - 2 * points @ points.T)
    nearest = xp.argpartition(gaps, neighbours - 1, axis=1)[:, :neighbours]
    cells = xp.arange(len(points))[:, None] * len(points) + nearest
    if xp is jnp:
        links = jnp.bincount(cells.ravel(), length=gaps.size)
    else:
        links = xp.bincount(cells.ravel(), minlength=gaps.size)
    return xp.where(unlinkable, 0.0, links.reshape(gaps.shape))


def device_solvers(key: Array, mask: Array) -> Solvers:
    """Those that run under `jit`. Padding has no say in where the clusters start or end."""
    from ott.tools.k_means import k_means  # Slow to import, and the host has scikit-learn's.

    def eigenvectors(matrix: Array, count: int) -> Array:
        _, vectors = one_by_one(jnp.linalg.eigh)(matrix)
        return vectors[:, -count:]

    def labels(points: Array, count: int) -> Array:
        def seeds(_: Any, count: int, key: Array) -> Array:
            return _spread_seeds(key, points, mask, count)

        return k_means(points, count, 1.0 * mask, seeds, n_init=TRIES, rng=key).assignment

    return Solvers(eigenvectors, labels)


def _spread_seeds(key: Array, points: Array, mask: Array, count: int) -> Array:
    """Is k-means++ among the real rows. OTT's own would draw from the padding too."""

    def draw(nearest: Array, key: Array) -> tuple[Array, Array]:
        log_odds = jnp.where(mask, 2 * jnp.log(nearest + 1e-12), -jnp.inf)
        seed = points[jax.random.categorical(key, log_odds)]
        return jnp.minimum(nearest, jnp.sum((points - seed) ** 2, axis=1)), seed

    _, seeds = jax.lax.scan(draw, jnp.full(len(points), 4.0), jax.random.split(key, count))
    return seeds
