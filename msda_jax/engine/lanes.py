"""Trains any step as lanes, with checkpoints: the engine's door for outside methods."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

import chex
import jax
import numpy as np
from jax import Array

from msda_jax.core.arrays import Tree, shuffled
from msda_jax.core.config import whole_number
from msda_jax.core.errors import InputError
from msda_jax.core.fingerprints import fingerprint, key_for
from msda_jax.engine.loop import Job, Recipe, Trained, draw_rows, train
from msda_jax.engine.phases import Slot, Workspace
from msda_jax.nn.encoder import program_digest
from msda_jax.nn.steps import Step


@dataclasses.dataclass(frozen=True, eq=False)
class Lane:
    """One model to train.

    Attributes:
        source: The source that it belongs to, which names its checkpoint's folder.
        seed: Decides its batches and keys.
        params: The starting parameters.
        rows: Arrays of one length, from which each batch is drawn.
        constants: Trees of arrays that every update is given whole.
    """

    source: str
    seed: int
    params: Tree
    rows: tuple[np.ndarray, ...]
    constants: tuple[Tree, ...] = ()


@dataclasses.dataclass(frozen=True)
class _Feed(Recipe):
    step: Step = dataclasses.field(compare=False)
    digest: str
    batch: int

    def turn(
        self, data: Tree, carry: Tree, key: Array, progress: Array
    ) -> tuple[Step, tuple[Any, ...]]:
        row_key, key = jax.random.split(key)
        rows = draw_rows(row_key, data["counts"]["rows"], self.batch)
        return self.step, (key, *(array[rows] for array in data["rows"]), *data["constants"])


def train_lanes(
    step: Step, lanes: Sequence[Lane], workspace: Workspace, *, phase: str, steps: int, batch: int
) -> list[Trained]:
    """Calls `step.update(state, key, *batch of rows, *constants)` `steps` times in each lane.

    Lanes of one shape run together under `pmap(vmap(...))`. Each result is checkpointed under a
    fingerprint of its inputs and of the step's program, so a second run trains only what changed.

    Args:
        step: The step, shared by all lanes.
        lanes: The models to train.
        workspace: The one that the method was given.
        phase: A name of letters, digits and underscores, for checkpoints and events.
        steps: How many updates each lane makes.
        batch: How many rows an update draws.
    """
    if not re.fullmatch(r"\w+", phase, re.ASCII):
        raise InputError(f"A phase's name takes letters, digits and underscores, not {phase!r}.")
    steps, batch = whole_number("steps", steps), whole_number("batch", batch)
    jobs = [_job(step, lane, phase, steps, batch) for lane in lanes]

    def compute(missing: list[int]) -> Iterator[tuple[int, Any]]:
        for i, done in train([jobs[i] for i in missing], workspace, phase.capitalize()):
            yield i, {"leaves": jax.tree.leaves(done[:2]), "curves": done.curves}

    def restored(job: Job, result: dict[str, Any]) -> Trained:
        structure = jax.tree.structure((job.params, job.carry))
        params, carry = jax.tree.unflatten(structure, result["leaves"])
        return Trained(params, carry, result["curves"])

    return list(map(restored, jobs, workspace.run([j.slot for j in jobs if j.slot], compute)))


def _job(step: Step, lane: Lane, phase: str, steps: int, batch: int) -> Job:
    key, state, count = (
        key_for(lane.seed, lane.source, phase),
        step.init(lane.params),
        len(lane.rows[0]),
    )
    chex.assert_equal_shape_prefix([*lane.rows, np.empty(count)], 1)
    example = [np.resize(array, (batch, *array.shape[1:])) for array in lane.rows]
    digest = program_digest(step.update, state, key, *example, *lane.constants)
    inputs = jax.tree.leaves((state, lane.rows, lane.constants))
    order = shuffled(key, count)
    return Job(
        source=lane.source,
        phase=phase,
        recipe=_Feed(step, digest, batch),
        steps=steps,
        key=key,
        params=state.params,
        carry=state.carry,
        moments=jax.tree.leaves(state.moments),
        settings={},
        data=lambda: {"rows": [array[order] for array in lane.rows], "constants": lane.constants},
        rows={"rows": count},
        row_bytes=sum(4 * array[0].size for array in lane.rows),
        model_bytes=sum(16 * np.size(leaf) for leaf in jax.tree.leaves(state)) + 2**20,
        slot=Slot(lane.source, phase, fingerprint(digest, inputs, key, steps)),
    )
