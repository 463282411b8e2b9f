"""The last part of a model: from its outputs to a class and a set, or to an interval."""

import dataclasses
import math
from statistics import NormalDist

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.records import stored

DEFAULT_COVERAGE = 0.9
LEVELS = np.linspace(0, 1, 1001)


def nonconformity(p: np.ndarray) -> np.ndarray:
    """Returns [n, C] each class's score. The predicted one is always in the set."""
    return np.where(p == p.max(axis=1, keepdims=True), 0.0, 1.0 - p)


def scores_of(p: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return abs(p[:, 0] - truth) if p.shape[1] == 1 else nonconformity(p)[np.arange(len(p)), truth]


def assumed_scores(p: np.ndarray, label_spread: float) -> tuple[np.ndarray, np.ndarray]:
    """With no labels to score on: probabilities at their word, or the labels' whole spread."""
    if p.shape[1] > 1:
        p = p[sample_rows(len(p), 2**20 // p.shape[1])]
        return nonconformity(p).ravel(), p.ravel() / len(p)
    halves = [NormalDist().inv_cdf(0.5 + level / 2) for level in LEVELS[:-1]]
    return label_spread * np.array(halves), np.full(len(halves), 1 / len(halves))


@stored("Decision", "cutoffs coverage")
@dataclasses.dataclass(frozen=True, eq=False)
class Decision:
    """`cutoffs` holds the nonconformity score's quantile at each of `LEVELS`, if that is known.

    Under shift, the `coverage` is an estimate.
    """

    cutoffs: np.ndarray | None = None
    coverage: float = DEFAULT_COVERAGE

    def choices(self, p: np.ndarray) -> np.ndarray:
        return p.argmax(axis=1)

    def sets(self, p: np.ndarray) -> np.ndarray | None:
        return None if self.cutoffs is None else nonconformity(p) <= self.cutoffs[self._level]

    def intervals(self, values: np.ndarray) -> np.ndarray | None:
        return None if self.cutoffs is None else values + self.cutoffs[self._level] * np.r_[-1, 1]

    @property
    def _level(self) -> int:
        return math.ceil(self.coverage * (len(LEVELS) - 1) - 1e-9)
