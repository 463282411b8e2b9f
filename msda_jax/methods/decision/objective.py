"""DECISION (Ahmed et al. 2021): all encoders and the source weights, trained on the ensemble."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from msda_jax.core.arrays import Tree
from msda_jax.engine.tasks import Recipe, draw_rows
from msda_jax.nn.network import HEAVY_BYTES, Network, batch_forward, lane_bytes
from msda_jax.nn.steps import Metrics, State, Step, descent_step, weighted_sum
from msda_jax.ops import information
from msda_jax.ops.combine import combine_predictions
from msda_jax.ops.measures import dot
from msda_jax.ops.probabilities import shares


def source_weights(logits: Array) -> Array:
    return shares(jax.nn.sigmoid(logits))


@dataclasses.dataclass(frozen=True)
class Joint(Recipe):
    """Trains on `x`, which holds each source's view of the target rows.

    Attributes:
        columns: For each network, where its classes stand among all `classes`.
    """

    networks: tuple[Network, ...]
    columns: tuple[tuple[int, ...], ...]
    classes: int
    batch: int

    def working_bytes(self, state: State) -> int:
        """A lane holds every source, so it fills a CPU as several lanes would."""
        sizes = (lane_bytes(network.architecture, self.batch) for network in self.networks)
        return max(sum(sizes), HEAVY_BYTES)

    def turn(
        self, data: Tree, carry: Tree, key: Array, progress: Array
    ) -> tuple[Step, tuple[Any, ...]]:
        return descent_step(self.loss, self.optimizer(data["settings"], progress)), (data, key)

    def loss(
        self, params: Tree, carry: Tree, data: Tree, key: Array
    ) -> tuple[Array, tuple[Tree, Metrics]]:
        settings = data["settings"]
        rows = draw_rows(key, data["counts"]["x"], self.batch)
        weights = source_weights(params["weights"])
        embeddings = []
        predictions = []
        known = []
        for k, (network, columns) in enumerate(zip(self.networks, self.columns, strict=True)):
            z, logits = batch_forward(
                network, params["encoders"][k], data["frozen"][k], data["x"][k][rows]
            )
            place = jax.nn.one_hot(jnp.array(columns), self.classes)
            embeddings.append(jnp.sqrt(weights[k]) * information.unit_rows(z))
            predictions.append(dot(jax.nn.softmax(logits), place))
            known.append(place.any(axis=0))
        p = combine_predictions(jnp.stack(predictions), jnp.stack(known), weights)
        pseudo, centroids = information.centroid_loss(jnp.hstack(embeddings), p, carry["centroids"])
        terms = information.information_terms(p, data["prior"]) | {"pseudo_labels": pseudo}
        return weighted_sum(terms, settings), ({"centroids": centroids}, terms)

    def optimizer(self, settings: Tree, progress: Array | float) -> optax.GradientTransformation:
        rates = {"encoders": settings["learning_rate"], "weights": settings["weight_learning_rate"]}
        parts = {name: optax.adam(rate) for name, rate in rates.items()}
        return optax.partition(parts, {name: name for name in parts})
