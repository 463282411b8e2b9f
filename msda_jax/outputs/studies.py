"""What `sweep` and `compare` share: several targets set up at once, and a row for each run."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from msda_jax.core.arrays import group
from msda_jax.core.errors import InputError
from msda_jax.core.events import Callback
from msda_jax.core.processes import host_count
from msda_jax.data.domain import Domain
from msda_jax.data.options import ReadOptions
from msda_jax.data.views import Data, read_views
from msda_jax.engine.compilation import compilation_cache
from msda_jax.engine.phases import Workspace
from msda_jax.methods.protocol import Method
from msda_jax.outputs.run_files import take_run
from msda_jax.outputs.running import run_method
from msda_jax.outputs.sweep_rows import Row, result_rows, settings_row
from msda_jax.prepare.extractors import Entry
from msda_jax.prepare.front_ends import with_encoder_input
from msda_jax.prepare.inputs import Sources, read_sources, take_target
from msda_jax.prepare.layout import expected_schema
from msda_jax.prepare.setup import Setup, set_up
from msda_jax.prepare.sources import prepare
from msda_jax.sites.site import Bundle
from msda_jax.storage import run_folder
from msda_jax.storage.chunks import in_chunks
from msda_jax.storage.run_folder import Claim, RunFolder
from msda_jax.storage.workspaces import open_workspace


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
        voters = (
            [view for _, views in named for view in views.values()] if target is not None else []
        )
        prepared = prepare(
            entries,
            voters,
            options,
            with_encoder_input(config, given.get("encoder")),
            seed,
            workspace,
            task,
        )
        targets = [
            (name, set_up(prepared, views, config, seed, workspace, held_out=name, **given))
            for name, views in named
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
    setups = [cases[first][1] for first, *_ in alike]
    start = time.monotonic()
    outcomes = run_method(method, setups, workspace)
    seconds = (time.monotonic() - start) / len(setups)
    with compilation_cache():
        results = list(result_rows(setups, outcomes, seconds, workspace.layout))
    for same, result in zip(alike, results, strict=True):
        for i in same:
            rows[i] |= result
    return rows


def _targets(
    entries: dict[str, Entry], target: Data, options: ReadOptions
) -> list[tuple[str, Any]]:
    """Returns each target's views, beside the name of the source that it leaves out."""
    if target is None:
        in_turn = [(name, {None: e}) for name, e in entries.items() if not isinstance(e, Bundle)]
        if len(entries) < 2 or not in_turn:
            raise InputError("Without a target, a sweep needs two domains or more, one with rows.")
        return in_turn
    if isinstance(target, list) and target and all(isinstance(t, Domain) for t in target):
        return [(domain.name, {None: domain}) for domain in target]
    target = take_target(entries, target, options)
    return [("", read_views(target, list(entries), options, expected_schema(entries)))]
