"""Turns a method's outcome into a result, and writes it to the run's folder."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from msda_jax.api.assembly import Prepared
from msda_jax.api.intake import input_line
from msda_jax.api.model import Model, check_prevalence_is_of, checked_outputs
from msda_jax.api.reasons import average_row, has_columns, importance
from msda_jax.api.setups import Setup
from msda_jax.api.shifts import shift_facts
from msda_jax.api.subgroups import subgroup_facts
from msda_jax.core.arrays import by_weight
from msda_jax.core.columns import NUMBER, Schema, plain_name
from msda_jax.core.errors import InputError
from msda_jax.core.labels import class_indices, label_name, natural_order, some
from msda_jax.core.notices import UNGATED, Cause, Notice, as_notice
from msda_jax.core.problem import CLASSIFICATION, REGRESSION, Given, Problem, Target
from msda_jax.data.domain import Domain
from msda_jax.diagnostics.calibration import Aim, fit_calibration
from msda_jax.diagnostics.cautions import out_of_range, source_shares, target_cautions
from msda_jax.diagnostics.detection import positive_class
from msda_jax.diagnostics.drift import fit_profile
from msda_jax.diagnostics.few_labels import suggested_rows
from msda_jax.diagnostics.graph import graph_of
from msda_jax.diagnostics.metrics import metric_for
from msda_jax.diagnostics.rehearsal import FAR
from msda_jax.diagnostics.verdict import KEPT, Verdict, judge, judge_values
from msda_jax.engine.phases import Workspace
from msda_jax.engine.processes import is_writer
from msda_jax.methods.protocol import Outcome
from msda_jax.model.decision import DEFAULT_COVERAGE
from msda_jax.model.ensemble import networks_in
from msda_jax.model.parts import Predictor, applied, followed
from msda_jax.model.reading import Encoded
from msda_jax.storage import container
from msda_jax.storage.files import (
    MODEL,
    PREDICTIONS,
    RESULTS,
    write_bytes,
    write_json,
)
from msda_jax.storage.migrate import VERSION
from msda_jax.storage.predictions import Predictions
from msda_jax.storage.report.words import class_facts
from msda_jax.storage.run_folder import RunFolder

RESULT_FILES = (MODEL, PREDICTIONS, "report.html", RESULTS)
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
    return _finished(setup, outcome, given, wishes)[:2]


def _finished(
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


def _unrehearsed(setup: Setup) -> str | None:
    """Says why the sources cannot vouch for this target, if that was clear from the start."""
    if setup.seen is not None:
        return "the model has trained on these rows."
    return None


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
    model, predictions, p = _finished(setup, outcome, given, wishes)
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


def verdict_of(problem: Problem, outcome: Outcome, given: Given | None = None) -> Verdict:
    if verdict := outcome.verdict:
        kept = KEPT if given is None else f"{KEPT[:-1]}, and then corrected with the given labels."
        return dataclasses.replace(verdict, reason=verdict.reason.replace(KEPT, kept))
    if outcome.model is outcome.unadapted:
        return Verdict("unclear", "This method does not adapt.")
    if outcome.model.classes:
        return judge(graph_of(problem.target), outcome.unadapted, outcome.model)
    return judge_values(problem.target, outcome.unadapted, outcome.model)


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


def save_result(
    result: Result,
    target: Target,
    workspace: Workspace,
    all_probabilities: bool = False,
) -> None:
    summary, predictions, computed = result.summary, result.predictions, len(workspace.computed)
    summary["phases"] = {"computed": computed, "reused": len(workspace.results) - computed}
    if not is_writer() or not isinstance(workspace.store, RunFolder):
        return
    from msda_jax.storage.report.page import render  # Runs in memory need no templates.

    p = predictions.probabilities if predictions.classes else predictions.labels[:, None]
    chosen = suggested_rows(target, p, np.array(summary["target_labels"], int) - 1)
    deciding = (summary["rehearsal"] or {}).get("deciding_rows", [])
    wanted = dict.fromkeys([*deciding, *(row + 1 for row in chosen)])
    summary["suggested_rows"] = [row for row in wanted if row not in summary["target_labels"]][
        : len(chosen)
    ]
    page = render(summary, predictions, target, result.unadapted.ensemble, result.model.ensemble)
    with workspace.store.writing(RESULT_FILES) as (model, table, report, results):
        container.write(model, "model", vars(result.model))
        predictions.write(table, all_probabilities)
        write_bytes(report, page.encode(errors="replace"))
        write_json(results, summary)
    workspace.store.prune(workspace.results, result.weights)
