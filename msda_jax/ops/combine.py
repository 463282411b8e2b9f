"""Weighted means of predictions and of models."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from msda_jax.core.voting import COMPLETION_STEPS, vote_step
from msda_jax.ops.guards import SCORES, require
from msda_jax.ops.measures import common_float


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


def fedavg(models: list[Any], scores: ArrayLike) -> Any:
    """Averages every array of the models, batch-norm statistics included (CMDA-OT Eq. 6).

    Each array keeps its type, and integers are rounded. A model with score 0 plays no part. A
    negative score is refused; under `jit` it makes the floats NaN.
    """
    require("scores", scores, SCORES)
    return _fedavg(list(models), jnp.asarray(scores))


@jax.jit
def _fedavg(models: list[Any], scores: Array) -> Any:
    chex.assert_shape(scores, (len(models),))
    scores = scores.astype(common_float(scores))
    weights = jnp.where(scores.sum() > 0, scores, 1.0)
    weights = jnp.where(scores.min() >= 0, weights / weights.sum(), jnp.nan)

    def mean(*leaves: Array) -> Array:
        stacked = jnp.stack(leaves)
        counted = (weights > 0).reshape(-1, *[1] * (stacked.ndim - 1))
        # Counting up from the least keeps a large counter exact.
        whole = jnp.issubdtype(stacked.dtype, jnp.integer)
        base = stacked.min(axis=0) if whole else 0
        kept = jnp.where(counted, stacked - base if whole else stacked, 0)
        average = jnp.tensordot(weights, kept.astype(common_float(kept)), 1, precision="highest")
        average = average if jnp.issubdtype(stacked.dtype, jnp.inexact) else average.round()
        return average.astype(stacked.dtype) + base if whole else average.astype(stacked.dtype)

    return jax.tree.map(mean, *models)
