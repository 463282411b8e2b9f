"""The only module that knows devices: it pads and stacks lanes and maps a function over them.

A lane is one source, seed and setting. Lanes are shaped [devices, lanes per device]. If heavy lanes
are too few to fill the devices, each in turn has its batch spread over all of them.
"""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from msda_jax.core.arrays import Tree
from msda_jax.core.errors import InputError
from msda_jax.core.processes import host_count, host_index
from msda_jax.engine.cpu.lanes import MEMORY_BYTES, chunk_width, chunks_at_once, is_lone_cpu
from msda_jax.engine.phases import Layout
from msda_jax.nn.network import HEAVY_BYTES
from msda_jax.nn.sharding import BATCH_AXIS

AXIS = "devices"
_ACCELERATOR_SHARE = 0.5
_ASSUMED_BYTES = 8 * 2**30  # For an accelerator that does not report its memory.


def device_count() -> int:
    return host_count() * jax.local_device_count()


def _rank() -> int:
    return host_index() if host_count() > 1 else 0


@functools.cache
def mapped(
    function: Callable[..., Tree],
    *static: Hashable,
    arguments: int = 2,
    shared: int = 0,
    donate: bool = False,
    on: tuple[Any, ...] | None = None,
) -> Any:
    """Returns pmap(vmap(f)) for `function(*static, *a lane's arguments, *shared ones)`."""
    axes = (0,) * arguments + (None,) * shared
    one_device = jax.vmap(functools.partial(function, *static), in_axes=axes)
    return jax.pmap(
        one_device,
        AXIS,
        in_axes=axes,
        devices=on or jax.local_devices(),
        donate_argnums=(0,) if donate else (),
    )


@functools.cache
def spanning(
    function: Callable[..., Tree], *static: Hashable, on: tuple[Any, ...] | None = None
) -> Any:
    """Is `mapped` for a single lane, whose network spreads its batch over the devices."""
    mesh = jax.sharding.Mesh(np.array(on or jax.local_devices()), (BATCH_AXIS,))

    def run(state: Tree, data: Tree, *shared: Any) -> Tree:
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            result = function(*static, *jax.tree.map(lambda a: a[0, 0], (state, data)), *shared)
        return jax.tree.map(lambda a: a[None, None], result)

    whole = jax.NamedSharding(mesh, jax.P())
    return jax.jit(run, in_shardings=whole, out_shardings=whole)


@dataclasses.dataclass(frozen=True)
class Chunk:
    """The lanes that run together. Copies fill the spare places and are dropped afterwards."""

    lanes: Sequence[int]
    per_device: int
    spans: bool = False

    def stack(self, make: Callable[[int], Tree], rows: dict[str, int] | None = None) -> Tree:
        """Puts `gather`'s arrays on this host's devices, for programs that use them often."""
        arrays = self.gather(make, rows)
        if self.spans:
            return arrays
        mesh = jax.sharding.Mesh(np.array(jax.local_devices()), (AXIS,))
        return jax.device_put(arrays, jax.NamedSharding(mesh, jax.P(AXIS)))

    def gather(self, make: Callable[[int], Tree], rows: dict[str, int] | None = None) -> Tree:
        """Builds this host's lanes, as [devices, lanes per device, ...] arrays.

        Args:
            make: Returns a lane's arrays.
            rows: If the arrays are a dict: the length to which each named entry is padded.
        """
        grid = (1 if self.spans else jax.local_device_count(), self.per_device)
        first = _rank() * grid[0]
        places = [slot * device_count() + first + device for device, slot in np.ndindex(grid)]
        lanes = [self.lanes[min(place, len(self.lanes) - 1)] for place in places]
        trees = {lane: make(lane) for lane in lanes}

        def stacked(path: Any, *leaves: Any) -> np.ndarray:
            of_lane = dict(zip(trees, leaves, strict=True))
            leaf = np.asarray(leaves[0])
            length = rows.get(path[0].key) if rows else None
            shape = leaf.shape if length is None else (length, *leaf.shape[1:])
            dtype = np.float32 if leaf.dtype.kind == "f" else leaf.dtype
            array = np.zeros((len(lanes), *shape), dtype)
            for i, lane in enumerate(lanes):
                if i and lane != lanes[i - 1]:  # Deferred ones are built one at a time.
                    leaf = np.asarray(of_lane[lane])
                array[i if length is None else (i, slice(len(leaf)))] = leaf
            return array.reshape(grid + shape)

        return jax.tree.map_with_path(stacked, *trees.values())

    def unstack(self, tree: Tree) -> list[Tree]:
        """Returns every real lane's result. They travel one by one, so a chip holds one at most."""
        leaves, structure = jax.tree.flatten(tree)
        leaves = jax.device_get(leaves)
        results = []
        for place in range(len(self.lanes)):
            slot, device = divmod(place, device_count())
            host, device = divmod(device, jax.local_device_count())
            lane = jax.tree.unflatten(structure, [np.array(leaf[device, slot]) for leaf in leaves])
            if host_count() > 1:
                sent = multihost_utils.broadcast_one_to_all(lane, host == _rank())
                lane = jax.tree.map(lambda new, old: np.array(new, old.dtype), sent, lane)
            results.append(lane)
        return results


