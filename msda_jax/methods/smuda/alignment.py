"""SMUDA's Eq. 4: discrepancy(target embeddings, GMM samples) + entropy weight * entropy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from msda_jax.core.arrays import Tree
from msda_jax.core.gaussians import GMM
from msda_jax.core.problem import Discrepancy
from msda_jax.nn.steps import Apply, Metrics, Step, descent_step
from msda_jax.ops import information
from msda_jax.ops.divergence import Divergence
from msda_jax.ops.gmm import sample_classes
from msda_jax.ops.sliced import sliced_wasserstein

Penalty = Callable[[Tree, Tree, Array, Array], tuple[Array, tuple[Tree, Metrics]]]


class Samples(NamedTuple):
    """A GMM as [C] class shares and [C, m, k] points drawn beforehand, which is faster to use."""

    prior: Array
    points: Array


def align_step(
    apply: Apply,
    optimizer: optax.GradientTransformation,
    *,
    discrepancy: Discrepancy = sliced_wasserstein,
    entropy: ArrayLike = 0.02,
    weight: ArrayLike = 1.0,
    double_softmax: bool = False,
    penalty: Penalty | None = None,
) -> Step:
    """Moves a model's embeddings of the target onto a source's GMM (SMUDA Eq. 4).

    `update(state, key, target_batch, gmm)` works under `jit`, `vmap` and `pmap`. In place of the
    `GMM` it also takes [m, k] points to match. `info.terms` has `discrepancy` and `entropy`.

    Args:
        apply: `(params, x) -> ([n, k] embeddings, [n, C] logits)`. SMUDA freezes the head: close
            over it here, or mask it in the optimiser.
        optimizer: Any Optax optimiser.
        discrepancy: `(key, x, y) -> scalar`. If it returns what `sinkhorn_divergence` does,
            `info.terms` also has `unconverged`.
        entropy: The weight of the predictions' mean entropy: the paper's gamma.
        weight: The discrepancy's weight.
        double_softmax: Whether the entropy is that of a softmax of the probabilities.
        penalty: A further loss, `(params, carry, embeddings, probabilities) -> (scalar, (carry,
            terms))`.
    """

    def loss(params: Tree, carry: Tree, key: Array, x: Array, reference: Any) -> Any:
        _, class_key, sample_key, discrepancy_key = jax.random.split(key, 4)
        z, logits = apply(params, x)
        chex.assert_rank([z, logits], 2)
        goal = _goal(class_key, sample_key, reference, len(z))
        chex.assert_equal_shape([z, goal], dims=1)
        p = jax.nn.softmax(logits)
        terms = {"entropy": information.entropy(jax.nn.softmax(p) if double_softmax else p).mean()}
        distance = discrepancy(discrepancy_key, z, goal)
        if isinstance(distance, Divergence):
            terms["unconverged"] = 1.0 - distance.converged
            distance = distance.value
        value = weight * distance + entropy * terms["entropy"]
        if penalty is not None:
            more, (carry, extra_terms) = penalty(params, carry, z, p)
            value = value + more
            terms = terms | extra_terms
        return value, (carry, terms | {"discrepancy": distance})

    return descent_step(loss, optimizer)


def _goal(class_key: Array, key: Array, reference: Any, count: int) -> Array:
    if not isinstance(reference, GMM | Samples):
        return jnp.asarray(reference)
    # Evenly spaced draws give each class its share of the batch, with no sampling noise.
    levels = (jnp.arange(count) + jax.random.uniform(class_key)) / count
    labels = jnp.sum(levels[:, None] >= jnp.cumsum(reference.prior)[:-1], axis=1)
    if isinstance(reference, GMM):
        return sample_classes(key, reference, labels)
    return reference.points[labels, jax.random.randint(key, (count,), 0, reference.points.shape[1])]
