"""The one training loop: lanes vmapped inside pmap, many steps to a `lax.scan`."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from tqdm import tqdm

from msda_jax import devices
from msda_jax.devices import Tree
from msda_jax.errors import InputError
from msda_jax.phases import Slot, Workspace

SCAN_STEPS = 20  # Fixed, so that a longer run calls the same program more often.
_CURVE_POINTS = 200

Metrics = dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Objective:
    """A loss. Its fields are compiled in; numbers that lanes may vary arrive in `data`."""

    def loss(
        self, params: Tree, carry: Tree, data: Tree, key: Array
    ) -> tuple[Array, tuple[Tree, Metrics]]:
        """Returns one batch's loss, the new carry and the numbers to plot."""
        raise NotImplementedError

    def optimizer(self, settings: Tree, progress: Array | float) -> optax.GradientTransformation:
        return optax.adam(settings["learning_rate"])

    def review(self, params: Tree, carry: Tree, data: Tree) -> Tree:
        """Updates the carry after each scan."""
        return carry


@dataclasses.dataclass(frozen=True)
class Job:
    """One lane's training.

    Attributes:
        name: Names the lane in messages.
        carry: State that is not trained, such as running statistics.
        settings: Numbers that may differ between the lanes of one program.
        data: Builds the lane's arrays when its turn comes, so that few are in memory at once.
        rows: The length of each entry of `data` that needs padding.
        slot: Where a long job keeps its unfinished state.
        stream: For data too large to hold: builds the arrays of the scan that starts at a step.
    """

    name: str
    objective: Objective
    steps: int
    key: np.ndarray
    params: Tree
    carry: Tree
    settings: dict[str, float]
    data: Callable[[], dict[str, Any]]
    rows: dict[str, int]
    row_bytes: int
    model_bytes: int
    slot: Slot | None = None
    stream: Callable[[int], dict[str, Any]] | None = None


class Trained(NamedTuple):
    params: Tree
    carry: Tree
    curves: dict[str, np.ndarray]


def draw_rows(key: Array, count: Array, batch: int) -> Array:
    """Draws one index from each of `batch` equal strata below `count`, so padding needs no mask.

    Rows must be shuffled beforehand: their order in a file may follow their labels.
    """
    position = (jnp.arange(batch) + jax.random.uniform(key, (batch,))) / batch
    return jnp.minimum((position * count).astype(jnp.int32), count - 1)


def shuffled(key: np.ndarray, count: int) -> np.ndarray:
    return np.random.default_rng(key).permutation(count)


def scan_steps(
    objective: Objective, state: Tree, data: Tree, first: Array, total: Array
) -> tuple[Tree, Metrics]:
    """Runs one lane from step `first` for `SCAN_STEPS` steps, idling from step `total` on."""

    def step(state: Tree, index: Array) -> tuple[Tree, Metrics]:
        key = jax.random.fold_in(data["key"], index)
        gradient = jax.grad(objective.loss, has_aux=True)
        grads, (carry, metrics) = gradient(state["params"], state["carry"], data, key)
        optimizer = objective.optimizer(data["settings"], index / total)
        moments = jax.tree.unflatten(jax.tree.structure(optimizer.init(grads)), state["moments"])
        updates, moments = optimizer.update(grads, moments, state["params"])
        params = optax.apply_updates(state["params"], updates)
        return {"params": params, "carry": carry, "moments": jax.tree.leaves(moments)}, metrics

    def step_or_idle(state: Tree, index: Array) -> tuple[Tree, Metrics]:
        traced = jax.jit(step)
        blank = jax.tree.map(jnp.zeros_like, traced.eval_shape(state, index)[1])
        return jax.lax.cond(index < total, traced, lambda state, _: (state, blank), state, index)

    state, metrics = jax.lax.scan(step_or_idle, state, first + jnp.arange(SCAN_STEPS))
    return {**state, "carry": objective.review(state["params"], state["carry"], data)}, metrics


def program(objective: Objective) -> Callable[..., tuple[Tree, Metrics]]:
    return devices.mapped(scan_steps, objective, shared=2, donate=True)


@functools.partial(jax.jit, static_argnums=0)
def _start_optimizer(objective: Objective, settings: Tree, params: Tree) -> Tree:
    return objective.optimizer(settings, 0.0).init(params)


