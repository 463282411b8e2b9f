"""Moves sources onto the target, in class-stratified blocks that fit a memory budget."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from msda_jax.core.arrays import bucket, group, shuffled
from msda_jax.core.problem import Source
from msda_jax.engine import devices
from msda_jax.engine.phases import Workspace
from msda_jax.model.scaling import Scaler
from msda_jax.sites.stages import transport_block, transport_settings

_BYTES_PER_ENTRY = 32  # The solver holds up to eight float32 arrays the size of the plan.


@dataclasses.dataclass(frozen=True)
class Move:
    """One source at one epsilon and eta.

    Attributes:
        target: [m, d] rows, already scaled.
        class_mass: The weight of a row of each of the source's classes.
    """

    source: Source
    scaler: Scaler
    target: np.ndarray
    class_mass: np.ndarray
    epsilon: float
    eta: float
    settings: ConfigDict
    key: np.ndarray


class Moved(NamedTuple):
    """The transported rows, the mass of each, and the solver's account of its worst block."""

    x: np.ndarray
    mass: np.ndarray
    solver: dict[str, Any]


class _Block(NamedTuple):
    move: int
    rows: np.ndarray
    columns: np.ndarray


def split_blocks(
    y: np.ndarray, targets: int, memory_mb: int, key: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Pairs parts of the source, each with its share of every class, with random target parts."""
    entries = memory_mb * 2**20 // _BYTES_PER_ENTRY
    if bucket(len(y), 4) * bucket(targets, 4) <= entries:
        return [(np.arange(len(y)), np.arange(targets))]
    side = 2 ** int(math.log2(entries) / 2)
    order = shuffled(key, len(y))
    by_class = order[np.argsort(y[order], kind="stable")]
    count = math.ceil(len(y) / side)
    columns = np.array_split(shuffled(key[::-1], targets), math.ceil(targets / side))
    return [(by_class[i::count], columns[i % len(columns)]) for i in range(count)]


def transport(moves: Sequence[Move], workspace: Workspace) -> list[Moved]:
    """Runs every block of every move as a lane."""
    blocks = [
        _Block(i, *pair)
        for i, m in enumerate(moves)
        for pair in split_blocks(m.source.y, len(m.target), m.settings.memory_mb, m.key)
    ]
    # Robustly scaled values are small, so half precision holds them and halves the memory.
    dtypes = [np.float16 if m.scaler.kind == "robust" else np.float32 for m in moves]
    moved = [np.empty(m.source.x.shape, dtype) for m, dtype in zip(moves, dtypes, strict=True)]
    masses = [np.empty(len(m.source.x)) for m in moves]
    reports: list[list[dict[str, Any]]] = [[] for _ in moves]

    def shape(block: _Block) -> tuple[Any, ...]:
        source = moves[block.move].source
        settings = moves[block.move].settings
        static = (len(source.counts), settings.penalty, settings.units == "relative")
        sizes = (bucket(len(block.rows), 4), bucket(len(block.columns), 4))
        return static, *sizes, source.x.shape[1]

    def arrays(lane: int) -> dict[str, np.ndarray]:
        block = blocks[lane]
        move = moves[block.move]
        rows = block.rows
        columns = block.columns
        y = move.source.y[rows]
        source = {"x": move.scaler(move.source.x, rows), "y": y, "a": move.class_mass[y]}
        return source | {"target": move.target[columns], "b": np.ones(len(columns))}

    def numbers(lane: int) -> dict[str, float]:
        move = moves[blocks[lane].move]
        return transport_settings(move.settings, move.epsilon, move.eta)

    def solved(program: Any, padded: dict[str, int], chunk: devices.Chunk) -> list[Any]:
        return chunk.unstack(program(chunk.stack(arrays, padded), chunk.stack(numbers)))

    with workspace.progress("Transporting", len(blocks), "plan") as bar:
        for lanes in group([shape(block) for block in blocks]):
            static, n, m, width = shape(blocks[lanes[0]])
            padded = {"x": n, "y": n, "a": n, "target": m, "b": m}
            sizes = (_BYTES_PER_ENTRY * n * m, 12 * (n + m) * width)
            chunks = devices.chunks(workspace.layout, lanes, *sizes)
            run = functools.partial(solved, devices.mapped(transport_block, *static), padded)
            for lane, result in devices.within_memory(chunks, run):
                move, rows, _ = blocks[lane]
                moved[move][rows] = result.pop("x")[: len(rows)]
                masses[move][rows] = result.pop("mass")[: len(rows)] * len(rows)
                reports[move].append(result)
                bar.update()
    return list(map(Moved, moved, masses, map(_worst, reports)))


def _worst(reports: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {
        "converged": all(bool(report["converged"]) for report in reports),
        "marginal_error": max(float(report["marginal_error"]) for report in reports),
        "iterations": max(int(report["iterations"]) for report in reports),
        "blocks": len(reports),
    }
