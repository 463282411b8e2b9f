"""The figures that a user may ask to be best, on [n, C] probabilities or [n, 1] values."""

import math

import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.core.problem import CLASSIFICATION, REGRESSION

METRICS = {CLASSIFICATION: ("accuracy", "balanced-accuracy", "auc"), REGRESSION: ("rmse", "mae")}
CLEAR = 3.0  # Standard errors or deviations, beyond which nothing is put down to chance.
MATERIAL = 0.2  # A share of the rows, or a probability, that is worth a warning.


def metric_for(task: str, chosen: str) -> str:
    if chosen not in ("default", *METRICS[task]):
        raise InputError(
            f"For {task}, the metric is one of {', '.join(METRICS[task])}, not {chosen}."
        )
    return METRICS[task][0] if chosen == "default" else chosen


def measure(
    metric: str, p: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """`truth` holds class indices, where -1 is a class that `p` lacks; or values."""
    w = np.ones(len(truth)) if weights is None else weights
    if metric in METRICS[REGRESSION]:
        power = 2 if metric == "rmse" else 1
        return float(np.average(abs(p[:, 0] - truth) ** power, weights=w) ** (1 / power))
    correct = p.argmax(axis=1) == truth
    if metric == "balanced-accuracy":
        return float(
            np.mean([np.average(correct, weights=w * (truth == c)) for c in np.unique(truth)])
        )
    if metric == "auc":
        return float(
            np.mean([auc(p[:, c], truth == c, w) for c in np.unique(truth) if c >= 0] or [0.5])
        )
    return float(np.average(correct, weights=w))


def auc(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray | None = None) -> float:
    w = np.ones(len(scores)) if weights is None else weights
    ranks = np.unique(scores, return_inverse=True)[1]
    positives, others = (np.bincount(ranks, w * side) for side in (positive, ~positive))
    pairs = positives.sum() * others.sum()
    return float(positives @ (np.cumsum(others) - others / 2) / pairs) if pairs else 0.5


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Of two [n, k] arrays, with each column centred."""
    first = first - first.mean(axis=0)
    second = second - second.mean(axis=0)
    return float(np.sum(first * second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))


def points(metric: str, p: np.ndarray, truth: np.ndarray) -> float:
    """Puts every metric on one scale, where more is better: points, or percent of the error."""
    value = measure(metric, as_decided(metric, p), truth)
    if metric in METRICS[CLASSIFICATION]:
        return 100 * value
    return -100 * math.log(value + 1e-6 * truth.std() + 1e-30)


def class_weights(metric: str, p: np.ndarray) -> np.ndarray | None:
    """Returns the factors on true probabilities with which the likeliest class is best for it."""
    return 1 / (p.mean(axis=0, dtype=float) + 1e-6) if metric == "balanced-accuracy" else None


def as_decided(metric: str, p: np.ndarray) -> np.ndarray:
    return p if (weights := class_weights(metric, p)) is None else p * weights


Scored = tuple[np.ndarray, np.ndarray]  # Predictions, and the truth.
