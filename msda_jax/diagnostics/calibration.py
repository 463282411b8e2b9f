"""Turns a model's outputs into calibrated ones, and holds what says how far to trust them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.problem import Given, Target
from msda_jax.diagnostics.estimate import (
    Estimator,
    Scored,
    fit_estimator,
    fold_weights,
    narrowed,
    weighted_quantiles,
)
from msda_jax.diagnostics.few_labels import fit_correction
from msda_jax.diagnostics.rehearsal import Rehearsal
from msda_jax.model.decision import LEVELS, Decision, assumed_scores, scores_of
from msda_jax.model.parts import Part
from msda_jax.model.refinement import Temperature

_INVERSES = np.exp(np.linspace(-2.5, 2, 46))
_FIT_CELLS = 2**13
_WORTH_IN_LABELS = 30  # How many labelled target rows the sources' evidence counts for.


class Calibration(NamedTuple):
    """The `parts` that follow a method's model, its `decision`, and the estimate's `estimator`."""

    parts: tuple[Part, ...]
    decision: Decision
    estimator: Estimator | None


def _best_temperature(folds: Sequence[Scored]) -> Temperature:
    def loss(p: np.ndarray, y: np.ndarray) -> np.ndarray:
        rows = sample_rows(len(y), max(_FIT_CELLS // p.shape[1], 300))
        found = [Temperature(k)(p[rows])[np.arange(len(rows)), y[rows]] for k in _INVERSES]
        return -np.log(np.array(found) + 1e-3).mean(axis=1)

    losses = np.sum([loss(*fold) for fold in folds], axis=0)
    return Temperature(float(_INVERSES[losses.argmin()]))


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
    parts: list[Part] = []
    if folds and p.shape[1] > 1:
        parts.append(scaling := _best_temperature(folds))
        folds, p = [(scaling(own), y) for own, y in folds], scaling(p)
    estimator = fit_estimator(folds, p)
    scores, weights = _expected_scores(folds, p, label_spread)
    if given is not None:
        correction, held_out = fit_correction(target, p, given)
        parts.append(correction)
        estimator = narrowed(estimator, held_out, given.truth)
        worth = _WORTH_IN_LABELS if folds or p.shape[1] > 1 else 2
        scores = np.r_[scores, scores_of(held_out, given.truth)]
        weights = np.r_[worth * weights, np.ones(len(held_out))]
    cutoffs = weighted_quantiles(scores, weights, LEVELS)
    return Calibration(tuple(parts), Decision(cutoffs, coverage), estimator)
