"""Turns a method's outcome into a calibrated model with a decision."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.core.labels import class_indices, label_name, some
from msda_jax.core.notices import Cause
from msda_jax.core.problem import Given, Problem, Target
from msda_jax.evaluate.calibration import Evidence, fit_calibration
from msda_jax.evaluate.cautions import source_shares
from msda_jax.evaluate.detection import positive_class
from msda_jax.evaluate.explanations import average_row, has_columns
from msda_jax.evaluate.metrics import metric_for
from msda_jax.evaluate.outcome import Outcome
from msda_jax.model.decision import DecisionOptions, unknown_answer
from msda_jax.model.ensemble import networks_in
from msda_jax.model.parts import Predictor, applied, followed
from msda_jax.model.predictions import Predictions
from msda_jax.outputs.later_batches import profile_for
from msda_jax.outputs.model import Model, check_prevalence_is_of, checked_outputs
from msda_jax.prepare.setup import Setup


class Finished(NamedTuple):
    """A model, its predictions for the target, and its outputs `p` before any decision."""

    model: Model
    predictions: Predictions
    p: np.ndarray


def finish(
    setup: Setup,
    outcome: Outcome,
    given: Given | None = None,
    options: DecisionOptions = DecisionOptions(),
) -> Finished:
    problem = setup.problem
    rows = setup.rows
    unknown = setup.unknown if outcome.model.classes else None
    if unknown and given:
        unknown = unknown.without_named(given)
    answer = unknown_answer(options.unknown, outcome.model.classes)
    options = dataclasses.replace(options, unknown=answer)
    p = checked_outputs(outcome.model, rows)
    positive, notes = _positive_for(problem, outcome.model.classes, p, options)
    metric = metric_for(problem.task, problem.config.auto.metric) if problem.sources else ""
    released = _as_released(outcome.model, rows.target, problem.target, p)
    evidence = _evidence(setup, outcome, given)
    calibration = fit_calibration(
        problem.target,
        released,
        evidence,
        options,
        metric,
        positive,
        problem.config.signals.smoothing,
    )
    model = Model(
        followed(outcome.model, *calibration.parts),
        setup.reading,
        notes,
        calibration.decision,
        calibration.estimator,
        profile_for(outcome.model, setup.reading.schema, problem.target, rows),
        average_row(problem.target) if has_columns(setup.reading) else None,
        calibration.persistence,
        unknown.novelty if unknown else None,
    )
    p = model.smoothed(applied(calibration.parts, p, rows.target), rows)
    return Finished(model, model.decided(rows, p, model.decision), p)


def _evidence(setup: Setup, outcome: Outcome, given: Given | None) -> Evidence:
    scales = [member.label for member in networks_in(outcome.model) if member.label]
    return Evidence(
        outcome.rehearsal,
        given,
        withheld=setup.withheld,
        doubted=any(notice.cause is Cause.DOUBTFUL_COLUMN for notice in setup.notices),
        reach=outcome.reach,
        label_spread=max((spread for _, spread in scales), default=0.0),
    )


def _positive_for(
    problem: Problem, classes: Sequence[str], p: np.ndarray, options: DecisionOptions
) -> tuple[int | None, dict[str, Any]]:
    """Returns the class to detect, and a note for the model if that was only guessed."""
    shares = source_shares(problem, classes)
    if shares is not None and not shares.all():  # A class that only the target has is not rare.
        shares = None
    positive = class_to_detect(classes, p.mean(axis=0) if shares is None else shares, options)
    if positive is None or options.positive is not None:
        return positive, {}
    if options.prevalence is not None:
        check_prevalence_is_of(classes[positive], p[:, positive].mean(), options.prevalence)
    return positive, {} if shares is None else {"guessed_positive": float(shares[positive])}


def _as_released(model: Predictor, target: Target, released: Target, p: np.ndarray) -> np.ndarray:
    """Turns predictions for a target into those for its rows as they passed the gate."""
    pairs = [(target.view(name), released.view(name)) for name in ("", *target.views)]
    if not (rows := np.any([(a != b).any(axis=1) for a, b in pairs], axis=0)).any():
        return p
    p = p.copy()
    views = {name: x[rows] for name, x in released.views.items()}
    p[rows] = model(Target(target.name, released.x[rows], views))
    return p


def class_to_detect(classes: Sequence[str], shares: Any, options: DecisionOptions) -> int | None:
    if not classes:
        if options.needs_a_class:
            raise InputError("--positive, --recall, --cost and --prevalence need classes.")
        return None
    if options.positive is not None:
        if (index := int(class_indices([label_name(options.positive)], classes)[0])) < 0:
            raise InputError(f"No source has the class {options.positive!r}, only {some(classes)}.")
        return index
    if options.needs_a_class and len(classes) > 2:
        raise InputError(f"Name the class to detect with --positive: one of {some(classes)}.")
    positive = positive_class(shares)
    if positive is not None and options.prevalence is not None:
        check_prevalence_is_of(classes[positive], shares[positive], options.prevalence)
    return positive
