"""Opens the place where a command keeps its phases, and checks that it may use it."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ml_collections import ConfigDict

from msda_jax.core.events import Callback
from msda_jax.core.paths import PathLike
from msda_jax.engine.phases import Layout, NoStore, Workspace
from msda_jax.storage.run_folder import Claim, claimed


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
