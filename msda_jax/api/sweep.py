"""Many adaptations at once: methods, seeds, a grid of settings, and each domain as the target."""

import itertools
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import group
from msda_jax.core.config import ConfigLike, whole_number
from msda_jax.core.errors import InputError
from msda_jax.core.events import Callback
from msda_jax.core.losses import named_losses
from msda_jax.core.paths import PathLike
from msda_jax.core.problem import Discrepancy
from msda_jax.core.processes import alone, host_count, host_index, is_writer
from msda_jax.data.options import ReadOptions
from msda_jax.data.views import Data
from msda_jax.engine.broadcast import from_host
from msda_jax.files.writing import write_csv
from msda_jax.methods import DEFAULT_METHOD
from msda_jax.methods.protocol import Method
from msda_jax.methods.registry import config_for, get_method
from msda_jax.outputs.studies import opened, rows_of
from msda_jax.outputs.sweep_rows import DISCREPANCY, Row, settings_row
from msda_jax.prepare.inputs import Sources, with_columns
from msda_jax.storage import container
from msda_jax.storage.workspaces import claim_of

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
    discrepancy: Any = None,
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
        discrepancy: One function; or several to run in turn, as `compare` takes them.
    """
    runs = list(map(get_method, [methods] if isinstance(methods, str | Method) else methods))
    runs = list({run.name: run for run in runs}.values())
    seeds = [whole_number("A seed", seed) for seed in seeds]
    for part, value in {"encoder": encoder, "discrepancy": discrepancy}.items():
        if runs and not any(part in run.uses for run in runs):
            runs[0].check_uses(**{part: value})
    base = config_for(runs, config)
    options = with_columns(options, domain_column, label_column)
    if isinstance(grid, Mapping):
        grid = [dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values())]
    points = [{}] if grid is None else grid
    keys = list(dict.fromkeys(key for point in points for key in point))
    owns: list[Discrepancy | None] = [None if DISCREPANCY in p else discrepancy for p in points]
    if discrepancy is not None and not callable(discrepancy):
        if DISCREPANCY in keys:
            raise InputError(f"Name the discrepancies once: not in the grid's {DISCREPANCY} too.")
        each = list(itertools.product(points, named_losses(discrepancy).items()))
        points = [{**point, **({} if own else {DISCREPANCY: name})} for point, (name, own) in each]
        owns = [own for _, (_, own) in each]
        keys.append(DISCREPANCY)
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
    if callable(discrepancy) and all(DISCREPANCY in point for point in points):
        warnings.warn("The grid sets every discrepancy, so your function is not run.", stacklevel=2)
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
        encoder=encoder,
    ) as study:
        product = itertools.product(zip(owns, configs, strict=True), seeds, study.targets)
        cases = [(name, setup.under(c, seed, own)) for (own, c), seed, (name, setup) in product]
        if study.folder:
            lines = [settings_row(r.name, *case, None) for r in runs for case in cases]
            study.folder.check_covers("sweep.csv", lines)
        parts = _over_hosts(
            lambda share: [rows_of(run, share, keys, study.workspace) for run in runs], cases
        )
        table = [
            row for method in zip(*parts, strict=True) for host_rows in method for row in host_rows
        ]
        _compare_rows(table, keys)
        if study.folder and is_writer():
            cells = (
                [json.dumps(v) if isinstance(v, dict | tuple | list) else v for v in row.values()]
                for row in table
            )
            with study.folder.writing(["sweep.csv"]) as (path,):
                write_csv(path, list(table[0]), cells)
    return table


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
        packed = container.pack("rows", work(cases[first:end]))
    return [container.unpack(from_host(host, packed), "sweep").contents for host in range(hosts)]
