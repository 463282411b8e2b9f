"""The figures that a user may ask to be best, on [n, C] probabilities or [n, 1] values."""

import math

import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.core.problem import CLASSIFICATION, REGRESSION

METRICS = {CLASSIFICATION: ("accuracy", "balanced-accuracy", "auc"), REGRESSION: ("rmse", "mae")}


SKILL = "skill"  # What candidates are chosen by.


def metric_for(task: str, chosen: str) -> str:
    if chosen not in ("default", *METRICS[task]):
        raise InputError(
            f"For {task}, the metric is one of {', '.join(METRICS[task])}, not {chosen}."
        )
    return METRICS[task][0] if chosen == "default" else chosen


def measure(metric: str, p: np.ndarray, truth: np.ndarray) -> float:
    """`truth` holds class indices, where -1 is a class that `p` lacks; or values."""
    if metric in METRICS[REGRESSION]:
        power = 2 if metric == "rmse" else 1
        return float(np.mean(abs(p[:, 0] - truth) ** power) ** (1 / power))
    correct, present = p.argmax(axis=1) == truth, np.unique(truth)
    if metric == "balanced-accuracy":
        return float(np.mean([correct[truth == c].mean() for c in present]))
    if metric == "auc":
        return float(np.mean([auc(p[:, c], truth == c) for c in present if c >= 0] or [0.5]))
    return float(correct.mean())


def auc(scores: np.ndarray, positive: np.ndarray) -> float:
    if not len(others := np.sort(scores[~positive])):
        return 0.5
    below = [np.searchsorted(others, scores[positive], side) for side in ("left", "right")]  # type: ignore[call-overload]
    return float(np.mean(below) / len(others))


def points(metric: str, p: np.ndarray, truth: np.ndarray) -> float:
    """Puts every metric on one scale, where more is better: points, or percent of the error."""
    if metric == SKILL:
        return 100 * measure("accuracy", p, truth)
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
