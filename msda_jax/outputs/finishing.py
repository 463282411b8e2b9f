"""Turns a method's outcome into a calibrated model with a decision."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.core.labels import class_indices, label_name, some
from msda_jax.core.notices import Cause
from msda_jax.core.problem import Given, Target
from msda_jax.evaluate.calibration import Aim, fit_calibration
from msda_jax.evaluate.cautions import source_shares
from msda_jax.evaluate.detection import positive_class
from msda_jax.evaluate.drift import fit_profile
from msda_jax.evaluate.explanations import average_row, has_columns
from msda_jax.evaluate.metrics import metric_for
from msda_jax.evaluate.outcome import Outcome
from msda_jax.model.decision import DEFAULT_COVERAGE
from msda_jax.model.ensemble import networks_in
from msda_jax.model.parts import Predictor, applied, followed
from msda_jax.model.predictions import Predictions
from msda_jax.outputs.model import Model, check_prevalence_is_of, checked_outputs
from msda_jax.prepare.setup import Setup


class Wishes(NamedTuple):
    """What the user asks of the decision and of the report. `adapt` describes each."""

    coverage: float = DEFAULT_COVERAGE
    positive: Any = None
    recall: float | None = None
    cost: float | None = None
    prevalence: float | None = None
    subgroups: Sequence[str] = ()


def calibrated(
    setup: Setup, outcome: Outcome, given: Given | None = None, wishes: Wishes = Wishes()
) -> tuple[Model, Predictions]:
    """Returns the finished model, and its predictions for the target."""
    return finished(setup, outcome, given, wishes)[:2]


def finished(
    setup: Setup, outcome: Outcome, given: Given | None, wishes: Wishes
) -> tuple[Model, Predictions, np.ndarray]:
    problem, target, classes = setup.problem, setup.rows.target, outcome.model.classes
    p = checked_outputs(outcome.model, setup.rows)
    spread = max((m.label[1] for m in networks_in(outcome.model) if m.label), default=0.0)
    shares = source_shares(problem, classes)
    positive = class_to_detect(classes, p.mean(axis=0) if shares is None else shares, wishes)
    guessed = positive is not None and wishes.positive is None
    if guessed and wishes.prevalence is not None:
        check_prevalence_is_of(classes[positive or 0], p[:, positive].mean(), wishes.prevalence)
    notes = {"guessed_positive": float(shares[positive])} if guessed and shares is not None else {}
    metric = metric_for(problem.task, problem.config.auto.metric) if problem.sources else ""
    aim = Aim(wishes.coverage, metric, positive, wishes.recall, wishes.cost, wishes.prevalence)
    doubted = any(notice.cause is Cause.DOUBTFUL_COLUMN for notice in setup.notices)
    parts, decision, estimator = fit_calibration(
        problem.target,
        _as_released(outcome.model, target, problem.target, p),
        outcome.rehearsal,
        given,
        aim,
        spread,
        _unrehearsed(setup),
        doubted,
        outcome.reach,
    )
    profile, p = fit_profile(problem.target, *setup.rows.damage), applied(parts, p, target)
    baseline = average_row(problem.target) if has_columns(setup.reading) else None
    model = Model(
        followed(outcome.model, *parts),
        setup.reading,
        notes,
        decision,
        estimator,
        profile,
        baseline,
    )
    return model, model.decided(setup.rows, p, decision), p


def _as_released(model: Predictor, target: Target, released: Target, p: np.ndarray) -> np.ndarray:
    """Turns predictions for a target into those for its rows as they passed the gate."""
    pairs = [(target.view(name), released.view(name)) for name in ("", *target.views)]
    if not (rows := np.any([(a != b).any(axis=1) for a, b in pairs], axis=0)).any():
        return p
    p, views = p.copy(), {name: x[rows] for name, x in released.views.items()}
    p[rows] = model(Target(target.name, released.x[rows], views))
    return p


def class_to_detect(classes: Sequence[str], shares: Any, wishes: Wishes) -> int | None:
    asked = any(value is not None for value in wishes[1:5])
    if not classes:
        if asked:
            raise InputError("--positive, --recall, --cost and --prevalence need classes.")
        return None
    if wishes.positive is not None:
        if (index := int(class_indices([label_name(wishes.positive)], classes)[0])) < 0:
            raise InputError(f"No source has the class {wishes.positive!r}, only {some(classes)}.")
        return index
    if asked and len(classes) > 2:
        raise InputError(f"Name the class to detect with --positive: one of {some(classes)}.")
    positive = positive_class(shares)
    if positive is not None and wishes.prevalence is not None:
        check_prevalence_is_of(classes[positive], shares[positive], wishes.prevalence)
    return positive


def _unrehearsed(setup: Setup) -> str | None:
    """Says why the sources cannot vouch for this target, if that was clear from the start."""
    if setup.seen is not None:
        return "the model has trained on these rows."
    return None
