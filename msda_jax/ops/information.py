"""Label-free terms on a batch of predictions, for use as losses."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from msda_jax.ops.measures import dot

_NEIGHBOURS = 3

_CONFIDENT = 0.8


def entropy(p: Array) -> Array:
    """Returns the entropy of each distribution along the last axis."""
    return -jnp.sum(p * jnp.log(p + 1e-12), axis=-1)


def share_mismatch(p: Array, shares: Array) -> Array:
    """Returns KL(mean of the [n, C] predictions, [C] shares): the diversity term."""
    chex.assert_rank([p, shares], [2, 1])
    mean = p.mean(axis=0)
    return -entropy(mean) - dot(mean, jnp.log(shares + 1e-12))


def unit_rows(z: Array) -> Array:
    """Centres [n, d] embeddings and scales each to unit length."""
    z = z - z.mean(axis=0)
    return z * jax.lax.rsqrt(jnp.sum(z * z, axis=1, keepdims=True) + 1e-12)


def centroid_loss(z: Array, p: Array, centroids: Array) -> tuple[Array, Array]:
    """Returns cross-entropy against each row's nearest class centroid, and the moved centroids.

    Args:
        z: [n, d] embeddings.
        p: [n, C] predictions.
        centroids: [C, d] running, unnormalised class centroids; zeros at first.
    """
    chex.assert_rank([z, p, centroids], 2)
    z = unit_rows(jax.lax.stop_gradient(z))
    centroids = 0.9 * centroids + dot(0.1 * jax.lax.stop_gradient(p).T, z)
    nearness = dot(z, centroids.T) * jax.lax.rsqrt(jnp.sum(centroids**2, axis=1) + 1e-12)
    chosen = jax.nn.one_hot(nearness.argmax(axis=1), p.shape[1])
    return -jnp.sum(chosen * jnp.log(p + 1e-6), axis=1).mean(), centroids


def neighbour_disagreement(z: Array, p: Array, rows: Array) -> Array:
    """Returns the chance that a row and its nearest rows in the batch get different classes.

    Args:
        z: [n, d] embeddings.
        p: [n, C] predictions.
        rows: [n] row numbers; a row drawn twice is not its own neighbour.
    """
    chex.assert_rank([z, p, rows], [2, 2, 1])
    z = unit_rows(jax.lax.stop_gradient(z))
    nearness = jnp.where(rows[:, None] == rows, -2.0, dot(z, z.T))
    _, nearest = jax.lax.top_k(nearness, min(_NEIGHBOURS, len(z)))
    return 1 - jnp.sum(p[:, None] * jax.lax.stop_gradient(p)[nearest], axis=2).mean()


def inconsistency(p: Array, logits: Array) -> Array:
    """The cross-entropy of augmented rows' `logits` with their plain rows' confident classes."""
    misses = -jnp.take_along_axis(jax.nn.log_softmax(logits), p.argmax(axis=1)[:, None], axis=1)
    return jnp.mean(misses[:, 0] * (p.max(axis=1) > _CONFIDENT))


def information_terms(p: Array, shares: Array) -> dict[str, Array]:
    """Information maximisation (Liang et al. 2020): sure rows, in the given class `shares`."""
    return {"entropy": entropy(p).mean(), "diversity": share_mismatch(p, shares)}
