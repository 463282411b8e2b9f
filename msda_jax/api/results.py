"""Turns a method's outcome into a result, and writes it to the run's folder."""

import dataclasses
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.api.inputs import PathLike
from msda_jax.api.model import Model
from msda_jax.core.columns import NUMBER, Schema
from msda_jax.core.problem import CLASSIFICATION, REGRESSION, Problem, Target
from msda_jax.data.prepare import Prepared
from msda_jax.data.rows import Reading, Rows
from msda_jax.data.tasks import values_of
from msda_jax.diagnostics.cautions import target_cautions
from msda_jax.diagnostics.scoring import Contenders, score_classes, score_values
from msda_jax.diagnostics.survey import survey_of
from msda_jax.diagnostics.verdict import Verdict, judge, judge_values
from msda_jax.engine.phases import Workspace
from msda_jax.engine.processes import is_writer
from msda_jax.methods.protocol import Outcome
from msda_jax.storage import run_folder
from msda_jax.storage.checkpoints import Checkpoints
from msda_jax.storage.files import write_bytes, write_json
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
) -> Result:
    weights = {name: float(weight) for name, weight in outcome.weights.items()}
    model = Model(outcome.model, reading, {"method": method, "weights": weights})
    predictions = model.classify(rows)
    scores = _scores(outcome, predictions, rows)
    verdict = verdict_of(problem, outcome)
    cautions = target_cautions(problem, outcome.model, outcome.unadapted) if model.classes else []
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


def _scores(outcome: Outcome, predictions: Predictions, rows: Rows) -> dict[str, Any] | None:
    if rows.domain.y is None:
        return None
    members = outcome.model.members
    alone = members if [m.source for m in members] == list(outcome.weights) else ()
    others = Contenders(outcome.unadapted, alone, outcome.alternatives)
    if not predictions.classes:
        values = values_of(rows.domain)
        return dataclasses.asdict(score_values(values, rows.target, predictions.labels, others))
    found = (predictions.labels, predictions.confidence, predictions.classes)
    return dataclasses.asdict(score_classes(rows.domain.y, rows.target, *found, others))


def save_result(result: Result, target: Target, workspace: Workspace, out: PathLike | None) -> None:
    computed = len(workspace.computed)
    result.summary["phases"] = {"computed": computed, "reused": len(workspace.results) - computed}
    if out is None or not is_writer() or not isinstance(workspace.store, Checkpoints):
        return
    result.model.save(Path(out, run_folder.MODEL))
    result.predictions.save(Path(out, "predictions.csv"))
    write_json(Path(out, run_folder.RESULTS), result.summary)
    from msda_jax.storage.report.page import render  # Matplotlib is slow to import.

    models = (result.unadapted.ensemble, result.model.ensemble)
    page = render(result.summary, result.predictions, target, *models)
    write_bytes(Path(out, "report.html"), page.encode(errors="replace"))
    workspace.store.prune(workspace.results, result.weights)
