"""Trains any step as lanes, with checkpoints: the engine's door for outside methods."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any

import chex
import jax
import numpy as np
from jax import Array

from msda_jax.core.arrays import Tree, shuffled
from msda_jax.core.config import whole_number
from msda_jax.core.errors import InputError
from msda_jax.core.fingerprints import fingerprint, key_for
from msda_jax.core.rows import Deferred
from msda_jax.engine.loop import Job, train_phase
from msda_jax.engine.phases import Slot, Workspace
from msda_jax.engine.tasks import Recipe, Task, Trained, draw_rows, task_data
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
    steps = whole_number("steps", steps)
    batch = whole_number("batch", batch)
    jobs = [_job(step, lane, phase, steps, batch) for lane in lanes]
    slots = [job.slot for job in jobs if job.slot]

    def stored(_: Job, trained: Trained) -> dict[str, Any]:
        leaves = jax.tree.leaves((trained.params, trained.carry))
        return {"leaves": leaves, "curves": trained.curves}

    def restored(job: Job, result: dict[str, Any]) -> Trained:
        structure = jax.tree.structure((job.task.state.params, job.task.state.carry))
        params, carry = jax.tree.unflatten(structure, result["leaves"])
        return Trained(params, carry, result["curves"])

    results = train_phase(jobs, slots, workspace, phase.capitalize(), list, stored)
    return list(map(restored, jobs, results))


def _job(step: Step, lane: Lane, phase: str, steps: int, batch: int) -> Job:
    key = key_for(lane.seed, lane.source, phase)
    state = step.init(lane.params)
    count = len(lane.rows[0])
    chex.assert_equal_shape_prefix([*lane.rows, np.empty(count)], 1)
    example = [np.resize(array, (batch, *array.shape[1:])) for array in lane.rows]
    digest = program_digest(step.update, state, key, *example, *lane.constants)
    inputs = jax.tree.leaves((state, lane.rows, lane.constants))
    order = shuffled(key, count)
    rows = [Deferred(a.shape, functools.partial(a.__getitem__, order)) for a in lane.rows]
    task = Task(
        _Feed(step, digest, batch),
        steps,
        state._replace(moments=jax.tree.leaves(state.moments)),
        task_data(key, {}, {"rows": rows}, constants=lane.constants),
    )
    slot = Slot(lane.source, phase, fingerprint(digest, inputs, key, steps))
    return Job(task, lane.source, phase, slot)
