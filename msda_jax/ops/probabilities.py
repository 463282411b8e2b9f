"""From scores to probabilities, for NumPy's arrays or JAX's."""

import numpy as np


def normalised(scores: np.ndarray) -> np.ndarray:
    return scores / scores.sum(axis=1, keepdims=True)


def probabilities_of(logits: np.ndarray) -> np.ndarray:
    """It takes NumPy's arrays or JAX's."""
    return normalised(logits.__array_namespace__().exp(logits - logits.max(axis=1, keepdims=True)))
