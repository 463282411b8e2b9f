"""Many adaptations at once: methods, seeds, a grid of settings, and each domain as the target."""

import contextlib
import dataclasses
import itertools
import json
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from msda_jax.api.assembly import expected_schema, prepare
from msda_jax.api.extractors import Entry
from msda_jax.api.inputs import PathLike, Sources, read_sources, take_target, with_columns
from msda_jax.api.setups import Setup, run_method, set_up
from msda_jax.api.sweep_rows import DISCREPANCY, Row, result_row, settings_row
from msda_jax.api.workspaces import claim_of, open_workspace, take_run
from msda_jax.core.arrays import group
from msda_jax.core.config import ConfigLike, whole_number
from msda_jax.core.errors import InputError
from msda_jax.core.events import Callback
from msda_jax.core.problem import Discrepancy
from msda_jax.data.domain import Domain
from msda_jax.data.options import ReadOptions
from msda_jax.data.views import Data, read_views
from msda_jax.engine.phases import Workspace
from msda_jax.engine.processes import alone, from_host, host_count, host_index, is_writer
from msda_jax.methods import DEFAULT_METHOD
from msda_jax.methods.protocol import Method
from msda_jax.methods.registry import config_for, get_method
from msda_jax.sites.site import Bundle
from msda_jax.storage import container, run_folder
from msda_jax.storage.chunks import in_chunks
from msda_jax.storage.files import write_csv
from msda_jax.storage.run_folder import Claim, RunFolder

SettingsGrid = Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]]


def sweep(
    sources: Sources,
    target: Data = None,
    *,
    methods: Sequence[str | Method] = (DEFAULT_METHOD,),
    seeds: Sequence[int] = (0,),
    grid: SettingsGrid | None = None,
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
    overwrite: bool = False,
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
    base, options = config_for(runs, config), with_columns(options, domain_column, label_column)
    if isinstance(grid, Mapping):
        grid = [dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values())]
    points = [{}] if grid is None else grid
    keys = list(dict.fromkeys(key for point in points for key in point))
    configs = [config_for(runs, base, point) for point in points]
    if not (runs and configs and len(seeds)):
        raise InputError("A sweep needs at least one method, seed and setting.")
    if fixed := [
        k
        for k in keys
        if k.startswith(("finetune.", "backbone.", "compute.", "gmm.min_rows"))
        and k != "compute.matmul"
    ]:
        raise InputError(f"{fixed[0]} cannot vary within a sweep.")
    if discrepancy and all(DISCREPANCY in point for point in points):
        warnings.warn("The grid sets every discrepancy, so your function is not run.", stacklevel=2)
    own = {"encoder": encoder, "discrepancy": discrepancy}
    claim = claim_of(out, overwrite, sources, target)
    with opened(
        sources,
        target,
        claim,
        ["sweep.csv"],
        base,
        seeds[0],
        options,
        task,
        progress,
        callback,
        **own,
    ) as study:
        product = itertools.product(zip(points, configs, strict=True), seeds, study.targets)
        cases = [
            (name, _at(point, setup.under(c, seed))) for (point, c), seed, (name, setup) in product
        ]
        if study.folder:
            lines = [settings_row(r.name, *case, None) for r in runs for case in cases]
            study.folder.check_covers("sweep.csv", lines)
        parts = _over_hosts(
            lambda own: [rows_of(run, own, keys, study.workspace) for run in runs], cases
        )
        table = [row for method in zip(*parts, strict=True) for own in method for row in own]
        _compare_rows(table, keys)
        if study.folder and is_writer():
            cells = (
                [json.dumps(v) if isinstance(v, dict | tuple | list) else v for v in row.values()]
                for row in table
            )
            with study.folder.writing(["sweep.csv"]) as (path,):
                write_csv(path, list(table[0]), cells)
    return table


def _at(point: Mapping[str, Any], setup: Setup) -> Setup:
    """A point that names a discrepancy runs that one, in place of the user's function."""
    if DISCREPANCY not in point:
        return setup
    return dataclasses.replace(setup, problem=dataclasses.replace(setup.problem, discrepancy=None))


class Study(NamedTuple):
    """Each target beside the name of the source that it leaves out, and where to work."""

    targets: list[tuple[str, Setup]]
    workspace: Workspace
    folder: RunFolder | None


@contextlib.contextmanager
def opened(
    sources: Sources,
    target: Data,
    claim: Claim | None,
    files: Sequence[str],
    config: ConfigDict,
    seed: int,
    options: ReadOptions,
    task: str | None,
    progress: bool,
    callback: Callback | None = None,
    **given: Any,
) -> Iterator[Study]:
    if claim:
        run_folder.check_usable(Path(claim.place))
    entries = read_sources(sources, options, given.get("encoder"))
    named = _targets(entries, target, options)
    with (
        open_workspace(claim, config, progress, callback) as workspace,
        contextlib.ExitStack() as stack,
    ):
        voters = [view for _, own in named for view in own.values()] if target is not None else []
        prepared = prepare(entries, voters, options, config, seed, workspace, task)
        targets = [
            (name, set_up(prepared, own, config, seed, workspace, held_out=name, **given))
            for name, own in named
        ]
        take_run(workspace, [setup for _, setup in targets], files)
        folder = workspace.store if isinstance(workspace.store, RunFolder) else None
        if folder and host_count() == 1:
            workspace.store = stack.enter_context(in_chunks(folder))
        yield Study(targets, workspace, folder)


def rows_of(
    method: Method, cases: Sequence[tuple[str, Setup]], keys: Sequence[str], workspace: Workspace
) -> list[Row]:
    """Cases that differ only in settings that the method ignores are run once."""
    rows = [settings_row(method.name, name, setup, keys) for name, setup in cases]
    read = [key for key in rows[0] if key.partition(".")[0] not in method.ignores]
    alike = group([repr([row[key] for key in read]) for row in rows])
    setups, start = [cases[first][1] for first, *_ in alike], time.monotonic()
    outcomes = run_method(method, setups, workspace)
    seconds = (time.monotonic() - start) / len(setups)
    for same, setup, outcome in zip(alike, setups, outcomes, strict=True):
        found = result_row(setup, outcome, seconds)
        for i in same:
            rows[i] |= found
    return rows


def _compare_rows(table: Sequence[Row], keys: Sequence[str]) -> None:
    """Gives all rows the first one's unadapted model, and each its score's spread over seeds."""
    for first, *others in group([(row["seed"], row["target"]) for row in table]):
        for i in others:
            table[i].update({k: v for k, v in table[first].items() if k.startswith("unadapted_")})
    for same in group([repr([row[k] for k in ("method", "target", *keys)]) for row in table]):
        if len(scores := [table[i]["score"] for i in same]) > 1 and None not in scores:
            for i in same:
                table[i]["spread"] = float(np.std(scores, ddof=1))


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
