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
from msda_jax.evaluate.rehearsal import Rehearsal
from msda_jax.model.decision import DEFAULT_COVERAGE, Decision, operating_point
from msda_jax.model.parts import Part, applied
from msda_jax.model.refinement import Temperature


class Calibration(NamedTuple):
    """The `parts` that follow a method's model, its `decision`, and the estimate's `estimator`."""

    parts: tuple[Part, ...]
    decision: Decision
    estimator: Estimator | None


def best_temperature(folds: Sequence[Scored]) -> Temperature:
    def loss(log_inverse: float) -> float:
        scaling = Temperature(math.exp(log_inverse))
        return -sum(np.log(scaling(p)[np.arange(len(y)), y] + 1e-3).mean() for p, y in folds)

    best = minimize_scalar(loss, bounds=(-2.5, 2), options={"xatol": 0.02})
    return Temperature(math.exp(best.x))


class Aim(NamedTuple):
    """What the user asks of the decision. `positive` is the class to detect, if there is one."""

    coverage: float = DEFAULT_COVERAGE
    metric: str = "accuracy"
    positive: int | None = None
    recall: float | None = None
    cost: float | None = None
    prevalence: float | None = None


def fit_calibration(
    target: Target,
    p: np.ndarray,
    rehearsal: Rehearsal | None,
    given: Given | None,
    aim: Aim,
    label_spread: float,
    withheld: str | None = None,
    doubted: bool = False,
    reach: tuple[float, float] | None = None,
) -> Calibration:
    """Calibrates the model whose predictions for the target are `p`.

    The evidence is the rehearsal's folds, and each given row as predicted without its own label.
    `withheld` is a known reason not to believe the folds. If the model rests on a column that is
    `doubted`, all its skill is. `reach` is an `Outcome`'s.
    """
    folds = rehearsal.scored() if rehearsal else []
    parts: list[Part] = []
    if folds and p.shape[1] > 1:
        parts.append(scaling := best_temperature(folds))
        folds, p = [(scaling(own), y) for own, y in folds], scaling(p)
    own = rehearsal
    doubts = (own.forgone, own.dissent, max(own.unexplained, doubted)) if own else ()
    estimator, labelled = fit_estimator(folds, p, *doubts), None
    if estimator and reach is not None:
        basis = "the model's own confidence, which allows for the noise and the sites' differences"
        estimator = dataclasses.replace(estimator, spread=reach[0], downside=reach[1], basis=basis)
    if estimator and aim.positive is not None:
        estimator = dataclasses.replace(estimator, detection=fit_detection(folds, p, aim.positive))
    estimator = estimator and dataclasses.replace(estimator, withheld=withheld)
    if given is not None:
        correction, held_out = fit_correction(
            target, p, given, locality(rehearsal) if rehearsal else 1.0
        )
        parts.append(correction)
        before, p = p, applied([correction], p, target)
        labelled = Judged(held_out, given.truth, target.units[given.rows])
        moved = float(abs(p - before).sum(axis=1).mean())
        if estimator:  # The folds vouch for the model as it was, not for where labels moved it.
            wider = math.hypot(estimator.spread, estimator.centre(p) - estimator.centre(before))
            estimator = dataclasses.replace(estimator, spread=wider)
        unlabelled = np.delete(p, given.rows, axis=0) if len(given.rows) < len(p) else held_out
        count, shares = len(set(target.units[given.rows])), standing_for(before, given.rows)
        estimator = narrowed(estimator, unlabelled, held_out, given.truth, count, shares, moved)
    played = zip(folds, rehearsal.folds if rehearsal else (), strict=True)
    judged = [Judged(*scored, fold.target.units) for scored, fold in played]
    cutoffs, point = fit_cutoffs(judged, p, target, labelled, label_spread), None
    if aim.positive is not None:
        point = operating_point(p, aim.positive, target).asking(*aim[-3:])
    p = p[by_weight(target.weights, len(p))]
    decision = Decision(
        cutoffs, aim.coverage, class_weights(aim.metric, point.adjusted(p) if point else p), point
    )
    return Calibration(tuple(parts), decision, estimator)
