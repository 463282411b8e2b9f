"""Adapts to several targets at once. Each ends with an ordinary run of its own."""

import contextlib
import dataclasses
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msda_jax.api.request import Request, carry_out, prepared_for, setup_of
from msda_jax.core.errors import InputError
from msda_jax.core.events import Callback
from msda_jax.core.paths import exists, located
from msda_jax.core.processes import host_count, is_writer
from msda_jax.data.domain import Domain
from msda_jax.data.tables.frames import is_frame
from msda_jax.data.views import Data, Views, is_path, read_views
from msda_jax.engine.phases import Workspace
from msda_jax.files.guard import Output
from msda_jax.files.writing import MARKER, write_bytes
from msda_jax.outputs.result import Result, Results
from msda_jax.outputs.running import run_method
from msda_jax.prepare.intake import Taken
from msda_jax.prepare.layout import expected_schema
from msda_jax.prepare.setup import Setup
from msda_jax.storage.run_folder import Claim, RunFolder
from msda_jax.storage.workspaces import open_workspace

_PAGE = "report.html"
_SHARED = "_shared"


def several(target: Any) -> dict[str, Data] | None:
    """Returns the targets by name, or None if `target` is one."""
    if isinstance(target, Mapping):
        return {str(name): data for name, data in target.items()}
    listed = isinstance(target, list | tuple) and len(target) > 0
    if not (listed and all(is_path(t) or is_frame(t) or isinstance(t, Domain) for t in target)):
        return None
    names = [_name_of(data, number) for number, data in enumerate(target, start=1)]
    uses = Counter(names)
    named = {}
    for name, data in zip(names, target, strict=True):
        if uses[name] > 1 and is_path(data):  # Sites often use one file name.
            name = f"{Path(located(data)).parent.name}-{name}"
        if name in named:
            raise InputError(f"Two targets are named {name!r}. Rename one.")
        named[name] = data
    return named


def _name_of(data: Data, number: int) -> str:
    if not is_path(data):
        return data.name if isinstance(data, Domain) else f"target{number}"
    name = Path(data).name
    if ":" in name:  # A sheet, a split or a domain of that file.
        return name.rpartition(":")[2]
    return name if os.path.isdir(data) else re.sub(r"\.[A-Za-z]\w*(\.(gz|bz2|xz|zst))?$", "", name)


def _folders(names: Sequence[str], out: Any) -> dict[str, str]:
    """A name may come from a column's cells, so it must not be able to leave `out`."""
    if exists(f"{str(out).rstrip('/')}/{MARKER}"):
        raise InputError(f"{out}: holds a run of its own. Choose another folder for several.")
    folders = {name: re.sub(r"[^\w .-]|^[. ]|[. ]$|^$", "_", name) for name in names}
    uses = Counter(folder.casefold() for folder in (*folders.values(), _SHARED, _PAGE))
    if twins := [name for name, folder in folders.items() if uses[folder.casefold()] > 1]:
        raise InputError(f"{twins[0]!r} would share its folder with another target. Rename it.")
    return folders


def adapt_each(
    request: Request,
    targets: Mapping[str, Data],
    claim: Claim | None,
    progress: bool,
    callback: Callback | None,
) -> Results:
    """Runs all their phases together, and then finishes each from those."""
    folders = _folders(list(targets), claim.place) if claim else {}

    def inside(name: str) -> Claim | None:
        place = claim and f"{str(claim.place).rstrip('/')}/{name}"
        return claim and dataclasses.replace(claim, place=place)

    entries = request.sources.entries
    page = (own := inside(_PAGE)) and Output(own.place, ["targets"], own.inputs, own.overwrite)
    results = Results()
    views = {}
    for name, data in targets.items():
        with _noting(results, name):
            views[name] = read_views(data, list(entries), request.options, expected_schema(entries))
    with open_workspace(inside(_SHARED), request.config, progress, callback) as shared:
        ready = _together(request, views, shared)
        for name, own_views in views.items():
            with (
                _noting(results, name),
                open_workspace(inside(folders.get(name, "")), request.config, False) as workspace,
            ):
                results[name] = _finish(request, own_views, ready.get(name), workspace, shared)
        if isinstance(shared.store, RunFolder) and is_writer() and not results.failed:
            shared.store.prune(shared.results, entries)
    if not results:
        raise InputError(" ".join(["No target could be adapted to.", *results.failure_lines()]))
    if page and is_writer():
        from msda_jax.outputs.report.ranking import render

        with page.opened() as path:
            write_bytes(path, render(results, folders).encode(errors="replace"))
    return results


@contextlib.contextmanager
def _noting(results: Results, name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if host_count() > 1:  # The other hosts may not have met it, and would wait for ever.
            raise
        results.failed[name] = str(error)


def _together(
    request: Request, views: Mapping[str, Views], shared: Workspace
) -> dict[str, tuple[Taken, Setup]]:
    """An error here is met again, and named, when the target at fault is finished by itself."""
    ready = {}
    with contextlib.suppress(InputError):
        voters = [view for own in views.values() for view in own.values()]
        taken, prepared = prepared_for(request, voters, shared)
        for name, own in views.items():
            with contextlib.suppress(InputError):
                ready[name] = taken, setup_of(request, prepared, own, shared)
        if ready:
            run_method(request.method, [setup for _, setup in ready.values()], shared)
    return ready


def _finish(
    request: Request,
    views: Views,
    ready: tuple[Taken, Setup] | None,
    workspace: Workspace,
    shared: Workspace,
) -> Result:
    workspace.at_hand = shared.results
    result = carry_out(request, views, workspace, lambda *_: None, ready=ready)
    shared.results.update(workspace.results)
    store = workspace.store
    if isinstance(store, RunFolder) and isinstance(shared.store, RunFolder) and is_writer():
        store.earlier = shared.store
        for slot in workspace.results:
            store.take_over(slot)
    return result
