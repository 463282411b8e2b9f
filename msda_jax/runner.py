"""Runs one adaptation from start to finish."""

import contextlib
import dataclasses
import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from msda_jax import devices, inputs
from msda_jax.config import ConfigLike, load_config
from msda_jax.data.align import aligned_rows, classes_of
from msda_jax.data.labels import class_indices
from msda_jax.data.options import ReadOptions
from msda_jax.domains import Source, Target
from msda_jax.errors import InputError
from msda_jax.evaluate import evaluate
from msda_jax.methods import DEFAULT_METHOD, METHODS
from msda_jax.model import Model, Predictions
from msda_jax.phases import NoStore, Workspace
from msda_jax.rows import Data, Reading, Rows, read_views
from msda_jax.stages.cautions import target_cautions
from msda_jax.stages.survey import survey_of
from msda_jax.stages.verdict import judge
from msda_jax.storage import run_folder
from msda_jax.storage.checkpoints import Checkpoints
from msda_jax.storage.files import write_bytes, write_json
from msda_jax.trials import Outcome, Trial

PathLike = str | os.PathLike[str]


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


def adapt(
    sources: inputs.Sources,
    target: Data,
    *,
    method: str = DEFAULT_METHOD,
    config: ConfigLike = None,
    seed: int = 0,
    out: PathLike | None = None,
    validation: Data = None,
    options: ReadOptions | None = None,
    progress: bool = False,
) -> Result:
    """Adapts labelled sources to a target.

    Args:
        sources: Paths of data or bundles, or `Domain`s; or a dict from name to (x, y).
        target: A path, a `Domain`, an array or a DataFrame. Its labels are used only for scoring.
        method: One of auto, smuda, cmda-ot, decision and source-only.
        config: A preset's name, a file, or what `load_config` returned.
        seed: Decides all that is random.
        out: A folder for checkpoints and results. A second call resumes from it.
        validation: Labelled target rows, to replace CMDA-OT's pseudo-labels.
        options: How to read files.
        progress: Whether to show progress bars on stderr.
    """
    run, config, options = method_named(method), load_config(config), options or ReadOptions()
    if validation is not None and method not in ("cmda-ot", "auto"):
        raise InputError(f"--validation is used by cmda-ot and auto, not by {method}.")
    if out is not None:
        run_folder.check_usable(Path(out))
    entries = inputs.read_sources(sources, options)
    target = inputs.take_target(entries, target, options)
    views = read_views(target, list(entries), options, inputs.expected_schema(entries))

    with open_workspace(out, config, progress) as workspace:
        prepared = inputs.prepare(entries, list(views.values()), options, config, seed, workspace)
        reading = dataclasses.replace(prepared.reading, per_source=None not in views)
        rows = reading.rows(views, workspace)
        trial = checked(Trial(prepared.sources, rows.target, config, seed))
        if validation is not None:
            given = read_validation(validation, trial.classes, reading, workspace)
            trial = dataclasses.replace(trial, validation=given)
        (outcome,) = run([trial], workspace)
        outcome.warnings[:0] = prepared.notes
        result = conclude(method, trial, outcome, rows, reading)
        save(result, rows.target, workspace, out)
    return result


def method_named(name: str) -> Callable[[Sequence[Trial], Workspace], list[Outcome]]:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    return importlib.import_module(f"msda_jax.methods.{name.replace('-', '_')}").run


@contextlib.contextmanager
def open_workspace(out: PathLike | None, config: ConfigDict, progress: bool) -> Iterator[Workspace]:
    compute = config.compute
    layout = devices.Layout(compute.lanes_per_device, compute.memory_mb)
    with (
        contextlib.nullcontext(NoStore()) if out is None else run_folder.claimed(Path(out)) as store
    ):
        yield Workspace(store, layout, compute.checkpoint_every, progress)


def checked(trial: Trial) -> Trial:
    if not trial.sources:
        raise InputError(f"{trial.target.name}: no other domain is left as a source.")
    if len(trial.classes) < 2:
        raise InputError(f"The sources have only the class {trial.classes[0]!r}; two are needed.")
    if len(trial.target.x) < 2:
        raise InputError(f"{trial.target.name}: adapting needs several target rows, not one.")
    return trial


def read_validation(
    data: Data, classes: Sequence[str], reading: Reading, workspace: Workspace
) -> Source:
    rows = reading.rows(read_views(data, [], reading.options, reading.schema), workspace)
    domain = rows.domain
    y = class_indices(domain.y if classes_of(domain) else (), classes)
    if (y < 0).any():
        row = int(y.argmin())
        raise InputError(f"{domain.place(row)}: no source has the class {domain.y[row]!r}.")
    return Source(domain.name, aligned_rows(domain, reading.schema), y, tuple(classes))


def conclude(method: str, trial: Trial, outcome: Outcome, rows: Rows, reading: Reading) -> Result:
    model = Model(outcome.model, reading, {"method": method, "weights": outcome.weights})
    predictions = model.classify(rows)
    scores = evaluate(outcome, predictions, rows)
    survey = survey_of(trial.target)
    verdict = outcome.details.get("verdict") or judge(survey, outcome.unadapted, outcome.model)
    warnings = [*rows.domain.notes, *outcome.warnings, *target_cautions(trial, outcome, survey)]
    sources = {name: dict(facts) for name, facts in outcome.sources.items()}
    for member in outcome.unadapted.members:
        lacking = [name for name in model.classes if name not in member.classes]
        sources[member.source]["missing_classes"] = lacking
        if lacking:
            shown = ", ".join(lacking[:5]) + ", ..." * (len(lacking) > 5)
            warnings.append(
                f"{member.source} lacks {len(lacking)} of {len(model.classes)} classes: {shown}."
            )
    if scores and scores["unknown_classes"]:
        shown = ", ".join(scores["unknown_classes"][:5])
        warnings.append(f"No source has these target labels, which count as wrong: {shown}.")
    summary = {
        "format_version": run_folder.VERSION,
        "method": method,
        "seed": trial.seed,
        "target": {"name": trial.target.name, "rows": len(trial.target.x)},
        "classes": list(model.classes),
        "weights": outcome.weights,
        "accuracy": scores and scores.pop("accuracy"),
        "unadapted_accuracy": scores and scores.pop("unadapted_accuracy"),
        "verdict": verdict,
        "warnings": list(dict.fromkeys(warnings)),
        "sources": sources,
        **outcome.details,
        "scores": scores,
        "curves": {
            title: {
                name: np.round(values.astype(float), 5).tolist() for name, values in own.items()
            }
            for title, own in outcome.curves.items()
        },
        "config": trial.config.to_dict(),
    }
    return Result(model, Model(outcome.unadapted, reading), predictions, summary)


def save(result: Result, target: Target, workspace: Workspace, out: PathLike | None) -> None:
    computed = len(workspace.computed)
    result.summary["phases"] = {"computed": computed, "reused": len(workspace.results) - computed}
    if out is None or not devices.is_writer() or not isinstance(workspace.store, Checkpoints):
        return
    result.model.save(Path(out, run_folder.MODEL))
    result.predictions.save(Path(out, "predictions.csv"))
    write_json(Path(out, run_folder.RESULTS), result.summary)
    from msda_jax.report.page import render  # Matplotlib is slow to import.

    models = (result.unadapted.ensemble, result.model.ensemble)
    page = render(result.summary, result.predictions, target, *models)
    write_bytes(Path(out, "report.html"), page.encode(errors="replace"))
    workspace.store.prune(workspace.results, result.weights)
