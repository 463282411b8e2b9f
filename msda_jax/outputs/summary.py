"""Puts together results.json."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import by_weight
from msda_jax.core.columns import NUMBER, Schema, plain_name
from msda_jax.core.events import Curves
from msda_jax.core.labels import natural_order
from msda_jax.core.notices import Notice
from msda_jax.core.problem import CLASSIFICATION, REGRESSION, Given, Problem
from msda_jax.data.domain import Domain
from msda_jax.evaluate.explanations import importance
from msda_jax.evaluate.outcome import Outcome, verdict_of
from msda_jax.evaluate.scores import class_facts
from msda_jax.evaluate.shift_facts import shift_facts
from msda_jax.evaluate.subgroups import subgroup_facts
from msda_jax.model.ensemble import networks_in
from msda_jax.model.predictions import Predictions
from msda_jax.model.reading import Encoded
from msda_jax.outputs.finishing import Finished
from msda_jax.outputs.model import Model
from msda_jax.outputs.run_notices import run_notices
from msda_jax.prepare.intake import input_line
from msda_jax.prepare.setup import Setup
from msda_jax.prepare.sources import Prepared
from msda_jax.storage.migrate import VERSION

_HEADLINE_SCORES = ("accuracy", "unadapted_accuracy", "rmse", "unadapted_rmse")


def summarise_run(
    method: str,
    setup: Setup,
    outcome: Outcome,
    finished: Finished,
    given: Given | None,
    subgroups: Sequence[str],
    tables: Mapping[str, Domain],
) -> tuple[dict[str, Any], list[Notice]]:
    """Returns the summary, and its warnings as records."""
    problem = setup.problem
    rows = setup.rows
    model, predictions, p = finished
    scores = setup.scores(outcome, predictions, given)
    sources = _sources(problem, outcome)
    shift = _shift(setup, predictions, tables)
    notices = run_notices(setup, outcome, predictions, sources, scores, shift)
    if scores and (unknown := scores.get("unknown_classes")):
        counts = Counter(rows.domain.y)
        scores["unknown_classes"] = [c for c in unknown if counts[c] >= rows.target.release.least]
    labels = setup.unseen_labels(given)
    summary = {
        "format_version": VERSION,
        "method": method,
        "task": CLASSIFICATION if model.classes else REGRESSION,
        "seed": problem.seed,
        "target": {"name": problem.target.name, "rows": len(rows.target.x)},
        "classes": list(model.classes),
        "weights": {name: float(weight) for name, weight in outcome.weights.items()},
        **{name: scores and scores.pop(name, None) for name in _HEADLINE_SCORES},
        "columns": _columns(setup.reading.schema, rows, setup.prepared),
        "verdict": dataclasses.asdict(verdict_of(setup.known_problem, outcome, given)),
        **_estimates(predictions),
        **class_facts(predictions),
        **_operating_facts(model, rows, predictions, p),
        "importance": importance(model, rows, shift),
        "subgroups": subgroup_facts(model, rows, p, labels, subgroups, outcome.rehearsal, tables),
        "group_column": _group_column(setup),
        "smoothing": model.persistence and {"windows": model.persistence.duration},
        "coverage": model.decision.coverage,
        "target_labels": [] if given is None else (given.rows + 1).tolist(),
        "shift": shift,
        "rehearsal": outcome.rehearsal and outcome.rehearsal.facts(),
        "warnings": list(map(str, notices)),
        "warning_kinds": [notice.kind for notice in notices],
        "sources": sources,
        "privacy": {s.name: s.private.guarantee for s in problem.raw_sources if s.private},
        **outcome.details,
        "scores": scores,
        "curves": {title: _rounded(curves) for title, curves in outcome.curves.items()},
        "config": problem.config.to_dict(),
    }
    return summary, notices


def _estimates(predictions: Predictions) -> dict[str, Any]:
    return {
        "estimate": predictions.estimate and dataclasses.asdict(predictions.estimate),
        "estimates": {name: dataclasses.asdict(e) for name, e in predictions.estimates.items()},
        "withheld": predictions.withheld,
    }


def _shift(
    setup: Setup, predictions: Predictions, tables: Mapping[str, Domain]
) -> dict[str, Any] | None:
    reading = setup.reading
    rows = setup.rows
    if not tables or reading.extractors or reading.per_source or reading.schema.intake:
        return None
    labels = predictions.labels if predictions.classes else None
    shift, _ = shift_facts(reading.schema, tables, rows.domain, labels, rows.target.release.k)
    return shift if predictions.classes else shift | {"class_shares": None}


def _group_column(setup: Setup) -> str | None:
    """Returns its name as the target spells it."""
    wanted = plain_name(setup.reading.options.group_column or "")
    return next((name for name in setup.rows.domain.ids if plain_name(name) == wanted), None)


def _rounded(curves: Curves) -> dict[str, list[float]]:
    return {name: np.round(np.asarray(v, float), 5).tolist() for name, v in curves.items()}


def _operating_facts(
    model: Model, rows: Encoded, predictions: Predictions, p: np.ndarray
) -> dict[str, Any]:
    point = model.decision.point
    estimator = model.estimator_at(model.decision)
    asked = point and {
        "threshold": point.threshold,
        "recall": point.recall,
        "cost": point.cost,
        "prevalence": point.prevalence,
    }
    curve = []
    counted = by_weight(rows.target.weights, len(p))
    if point and estimator and estimator.detection and predictions.estimate:
        curve = estimator.detection.trade_off(
            point.adjusted(p[counted]), rows.target.units[counted]
        )
    return {"operating_point": asked, "trade_off": curve}


def _sources(problem: Problem, outcome: Outcome) -> dict[str, dict[str, Any]]:
    sources = {name: dict(facts) for name, facts in outcome.sources.items()}
    for source in problem.sources:
        sources.setdefault(source.name, {}).setdefault("rows", int(source.counts.sum()))
    # Remote sites are known only by their models.
    known: Sequence[Any] = problem.sources or networks_in(outcome.unadapted)
    classes = sorted(outcome.unadapted.classes, key=natural_order)
    for domain in known:
        sources[domain.name]["missing_classes"] = [c for c in classes if c not in domain.classes]
    return sources


def _columns(schema: Schema, rows: Encoded, prepared: Prepared) -> dict[str, Any]:
    """Says what was done to each column."""
    named = [(name, c.kind) for name, c in zip(schema.names, schema.kinds, strict=True)]
    return {
        "input": input_line(schema),
        "numbers": sum(kind == NUMBER for _, kind in named),
        "kinds": {name: kind for name, kind in named if kind != NUMBER},
        "filled": dict(Counter(rows.filled) + prepared.filled),
        "unlabelled_rows": prepared.unlabelled,
    }
