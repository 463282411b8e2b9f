"""Orbax for one host alone. Its v1 interface waits for every host."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import orbax.checkpoint as ocp
import tensorstore

# A failed write is raised too, and then reported in one line.
logging.getLogger("absl").addFilter(lambda record: "run() raised an" not in str(record.msg))


class _OwnArrays(ocp.type_handlers.NumpyHandler):
    """Orbax takes NumPy arrays for copies of host 0's, and skips them elsewhere without a word."""

    async def serialize(
        self, values: Sequence[np.ndarray], infos: Sequence[Any], args: Any = None
    ) -> list[Any]:
        for value, info in zip(values, infos, strict=True):
            await info.await_path_creation()
            place = {"driver": "file", "path": str(info.parent_dir / info.name)}
            spec = {"driver": "zarr", "kvstore": place}
            store = await tensorstore.open(spec, create=True, dtype=value.dtype, shape=value.shape)
            await store.write(value)
        return []


@functools.cache
def checkpointer(host: int) -> Any:
    alone = ocp.options.MultiprocessingOptions(host, {host}, barrier_sync_key_prefix=f"host{host}")
    options: dict[str, Any] = {"multiprocessing_options": alone}
    if host:
        registry = ocp.type_handlers.create_type_handler_registry((np.ndarray, _OwnArrays()))
        options |= {"type_handler_registry": registry, "use_ocdbt": False}
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options), multiprocessing_options=alone)
