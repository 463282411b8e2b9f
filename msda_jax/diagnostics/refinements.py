"""Refines [n, C] predictions on the target's own rows, without its labels."""

from typing import Any

import numpy as np

from msda_jax.diagnostics.graph import NeighbourGraph
from msda_jax.model.learners import normalised, probabilities_of
from msda_jax.model.refinement import Refinement

_ROUNDS = 6
_SHRINKAGE = 0.1
_TEMPERATURE = 3.0  # Real classes are not Gaussian, so their discriminant is too sure.
_SHARE_STEPS = 30


def _bias_towards(logits: Any, shares: Any, steps: int, weights: Any) -> Any:
    """Sinkhorn's scaling: transports the rows onto the classes, in the given shares."""
    odds, scale = probabilities_of(logits) + 1e-30, 0 * shares + 1
    for _ in range(steps):
        found = scale * (odds.T @ (weights / (odds @ scale))) / weights.sum()
        scale = scale * (shares + 1e-6) / (found + 1e-6)
    return logits.__array_namespace__().log(scale)


def em_discriminant(z: Any, p: Any, shares: Any, weights: Any) -> tuple[Any, Any]:
    """Returns the kernel and bias to add to log `p`. It takes NumPy's arrays or JAX's.

    Args:
        z: [n, d] centred rows.
        shares: [C] the class shares to keep to, or None.
        weights: [n] 1, or 0 on padding.
    """
    xp, count, width = z.__array_namespace__(), weights.sum(), z.shape[1]
    start, total = xp.log(p + Refinement.FLOOR), z.T * weights @ z
    shrinkage = xp.minimum(0.9, _SHRINKAGE + width / count / 2)
    if shares is not None:
        p = probabilities_of(start + _bias_towards(start, shares, 20, weights))
    p = p**2 / (p**2).sum(axis=1, keepdims=True)
    for _ in range(_ROUNDS):
        sizes, sums = (weights @ p)[:, None], p.T * weights @ z
        means = sums / (sizes + 1)
        within = (total - means.T @ sums - sums.T @ means + means.T @ (sizes * means)) / count
        sphere = (shrinkage * xp.trace(within) / width + 1e-9) * xp.eye(width)
        kernel = xp.linalg.solve((1 - shrinkage) * within + sphere, means.T) / _TEMPERATURE
        bias, logits = -0.5 * (kernel * means.T).sum(axis=0), z @ kernel + start
        if shares is not None:
            bias = bias + _bias_towards(logits + bias, shares, 10, weights)
        p = probabilities_of(logits + bias)
    return kernel, bias


def clustered(graph: NeighbourGraph, p: np.ndarray, shares: np.ndarray | None) -> Refinement:
    """Fits a linear discriminant to the target by EM, from `p`; if given, in the class `shares`."""
    kernel, bias = em_discriminant(graph.projected, p.astype(float), shares, np.ones(len(p)))
    return Refinement(bias, graph.neighbourhood.scaler, graph.neighbourhood.basis @ kernel)


def label_shifted(p: np.ndarray, prior: np.ndarray) -> Refinement:
    """Estimates the target's class shares by EM, for predictions that were learnt under `prior`."""
    shares, prior = prior, prior + 1e-6
    for _ in range(_SHARE_STEPS):
        shares = normalised((p + 1e-9) * (shares + 1e-6) / prior).mean(axis=0)
    return Refinement(np.log((shares + 1e-6) / prior))
