"""What there is to train, apart from where it runs. All of it works under `jit` and `vmap`."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from msda_jax.core.arrays import Tree
from msda_jax.nn.network import Network, lane_bytes
from msda_jax.nn.steps import Metrics, State, Step


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a lane feeds a step. Its fields are compiled in; numbers that may vary are in `data`."""

    @property
    def precision(self) -> str | None:
        """That of its products. An accelerator's default is below float32."""
        return None

    def working_bytes(self, state: State) -> int:
        """Estimates the memory that a step needs, beside the lane's rows."""
        return sum(16 * np.size(leaf) for leaf in jax.tree.leaves(state)) + 2**20

    @property
    def derivation(self) -> tuple[Any, ...]:
        """A function and its static arguments, apart so that other recipes share its program.

        It turns `data["derive"]` into more entries of `data`, once, on the device.
        """
        raise NotImplementedError

    def derived(self, inputs: Tree) -> dict[str, Any]:
        if inputs is None:
            return {}
        function, *static = self.derivation
        return function(*static, inputs)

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
class NetworkRecipe(Recipe):
    """One that trains a `network` on a `batch` of rows at a time."""

    network: Network
    batch: int

    @property
    def precision(self) -> str:
        return self.network.matmul_dtype

    def working_bytes(self, state: State) -> int:
        return lane_bytes(self.network.architecture, self.batch)


class Task(NamedTuple):
    """One model's training: so many `steps` of a `recipe`, from a `state`, on some `data`.

    The state's moments are bare leaves, so that checkpoints need none of Optax's types. None
    stands for zeros.
    """

    recipe: Recipe
    steps: int
    state: State
    data: dict[str, Any]


class Trained(NamedTuple):
    """A lane's final `params` and `carry`, and each loss term's `curves`."""

    params: Tree
    carry: Tree
    curves: dict[str, np.ndarray]


def task_data(
    key: Any,
    settings: Mapping[str, Any],
    rows: Mapping[str, Any] | None = None,
    count: Any = None,
    **constants: Tree,
) -> dict[str, Any]:
    """Lays out a task's data.

    Args:
        settings: Numbers that may differ between the lanes of one program.
        rows: Shuffled arrays, which may be `Deferred`. The engine pads them.
        count: How many leading rows of each are real, if not all.
    """
    rows = rows or {}
    lengths = {name: np.int32(len(jax.tree.leaves(array)[0])) for name, array in rows.items()}
    counts = lengths if count is None else dict.fromkeys(rows, count)
    return {**rows, **constants, "key": key, "settings": dict(settings), "counts": counts}


def settings_of(section: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(section, name) for name in names}


def draw_rows(key: Array, count: Array, batch: int) -> Array:
    """Draws one index from each of `batch` equal strata below `count`, so padding needs no mask.

    Rows must be shuffled beforehand: their order in a file may follow their labels.
    """
    position = (jnp.arange(batch) + jax.random.uniform(key, (batch,))) / batch
    return jnp.minimum((position * count).astype(jnp.int32), count - 1)


@functools.lru_cache(maxsize=16)
def _zero_moments(recipe: Recipe, structure: Any, leaves: tuple[Any, ...]) -> list[Any]:
    def first(settings: Tree, params: Tree) -> Tree:
        return recipe.optimizer(settings, 0.0).init(params)

    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in leaves]
    moments = jax.tree.leaves(jax.eval_shape(first, *jax.tree.unflatten(structure, shapes)))
    return [np.broadcast_to(np.zeros((), leaf.dtype), leaf.shape) for leaf in moments]


def first_state(task: Task) -> State:
    if task.state.moments is not None:
        return task.state
    leaves, structure = jax.tree.flatten((task.data["settings"], task.state.params))
    zeros = _zero_moments(task.recipe, structure, tuple(map(np.shape, leaves)))
    return task.state._replace(moments=zeros)


def one_step(
    recipe: Recipe, data: Tree, total: Any, state: State, index: Array
) -> tuple[State, Metrics]:
    key = jax.random.fold_in(data["key"], index)
    with jax.default_matmul_precision(recipe.precision):
        step, arguments = recipe.turn(data, state.carry, key, index / total)
        structure = jax.tree.structure(step.init(state.params).moments)
        moments = jax.tree.unflatten(structure, state.moments)
        state, info = step.update(state._replace(moments=moments), *arguments)
    return state._replace(moments=jax.tree.leaves(state.moments)), {**info.terms, "loss": info.loss}


def run_task(task: Task) -> Trained:
    """Runs all the steps in one scan, with no checkpoint."""
    data = task.data | task.recipe.derived(task.data.get("derive"))
    step = functools.partial(one_step, task.recipe, data, task.steps)
    state, curves = jax.lax.scan(step, first_state(task), jnp.arange(task.steps))
    return Trained(state.params, state.carry, dict(curves))  # type: ignore[arg-type]
