"""Opens the place where a command keeps its phases, and checks that it may use it."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from msda_jax.api.inputs import PathLike
from msda_jax.core.events import Callback
from msda_jax.core.paths import VIEW, exists, is_remote, located
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.keys import row_keys
from msda_jax.data.views import is_path
from msda_jax.engine.phases import Layout, NoStore, Workspace
from msda_jax.storage.run_folder import Claim, RunFolder, claimed


@contextlib.contextmanager
def open_workspace(
    claim: Claim | None, config: ConfigDict, progress: bool, callback: Callback | None = None
) -> Iterator[Workspace]:
    compute = config.compute
    layout = Layout(compute.lanes_per_device, compute.memory_mb)
    with contextlib.nullcontext(NoStore()) if claim is None else claimed(claim) as store:
        yield Workspace(store, layout, compute.checkpoint_every, progress, callback, compute.matmul)


def claim_of(out: PathLike | None, overwrite: bool, sources: Any, *others: Any) -> Claim | None:
    inputs = [*(sources if isinstance(sources, list | tuple) else [sources]), *others]
    return None if out is None else Claim(out, inputs, overwrite)


def take_run(
    workspace: Workspace, given: Any, target: Domain | None, files: Sequence[str]
) -> np.ndarray | None:
    """Takes a run for the `target` that was `given`, and returns the keys of its earlier rows."""
    if not isinstance(run := workspace.store, RunFolder):
        return None
    before = run.target_keys()
    if target is None:
        run.take_for("", "each domain in turn", np.zeros(0, np.uint64), files)
    else:
        on_disk = is_path(given) and (is_remote(given) or VIEW in str(given))
        place = given if on_disk else target.origin
        origin = f"{located(place) if on_disk or exists(place) else ''}:{target.name}"
        named = is_path(given) or isinstance(given, Domain | Images)
        run.take_for(target.name, origin if named else None, row_keys(target), files)
    return before
