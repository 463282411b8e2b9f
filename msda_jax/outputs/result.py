"""Turns a method's outcome into a result, and writes it to the run's folder."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import by_weight
from msda_jax.core.columns import NUMBER, Schema, plain_name
from msda_jax.core.labels import natural_order, some
from msda_jax.core.notices import UNGATED, Cause, Notice, as_notice
from msda_jax.core.problem import CLASSIFICATION, REGRESSION, Given, Problem
from msda_jax.data.domain import Domain
from msda_jax.evaluate.cautions import out_of_range, target_cautions
from msda_jax.evaluate.explanations import importance
from msda_jax.evaluate.outcome import Outcome, verdict_of
from msda_jax.evaluate.rehearsal import FAR
from msda_jax.evaluate.scores import class_facts
from msda_jax.evaluate.shift_facts import shift_facts
from msda_jax.evaluate.subgroups import subgroup_facts
from msda_jax.model.ensemble import networks_in
from msda_jax.model.parts import followed
from msda_jax.model.predictions import Predictions
from msda_jax.model.reading import Encoded
from msda_jax.outputs.finishing import Wishes, finished
from msda_jax.outputs.model import Model
from msda_jax.prepare.intake import input_line
from msda_jax.prepare.setup import Setup
from msda_jax.prepare.sources import Prepared
from msda_jax.storage.migrate import VERSION

_HEADLINE_SCORES = ("accuracy", "unadapted_accuracy", "rmse", "unadapted_rmse")


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """The model, the same without adaptation, its target predictions, and results.json.

    `notices` has the warnings as records.
    """

    model: Model
    unadapted: Model
    predictions: Predictions
    summary: dict[str, Any]
    notices: tuple[Notice, ...] = ()

    @property
    def weights(self) -> dict[str, float]:
        return self.summary["weights"]


def _operating_facts(
    model: Model, rows: Encoded, found: Predictions, p: np.ndarray
) -> dict[str, Any]:
    point, estimator = model.decision.point, model.estimator_at(model.decision)
    asked = point and {
        "threshold": point.threshold,
        "recall": point.recall,
        "cost": point.cost,
        "prevalence": point.prevalence,
    }
    curve, counted = [], by_weight(rows.target.weights, len(p))
    if point and estimator and estimator.detection and found.estimate:
        curve = estimator.detection.trade_off(
            point.adjusted(p[counted]), rows.target.units[counted]
        )
    return {"operating_point": asked, "trade_off": curve}


def conclude(
    method: str,
    setup: Setup,
    outcome: Outcome,
    given: Given | None = None,
    wishes: Wishes = Wishes(),
    tables: Mapping[str, Domain] | None = None,
) -> Result:
    """Given the sources' `tables`, it also says how the target's columns differ from theirs."""
    problem, rows, reading = setup.problem, setup.rows, setup.reading
    weights = {name: float(weight) for name, weight in outcome.weights.items()}
    model, predictions, p = finished(setup, outcome, given, wishes)
    model.notes.update(method=method, weights=weights, target=problem.target.name)
    if any(as_notice(w).cause in UNGATED for w in outcome.warnings):
        model.notes["ungated"] = True
    scores, sources = setup.scores(outcome, predictions, given), _sources(problem, outcome)
    notices = [
        *setup.prepared.notices,
        *rows.domain.notes,
        *rows.notices,
        *setup.notices,
        *outcome.warnings,
    ]
    if model.classes:
        notices += target_cautions(
            problem,
            predictions.classes,
            predictions.labels,
            outcome.unadapted,
            outcome.rehearsal,
            predictions.threshold is not None,
        )
    rehearsal = outcome.rehearsal
    if rehearsal and rehearsal.distance > FAR and rehearsal.rows == "pooled":
        notices += out_of_range(problem, reading.schema.encoded_names)
    for name, facts in sources.items():
        if lacking := facts.get("missing_classes"):
            counts: dict[str, Any] = {"count": len(lacking), "total": len(model.classes)}
            notices.append(Cause.MISSING_CLASSES(source=name, classes=lacking, **counts))
    if scores and (unknown := scores.get("unknown_classes")):
        notices.append(
            Cause.UNKNOWN_LABELS(count=len(unknown), private=f"They are {some(unknown)}.")
        )
        held = Counter(rows.domain.y)
        scores["unknown_classes"] = [c for c in unknown if held[c] >= rows.target.release.least]
    shift = None
    if tables and not (reading.extractors or reading.per_source or reading.schema.intake):
        labels = predictions.labels if model.classes else None
        shift = shift_facts(reading.schema, tables, rows.domain, labels, rows.target.release.k)[0]
        shift |= {} if model.classes else {"class_shares": None}
        units = [
            Cause.UNIT(column=c["name"], factor=c["factor"])
            for c in shift["columns"]
            if c["factor"]
        ]
        # Many such columns are another instrument or vocabulary, and no slip.
        notices += units if len(units) <= 3 else []
    distinct = list({str(notice): as_notice(notice) for notice in notices}.values())
    summary = {
        "format_version": VERSION,
        "method": method,
        "task": CLASSIFICATION if model.classes else REGRESSION,
        "seed": problem.seed,
        "target": {"name": problem.target.name, "rows": len(rows.target.x)},
        "classes": list(model.classes),
        "weights": weights,
        **{name: scores and scores.pop(name, None) for name in _HEADLINE_SCORES},
        "columns": _columns(reading.schema, rows, setup.prepared),
        "verdict": dataclasses.asdict(verdict_of(problem, outcome, given)),
        "estimate": predictions.estimate and dataclasses.asdict(predictions.estimate),
        "estimates": {name: dataclasses.asdict(own) for name, own in predictions.estimates.items()},
        "withheld": predictions.withheld,
        **class_facts(predictions),
        **_operating_facts(model, rows, predictions, p),
        "importance": importance(model, rows, shift),
        "subgroups": subgroup_facts(
            model, rows, p, setup.unseen_labels(given), wishes.subgroups, rehearsal, tables or {}
        ),
        "group_column": next(
            (
                name
                for name, own in rows.domain.ids.items()
                if plain_name(name) == plain_name(reading.options.group_column or "")
            ),
            None,
        ),
        "coverage": wishes.coverage,
        "target_labels": [] if given is None else (given.rows + 1).tolist(),
        "shift": shift,
        "rehearsal": outcome.rehearsal and outcome.rehearsal.facts(),
        "warnings": list(map(str, distinct)),
        "warning_kinds": [notice.kind for notice in distinct],
        "sources": sources,
        "privacy": {s.name: s.private.guarantee for s in problem.raw_sources if s.private},
        **outcome.details,
        "scores": scores,
        "curves": {
            title: {name: np.round(np.asarray(v, float), 5).tolist() for name, v in own.items()}
            for title, own in outcome.curves.items()
        },
        "config": problem.config.to_dict(),
    }
    unadapted = Model(followed(outcome.unadapted), reading, {"weights": weights})
    return Result(model, unadapted, predictions, summary, tuple(distinct))


def _sources(problem: Problem, outcome: Outcome) -> dict[str, dict[str, Any]]:
    sources = {name: dict(facts) for name, facts in outcome.sources.items()}
    for source in problem.sources:
        sources.setdefault(source.name, {}).setdefault("rows", int(source.counts.sum()))
    # Remote sites are known only by their models.
    known: Sequence[Any] = problem.sources or networks_in(outcome.unadapted)
    classes = sorted(outcome.model.classes, key=natural_order)
    for own in known:
        sources[own.name]["missing_classes"] = [c for c in classes if c not in own.classes]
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
