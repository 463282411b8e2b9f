"""Turns a method's outcome into a result, and writes it to the run's folder."""

import dataclasses
from collections import Counter
from typing import Any

import numpy as np

from msda_jax.api.inputs import PathLike
from msda_jax.api.model import Model
from msda_jax.core.columns import NUMBER, Schema
from msda_jax.core.labels import MISSING, class_indices
from msda_jax.core.problem import CLASSIFICATION, REGRESSION, Problem, Target
from msda_jax.data.prepare import Prepared
from msda_jax.data.rows import Reading, Rows
from msda_jax.data.tasks import values_of
from msda_jax.diagnostics.calibration import DEFAULT_COVERAGE, fit_calibration
from msda_jax.diagnostics.cautions import target_cautions
from msda_jax.diagnostics.few_labels import Given, suggested_rows
from msda_jax.diagnostics.scoring import Contenders, score_classes, score_values
from msda_jax.diagnostics.survey import survey_of
from msda_jax.diagnostics.verdict import Verdict, judge, judge_values
from msda_jax.engine.phases import Workspace
from msda_jax.engine.processes import is_writer
from msda_jax.methods.protocol import Outcome
from msda_jax.storage import run_folder
from msda_jax.storage.checkpoints import Checkpoints
from msda_jax.storage.files import replacing_all, write_bytes, write_json
from msda_jax.storage.predictions import Predictions

_HEADLINE_SCORES = ("accuracy", "unadapted_accuracy", "rmse", "unadapted_rmse")


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """The model, the same without adaptation, its target predictions, and results.json."""

    model: Model
    unadapted: Model
    predictions: Predictions
    summary: dict[str, Any]

    @property
    def weights(self) -> dict[str, float]:
        return self.summary["weights"]


def conclude(
    method: str,
    problem: Problem,
    outcome: Outcome,
    rows: Rows,
    reading: Reading,
    prepared: Prepared | None = None,
    given: Given | None = None,
    coverage: float = DEFAULT_COVERAGE,
) -> Result:
    weights = {name: float(weight) for name, weight in outcome.weights.items()}
    model = Model(outcome.model, reading, {"method": method, "weights": weights})
    p, members = model.outputs(rows), outcome.model.members
    spread = max((m.label[1] for m in members if getattr(m, "label", None)), default=0.0)
    calibration = fit_calibration(rows.target, p, outcome.rehearsal, given, coverage, spread)
    model = dataclasses.replace(model, calibration=calibration)
    predictions = model.finished(rows, p)
    scores = _scores(outcome, predictions, rows, given)
    verdict = verdict_of(problem, outcome)
    order = outcome.model.classes
    cautions = target_cautions(problem, order, p, outcome.unadapted) if order else []
    warnings = [*rows.domain.notes, *rows.notes, *outcome.warnings, *cautions]
    sources = {name: dict(facts) for name, facts in outcome.sources.items()}
    for source in problem.sources:
        sources.setdefault(source.name, {}).setdefault("rows", int(source.counts.sum()))
    # Remote sites are known only by their models.
    known = {member.source: member.classes for member in outcome.unadapted.members}
    for name, classes in ({s.name: s.classes for s in problem.sources} or known).items():
        lacking = sources[name]["missing_classes"] = [c for c in model.classes if c not in classes]
        if lacking:
            shown = ", ".join(lacking[:5]) + ", ..." * (len(lacking) > 5)
            warnings.append(
                f"{name} lacks {len(lacking)} of {len(model.classes)} classes: {shown}."
            )
    if scores and scores.get("unknown_classes"):
        shown = ", ".join(scores["unknown_classes"][:5])
        warnings.append(f"No source has these target labels, which count as wrong: {shown}.")
    summary = {
        "format_version": run_folder.VERSION,
        "method": method,
        "task": CLASSIFICATION if model.classes else REGRESSION,
        "seed": problem.seed,
        "target": {"name": problem.target.name, "rows": len(problem.target.x)},
        "classes": list(model.classes),
        "weights": weights,
        **{name: scores and scores.pop(name, None) for name in _HEADLINE_SCORES},
        "columns": _columns(reading.schema, rows, prepared),
        "verdict": dataclasses.asdict(verdict),
        "estimate": predictions.estimate and dataclasses.asdict(predictions.estimate),
        "coverage": coverage,
        "target_labels": [] if given is None else (given.rows + 1).tolist(),
        "shift": None,
        "rehearsal": outcome.rehearsal and outcome.rehearsal.facts(),
        "warnings": list(dict.fromkeys(warnings)),
        "sources": sources,
        **outcome.details,
        "scores": scores,
        "curves": {
            title: {
                name: np.round(np.asarray(values, float), 5).tolist()
                for name, values in own.items()
            }
            for title, own in outcome.curves.items()
        },
        "config": problem.config.to_dict(),
    }
    return Result(
        model, Model(outcome.unadapted, reading, {"weights": weights}), predictions, summary
    )


