"""Many adaptations at once: methods, seeds, a grid of settings, and each domain as the target."""

import dataclasses
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msda_jax.api.inputs import PathLike, Sources, read_sources, take_target, with_columns
from msda_jax.api.results import conclude
from msda_jax.api.runner import checked, open_workspace
from msda_jax.core.config import ConfigLike, flatten, load_config, whole_number
from msda_jax.core.errors import InputError
from msda_jax.core.events import Callback
from msda_jax.core.problem import Discrepancy, Problem
from msda_jax.data.domain import Domain
from msda_jax.data.extractors import Entry
from msda_jax.data.options import ReadOptions
from msda_jax.data.prepare import expected_schema, prepare
from msda_jax.data.rows import Data, Reading, Rows, read_views
from msda_jax.engine.processes import alone, from_host, host_count, host_index, is_writer
from msda_jax.methods import DEFAULT_METHOD
from msda_jax.methods.protocol import Method
from msda_jax.methods.registry import get_method
from msda_jax.methods.sites.site import Bundle
from msda_jax.storage import container, run_folder
from msda_jax.storage.checkpoints import Checkpoints
from msda_jax.storage.files import write_csv

Grid = Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]]


def sweep(
    sources: Sources,
    target: Data = None,
    *,
    methods: Sequence[str | Method] = (DEFAULT_METHOD,),
    seeds: Sequence[int] = (0,),
    grid: Grid | None = None,
    config: ConfigLike = None,
    out: PathLike | None = None,
    options: ReadOptions | None = None,
    progress: bool = False,
    encoder: Any = None,
    discrepancy: Discrepancy | None = None,
    callback: Callback | None = None,
    task: str | None = None,
    domain_column: str | None = None,
    label_column: str | None = None,
) -> list[dict[str, Any]]:
    """Returns a row for each method, setting, seed and target, and writes them to OUT/sweep.csv.

    Work that several rows need, such as a source's model, is done once. The other arguments are
    those of `adapt`.

    Args:
        target: None takes each source in turn as the target of the others. Each `Domain` in a
            list is a target in turn, for the sources that have other names.
        grid: A dict from key to values, whose product is run; or a list of dicts of overrides.
    """
    runs = list(map(get_method, [methods] if isinstance(methods, str | Method) else methods))
    runs = list({run.name: run for run in runs}.values())
    seeds = [whole_number("A seed", seed) for seed in seeds]
    for part, value in {"encoder": encoder, "discrepancy": discrepancy}.items():
        if runs and not any(part in run.uses for run in runs):
            runs[0].check_uses(**{part: value})
    base, options = load_config(config), with_columns(options, domain_column, label_column)
    if isinstance(grid, Mapping):
        grid = [dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values())]
    points = [{}] if grid is None else grid
    keys = list(dict.fromkeys(key for point in points for key in point))
    configs = [load_config(base, point) for point in points]
    if not (runs and configs and len(seeds)):
        raise InputError("A sweep needs at least one method, seed and setting.")
    if fixed := [
        k for k in keys if k.startswith(("finetune.", "compute.")) and k != "compute.matmul"
    ]:
        raise InputError(f"{fixed[0]} cannot vary within a sweep.")
    if out is not None:
        run_folder.check_usable(Path(out))
    entries = read_sources(sources, options, encoder)
    named = _targets(entries, target, options)

    with open_workspace(out, base, progress, callback) as workspace:
        voters = [view for _, own in named for view in own.values()] if target is not None else []
        prepared = prepare(entries, voters, options, base, seeds[0], workspace, task)
        targets = [
            (name, _without(name, prepared.reading).rows(own, workspace)) for name, own in named
        ]
        cases = list(itertools.product(configs, seeds, targets))

        def rows_of(own: Sequence[Any]) -> list[list[dict[str, Any]]]:
            problems = [
                checked(
                    Problem(
                        tuple(s for s in prepared.sources if s.name != name),
                        rows.target,
                        c,
                        seed,
                        None,
                        encoder,
                        discrepancy,
                    )
                )
                for c, seed, (name, rows) in own
            ]
            found: list[list[dict[str, Any]]] = [[] for _ in runs]
            for run, part in zip(runs, found, strict=True):
                outcomes = run(problems, workspace)
                for problem, (*_, (name, rows)), outcome in zip(
                    problems, own, outcomes, strict=True
                ):
                    outcome.warnings[:0] = prepared.notes
                    row = _row(run.name, problem, outcome, rows, prepared.reading, keys)
                    part.append(row | {"target": name or row["target"]})
            return found

        parts = _over_hosts(rows_of, cases)
        table = [row for method in zip(*parts, strict=True) for own in method for row in own]
        if isinstance(workspace.store, Checkpoints) and is_writer():
            cells = (
                [json.dumps(v) if isinstance(v, dict | tuple | list) else v for v in row.values()]
                for row in table
            )
            write_csv(workspace.store.run / "sweep.csv", list(table[0]), cells)
    return table


def _without(target: str, reading: Reading) -> Reading:
    """A backbone that was tuned on a domain's labels must not see it as the target."""
    others = {name: own for name, own in reading.extractors.items() if name != target}
    return dataclasses.replace(reading, extractors=others)


def _over_hosts(work: Callable[[Sequence[Any]], Any], cases: Sequence[Any]) -> list[Any]:
    """Gives each host its own cases, if there are enough, so that only the table's rows travel."""
    hosts = host_count()
    if hosts == 1 or len(cases) < hosts:
        return [work(cases)]
    first, end = ((host_index() + i) * len(cases) // hosts for i in (0, 1))
    with alone():
        own = container.pack("rows", work(cases[first:end]))
    return [container.unpack(from_host(host, own), "sweep").contents for host in range(hosts)]


def _targets(
    entries: dict[str, Entry], target: Data, options: ReadOptions
) -> list[tuple[str, Any]]:
    """Returns each target's views, beside the name of the source that it leaves out."""
    if target is None:
        own = [(name, {None: e}) for name, e in entries.items() if not isinstance(e, Bundle)]
        if len(entries) < 2 or not own:
            raise InputError("Without a target, a sweep needs two domains or more, one with rows.")
        return own
    if isinstance(target, list) and target and all(isinstance(t, Domain) for t in target):
        return [(domain.name, {None: domain}) for domain in target]
    target = take_target(entries, target, options)
    return [("", read_views(target, list(entries), options, expected_schema(entries)))]


def _row(
    method: str, problem: Problem, outcome: Any, rows: Rows, reading: Reading, keys: Sequence[str]
) -> dict[str, Any]:
    result = conclude(method, problem, outcome, rows, reading)
    summary, settings = result.summary, dict(flatten(problem.config.to_dict()))
    scores = summary["scores"] or {}
    return {
        "method": method,
        **{key: settings[key] for key in keys},
        "seed": problem.seed,
        "target": problem.target.name,
        "accuracy": summary["accuracy"],
        "unadapted_accuracy": summary["unadapted_accuracy"],
        "mean_confidence": float(result.predictions.confidence.mean()) if problem.classes else None,
        "verdict": summary["verdict"]["outcome"],
        "weights": summary["weights"],
        "source_accuracy": scores.get("source_accuracy", {}),
        "candidates": summary.get("candidates", {}),
        "candidate_accuracy": scores.get("candidate_accuracy", {}),
        "evidence": summary["verdict"]["evidence"],
        "warnings": summary["warnings"],
        **({} if problem.classes else {name: summary[name] for name in ("rmse", "unadapted_rmse")}),
    }
