"""Cross-entropy on labelled rows: source models, federated clients and probes."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from msda_jax.core.architecture import Architecture, Variables
from msda_jax.core.arrays import Tree
from msda_jax.engine.cpu.compiling import fast_jit
from msda_jax.engine.tasks import NetworkRecipe, Trained, draw_rows
from msda_jax.nn.network import initialise, varied
from msda_jax.nn.steps import State, Step, supervised_step
from msda_jax.ops.guards import is_traced

HOLDOUT_ROWS = 512


@dataclasses.dataclass(frozen=True)
class Supervised(NetworkRecipe):
    """Trains on `x`, `y` and the class mask `known`; the carry holds `batch_stats`.

    Attributes:
        rule: "cosine" or "constant" for AdamW; "gradient" subtracts the bare gradient.
        keep_best: Keep the weights that score best on `held_x` and `held_y` in the carry.
    """

    SETTINGS = ("learning_rate", "weight_decay", "label_smoothing")

    rule: str = "cosine"
    keep_best: bool = False

    def turn(
        self, data: Tree, carry: Tree, key: Array, progress: Array
    ) -> tuple[Step, tuple[Any, ...]]:
        row_key, dropout_key = jax.random.split(key)

        def apply(params: Tree, carry: Tree, x: Array) -> tuple[Any, Tree]:
            outputs, changed = self.network.apply(
                {"params": params, "batch_stats": carry["batch_stats"]},
                x,
                batch_stats=True,
                mutable="batch_stats",
                rngs={"dropout": dropout_key, "params": dropout_key},
            )
            return outputs, {**carry, **changed}

        optimizer = self.optimizer(data["settings"], progress)
        smoothing = data["settings"]["label_smoothing"]
        step = supervised_step(apply, optimizer, label_smoothing=smoothing, has_carry=True)
        rows = self.rows(data, carry, row_key, progress)
        x = varied(self.network.architecture, jax.random.fold_in(key, 1), data["x"][rows])
        return step, (x, data["y"][rows], data["known"])

    def rows(self, data: Tree, carry: Tree, key: Array, progress: Array) -> Array:
        return draw_rows(key, data["counts"]["x"], self.batch)

    def optimizer(self, settings: Tree, progress: Array | float) -> optax.GradientTransformation:
        if self.rule == "gradient":
            return optax.sgd(1.0)
        decay = optax.cosine_decay_schedule(1.0, 1)(progress) if self.rule == "cosine" else 1.0
        return optax.adamw(settings["learning_rate"] * decay, weight_decay=settings["weight_decay"])

    def review(self, params: Tree, carry: Tree, data: Tree) -> Tree:
        if not self.keep_best:
            return carry
        variables = {"params": params, "batch_stats": carry["batch_stats"]}
        with jax.default_matmul_precision("highest"):
            _, logits = self.network.clone(dropout=0.0).apply(variables, data["held_x"])
        logits = jnp.asarray(logits)
        y = data["held_y"]
        if jnp.issubdtype(y.dtype, jnp.floating):
            score = 1 / (1 + jnp.mean((logits[:, 0] - y) ** 2))
        else:
            score = jnp.mean(logits.argmax(axis=1) == y)
        best = optax.tree.where(score >= carry["best_score"], params, carry["best"])
        return {**carry, "best": best, "best_score": jnp.maximum(score, carry["best_score"])}


@dataclasses.dataclass(frozen=True)
class InTurn(Supervised):
    """Takes each step's batch from the scan's worth of rows in `x` and `y`."""

    def rows(self, data: Tree, carry: Tree, key: Array, progress: Array) -> Array:
        return batch_in_turn(data, progress)


def batch_in_turn(data: Tree, progress: Array) -> Array:
    return (progress * data["settings"]["steps"]).round().astype(int) % len(data["x"])


def initial_variables(architecture: Architecture, key: Any) -> Variables:
    if is_traced(key):
        return initialise(architecture, key)
    return jax.device_get(fast_jit(initialise, static_argnums=0)(architecture, key))


def state_of(variables: Variables, **carry: Tree) -> State:
    """Returns the state from which `Supervised` trains a network."""
    return State(variables["params"], None, {"batch_stats": variables["batch_stats"], **carry})


def variables_of(trained: Trained) -> Variables:
    """Returns the network that `Supervised` trained: the best one, if that was kept."""
    params = trained.carry.get("best", trained.params)
    return {"params": params, "batch_stats": trained.carry["batch_stats"]}
