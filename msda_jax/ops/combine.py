"""Weighted means of predictions and of models."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from msda_jax.core.voting import COMPLETION_STEPS, vote_step


@jax.jit
def combine_predictions(p: Array, known: Array, weights: Array) -> Array:
    """Returns the [n, C] weighted mean of models that may each know only some classes.

    A model shares out only the mass that the ensemble puts on its own classes, so it casts no
    vote for or against the others. If all know every class, this is the plain weighted mean.

    Args:
        p: [K, n, C] probabilities, zero on unknown classes.
        known: [K, C] which classes each model knows.
        weights: [K] weights.
    """
    chex.assert_rank([p, known, weights], [3, 2, 1])

    def refine(mean: Array, _: None) -> tuple[Array, None]:
        return vote_step(jnp, mean, p, known, weights), None

    even = jnp.full(p.shape[1:], 1 / p.shape[2], p.dtype)
    return jax.lax.cond(
        known.all(),
        lambda: refine(even, None)[0],
        lambda: jax.lax.scan(refine, even, length=COMPLETION_STEPS)[0],
    )


def shares(scores: ArrayLike) -> Array:
    """Normalises [K] scores; if all are zero, the shares are equal."""
    scores = jnp.asarray(scores, jnp.float32)
    scores = jnp.where(scores.sum() > 0, scores, 1.0)
    return scores / scores.sum()


@jax.jit
def fedavg(models: list[Any], scores: ArrayLike) -> Any:
    """Averages every array of the models, batch-norm statistics included (CMDA-OT Eq. 6)."""
    weights = shares(scores)
    chex.assert_shape(weights, (len(models),))
    return jax.tree.map(
        lambda *leaves: jnp.tensordot(weights, jnp.stack(leaves), 1, precision="highest"), *models
    )
