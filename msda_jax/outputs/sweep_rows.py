"""One line of a sweep's table. It needs no calibration, sets or report, so none is made."""

from collections.abc import Sequence
from typing import Any

from msda_jax.core.config import flatten
from msda_jax.core.notices import UNCONVERGED, as_notice
from msda_jax.evaluate.calibration import best_temperature
from msda_jax.evaluate.metrics import class_weights, metric_for
from msda_jax.evaluate.outcome import Outcome, verdict_of
from msda_jax.model.decision import Decision
from msda_jax.model.parts import followed
from msda_jax.outputs.model import Model, checked_outputs
from msda_jax.prepare.setup import Setup

Row = dict[str, Any]
DISCREPANCY = "adapt.discrepancy"


def settings_row(method: str, target: str, setup: Setup, keys: Sequence[str] | None) -> Row:
    """With no `keys`, it has every setting."""
    problem, settings = setup.problem, dict(flatten(setup.problem.config.to_dict()))
    if problem.discrepancy is not None:
        settings[DISCREPANCY] = getattr(problem.discrepancy, "__name__", "own")
    return {
        "method": method,
        **{key: settings[key] for key in (settings if keys is None else keys)},
        "seed": problem.seed,
        "target": target or problem.target.name,
    }


def result_row(setup: Setup, outcome: Outcome, seconds: float) -> Row:
    problem, rows, metric = (
        setup.problem,
        setup.rows,
        metric_for(setup.problem.task, setup.problem.config.auto.metric),
    )
    p = checked_outputs(outcome.model, rows)
    if problem.classes and outcome.rehearsal:
        p = best_temperature(outcome.rehearsal.scored())(p)
    model = Model(followed(outcome.model), setup.reading)
    found = model.decided(rows, p, Decision(weights=class_weights(metric, p)))
    scores = setup.scores(outcome, found) or {}
    verdict, notices = (
        verdict_of(problem, outcome),
        list(map(as_notice, [*setup.notices, *outcome.warnings])),
    )
    return {
        "accuracy": scores.get("accuracy"),
        "unadapted_accuracy": scores.get("unadapted_accuracy"),
        "mean_confidence": float(found.confidence.mean()) if problem.classes else None,
        "verdict": verdict.outcome,
        "weights": {name: float(weight) for name, weight in outcome.weights.items()},
        "source_accuracy": scores.get("source_accuracy", {}),
        "candidates": outcome.details.get("candidates", {}),
        "candidate_accuracy": scores.get("candidate_accuracy", {}),
        "evidence": dict(verdict.evidence),
        "warnings": list(dict.fromkeys(map(str, [*setup.prepared.notices, *notices]))),
        **(
            {}
            if problem.classes
            else {name: scores.get(name) for name in ("rmse", "unadapted_rmse")}
        ),
        "metric": metric,
        "score": scores.get("score"),
        "spread": None,
        "seconds": seconds,
        "converged": not any(notice.cause in UNCONVERGED for notice in notices),
    }
