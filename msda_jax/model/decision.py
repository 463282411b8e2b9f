"""The last part of a model: from its outputs to a class and a set, or to an interval."""

import dataclasses
import math

import numpy as np

from msda_jax.core.records import stored

DEFAULT_COVERAGE = 0.9


def nonconformity(p: np.ndarray) -> np.ndarray:
    """Returns [n, C] each class's score. The predicted one is always in the set."""
    return np.where(p == p.max(axis=1, keepdims=True), 0.0, 1.0 - p)


def scores_of(p: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return abs(p[:, 0] - truth) if p.shape[1] == 1 else nonconformity(p)[np.arange(len(p)), truth]


@stored("Decision", "cutoffs coverage", optional="weights")
@dataclasses.dataclass(frozen=True, eq=False)
class Decision:
    """Picks the class whose probability, times its entry in `weights`, is highest.

    `cutoffs` holds the nonconformity score's quantiles at evenly spaced levels, with a column for
    each class or one for all. Under shift, the `coverage` is an estimate.
    """

    cutoffs: np.ndarray | None = None
    coverage: float = DEFAULT_COVERAGE
    weights: np.ndarray | None = None

    def choices(self, p: np.ndarray) -> np.ndarray:
        return (p if self.weights is None else p * self.weights).argmax(axis=1)

    def sets(self, p: np.ndarray) -> np.ndarray | None:
        if (cutoff := self._cutoff) is None:
            return None
        return (nonconformity(p) <= cutoff) | (self.choices(p)[:, None] == np.arange(p.shape[1]))

    def intervals(self, values: np.ndarray) -> np.ndarray | None:
        return None if (cutoff := self._cutoff) is None else values + cutoff * np.r_[-1, 1]

    @property
    def _cutoff(self) -> np.ndarray | None:
        if self.cutoffs is None:
            return None
        return self.cutoffs[math.ceil(self.coverage * (len(self.cutoffs) - 1) - 1e-9)]
