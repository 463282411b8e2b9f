"""Refines [n, C] predictions on the target's own rows, without its labels."""

import numpy as np

from msda_jax.evaluate.graph import NeighbourGraph
from msda_jax.model.refinement import Refinement
from msda_jax.ops.discriminant import em_discriminant


def clustered(graph: NeighbourGraph, p: np.ndarray, shares: np.ndarray | None) -> Refinement:
    """Fits a linear discriminant to the target by EM, from `p`; if given, in the class `shares`."""
    kernel, bias = em_discriminant(graph.projected, p.astype(float), shares, np.ones(len(p)))
    return Refinement(bias, graph.neighbourhood.scaler, graph.neighbourhood.basis @ kernel)
