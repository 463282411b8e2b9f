"""Opens the place where a command keeps its phases, and checks that it may use it."""

import contextlib
import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from msda_jax.api.inputs import PathLike
from msda_jax.api.setups import Setup
from msda_jax.core.columns import plain_name
from msda_jax.core.events import Callback
from msda_jax.core.fingerprints import fingerprint
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.keys import row_keys
from msda_jax.data.tables.sheets import WORKBOOKS
from msda_jax.engine.phases import Layout, NoStore, Workspace
from msda_jax.storage.guard import digest_of
from msda_jax.storage.run_folder import Claim, Job, RunFolder, claimed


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
    workspace: Workspace, setups: Sequence[Setup], files: Sequence[str]
) -> np.ndarray | None:
    """Takes a run for the targets of `setups`, and returns the keys of its earlier rows."""
    if not isinstance(run := workspace.store, RunFolder):
        return None
    before, targets = run.target_keys(), [setup.rows.domain for setup in setups]
    first, label = targets[0], setups[0].reading.options.label_column or "label"
    content = _content(setups[0].given) if len(setups) == 1 else None
    keys = np.concatenate([row_keys(target) for target in targets])
    classes = sorted({name for setup in setups for name in setup.problem.classes})
    run.take_for(Job(first.name, keys, content, plain_name(label), classes), files)
    return before


def _content(target: Domain | Images) -> str:
    """Hashes a target as it was given, whichever columns or features are then taken from it."""
    if isinstance(target, Images):
        return fingerprint([zlib.crc32(target.read(i)) for i in range(len(target.paths))])
    if target.origin == target.name or not os.path.isfile(target.origin):
        return fingerprint(target.x, [own.tolist() for own in target.texts.values()])
    part = target.split or target.origin.lower().endswith(WORKBOOKS)
    return fingerprint(digest_of(Path(target.origin)), target.name * part)
