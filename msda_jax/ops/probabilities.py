"""From scores to probabilities, for NumPy's arrays or JAX's."""

from typing import Any

import numpy as np

from msda_jax.core.arrays import namespace


def normalised(scores: np.ndarray) -> np.ndarray:
    return scores / scores.sum(axis=1, keepdims=True)


def probabilities_of(logits: Any) -> Any:
    return normalised(namespace(logits).exp(logits - logits.max(axis=1, keepdims=True)))


def shares(scores: Any) -> Any:
    """Normalises [K] scores; if all are zero, the shares are equal."""
    xp = namespace(scores)
    scores = xp.where(scores.sum() > 0, scores, 1).astype(xp.float32)
    return scores / scores.sum()
