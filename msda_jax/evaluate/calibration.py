"""Turns a model's outputs into calibrated ones, and holds what says how far to trust them."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from msda_jax.core.arrays import by_weight
from msda_jax.core.problem import Given, Target
from msda_jax.evaluate.conformal import Judged, fit_cutoffs
from msda_jax.evaluate.detection import fit_detection
from msda_jax.evaluate.estimate import Estimator, fit_estimator, narrowed
from msda_jax.evaluate.few_labels import fit_correction, locality, standing_for
from msda_jax.evaluate.metrics import Scored, class_weights
from msda_jax.evaluate.persistence import fit_persistence
from msda_jax.evaluate.rehearsal import Rehearsal
from msda_jax.model.decision import Decision, DecisionOptions, operating_point
from msda_jax.model.parts import Part, applied
from msda_jax.model.persistence import Persistence
from msda_jax.model.refinement import Temperature


class Calibration(NamedTuple):
    """The `parts` that follow a method's model, its `decision`, and the estimate's `estimator`."""

    parts: tuple[Part, ...]
    decision: Decision
    estimator: Estimator | None
    persistence: Persistence | None = None


def best_temperature(folds: Sequence[Scored]) -> Temperature:
    def loss(log_inverse: float) -> float:
        scaling = Temperature(math.exp(log_inverse))
        return -sum(np.log(scaling(p)[np.arange(len(y)), y] + 1e-3).mean() for p, y in folds)

    best = minimize_scalar(loss, bounds=(-2.5, 2), options={"xatol": 0.02})
    return Temperature(math.exp(best.x))


class Evidence(NamedTuple):
    """What is known of how good a model is on the target.

    Attributes:
        given: The rows that the user labelled. Each counts as predicted without its own label.
        withheld: A known reason not to believe the rehearsal.
        doubted: Whether the model rests on a doubtful column. Then all its skill is in doubt.
        reach: As in `Outcome`.
        label_spread: In regression, the sources' own. Intervals need it if there are no folds.
    """

    rehearsal: Rehearsal | None = None
    given: Given | None = None
    withheld: str | None = None
    doubted: bool = False
    reach: tuple[float, float] | None = None
    label_spread: float = 0.0


def fit_calibration(
    target: Target,
    p: np.ndarray,
    evidence: Evidence,
    options: DecisionOptions = DecisionOptions(),
    metric: str = "accuracy",
    positive: int | None = None,
    smooths: bool = False,
) -> Calibration:
    """Calibrates the model whose predictions for the target are `p`.

    `positive` is the class to detect, if there is one. `smooths` allows smoothing over time.
    """
    rehearsal = evidence.rehearsal
    given = evidence.given
    folds = rehearsal.scored() if rehearsal else []
    parts: list[Part] = []
    if folds and p.shape[1] > 1:
        temperature = best_temperature(folds)
        parts.append(temperature)
        folds = [(temperature(predicted), y) for predicted, y in folds]
        p = temperature(p)
    persistence = None
    if smooths and rehearsal and target.times is not None:
        persistence, folds = _over_time(rehearsal, folds)
    unsmoothed = p
    p = persistence(p, target.times) if persistence else p
    estimator = _estimator(folds, p, evidence, positive)
    labelled = None
    if given is not None:
        nearness = locality(rehearsal) if rehearsal else 1.0
        correction, held_out = fit_correction(target, unsmoothed, given, nearness)
        parts.append(correction)
        before = p
        p = applied([correction], unsmoothed, target)
        p = persistence(p, target.times) if persistence else p
        labelled = Judged(held_out, given.truth, target.units[given.rows])
        estimator = _with_labels(estimator, before, p, given.rows, labelled)
    results = zip(folds, rehearsal.folds if rehearsal else (), strict=True)
    judged = [Judged(*scored, fold.target.units) for scored, fold in results]
    cutoffs = fit_cutoffs(judged, p, target, labelled, evidence.label_spread)
    point = None
    if positive is not None:
        point = operating_point(p, positive, target)
        point = point.asking(options.recall, options.cost, options.prevalence)
    p = p[by_weight(target.weights, len(p))]
    weights = class_weights(metric, point.adjusted(p) if point else p)
    decision = Decision(cutoffs, options.coverage, weights, point, options.unknown)
    return Calibration(tuple(parts), decision, estimator, persistence)


def _over_time(
    rehearsal: Rehearsal, folds: list[Scored]
) -> tuple[Persistence | None, list[Scored]]:
    """Returns the smoothing that helps, if any does, and the folds as it leaves them."""
    times = [fold.target.times for fold in rehearsal.folds if fold.target.times is not None]
    if not folds or len(times) < len(folds):
        return None, folds
    if (persistence := fit_persistence(folds, times, rehearsal.metric)) is None:
        return None, folds

    def smoothed(by: Persistence) -> list[Scored]:
        return [(by(p, at), truth) for (p, truth), at in zip(folds, times, strict=True)]

    if persistence.prior is not None:
        inverse = best_temperature(smoothed(persistence)).inverse
        persistence = dataclasses.replace(persistence, inverse=inverse)
    return persistence, smoothed(persistence)


def _estimator(
    folds: Sequence[Scored], p: np.ndarray, evidence: Evidence, positive: int | None
) -> Estimator | None:
    if rehearsal := evidence.rehearsal:
        unexplained = max(rehearsal.unexplained, evidence.doubted)
        estimator = fit_estimator(folds, p, rehearsal.forgone, rehearsal.dissent, unexplained)
    else:
        estimator = fit_estimator(folds, p)
    if estimator is None:
        return None
    if evidence.reach is not None:
        spread, downside = evidence.reach
        basis = "the model's own confidence, which allows for the noise and the sites' differences"
        estimator = dataclasses.replace(estimator, spread=spread, downside=downside, basis=basis)
    detection = None if positive is None else fit_detection(folds, p, positive)
    return dataclasses.replace(estimator, detection=detection, withheld=evidence.withheld)


def _with_labels(
    estimator: Estimator | None,
    before: np.ndarray,
    after: np.ndarray,
    rows: np.ndarray,
    labelled: Judged,
) -> Estimator:
    """Weighs in the labelled `rows`, which moved the predictions from `before` to `after`."""
    if estimator:  # The folds vouch for the model as it was, not for where labels moved it.
        wider = math.hypot(estimator.spread, estimator.centre(after) - estimator.centre(before))
        estimator = dataclasses.replace(estimator, spread=wider)
    unlabelled = np.delete(after, rows, axis=0) if len(rows) < len(after) else labelled.p
    count = len(set(labelled.units))
    moved = float(abs(after - before).sum(axis=1).mean())
    shares = standing_for(before, rows)
    return narrowed(estimator, unlabelled, labelled.p, labelled.truth, count, shares, moved)
