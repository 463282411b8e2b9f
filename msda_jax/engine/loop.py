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

from msda_jax.core.arrays import Tree, bucket, group
from msda_jax.core.errors import InputError
from msda_jax.core.events import Callback, Event
from msda_jax.engine import devices
from msda_jax.engine.cpu.compiling import fast_jit
from msda_jax.engine.phases import Layout, Slot, Workspace
from msda_jax.nn.steps import Metrics, State, Step

SCAN_STEPS = 20  # Fixed, so that a longer run calls the same program more often.
_CURVE_POINTS = 200
_NARROW_BYTES, _NARROW_ROWS = 1024, 2048  # Padding such rows is free, and one program serves all.
_SHORT_JOB = 2**31  # Steps times bytes: about a second of a core.


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a lane feeds a step. Its fields are compiled in; numbers that may vary are in `data`."""

    @property
    def precision(self) -> str | None:
        """That of its network, if it has one. An accelerator's default is below float32."""
        return getattr(getattr(self, "network", None), "matmul_dtype", None)

    def turn(
        self, data: Tree, carry: Tree, key: Array, progress: Array
    ) -> tuple[Step, tuple[Any, ...]]:
        """Returns the step, and the arguments of this turn's update."""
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
        source: Whose lane it is; None if it serves all sources.
        phase: Names the work in events.
        carry: State that is not trained, such as running statistics.
        settings: Numbers that may differ between the lanes of one program.
        data: Builds the lane's arrays when its turn comes, so that few are in memory at once.
        rows: The length of each entry of `data` that needs padding.
        slot: Where a long job keeps its unfinished state.
        stream: For data too large to hold: builds the arrays of the scan that starts at a step.
        moments: The optimiser's first state, if that is not all zeros.
    """

    source: str | None
    phase: str
    recipe: Recipe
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
    moments: list[Any] | None = None


class Trained(NamedTuple):
    """A lane's final `params` and `carry`, and each loss term's `curves`."""

    params: Tree
    carry: Tree
    curves: dict[str, np.ndarray]


def draw_rows(key: Array, count: Array, batch: int) -> Array:
    """Draws one index from each of `batch` equal strata below `count`, so padding needs no mask.

    Rows must be shuffled beforehand: their order in a file may follow their labels.
    """
    position = (jnp.arange(batch) + jax.random.uniform(key, (batch,))) / batch
    return jnp.minimum((position * count).astype(jnp.int32), count - 1)


def one_step(
    recipe: Recipe, data: Tree, total: Any, state: Tree, index: Array
) -> tuple[Tree, Metrics]:
    key = jax.random.fold_in(data["key"], index)
    with jax.default_matmul_precision(recipe.precision):
        (init, update), arguments = recipe.turn(data, state["carry"], key, index / total)
        # Moments are kept as bare leaves, so that checkpoints need none of Optax's types.
        structure = jax.tree.structure(init(state["params"]).moments)
        moments = jax.tree.unflatten(structure, state["moments"])
        new, info = update(State(state["params"], moments, state["carry"]), *arguments)
    state = {"params": new.params, "carry": new.carry, "moments": jax.tree.leaves(new.moments)}
    return state, {**info.terms, "loss": info.loss}


def scan_steps(
    recipe: Recipe, state: Tree, data: Tree, first: Array, total: Array
) -> tuple[Tree, Metrics]:
    """Runs one lane from step `first` for `SCAN_STEPS` steps, idling from step `total` on."""
    step = functools.partial(one_step, recipe, data, total)

    def step_or_idle(state: Tree, index: Array) -> tuple[Tree, Metrics]:
        traced = jax.jit(step)
        blank = jax.tree.map(jnp.zeros_like, traced.eval_shape(state, index)[1])
        return jax.lax.cond(index < total, traced, lambda state, _: (state, blank), state, index)

    state, metrics = jax.lax.scan(step_or_idle, state, first + jnp.arange(SCAN_STEPS))
    return {**state, "carry": recipe.review(state["params"], state["carry"], data)}, metrics


def program(job: Job) -> Callable[..., tuple[Tree, Metrics]]:
    if job.steps * job.model_bytes < _SHORT_JOB and jax.default_backend() == "cpu":
        return fast_jit(devices.mapped(scan_steps, job.recipe, shared=2), donate_argnums=0)
    return devices.mapped(scan_steps, job.recipe, shared=2, donate=True)


@functools.partial(jax.jit, static_argnums=0)
def _start_optimizer(recipe: Recipe, settings: Tree, params: Tree) -> Tree:
    return recipe.optimizer(settings, 0.0).init(params)


def initial_state(job: Job) -> Tree:
    if job.moments is not None:
        return {"params": job.params, "carry": job.carry, "moments": job.moments}
    moments = _start_optimizer.eval_shape(job.recipe, job.settings, job.params)
    zeros = [np.zeros(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(moments)]
    return {"params": job.params, "carry": job.carry, "moments": zeros}


def lane_data(job: Job) -> Tree:
    counts = {name: np.int32(count) for name, count in job.rows.items()}
    return {**job.data(), "key": job.key, "settings": job.settings, "counts": counts}


def train(jobs: Sequence[Job], workspace: Workspace, label: str) -> Iterator[tuple[int, Trained]]:
    """Trains the jobs, those of one shape together, and yields each with its position."""
    saved = [workspace.store.load(job.slot.partial) if job.slot else None for job in jobs]
    starts = [snapshot["step"] if snapshot else 0 for snapshot in saved]
    shapes = [
        (job.recipe, job.steps, start, *map(np.shape, jax.tree.leaves(job.carry)))
        for job, start in zip(jobs, starts, strict=True)
    ]
    with workspace.progress(label, sum(job.steps for job in jobs) - sum(starts)) as bar:
        for lanes in group(shapes):
            job = jobs[lanes[0]]
            rows, chunks = _arranged(jobs, lanes, workspace.layout)
            run = functools.partial(_train_chunk, jobs, saved, rows, workspace, bar)
            # A lane is too small to fill a CPU, and the next chunk's arrays take time to build.
            alone = workspace.callback or job.steps > workspace.checkpoint_every
            for lane, end in devices.within_memory(chunks, run, overlap=not alone):
                yield lane, _finish(jobs[lane], end)


def compile_job(job: Job, layout: Layout) -> None:
    """Compiles the program of a job and of its like, by running it for no steps."""
    rows, (chunk,) = _arranged([job], [0], layout)
    state = chunk.stack(lambda _: initial_state(job))
    data = chunk.stack(lambda _: lane_data(job), rows)
    program(job)(state, data, np.int32(0), np.int32(0))


def _arranged(
    jobs: Sequence[Job], lanes: Sequence[int], layout: Layout
) -> tuple[dict[str, int], list[devices.Chunk]]:
    """Returns the padded lengths of the lanes' arrays, and their chunks."""
    job = jobs[lanes[0]]
    least = _NARROW_ROWS if job.row_bytes <= _NARROW_BYTES else 0
    rows = {n: bucket(max(least, *(jobs[i].rows[n] for i in lanes))) for n in job.rows}
    data_bytes = job.row_bytes * max(rows.values(), default=0)
    chunks = devices.spanning_chunks(lanes, job.model_bytes)
    return rows, chunks or list(devices.chunks(layout, lanes, job.model_bytes, data_bytes))


