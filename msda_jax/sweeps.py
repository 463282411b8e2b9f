"""Many adaptations at once: methods, seeds, a grid of settings, and each domain as the target."""

import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msda_jax import devices, inputs
from msda_jax.config import ConfigLike, flatten, load_config
from msda_jax.data.domain import Domain
from msda_jax.data.options import ReadOptions
from msda_jax.errors import InputError
from msda_jax.methods import DEFAULT_METHOD
from msda_jax.rows import Data, Reading, Rows, read_views
from msda_jax.runner import PathLike, checked, conclude, method_named, open_workspace
from msda_jax.storage import run_folder
from msda_jax.storage.bundle import Bundle
from msda_jax.storage.files import write_csv
from msda_jax.trials import Trial

Grid = Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]]


def sweep(
    sources: inputs.Sources,
    target: Data = None,
    *,
    methods: Sequence[str] = (DEFAULT_METHOD,),
    seeds: Sequence[int] = (0,),
    grid: Grid | None = None,
    config: ConfigLike = None,
    out: PathLike | None = None,
    options: ReadOptions | None = None,
    progress: bool = False,
) -> list[dict[str, Any]]:
    """Returns a row for each method, setting, seed and target, and writes them to OUT/sweep.csv.

    Work that several rows need, such as a source's model, is done once. The other arguments are
    those of `adapt`.

    Args:
        target: None takes each source in turn as the target of the others. Each `Domain` in a
            list is a target in turn, for the sources that have other names.
        grid: A dict from key to values, whose product is run; or a list of dicts of overrides.
    """
    runs = {
        name: method_named(name) for name in ([methods] if isinstance(methods, str) else methods)
    }
    base, options = load_config(config), options or ReadOptions()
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
    entries = inputs.read_sources(sources, options)
    named = _targets(entries, target, options)

    table = []
    with open_workspace(out, base, progress) as workspace:
        voters = [view for _, own in named for view in own.values()] if target is not None else []
        prepared = inputs.prepare(entries, voters, options, base, seeds[0], workspace)
        targets = [(name, prepared.reading.rows(own, workspace)) for name, own in named]
        cases = list(itertools.product(configs, seeds, targets))
        trials = [
            checked(
                Trial(
                    tuple(s for s in prepared.sources if s.name != name), rows.target, c, int(seed)
                )
            )
            for c, seed, (name, rows) in cases
        ]
        for method, run in runs.items():
            outcomes = run(trials, workspace)
            for trial, (*_, (name, rows)), outcome in zip(trials, cases, outcomes, strict=True):
                row = _row(method, trial, outcome, rows, prepared.reading, keys)
                table.append(row | {"target": name or row["target"]})
        if out is not None and devices.is_writer():
            cells = (
                [json.dumps(v) if isinstance(v, dict | tuple | list) else v for v in row.values()]
                for row in table
            )
            write_csv(Path(out, "sweep.csv"), list(table[0]), cells)
    return table


def _targets(
    entries: dict[str, inputs.Entry], target: Data, options: ReadOptions
) -> list[tuple[str, Any]]:
    """Returns each target's views, beside the name of the source that it leaves out."""
    if target is None:
        own = [(name, {None: e}) for name, e in entries.items() if not isinstance(e, Bundle)]
        if len(entries) < 2 or not own:
            raise InputError("Without a target, a sweep needs two domains or more, one with rows.")
        return own
    if isinstance(target, list) and target and all(isinstance(t, Domain) for t in target):
        return [(domain.name, {None: domain}) for domain in target]
    target = inputs.take_target(entries, target, options)
    return [("", read_views(target, list(entries), options, inputs.expected_schema(entries)))]


def _row(
    method: str, trial: Trial, outcome: Any, rows: Rows, reading: Reading, keys: Sequence[str]
) -> dict[str, Any]:
    result = conclude(method, trial, outcome, rows, reading)
    summary, settings = result.summary, dict(flatten(trial.config.to_dict()))
    scores = summary["scores"] or {}
    return {
        "method": method,
        **{key: settings[key] for key in keys},
        "seed": trial.seed,
        "target": trial.target.name,
        "accuracy": summary["accuracy"],
        "unadapted_accuracy": summary["unadapted_accuracy"],
        "mean_confidence": float(result.predictions.confidence.mean()),
        "verdict": summary["verdict"]["outcome"],
        "weights": summary["weights"],
        "source_accuracy": scores.get("source_accuracy", {}),
        "candidates": summary.get("candidates", {}),
        "candidate_accuracy": scores.get("candidate_accuracy", {}),
        "evidence": summary["verdict"].get("evidence", {}),
        "warnings": summary["warnings"],
    }
