"""Estimates the target's class shares without labels."""

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def estimate_shares(p: ArrayLike, threshold: ArrayLike) -> Array:
    """Returns the most even shares that the confident predictions allow.

    A row with confidence above `threshold` counts for its class. The others fill up the smallest
    classes, so a class that the shift has hidden keeps its place. At 1 the shares are equal.

    Args:
        p: [n, C] probabilities.
        threshold: From 0 to 1.
    """
    p = jnp.asarray(p)
    chex.assert_rank(p, 2)
    classes = p.shape[1]
    sure = jnp.zeros(classes).at[p.argmax(axis=1)].add(p.max(axis=1) > threshold) / len(p)
    levels = (1 - sure.sum() + jnp.cumsum(jnp.sort(sure))) / jnp.arange(1, classes + 1)
    return jnp.maximum(sure, levels.min())
