"""Runs one adaptation from start to finish."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from msda_jax.api.inputs import PathLike, Sources, read_sources, take_target, with_columns
from msda_jax.api.results import Result, conclude, save_result
from msda_jax.api.shifts import shift_facts
from msda_jax.core.config import ConfigLike, check_coverage, load_config, whole_number
from msda_jax.core.errors import InputError
from msda_jax.core.events import Callback
from msda_jax.core.labels import MISSING, class_indices
from msda_jax.core.problem import Discrepancy, Problem, Source
from msda_jax.data.domain import Domain
from msda_jax.data.label_sheets import read_labels
from msda_jax.data.options import ReadOptions
from msda_jax.data.prepare import expected_schema, prepare
from msda_jax.data.rows import Data, Reading, read_views
from msda_jax.data.tasks import as_source, labelled_rows
from msda_jax.diagnostics.calibration import DEFAULT_COVERAGE
from msda_jax.engine.phases import Layout, NoStore, Workspace
from msda_jax.engine.processes import from_writer, is_writer
from msda_jax.methods import DEFAULT_METHOD
from msda_jax.methods.protocol import Method
from msda_jax.methods.registry import get_method
from msda_jax.storage import run_folder


def adapt(
    sources: Sources,
    target: Data,
    *,
    method: str | Method = DEFAULT_METHOD,
    config: ConfigLike = None,
    seed: int = 0,
    out: PathLike | None = None,
    validation: Data = None,
    options: ReadOptions | None = None,
    progress: bool = False,
    encoder: Any = None,
    discrepancy: Discrepancy | None = None,
    callback: Callback | None = None,
    task: str | None = None,
    domain_column: str | None = None,
    label_column: str | None = None,
    target_labels: PathLike | Mapping[int, Any] | None = None,
    coverage: float = DEFAULT_COVERAGE,
    all_probabilities: bool = False,
) -> Result:
    """Adapts labelled sources to a target.

    Args:
        sources: Paths of data or bundles, `Domain`s, or pandas, Polars or Arrow tables; or a dict
            from name to (x, y).
        target: A path, a `Domain`, an array or a DataFrame. Its labels are used only for scoring.
        method: One of auto, smuda, cmda-ot, decision and source-only; or a `Method`.
        config: A preset's name, a file, a dict, or what `load_config` returned.
        seed: Decides all that is random.
        out: A folder for checkpoints and results. A second call resumes from it.
        validation: Labelled target rows, to replace CMDA-OT's pseudo-labels.
        options: How to read files.
        progress: Whether to show progress bars on stderr.
        encoder: A linen module, `__call__(x, *, train) -> [n, k]`, in place of `network.widths`.
        discrepancy: A loss `(key, x, y) -> scalar`, in place of `adapt.discrepancy`.
        callback: Is called with an `Event` for each training step.
        task: "classification" or "regression". By default, over 20 different labels with fractions
            mean regression.
        domain_column: A column that splits one table into domains; `target` may then name one.
        label_column: The column of labels; by default `label`.
        target_labels: A filled sheet from `msda suggest`, or a dict from row number, counted from
            1, to label. Those rows train and calibrate the model, and are left out of its scores.
        coverage: How often a row's set of classes, or its interval, should hold the truth.
        all_probabilities: Whether predictions.csv has probabilities even above 50 classes.
    """
    run, config, options = (
        get_method(method),
        load_config(config),
        with_columns(options, domain_column, label_column),
    )
    seed, coverage = whole_number("seed", seed), check_coverage(coverage)
    run.check_uses(validation=validation, encoder=encoder, discrepancy=discrepancy)
    if out is not None:
        run_folder.check_usable(Path(out))
    notes = _keep_released_choice(config, out) if run.name == DEFAULT_METHOD else []
    entries = read_sources(sources, options, encoder)
    target = take_target(entries, target, options)
    views = read_views(target, list(entries), options, expected_schema(entries))

    with open_workspace(out, config, progress, callback) as workspace:
        prepared = prepare(entries, list(views.values()), options, config, seed, workspace, task)
        reading = dataclasses.replace(prepared.reading, per_source=None not in views)
        rows = reading.rows(views, workspace)
        reading = dataclasses.replace(reading, imputer=rows.imputer)
        problem = checked(
            Problem(prepared.sources, rows.target, config, seed, None, encoder, discrepancy)
        )
        if validation is not None:
            checks = read_validation(validation, problem.classes, reading, workspace)
            problem = dataclasses.replace(problem, validation=checks)
        given = None
        if target_labels is not None:
            given = read_labels(target_labels, rows.domain, problem.classes, options)
        (outcome,) = run([problem], workspace)
        outcome.warnings[:0] = prepared.notes + notes
        result = conclude(run.name, problem, outcome, rows, reading, prepared, given, coverage)
        tables = {name: e for name, e in entries.items() if isinstance(e, Domain)}
        if tables and not reading.extractors and not reading.per_source:
            _add_shift(result, tables, rows.domain)
        save_result(result, rows.target, workspace, out, all_probabilities)
    return result


def _add_shift(result: Result, tables: Mapping[str, Domain], target: Domain) -> None:
    labels = result.predictions.labels if result.model.classes else None
    shift = shift_facts(result.model.reading.schema, tables, target, labels)
    result.summary["shift"] = shift | ({} if result.model.classes else {"class_shares": None})
    units = [column["notes"][0] for column in shift["columns"] if column["factor"]]
    # Many such columns are another instrument or vocabulary, and no slip.
    result.summary["warnings"] += units if len(units) <= 3 else []


def _keep_released_choice(config: ConfigDict, out: PathLike | None) -> list[str]:
    if out is None or config.auto.evidence != "best":
        return []
    older = is_writer() and run_folder.chose_without_rehearsal(Path(out))
    if not from_writer(b"1" * older):
        return []
    config.auto.evidence = "label-free"
    return [
        "This run was made before auto could rehearse, and goes on as it was. For a better model, "
        "pass --set auto.evidence=rehearsal, or a new --out."
    ]


@contextlib.contextmanager
def open_workspace(
    out: PathLike | None, config: ConfigDict, progress: bool, callback: Callback | None = None
) -> Iterator[Workspace]:
    compute = config.compute
    layout = Layout(compute.lanes_per_device, compute.memory_mb)
    with contextlib.nullcontext(NoStore()) if out is None else run_folder.claimed(out) as store:
        yield Workspace(store, layout, compute.checkpoint_every, progress, callback)


def checked(problem: Problem) -> Problem:
    """Refuses what no method can do, and hides from the sources what the target lacks."""
    if not problem.sources:
        raise InputError(f"{problem.target.name}: no other domain is left as a source.")
    if len(problem.classes) == 1:
        raise InputError(f"The sources have only the class {problem.classes[0]!r}; two are needed.")
    if len(problem.target.x) < 2:
        raise InputError(f"{problem.target.name}: adapting needs several target rows, not one.")
    absent = problem.target.absent
    sources = [s.without(absent) if isinstance(s, Source) else s for s in problem.sources]
    return dataclasses.replace(problem, sources=tuple(sources))


def read_validation(
    data: Data, classes: Sequence[str], reading: Reading, workspace: Workspace
) -> Source:
    rows = reading.rows(read_views(data, [], reading.options, reading.schema), workspace)
    domain = labelled_rows(rows.domain)
    x = rows.target.x[rows.domain.y != MISSING]
    if not classes:
        return as_source(domain.name, domain, x, None)
    y = class_indices(domain.y, classes)
    if (y < 0).any():
        row = int(y.argmin())
        raise InputError(f"{domain.place(row)}: no source has the class {domain.y[row]!r}.")
    return Source(domain.name, x, y, tuple(classes))
