"""Feeds `align_step` in a lane, and adds the optional terms that the paper does not have."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from msda_jax.core.arrays import Tree
from msda_jax.engine.tasks import NetworkRecipe, draw_rows
from msda_jax.methods.smuda.alignment import Samples, align_step
from msda_jax.methods.smuda.discrepancies import Sinkhorn, Sliced, UsersOwn
from msda_jax.nn.network import Activations, batch_forward, varied
from msda_jax.nn.steps import Info, State, Step, cross_entropy, weighted_sum
from msda_jax.ops import information
from msda_jax.ops.gmm import sample_each_class

EXTRA_TERMS = ("diversity", "pseudo_labels", "neighbours")


def _samples(count: int, inputs: Tree) -> dict[str, Array]:
    return {"samples": sample_each_class(inputs["key"], inputs["gmm"], count)}


@dataclasses.dataclass(frozen=True)
class SourceFree(NetworkRecipe):
    """Trains on the target rows `x` and so many `samples` of each class of a GMM.

    Attributes:
        extras: Whether to compute the `EXTRA_TERMS`.
        source_use: The non-private variants, which read `source_x` and `source_y`: "loss" adds
            their cross-entropy, and "reference" also matches their embeddings, not the GMM.
        anchored: Whether to hold a regressor near its first predictions, in `anchor`. A value
            has no entropy, and the distance alone lets rows drift along the label.
    """

    SETTINGS = (
        *("learning_rate", "discrepancy_weight", "sinkhorn_epsilon", "entropy", "source_loss"),
        *EXTRA_TERMS,
    )

    samples: int
    discrepancy: Sliced | Sinkhorn | UsersOwn
    double_softmax: bool = False
    extras: bool = False
    source_use: str = "none"
    anchored: bool = False

    def working_bytes(self, state: State) -> int:
        return super().working_bytes(state) + 4 * self.samples * state.carry["centroids"].size

    @property
    def derivation(self) -> tuple[Any, ...]:
        return _samples, self.samples

    def turn(
        self, data: Tree, carry: Tree, key: Array, progress: Array
    ) -> tuple[Step, tuple[Any, ...]]:
        row_key, _, source_key, _ = jax.random.split(key, 4)
        settings = data["settings"]
        prior = data["prior"]
        rows = draw_rows(row_key, data["counts"]["x"], self.batch)
        source_rows = draw_rows(source_key, data["counts"].get("source_x", 1), self.batch)

        def apply(params: Tree, x: Array) -> Activations:
            return batch_forward(self.network, params, data["frozen"], x)

        def penalty(params: Tree, carry: Tree, z: Array, p: Array) -> Any:
            carry = dict(carry)
            terms = {}
            if self.source_use != "none":
                _, logits = apply(params, data["source_x"][source_rows])
                known = jnp.ones(len(prior), bool)
                terms["source_loss"] = cross_entropy(
                    logits, data["source_y"][source_rows], known, 0.1
                )
            if self.anchored:
                drift = apply(params, data["x"][rows]).logits - data["anchor"][rows]
                terms["drift"] = jnp.mean(drift**2)
            if "consistency" in settings:
                x = varied(self.network.architecture, source_key, data["x"][rows])
                terms["consistency"] = information.inconsistency(p, apply(params, x).logits)
            if self.extras:
                terms["diversity"] = information.share_mismatch(p, prior)
                terms["neighbours"] = information.neighbour_disagreement(z, p, rows)
                terms["pseudo_labels"], carry["centroids"] = information.centroid_loss(
                    z, p, carry["centroids"]
                )
            return weighted_sum(terms, settings), (carry, terms)

        step = align_step(
            apply,
            self.optimizer(settings, progress),
            discrepancy=self.discrepancy.loss(settings),
            entropy=settings["entropy"],
            weight=settings["discrepancy_weight"],
            double_softmax=self.double_softmax,
            penalty=penalty,
        )

        def update(state: State, x: Array) -> tuple[State, Info]:
            if self.source_use == "reference":
                reference = apply(state.params, data["source_x"][source_rows]).embeddings
                return step.update(state, key, x, reference)
            return step.update(state, key, x, Samples(prior, data["samples"]))

        return Step(step.init, update), (data["x"][rows],)
