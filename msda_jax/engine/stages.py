"""Runs a pure stage for many lanes at once, on the devices."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import jax
import numpy as np

from msda_jax.core.arrays import Tree, group
from msda_jax.engine import devices
from msda_jax.engine.cpu.compiling import fast_jit
from msda_jax.engine.cpu.lanes import in_turn, light_layout
from msda_jax.engine.phases import Layout

_WINDOW = 64  # How many lanes' inputs are held for each device.
_WORKING_SIZE = 8  # A stage's memory, over that of its inputs.


def map_lanes(
    stage: Callable[..., Tree],
    lanes: Iterable[tuple[tuple[Hashable, ...], tuple[Tree, ...]]],
    layout: Layout,
    many: bool = False,
) -> Iterator[Tree]:
    """Yields `stage(*static, *arrays)` for each lane's (static, arrays), in their order.

    `many` says that the stage is meant for many lanes, so that wide chunks waste little.
    """
    lanes = iter(lanes)
    while window := list(itertools.islice(lanes, _WINDOW * devices.device_count())):
        kinds = [(static, *map(np.shape, jax.tree.leaves(arrays))) for static, arrays in window]
        arguments = [arrays for _, arrays in window]
        results: dict[int, Tree] = {}
        for alike in group(kinds):
            static, _ = window[alike[0]]
            results.update(_mapped(stage, static, arguments, alike, layout, many))
        yield from (results[lane] for lane in range(len(window)))


def _mapped(
    stage: Callable[..., Tree],
    static: tuple[Hashable, ...],
    arguments: Sequence[tuple[Tree, ...]],
    lanes: Sequence[int],
    layout: Layout,
    many: bool,
) -> Iterator[tuple[int, Tree]]:
    example = arguments[lanes[0]]
    program = fast_jit(devices.mapped(in_turn, stage, static, arguments=len(example)))
    size = sum(4 * np.size(leaf) for leaf in jax.tree.leaves(example))

    def run(chunk: devices.Chunk) -> list[Tree]:
        return chunk.unstack(program(*chunk.gather(arguments.__getitem__)))

    layout = light_layout(layout, size) if many else layout
    chunks = devices.chunks(layout, lanes, _WORKING_SIZE * size, size)
    return devices.within_memory(chunks, run, overlap=True)
