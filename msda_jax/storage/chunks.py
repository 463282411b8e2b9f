"""A sweep's checkpoints: many lanes in each, written while the next lanes run."""

import contextlib
import json
import time
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from msda_jax.core.arrays import group
from msda_jax.core.fingerprints import fingerprint
from msda_jax.core.notices import Cause
from msda_jax.engine.phases import Slot
from msda_jax.storage import migrate, trees
from msda_jax.storage.checkpoints import Checkpoints

_SECONDS = 3  # About the most finished work that a kill can lose.


class Chunks:
    """A `Store` over a run's checkpoints, which still hold any lane that is unfinished."""

    def __init__(self, single: Checkpoints, writer: ThreadPoolExecutor) -> None:
        self.single = single
        self.writer = writer
        self.since = time.monotonic()
        self.waiting: dict[Slot, Any] = {}
        self.writing: Future[None] | None = None
        self.stored: dict[Slot, Any] = {}
        for path in single.folder(None).glob("chunk-" + "?" * 16):
            if chunk := single.load(Slot(None, *path.name.split("-"))):
                self.stored |= _unstacked(chunk)

    @property
    def cautions(self) -> Collection[Cause]:
        return self.single.cautions

    def load(self, slot: Slot) -> Any | None:
        return self.stored.pop(slot) if slot in self.stored else self.single.load(slot)

    def save(self, slot: Slot, result: Any) -> None:
        if slot.is_partial:
            return self.single.save(slot, result)
        self.waiting[slot] = result
        if time.monotonic() > self.since + _SECONDS:
            self.flush()

    def discard(self, slot: Slot) -> None:
        if self.single.path(slot).exists():  # What replaces it must be on disk first.
            self.flush()
            self.flush()
            self.single.discard(slot)

    def flush(self) -> None:
        """Waits for the last write, whose error it raises, and starts the next."""
        if self.writing:
            self.writing.result()
        results = self.waiting
        self.waiting = {}
        self.since = time.monotonic()
        slot = Slot(None, "chunk", fingerprint(list(results)))
        self.writing = (
            self.writer.submit(lambda: self.single.save(slot, _stacked(results)))
            if results
            else None
        )


@contextlib.contextmanager
def in_chunks(single: Checkpoints) -> Iterator[Chunks]:
    with ThreadPoolExecutor(1) as writer:
        chunks = Chunks(single, writer)
        try:
            yield chunks
        finally:
            chunks.flush()
            chunks.flush()


def _stacked(results: Mapping[Slot, Any]) -> dict[str, Any]:
    """Orbax's time goes by the count of arrays, so those of one shape become one."""
    outline, arrays = trees.split([[list(slot), result] for slot, result in results.items()])
    names = list(arrays)
    alike = [
        [names[i] for i in same] for same in group([(a.dtype, a.shape) for a in arrays.values()])
    ]
    index = json.dumps({"version": migrate.VERSION, "outline": outline, "names": alike})
    return {"index": index, "stacks": [np.stack([arrays[name] for name in same]) for same in alike]}


def _unstacked(chunk: Mapping[str, Any]) -> dict[Slot, Any]:
    index = json.loads(chunk["index"])
    arrays = dict[str, np.ndarray]()
    for names, stack in zip(index["names"], chunk["stacks"], strict=True):
        arrays |= dict(zip(names, stack, strict=True))
    return {
        Slot(*slot): result
        for slot, result in migrate.opened("phase", index["version"], index["outline"], arrays)
    }