def _train_chunk(
    jobs: Sequence[Job],
    saved: Sequence[Tree],
    rows: dict[str, int],
    workspace: Workspace,
    bar: tqdm,
    chunk: devices.Chunk,
) -> list[Tree]:
    job, snapshot = jobs[chunk.lanes[0]], saved[chunk.lanes[0]]
    state = chunk.stack(lambda i: saved[i]["state"] if saved[i] else initial_state(jobs[i]))
    data = chunk.stack(lambda i: lane_data(jobs[i]), rows)
    curves: list[dict[str, np.ndarray]] = [
        dict(saved[i]["curves"]) if saved[i] else {} for i in chunk.lanes
    ]
    recent: list[Metrics] = []

    def collect(step: int, state: Tree) -> list[Tree]:
        states, metrics = zip(*chunk.unstack((state, recent)), strict=True)
        for own, scans in zip(curves, metrics, strict=True):
            # The total goes to callbacks alone, unless it is all there is to plot.
            for name in sorted(set(scans[0]) - {"loss"} or {"loss"}) if scans else ():
                own[name] = np.concatenate([own.get(name, []), *(scan[name] for scan in scans)])
        recent.clear()
        return [
            {"step": step, "state": s, "curves": c} for s, c in zip(states, curves, strict=True)
        ]

    run = devices.spanning(scan_steps, job.recipe) if chunk.spans else program(job)
    last_saved = snapshot["step"] if snapshot else 0
    for first in range(last_saved, job.steps, SCAN_STEPS):
        if job.stream:
            data |= chunk.stack(functools.partial(_streamed, jobs, first))
        state, metrics = run(state, data, np.int32(first), np.int32(job.steps))
        # Waiting for the scan before this one keeps the bar true and the device busy.
        jax.block_until_ready(recent[-1:])
        recent.append(metrics)
        done = min(first + SCAN_STEPS, job.steps)
        bar.update((done - first) * len(chunk.lanes))
        if workspace.callback is not None:
            for lane, own in zip(chunk.lanes, chunk.unstack(metrics), strict=True):
                _announce(workspace.callback, jobs[lane], range(first, done), own)
        if done - last_saved >= workspace.checkpoint_every and done < job.steps:
            last_saved = done
            for lane, unfinished in zip(chunk.lanes, collect(done, state), strict=True):
                if (slot := jobs[lane].slot) is not None:
                    workspace.store.save(slot.partial, unfinished)
    return collect(job.steps, {**state, "moments": None})


def _announce(callback: Callback, job: Job, steps: range, metrics: Metrics) -> None:
    for i, step in enumerate(steps):
        values = {name: float(own[i]) for name, own in metrics.items()}
        callback(Event(job.phase, job.source, step + 1, values))


def _streamed(jobs: Sequence[Job], first: int, lane: int) -> dict[str, Any]:
    stream = jobs[lane].stream
    return stream(first) if stream else {}


def _finish(job: Job, end: Tree) -> Trained:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(end)):
        raise InputError(f"{job.source or job.phase}: training diverged. Lower the learning rate.")
    sizes = np.bincount(np.arange(job.steps) % _CURVE_POINTS)
    curves = {
        name: (np.add.reduceat(values[: job.steps], sizes.cumsum() - sizes) / sizes).astype("f")
        for name, values in end["curves"].items()
    }
    return Trained(end["state"]["params"], end["state"]["carry"], curves)
