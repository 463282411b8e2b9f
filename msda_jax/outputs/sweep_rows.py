"""One line of a sweep's table. It needs no calibration, sets or report, so none is made."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from msda_jax.core.config import flatten
from msda_jax.core.notices import UNCONVERGED, as_notice
from msda_jax.core.problem import SAMPLE_ROWS, Target
from msda_jax.engine.phases import Layout
from msda_jax.evaluate.calibration import best_temperature
from msda_jax.evaluate.metrics import class_weights, metric_for
from msda_jax.evaluate.outcome import Outcome, verdict_of
from msda_jax.model.decision import Decision
from msda_jax.model.ensemble import networks_in
from msda_jax.model.member import Member
from msda_jax.model.parts import Outputs, followed
from msda_jax.outputs.model import Model, checked_outputs
from msda_jax.prepare.setup import Setup

Row = dict[str, Any]
DISCREPANCY = "adapt.discrepancy"


def settings_row(method: str, target: str, setup: Setup, keys: Sequence[str] | None) -> Row:
    """With no `keys`, it has every setting."""
    problem = setup.problem
    if keys is None:
        settings = dict(flatten(problem.config.to_dict()))
    else:
        settings = {key: problem.config[key] for key in keys}
    if problem.discrepancy is not None:
        settings[DISCREPANCY] = getattr(problem.discrepancy, "__name__", "own")
    return {
        "method": method,
        **{key: settings[key] for key in (settings if keys is None else keys)},
        "seed": problem.seed,
        "target": target or problem.target.name,
    }


def result_rows(
    setups: Sequence[Setup], outcomes: Sequence[Outcome], seconds: float, layout: Layout
) -> Iterator[Row]:
    """Scores the runs. All their networks go through the devices together."""
    networks = [
        list(dict.fromkeys([*networks_in(outcome.unadapted), *networks_in(outcome.model)]))
        for outcome in outcomes
    ]
    targets = list(map(_scored_targets, setups))
    lanes = [
        (member, target.view(member.source))
        for members, distinct in zip(networks, targets, strict=True)
        for target in distinct
        for member in members
    ]
    outputs = _outputs(lanes, layout) if lanes else iter(())
    for setup, outcome, members, distinct in zip(setups, outcomes, networks, targets, strict=True):
        known = [{member: next(outputs) for member in members} for _ in distinct]
        yield _result_row(setup, outcome, seconds, on_rows=known[0], on_sample=known[-1])


def _scored_targets(setup: Setup) -> list[Target]:
    """Returns the target as it was given, for scores, and its gated sample, for the verdict.

    They are often the same rows, and then one serves both.
    """
    given = setup.rows.target
    sample = setup.problem.target.sample(SAMPLE_ROWS)
    same = not given.views and np.array_equal(given.x, sample.x)
    return [given] if same else [given, sample]


def _outputs(lanes: Sequence[tuple[Member, np.ndarray]], layout: Layout) -> Iterator[np.ndarray]:
    from msda_jax.engine.inference import outputs_of  # A model without networks needs no JAX.

    return (p for _, p in outputs_of(lanes, layout))


def _result_row(
    setup: Setup, outcome: Outcome, seconds: float, on_rows: Outputs, on_sample: Outputs
) -> Row:
    problem = setup.problem
    metric = metric_for(problem.task, problem.config.auto.metric)
    p = checked_outputs(outcome.model, setup.rows, on_rows)
    if problem.classes and outcome.rehearsal:
        p = best_temperature(outcome.rehearsal.scored())(p)
    model = Model(followed(outcome.model), setup.reading)
    predictions = model.decided(setup.rows, p, Decision(weights=class_weights(metric, p)))
    scores = setup.scores(outcome, predictions, known=on_rows) or {}
    errors = () if problem.classes else ("rmse", "unadapted_rmse")
    verdict = verdict_of(problem, outcome, known=on_sample)
    notices = list(map(as_notice, [*setup.notices, *outcome.warnings]))
    return {
        "accuracy": scores.get("accuracy"),
        "unadapted_accuracy": scores.get("unadapted_accuracy"),
        "mean_confidence": float(predictions.confidence.mean()) if problem.classes else None,
        "verdict": verdict.outcome,
        "weights": {name: float(weight) for name, weight in outcome.weights.items()},
        "source_accuracy": scores.get("source_accuracy", {}),
        "candidates": outcome.details.get("candidates", {}),
        "candidate_accuracy": scores.get("candidate_accuracy", {}),
        "evidence": dict(verdict.evidence),
        "warnings": list(dict.fromkeys(map(str, [*setup.prepared.notices, *notices]))),
        **{name: scores.get(name) for name in errors},
        "metric": metric,
        "score": scores.get("score"),
        "spread": None,
        "seconds": seconds,
        "converged": not any(notice.cause in UNCONVERGED for notice in notices),
    }
