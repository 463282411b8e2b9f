"""Cross-entropy on labelled rows: source models, federated clients and probes."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array

from msda_jax.devices import Tree
from msda_jax.models.network import Network
from msda_jax.training.loop import Metrics, Objective, draw_rows

HOLDOUT_ROWS = 512


def cross_entropy(logits: Array, y: Array, known: Array, smoothing: Array | float) -> Array:
    """Returns the mean smoothed cross-entropy over the classes that are `known`.

    A client without a class thus leaves its score alone and does not learn to suppress it.
    """
    log_p = jnp.where(known, jax.nn.log_softmax(jnp.where(known, logits, -1e9)), 0.0)
    wanted = (1 - smoothing) * jax.nn.one_hot(y, len(known)) + smoothing * known / known.sum()
    return -jnp.sum(wanted * log_p, axis=1).mean()


@dataclasses.dataclass(frozen=True)
class Supervised(Objective):
    """Trains on `x`, `y` and the class mask `known`; the carry holds `batch_stats`.

    Attributes:
        rule: "cosine" or "constant" for AdamW; "gradient" subtracts the bare gradient.
        keep_best: Keep the weights that score best on `held_x` and `held_y` in the carry.
    """

    SETTINGS = ("learning_rate", "weight_decay", "label_smoothing")

    network: Network
    batch: int
    rule: str = "cosine"
    keep_best: bool = False

    def loss(
        self, params: Tree, carry: Tree, data: Tree, key: Array
    ) -> tuple[Array, tuple[Tree, Metrics]]:
        row_key, dropout_key = jax.random.split(key)
        rows = draw_rows(row_key, data["counts"]["x"], self.batch)
        (_, logits), changed = self.network.apply(
            {"params": params, "batch_stats": carry["batch_stats"]},
            data["x"][rows],
            batch_stats=True,
            mutable="batch_stats",
            rngs={"dropout": dropout_key},
        )
        smoothing = data["settings"]["label_smoothing"]
        loss = cross_entropy(logits, data["y"][rows], data["known"], smoothing)
        return loss, ({**carry, **changed}, {"cross_entropy": loss})

    def optimizer(self, settings: Tree, progress: Array | float) -> optax.GradientTransformation:
        if self.rule == "gradient":
            return optax.sgd(1.0)
        decay = (1 + jnp.cos(jnp.pi * progress)) / 2 if self.rule == "cosine" else 1.0
        return optax.adamw(settings["learning_rate"] * decay, weight_decay=settings["weight_decay"])

    def review(self, params: Tree, carry: Tree, data: Tree) -> Tree:
        if not self.keep_best:
            return carry
        variables = {"params": params, "batch_stats": carry["batch_stats"]}
        _, logits = self.network.clone(dropout=0.0).apply(variables, data["held_x"])
        score = jnp.mean(jnp.asarray(logits).argmax(axis=1) == data["held_y"])
        best = optax.tree.where(score >= carry["best_score"], params, carry["best"])
        return {**carry, "best": best, "best_score": jnp.maximum(score, carry["best_score"])}