def verdict_of(problem: Problem, outcome: Outcome) -> Verdict:
    if outcome.verdict:
        return outcome.verdict
    if outcome.model.classes:
        return judge(survey_of(problem.target), outcome.unadapted, outcome.model)
    return judge_values(problem.target, outcome.unadapted, outcome.model)


def _columns(schema: Schema, rows: Rows, prepared: Prepared | None) -> dict[str, Any]:
    """Says what was done to each column."""
    named = [(name, c.kind) for name, c in zip(schema.names, schema.kinds, strict=True)]
    return {
        "numbers": sum(kind == NUMBER for _, kind in named),
        "kinds": {name: kind for name, kind in named if kind != NUMBER},
        "filled": dict(Counter(rows.filled) + (prepared.filled if prepared else Counter())),
        "unlabelled_rows": prepared.unlabelled if prepared else {},
    }


def _scores(
    outcome: Outcome, predictions: Predictions, rows: Rows, given: Given | None
) -> dict[str, Any] | None:
    if rows.domain.y is None:
        return None
    domain, labels = rows.domain, rows.domain.y.copy()
    if given is not None:
        labels[given.rows] = MISSING  # The model has trained on these.
    if np.isin(labels, [MISSING] if "NA" in predictions.classes else [MISSING, "NA"]).all():
        return None
    members = outcome.model.members
    alone = members if [m.source for m in members] == list(outcome.weights) else ()
    others = Contenders(outcome.unadapted, alone, outcome.alternatives)
    if predictions.intervals is not None:
        values = np.where(labels == MISSING, np.nan, values_of(domain))
        if not (known := ~np.isnan(values)).any():
            return None
        found = dataclasses.asdict(score_values(values, rows.target, predictions.labels, others))
        low, high = predictions.intervals.T
        return found | {"coverage": float(np.mean(((low <= values) & (values <= high))[known]))}
    assert predictions.sets is not None
    own = (predictions.labels, predictions.probabilities, predictions.classes)
    found = dataclasses.asdict(score_classes(labels, rows.target, *own, others))
    truth = class_indices(labels, predictions.classes)
    covered = predictions.sets[np.arange(len(truth)), truth] & (truth >= 0)
    return found | {"coverage": float(covered.sum() / found["labelled_rows"])}


def save_result(
    result: Result,
    target: Target,
    workspace: Workspace,
    out: PathLike | None,
    all_probabilities: bool = False,
) -> None:
    summary, predictions, computed = result.summary, result.predictions, len(workspace.computed)
    summary["phases"] = {"computed": computed, "reused": len(workspace.results) - computed}
    if out is None or not is_writer() or not isinstance(workspace.store, Checkpoints):
        return
    from msda_jax.storage.report.page import render  # Runs in memory need no templates.

    p = predictions.probabilities if predictions.classes else predictions.labels[:, None]
    chosen = suggested_rows(target, p, np.array(summary["target_labels"], int) - 1)
    summary["suggested_rows"] = [row + 1 for row in chosen]
    page = render(summary, predictions, target, result.unadapted.ensemble, result.model.ensemble)
    names = (run_folder.MODEL, "predictions.csv", "report.html", run_folder.RESULTS)
    with replacing_all([workspace.store.run / name for name in names]) as (
        model,
        table,
        report,
        results,
    ):
        result.model.save(model)
        predictions.save(table, all_probabilities=all_probabilities)
        write_bytes(report, page.encode(errors="replace"))
        write_json(results, summary)
    workspace.store.prune(workspace.results, result.weights)
