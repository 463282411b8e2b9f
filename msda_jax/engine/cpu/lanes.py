"""How many lanes a CPU runs at once."""

import dataclasses
import functools
import os
from collections.abc import Callable, Hashable

import jax

from msda_jax.core.arrays import Tree
from msda_jax.core.processes import host_count
from msda_jax.engine.phases import Layout
from msda_jax.ops.lapack import one_by_one

MEMORY_BYTES = 2**30
_LANES = 4
_CHUNKS = 2
_LIGHT_LANES = 16
_LIGHT_BYTES = 2**19
_WORKING_BYTES = 160 * 2**20  # Beyond this, a lane keeps a CPU busy by itself.


def is_lone_cpu() -> bool:
    return host_count() * jax.local_device_count() == 1 and jax.default_backend() == "cpu"


def chunk_width(working_bytes: int) -> int:
    """Rounding depends on the width, so it must not depend on the lanes' company or the devices."""
    return max(1, min(_LANES, _WORKING_BYTES // working_bytes))


def chunks_at_once() -> int:
    return min(os.cpu_count() or 1, _CHUNKS)


def light_layout(layout: Layout, input_bytes: int) -> Layout:
    """Widens the chunks of a stage that takes less time to run than to call."""
    if layout.lanes_per_device or input_bytes > _LIGHT_BYTES or jax.default_backend() != "cpu":
        return layout
    return dataclasses.replace(layout, lanes_per_device=_LIGHT_LANES)


def in_turn(stage: Callable[..., Tree], static: tuple[Hashable, ...], *arrays: Tree) -> Tree:
    """Calls a stage so that a CPU takes its lanes in turn. Each then rounds as it would alone."""
    return one_by_one(functools.partial(stage, *static))(*arrays)