def initial_state(job: Job) -> Tree:
    moments = _start_optimizer.eval_shape(job.objective, job.settings, job.params)
    zeros = [np.zeros(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(moments)]
    return {"params": job.params, "carry": job.carry, "moments": zeros}


def lane_data(job: Job) -> Tree:
    counts = {name: np.int32(count) for name, count in job.rows.items()}
    return {**job.data(), "key": job.key, "settings": job.settings, "counts": counts}


def train(jobs: Sequence[Job], workspace: Workspace, label: str) -> Iterator[tuple[int, Trained]]:
    """Trains the jobs, those of one shape together, and yields each with its position."""
    saved = [workspace.store.load(job.slot.partial) if job.slot else None for job in jobs]
    starts = [snapshot["step"] if snapshot else 0 for snapshot in saved]
    shapes = [(job.objective, job.steps, start) for job, start in zip(jobs, starts, strict=True)]
    with workspace.progress(label, sum(job.steps for job in jobs) - sum(starts)) as bar:
        for lanes in devices.group(shapes):
            job = jobs[lanes[0]]
            rows = {n: devices.bucket(max(jobs[i].rows[n] for i in lanes)) for n in job.rows}
            data_bytes = job.row_bytes * max(rows.values(), default=0)
            for chunk in workspace.layout.chunks(lanes, job.model_bytes, data_bytes):
                ends = _train_chunk(chunk, jobs, saved, rows, workspace, bar)
                for lane, end in zip(chunk.lanes, ends, strict=True):
                    yield lane, _finish(jobs[lane], end)


def _train_chunk(
    chunk: devices.Chunk,
    jobs: Sequence[Job],
    saved: Sequence[Tree],
    rows: dict[str, int],
    workspace: Workspace,
    bar: tqdm,
) -> list[Tree]:
    job, snapshot = jobs[chunk.lanes[0]], saved[chunk.lanes[0]]
    state = chunk.stack(lambda i: saved[i]["state"] if saved[i] else initial_state(jobs[i]))
    data = chunk.stack(lambda i: lane_data(jobs[i]), rows)
    curves: list[dict[str, np.ndarray]] = [
        saved[i]["curves"] if saved[i] else {} for i in chunk.lanes
    ]
    recent: list[Metrics] = []

    def collect(step: int, state: Tree) -> list[Tree]:
        states, metrics = zip(*chunk.unstack((state, recent)), strict=True)
        for own, scans in zip(curves, metrics, strict=True):
            for name in scans[0] if scans else ():
                own[name] = np.concatenate([own.get(name, []), *(scan[name] for scan in scans)])
        recent.clear()
        return [
            {"step": step, "state": s, "curves": c} for s, c in zip(states, curves, strict=True)
        ]

    last_saved = snapshot["step"] if snapshot else 0
    for first in range(last_saved, job.steps, SCAN_STEPS):
        if job.stream:
            data |= chunk.stack(functools.partial(_streamed, jobs, first))
        state, metrics = program(job.objective)(state, data, np.int32(first), np.int32(job.steps))
        # Waiting for the scan before this one keeps the bar true and the device busy.
        jax.block_until_ready(recent[-1:])
        recent.append(metrics)
        done = min(first + SCAN_STEPS, job.steps)
        bar.update((done - first) * len(chunk.lanes))
        if done - last_saved >= workspace.checkpoint_every and done < job.steps:
            last_saved = done
            for lane, unfinished in zip(chunk.lanes, collect(done, state), strict=True):
                if (slot := jobs[lane].slot) is not None:
                    workspace.store.save(slot.partial, unfinished)
    return collect(job.steps, {**state, "moments": None})


def _streamed(jobs: Sequence[Job], first: int, lane: int) -> dict[str, Any]:
    stream = jobs[lane].stream
    return stream(first) if stream else {}


def _finish(job: Job, end: Tree) -> Trained:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(end)):
        raise InputError(f"{job.name}: training diverged. Lower the learning rate.")
    parts = functools.partial(np.array_split, indices_or_sections=min(job.steps, _CURVE_POINTS))
    curves = {
        name: np.array([part.mean() for part in parts(values[: job.steps])], np.float32)
        for name, values in end["curves"].items()
    }
    return Trained(end["state"]["params"], end["state"]["carry"], curves)
