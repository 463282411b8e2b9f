"""Estimates the target's class shares without labels."""

import chex
import numpy as np

_CAUTION = 3.5


def class_shares(p: np.ndarray, rule: str) -> np.ndarray:
    """Returns [C] shares from [n, C] probabilities: "equal", "predicted" or "estimated".

    The estimate lies between the other two. The more rows a model is unsure of, the more a row's
    confidence must be for it to count.
    """
    unsure = float(np.mean(p.max(axis=1) < 0.5))
    return even_shares(p, {"equal": 1.0, "predicted": 0.0, "estimated": _CAUTION * unsure}[rule])


def even_shares(p: np.ndarray, threshold: float) -> np.ndarray:
    """Returns the most even shares that the confident predictions allow.

    A row with confidence above `threshold` counts for its class. The others fill up the smallest
    classes, so a class that the shift has hidden keeps its place. At 1 the shares are equal.

    Args:
        p: [n, C] probabilities.
        threshold: Zero or more.
    """
    chex.assert_rank(p, 2)
    classes = p.shape[1]
    sure = np.bincount(p.argmax(axis=1), p.max(axis=1) > threshold, classes) / len(p)
    levels = (1 - sure.sum() + np.cumsum(np.sort(sure))) / np.arange(1, classes + 1)
    return np.maximum(sure, levels.min())
