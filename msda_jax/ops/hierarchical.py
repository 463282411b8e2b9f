"""Hierarchical optimal transport between a source's classes and the target's clusters."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from msda_jax.ops.class_ot import class_regularized_ot
from msda_jax.ops.measures import squared_distances
from msda_jax.ops.sinkhorn import sinkhorn


class Matching(NamedTuple):
    """Each cluster's class, or -1; the hierarchical distance; whether every solver converged."""

    classes: Array
    distance: Array
    converged: Array


def group_rows(groups: int) -> int:
    """How many rows stand for each class and cluster."""
    return min(max(2048 // groups, 8), 32)


@jax.jit
def match_groups(
    classes: Array,
    class_mask: Array,
    clusters: Array,
    cluster_mask: Array,
    class_sizes: Array | None = None,
    cluster_sizes: Array | None = None,
) -> Matching:
    """Finds the Wasserstein distance of each (class, cluster) pair, then transports on those.

    A source that lacks classes names only as many clusters as it has classes.

    Args:
        classes: [C, g, d] rows of each class.
        class_mask: [C, g] False on padding; all False for a class that the source lacks.
        clusters: [K, g, d] rows of each cluster.
        cluster_mask: [K, g] False on padding.
        class_sizes, cluster_sizes: Their rows in all. Without these, each counts alike.
    """
    chex.assert_rank([classes, class_mask, clusters, cluster_mask], [3, 2, 3, 2])
    present = class_mask.any(axis=1)
    filled = cluster_mask.any(axis=1)

    def distance(x: Array, a: Array, y: Array, b: Array) -> tuple[Array, Array]:
        solved = sinkhorn(x, y, a=a.at[0].set(True), b=b.at[0].set(True), tolerance=1e-2)
        return jnp.sum(solved.plan * squared_distances(x, y)), solved.converged

    to_clusters = jax.vmap(distance, in_axes=(None, None, 0, 0))
    cost, converged = jax.lax.map(
        lambda group: to_clusters(group[0], group[1], clusters, cluster_mask), (classes, class_mask)
    )
    # A class that the source lacks costs the same everywhere, so it takes what the rest leave.
    pairs = present[:, None] & filled
    cost = jnp.where(pairs, cost, 0.0)
    spread = jnp.std(cost, where=pairs)
    outer = class_regularized_ot(
        cost,
        jnp.zeros(len(cost), int),
        num_classes=1,
        epsilon=0.03 * jnp.where(spread > 0, spread, 1.0),
        eta=0.0,
        a=None
        if class_sizes is None
        else jnp.where(present, class_sizes, class_sizes.sum() / present.sum()),
        b=filled if cluster_sizes is None else cluster_sizes,
        tolerance=1e-2,
    )
    named = jnp.where(present[:, None], outer.plan, 0.0)
    chosen = jnp.where(named.sum(axis=0) > outer.plan.sum(axis=0) / 2, named.argmax(axis=0), -1)
    total = jnp.sqrt(jnp.sum(named * cost) / named.sum())
    return Matching(chosen, total, converged.all() & outer.converged)
