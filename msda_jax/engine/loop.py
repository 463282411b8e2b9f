"""The one training loop: lanes vmapped inside pmap, many steps to a `lax.scan`."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from tqdm import tqdm

from msda_jax.core.arrays import Tree, bucket, group
from msda_jax.core.errors import InputError
from msda_jax.core.events import Callback, Event
from msda_jax.engine import devices
from msda_jax.engine.cpu.compiling import fast_jit, is_brief
from msda_jax.engine.phases import Layout, Slot, Workspace
from msda_jax.engine.tasks import Recipe, Task, Trained, first_state, one_step
from msda_jax.nn.steps import Metrics, State

SCAN_STEPS = 20  # Fixed, so that a longer run calls the same program more often.
_CURVE_POINTS = 200
_NARROW_COLUMNS = 256  # Padding such rows is free, so one program serves all small domains.
_NARROW_ROWS = 2048


class Job(NamedTuple):
    """A task as a lane.

    Attributes:
        source: Whose lane it is; None if it serves all sources.
        phase: Names the work in events.
        slot: Where a long job keeps its unfinished state.
        stream: For data too large to hold: builds the arrays of the scan that starts at a step.
    """

    task: Task
    source: str | None
    phase: str
    slot: Slot | None = None
    stream: Callable[[int], dict[str, Any]] | None = None


def scan_steps(
    recipe: Recipe, state: State, data: Tree, first: Array, total: Array
) -> tuple[State, Metrics]:
    """Runs one lane from step `first` for `SCAN_STEPS` steps, idling from step `total` on."""
    step = functools.partial(one_step, recipe, data, total)

    def step_or_idle(state: State, index: Array) -> tuple[State, Metrics]:
        traced = jax.jit(step)
        _, shapes = traced.eval_shape(state, index)
        blank = jax.tree.map(jnp.zeros_like, shapes)
        return jax.lax.cond(index < total, traced, lambda state, _: (state, blank), state, index)

    state, metrics = jax.lax.scan(step_or_idle, state, first + jnp.arange(SCAN_STEPS))
    return state._replace(carry=recipe.review(state.params, state.carry, data)), metrics


def program(task: Task) -> Callable[..., tuple[State, Metrics]]:
    if is_brief(task.steps, task.recipe.working_bytes(task.state)):
        return fast_jit(devices.mapped(scan_steps, task.recipe, shared=2), donate_argnums=0)
    return devices.mapped(scan_steps, task.recipe, shared=2, donate=True)


def train(jobs: Sequence[Job], workspace: Workspace, label: str) -> Iterator[tuple[int, Trained]]:
    """Trains the jobs, those of one shape together, and yields each with its position."""
    saved = [workspace.store.load(job.slot.partial) if job.slot else None for job in jobs]
    starts = [snapshot["step"] if snapshot else 0 for snapshot in saved]
    tasks = [job.task for job in jobs]
    shapes = [
        (task.recipe, task.steps, start, *map(np.shape, jax.tree.leaves(task.state.carry)))
        for task, start in zip(tasks, starts, strict=True)
    ]
    with workspace.progress(label, sum(task.steps for task in tasks) - sum(starts)) as bar:
        for lanes in group(shapes):
            rows, chunks = _arranged(tasks, lanes, workspace.layout)
            run = functools.partial(_train_chunk, jobs, saved, rows, workspace, bar)
            # A lane is too small to fill a CPU, and the next chunk's arrays take time to build.
            alone = workspace.callback or tasks[lanes[0]].steps > workspace.checkpoint_every
            for lane, end in devices.within_memory(chunks, run, overlap=not alone):
                yield lane, _finish(jobs[lane], end)


def train_phase(
    requests: Sequence[Any],
    slots: Sequence[Slot],
    workspace: Workspace,
    label: str,
    jobs_of: Callable[[list[Any]], Iterable[Job]],
    result_of: Callable[[Any, Trained], Any],
) -> list[Any]:
    """Returns each request's result, and trains only those that are not stored in their slots."""

    def compute(missing: list[Any]) -> Iterator[tuple[int, Any]]:
        for lane, trained in train(list(jobs_of(missing)), workspace, label):
            yield lane, result_of(missing[lane], trained)

    return workspace.run(requests, slots, compute)


def compile_task(task: Task, layout: Layout) -> None:
    """Compiles the programs of a task and of its like, by running it for no steps."""
    rows, (chunk,) = _arranged([task], [0], layout)
    state = chunk.stack(lambda _: first_state(task))
    program(task)(state, _stacked_data([task], chunk, rows), np.int32(0), np.int32(0))


