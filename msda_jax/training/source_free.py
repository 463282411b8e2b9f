"""Adaptation of one source's encoder to the target, with its head frozen (SMUDA Eq. 4)."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from msda_jax.devices import Tree
from msda_jax.models.network import Network
from msda_jax.ops import information
from msda_jax.ops.sinkhorn import sinkhorn_divergence
from msda_jax.ops.sliced import sliced_wasserstein
from msda_jax.training.loop import Metrics, Objective, draw_rows
from msda_jax.training.supervised import cross_entropy

EXTRA_TERMS = ("diversity", "pseudo_labels", "neighbours")


@dataclasses.dataclass(frozen=True)
class Sliced:
    projections: int

    def __call__(self, key: Array, z: Array, goal: Array, settings: Tree) -> Metrics:
        return {"discrepancy": sliced_wasserstein(key, z, goal, num_projections=self.projections)}


@dataclasses.dataclass(frozen=True)
class Sinkhorn:
    iterations: int

    def __call__(self, key: Array, z: Array, goal: Array, settings: Tree) -> Metrics:
        value, converged = sinkhorn_divergence(
            z,
            goal,
            relative_epsilon=settings["sinkhorn_epsilon"],
            tolerance=1e-2,
            max_iterations=self.iterations,
        )
        # Per dimension, it is on the scale of the sliced distance, so the other weights carry over.
        return {"discrepancy": value / z.shape[1], "unconverged": 1.0 - converged}


def forward(network: Network, encoder: Tree, frozen: Tree, x: Array) -> tuple[Array, Array]:
    """Returns embeddings and logits, with batch norm on the statistics of `x`."""
    variables = {"params": {**encoder, "head": frozen["head"]}, "batch_stats": frozen["stats"]}
    (z, logits), _ = network.apply(variables, x, batch_stats=True, mutable="batch_stats")
    return z, logits


@dataclasses.dataclass(frozen=True)
class SourceFree(Objective):
    """Trains on the target rows `x` and the [C, samples, d] GMM `samples`.

    Attributes:
        samples: How many samples each class has.
        extras: Whether to compute the `EXTRA_TERMS`.
        source_use: The non-private variants, which read `source_x` and `source_y`: "loss" adds
            their cross-entropy, and "reference" also matches their embeddings, not the GMM.
    """

    network: Network
    batch: int
    discrepancy: Sliced | Sinkhorn
    samples: int
    double_softmax: bool = False
    extras: bool = False
    source_use: str = "none"

    def loss(
        self, params: Tree, carry: Tree, data: Tree, key: Array
    ) -> tuple[Array, tuple[Tree, Metrics]]:
        row_key, class_key, sample_key, discrepancy_key = jax.random.split(key, 4)
        settings = data["settings"]
        rows = draw_rows(row_key, data["counts"]["x"], self.batch)
        z, logits = forward(self.network, params, data["frozen"], data["x"][rows])
        p = jax.nn.softmax(logits)
        carry, prior = dict(carry), data["prior"]
        terms = {"entropy": information.entropy(jax.nn.softmax(p) if self.double_softmax else p)}

        # Evenly spaced draws give each class its share of the batch, with no sampling noise.
        levels = (jnp.arange(self.batch) + jax.random.uniform(class_key)) / self.batch
        labels = jnp.sum(levels[:, None] >= jnp.cumsum(prior)[:-1], axis=1)
        goal = data["samples"][
            labels, jax.random.randint(sample_key, labels.shape, 0, self.samples)
        ]
        if self.source_use != "none":
            own = draw_rows(sample_key, data["counts"]["source_x"], self.batch)
            own_z, own_logits = forward(self.network, params, data["frozen"], data["source_x"][own])
            known = jnp.ones(len(prior), bool)
            terms["source_loss"] = cross_entropy(own_logits, data["source_y"][own], known, 0.1)
            goal = jax.lax.stop_gradient(own_z) if self.source_use == "reference" else goal

        if self.extras:
            terms["diversity"] = information.share_mismatch(p, prior)
            terms["neighbours"] = information.neighbour_disagreement(z, p, rows)
            terms["pseudo_labels"], carry["centroids"] = information.centroid_loss(
                z, p, carry["centroids"]
            )
        terms = {name: value.mean() for name, value in terms.items()}
        distance = self.discrepancy(discrepancy_key, z, goal, settings)
        loss = settings["discrepancy_weight"] * distance["discrepancy"]
        loss += sum(settings[name] * value for name, value in terms.items())
        return loss, (carry, terms | distance)
