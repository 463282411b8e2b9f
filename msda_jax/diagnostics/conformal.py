"""Sets of plausible classes, and intervals. Under shift their coverage is an estimate."""

from statistics import NormalDist

import numpy as np

from msda_jax.core.arrays import sample_rows

LEVELS = np.linspace(0, 1, 1001)


def strangeness(p: np.ndarray) -> np.ndarray:
    """Returns [n, C] how strange each class would be. The predicted one is always in the set."""
    return np.where(p == p.max(axis=1, keepdims=True), 0.0, 1.0 - p)


def scores_of(p: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return abs(p[:, 0] - truth) if p.shape[1] == 1 else strangeness(p)[np.arange(len(p)), truth]


def assumed_scores(p: np.ndarray, label_spread: float) -> tuple[np.ndarray, np.ndarray]:
    """With no labels to score on: probabilities at their word, or the labels' whole spread."""
    if p.shape[1] > 1:
        p = p[sample_rows(len(p), 2**20 // p.shape[1])]
        return strangeness(p).ravel(), p.ravel() / len(p)
    halves = [NormalDist().inv_cdf(0.5 + level / 2) for level in LEVELS[:-1]]
    return label_spread * np.array(halves), np.full(len(halves), 1 / len(halves))
