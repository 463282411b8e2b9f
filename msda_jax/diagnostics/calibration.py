"""Turns a model's outputs into calibrated ones, and holds what says how far to trust them."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.problem import Target
from msda_jax.core.records import stored
from msda_jax.diagnostics.conformal import LEVELS, assumed_scores, scores_of
from msda_jax.diagnostics.drift import Profile, fit_profile
from msda_jax.diagnostics.estimate import (
    Estimator,
    Scored,
    fit_estimator,
    fold_weights,
    narrowed,
    weighted_quantiles,
)
from msda_jax.diagnostics.few_labels import Given, fit_correction
from msda_jax.diagnostics.rehearsal import Rehearsal
from msda_jax.nn.correction import Correction
from msda_jax.nn.learners import normalised

FLOOR = 1e-6
DEFAULT_COVERAGE = 0.9
_POWERS = np.exp(np.linspace(-2.5, 2, 46))
_FIT_CELLS = 2**13
_WORTH_IN_LABELS = 30  # How many labelled target rows the sources' evidence counts for.


def sharpened(p: np.ndarray, power: float) -> np.ndarray:
    return p if power == 1 else normalised((p.astype(float) + FLOOR) ** power).astype(p.dtype)


@stored("Calibration", "power correction cutoffs coverage estimator profile", version=2)
@dataclasses.dataclass(frozen=True, eq=False)
class Calibration:
    """Raises probabilities to a `power`, and applies any `correction` from target labels.

    `cutoffs` holds the conformal score's quantile at each of `conformal.LEVELS`.
    """

    power: float
    correction: Correction | None
    cutoffs: np.ndarray
    coverage: float
    estimator: Estimator | None
    profile: Profile

    def __call__(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        p = sharpened(p, self.power)
        return self.correction(x, p).astype(p.dtype) if self.correction else p

    def cutoff(self, coverage: float | None) -> float:
        return float(
            self.cutoffs[math.ceil((coverage or self.coverage) * (len(LEVELS) - 1) - 1e-9)]
        )


def _best_power(folds: Sequence[Scored]) -> float:
    def loss(p: np.ndarray, y: np.ndarray) -> np.ndarray:
        rows = sample_rows(len(y), max(_FIT_CELLS // p.shape[1], 300))
        found = [sharpened(p[rows], k)[np.arange(len(rows)), y[rows]] for k in _POWERS]
        return -np.log(np.array(found) + 1e-3).mean(axis=1)

    return float(_POWERS[np.sum([loss(*fold) for fold in folds], axis=0).argmin()])


def _expected_scores(
    folds: Sequence[Scored], p: np.ndarray, label_spread: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the conformal scores to expect on the target, and their weights."""
    if not folds:
        return assumed_scores(p, label_spread)
    rehearsed = np.concatenate([scores_of(*fold) for fold in folds]), fold_weights(folds)
    if p.shape[1] == 1:
        return rehearsed
    # A target that is harder than the folds says so in its own probabilities.
    each = [weighted_quantiles(*own, LEVELS) for own in (rehearsed, assumed_scores(p, 0))]
    return np.maximum(*each), np.full(len(LEVELS), 1 / len(LEVELS))


def fit_calibration(
    target: Target,
    p: np.ndarray,
    rehearsal: Rehearsal | None,
    given: Given | None,
    coverage: float,
    label_spread: float,
) -> Calibration:
    """Calibrates the model whose predictions for the target are `p`.

    The evidence is the rehearsal's folds, and each given row as predicted without its own label.
    """
    folds = rehearsal.scored() if rehearsal else []
    power = _best_power(folds) if folds and p.shape[1] > 1 else 1.0
    folds, p = [(sharpened(own, power), y) for own, y in folds], sharpened(p, power)
    estimator, correction = fit_estimator(folds, p), None
    scores, weights = _expected_scores(folds, p, label_spread)
    if given is not None:
        correction, held_out = fit_correction(target, p, given)
        estimator = narrowed(estimator, held_out, given.truth)
        worth = _WORTH_IN_LABELS if folds or p.shape[1] > 1 else 2
        scores = np.r_[scores, scores_of(held_out, given.truth)]
        weights = np.r_[worth * weights, np.ones(len(held_out))]
    cutoffs = weighted_quantiles(scores, weights, LEVELS)
    return Calibration(power, correction, cutoffs, coverage, estimator, fit_profile(target.x))