def memory_budget(device: Any) -> float:
    if device.platform == "cpu":
        return MEMORY_BYTES
    return _ACCELERATOR_SHARE * (device.memory_stats() or {}).get("bytes_limit", _ASSUMED_BYTES)


def chunks(
    layout: Layout, lanes: Sequence[int], working_bytes: int, data_bytes: int
) -> Iterator[Chunk]:
    """Splits lanes of one shape into equal chunks that fit memory, so one program runs all."""
    device = jax.local_devices()[0]
    budget = layout.memory_mb * 2**20 or memory_budget(device)
    fitting = max(1, int(budget // (working_bytes + data_bytes)))
    if layout.lanes_per_device:
        per_device = min(layout.lanes_per_device, fitting)
    elif device.platform == "cpu":
        per_device = min(chunk_width(working_bytes), fitting)
    else:
        needed = math.ceil(len(lanes) / device_count())
        per_device = math.ceil(needed / math.ceil(needed / fitting))
    return _split(lanes, per_device)


def spanning_chunks(lanes: Sequence[int], working_bytes: int) -> list[Chunk]:
    idle = host_count() == 1 and 2 * len(lanes) <= jax.local_device_count()
    return [Chunk([lane], 1, True) for lane in lanes] * (idle and working_bytes >= HEAVY_BYTES)


def _split(lanes: Sequence[int], per_device: int) -> Iterator[Chunk]:
    size = per_device * device_count()
    for start in range(0, len(lanes), size):
        yield Chunk(lanes[start : start + size], per_device)


def within_memory(
    wanted: Iterable[Chunk], run: Callable[[Chunk], Sequence[Any]], overlap: bool = False
) -> Iterator[tuple[int, Any]]:
    """Yields each lane with its result. A chunk that exhausts the device is halved and retried.

    With `overlap`, a lone CPU runs a few chunks at once.
    """
    if overlap and is_lone_cpu():
        with ThreadPoolExecutor(chunks_at_once()) as pool:
            for done in pool.map(lambda chunk: list(within_memory([chunk], run)), wanted):
                yield from done
        return
    for chunk in wanted:
        try:
            results = run(chunk)
        except jax.errors.JaxRuntimeError as error:
            if not re.search("RESOURCE_EXHAUSTED|[Oo]ut of memory", str(error)):
                raise
            # Other hosts may not have failed, and could not follow a retry.
            if chunk.per_device == 1 or host_count() > 1:
                raise InputError(
                    f"The device ran out of memory with {chunk.per_device} lane(s). Lower "
                    "compute.lanes_per_device or compute.memory_mb; for one lane, the batch or "
                    "transport.memory_mb."
                ) from error
        else:
            yield from zip(chunk.lanes, results, strict=True)
            continue
        yield from within_memory(_split(chunk.lanes, chunk.per_device // 2), run)