def _arranged(
    tasks: Sequence[Task], lanes: Sequence[int], layout: Layout
) -> tuple[dict[str, int], list[devices.Chunk]]:
    """Returns the padded lengths of the lanes' arrays, and their chunks."""
    first = tasks[lanes[0]]
    columns = {
        name: sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(first.data[name]))
        for name in first.data["counts"]
    }
    least = _NARROW_ROWS if max(columns.values(), default=0) <= _NARROW_COLUMNS else 0
    rows = {
        name: bucket(max(least, *(int(tasks[lane].data["counts"][name]) for lane in lanes)))
        for name in columns
    }
    data_bytes = sum(4 * rows[name] * columns[name] for name in columns)
    working_bytes = first.recipe.working_bytes(first.state)
    chunks = devices.spanning_chunks(lanes, working_bytes)
    return rows, chunks or list(devices.chunks(layout, lanes, working_bytes, data_bytes))


def _stacked_data(tasks: Sequence[Task], chunk: devices.Chunk, rows: dict[str, int]) -> Tree:
    recipe = tasks[chunk.lanes[0]].recipe
    data = chunk.stack(lambda lane: tasks[lane].data, rows)
    if (inputs := data.pop("derive", None)) is None:
        return data
    if chunk.spans:
        return data | jax.device_get(jax.vmap(jax.vmap(recipe.derived))(inputs))
    return data | fast_jit(devices.mapped(*recipe.derivation, arguments=1))(inputs)


def _train_chunk(
    jobs: Sequence[Job],
    saved: Sequence[Tree],
    rows: dict[str, int],
    workspace: Workspace,
    bar: tqdm,
    chunk: devices.Chunk,
) -> list[Tree]:
    tasks = [job.task for job in jobs]
    task = tasks[chunk.lanes[0]]
    snapshot = saved[chunk.lanes[0]]
    state = chunk.stack(lambda i: State(**saved[i]["state"]) if saved[i] else first_state(tasks[i]))
    data = _stacked_data(tasks, chunk, rows)
    curves: list[dict[str, np.ndarray]] = [
        dict(saved[i]["curves"]) if saved[i] else {} for i in chunk.lanes
    ]
    recent: list[Metrics] = []

    def collect(step: int, state: State) -> list[Tree]:
        snapshots = []
        for (lane_state, scans), so_far in zip(chunk.unstack((state, recent)), curves, strict=True):
            _extend(so_far, scans)
            snapshots.append({"step": step, "state": lane_state._asdict(), "curves": so_far})
        recent.clear()
        return snapshots

    run = devices.spanning(scan_steps, task.recipe) if chunk.spans else program(task)
    last_saved = snapshot["step"] if snapshot else 0
    for first in range(last_saved, task.steps, SCAN_STEPS):
        if jobs[chunk.lanes[0]].stream:
            data |= chunk.stack(functools.partial(_streamed, jobs, first))
        state, metrics = run(state, data, np.int32(first), np.int32(task.steps))
        # Waiting for the scan before this one keeps the bar true and the device busy.
        jax.block_until_ready(recent[-1:])
        recent.append(metrics)
        done = min(first + SCAN_STEPS, task.steps)
        bar.update((done - first) * len(chunk.lanes))
        if workspace.callback is not None:
            for lane, scan in zip(chunk.lanes, chunk.unstack(metrics), strict=True):
                _announce(workspace.callback, jobs[lane], range(first, done), scan)
        if done - last_saved >= workspace.checkpoint_every and done < task.steps:
            last_saved = done
            for lane, unfinished in zip(chunk.lanes, collect(done, state), strict=True):
                if (slot := jobs[lane].slot) is not None:
                    workspace.store.save(slot.partial, unfinished)
    return collect(task.steps, state._replace(moments=None))


def _extend(curves: dict[str, np.ndarray], scans: Sequence[Metrics]) -> None:
    # The total goes to callbacks alone, unless it is all there is to plot.
    for name in sorted(set(scans[0]) - {"loss"} or {"loss"}) if scans else ():
        curves[name] = np.concatenate([curves.get(name, []), *(scan[name] for scan in scans)])


def _announce(callback: Callback, job: Job, steps: range, metrics: Metrics) -> None:
    for i, step in enumerate(steps):
        values = {name: float(series[i]) for name, series in metrics.items()}
        callback(Event(job.phase, job.source, step + 1, values))


def _streamed(jobs: Sequence[Job], first: int, lane: int) -> dict[str, Any]:
    stream = jobs[lane].stream
    return stream(first) if stream else {}


def _finish(job: Job, end: Tree) -> Trained:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(end)):
        raise InputError(f"{job.source or job.phase}: training diverged. Lower the learning rate.")
    steps = job.task.steps
    sizes = np.bincount(np.arange(steps) % _CURVE_POINTS)
    curves = {
        name: (np.add.reduceat(values[:steps], sizes.cumsum() - sizes) / sizes).astype("f")
        for name, values in end["curves"].items()
    }
    return Trained(end["state"]["params"], end["state"]["carry"], curves)
