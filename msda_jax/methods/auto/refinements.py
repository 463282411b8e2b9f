"""Refines [n, C] predictions on the target's own rows, without its labels."""

import numpy as np

from msda_jax.diagnostics.graph import NeighbourGraph
from msda_jax.model.learners import normalised, probabilities_of
from msda_jax.model.refinement import Refinement

_ROUNDS = 6
_SHRINKAGE = 0.1
_TEMPERATURE = 3.0  # Real classes are not Gaussian, so their discriminant is too sure.
_SHARE_STEPS = 30


def _bias_towards(logits: np.ndarray, shares: np.ndarray, steps: int) -> np.ndarray:
    """Sinkhorn's scaling: transports the rows onto the classes, in the given shares."""
    odds, scale = probabilities_of(logits) + 1e-30, np.ones(len(shares))
    for _ in range(steps):
        found = scale * (odds.T @ (1 / (odds @ scale))) / len(odds)
        scale *= (shares + 1e-6) / (found + 1e-6)
    return np.log(scale)


def clustered(graph: NeighbourGraph, p: np.ndarray, shares: np.ndarray | None) -> Refinement:
    """Fits a linear discriminant to the target by EM, from `p`; if given, in the class `shares`."""
    scaler, basis = graph.neighbourhood.scaler, graph.neighbourhood.basis
    z, start = graph.projected, np.log(p + Refinement.FLOOR)
    (count, width), total = z.shape, z.T @ z
    shrinkage = min(0.9, _SHRINKAGE + width / count / 2)
    if shares is not None:
        p = probabilities_of(start + _bias_towards(start, shares, 20))
    p = normalised(p.astype(float) ** 2)
    for _ in range(_ROUNDS):
        sizes, sums = p.sum(axis=0)[:, None], p.T @ z
        means = sums / (sizes + 1)
        within = (total - means.T @ sums - sums.T @ means + means.T @ (sizes * means)) / count
        sphere = (shrinkage * np.trace(within) / width + 1e-9) * np.eye(width)
        kernel = np.linalg.solve((1 - shrinkage) * within + sphere, means.T) / _TEMPERATURE
        bias, logits = -0.5 * np.sum(kernel * means.T, axis=0), z @ kernel + start
        if shares is not None:
            bias += _bias_towards(logits + bias, shares, 10)
        p = probabilities_of(logits + bias)
    return Refinement(bias, scaler, basis @ kernel)


def label_shifted(p: np.ndarray, prior: np.ndarray) -> Refinement:
    """Estimates the target's class shares by EM, for predictions that were learnt under `prior`."""
    shares, prior = prior, prior + 1e-6
    for _ in range(_SHARE_STEPS):
        shares = normalised((p + 1e-9) * (shares + 1e-6) / prior).mean(axis=0)
    return Refinement(np.log((shares + 1e-6) / prior))
