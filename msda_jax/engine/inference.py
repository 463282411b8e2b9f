"""The outputs of many networks at once."""

import itertools
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax import Array

from msda_jax.core.architecture import Variables
from msda_jax.core.arrays import bucket, pad_rows
from msda_jax.engine.phases import Layout
from msda_jax.engine.stages import map_lanes
from msda_jax.model.forward import forward
from msda_jax.model.member import BLOCK_ROWS, Embedded, Member

MANY_LANES = 32  # For fewer, NumPy has finished before XLA would have compiled a program.


def _forward(variables: Variables, x: Array) -> tuple[Array, Array]:
    with jax.default_matmul_precision("highest"):
        return forward(variables, x)


def _blocks(count: int) -> list[slice]:
    size = min(bucket(count), BLOCK_ROWS)
    return [slice(start, start + size) for start in range(0, count, size)]


def outputs_of(lanes: Sequence[tuple[Member, np.ndarray]], layout: Layout) -> Iterator[Embedded]:
    """Yields `member.outputs(x)` for each pair. If they are many, the devices share them."""
    if len(lanes) < MANY_LANES or any(member.architecture.encoder for member, _ in lanes):
        yield from itertools.starmap(Member.outputs, lanes)
        return
    blocks = (
        ((), (member.variables, pad_rows(member.scaler(x[rows]), rows.stop - rows.start)))
        for member, x in lanes
        for rows in _blocks(len(x))
    )
    results = map_lanes(_forward, blocks, layout, many=True)
    for member, x in lanes:
        parts = itertools.islice(results, len(_blocks(len(x))))
        embeddings, logits = (np.concatenate(part)[: len(x)] for part in zip(*parts, strict=True))
        yield Embedded(embeddings, member.from_logits(logits))
