"""Losses between two point sets: `(key, x, y) -> scalar`, or a `Divergence`."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from msda_jax.core.arrays import Tree
from msda_jax.core.errors import InputError
from msda_jax.core.fingerprints import key_for
from msda_jax.core.problem import Discrepancy
from msda_jax.nn.encoder import program_digest
from msda_jax.ops.divergence import Divergence, sinkhorn_divergence
from msda_jax.ops.sliced import sliced_wasserstein


@dataclasses.dataclass(frozen=True)
class Sliced:
    """SMUDA's Eq. 2."""

    projections: int

    def loss(self, settings: Tree) -> Discrepancy:
        return functools.partial(sliced_wasserstein, num_projections=self.projections)


@dataclasses.dataclass(frozen=True)
class Sinkhorn:
    iterations: int

    def loss(self, settings: Tree) -> Discrepancy:
        def divergence(key: Array, x: Array, y: Array) -> Divergence:
            value, converged = sinkhorn_divergence(
                x,
                y,
                relative_epsilon=settings["sinkhorn_epsilon"],
                tolerance=1e-2,
                max_iterations=self.iterations,
            )
            # Per dimension it is on the sliced distance's scale, so the other weights carry over.
            return Divergence(value / x.shape[1], converged)

        return divergence


@dataclasses.dataclass(frozen=True)
class UsersOwn:
    digest: str
    function: Discrepancy = dataclasses.field(compare=False)

    def loss(self, settings: Tree) -> Discrepancy:
        return self.function


def chosen_discrepancy(
    settings: ConfigDict, function: Discrepancy | None, width: int
) -> Sliced | Sinkhorn | UsersOwn:
    """Returns the user's `function`, checked on embeddings of `width`, or the config's choice."""
    if function is None:
        sliced = settings.discrepancy == "swd"
        return Sliced(settings.projections) if sliced else Sinkhorn(settings.sinkhorn_iterations)
    usage = "discrepancy must be a function (key, x, y) -> scalar"
    arguments = (key_for(0), *[np.zeros((settings.batch, width), np.float32)] * 2)
    try:
        output = jax.eval_shape(lambda *given: function(*given), *arguments)
    except TypeError as error:
        raise InputError(f"{usage} that JAX can trace: {error}") from error
    if getattr(output.value if isinstance(output, Divergence) else output, "shape", None) != ():
        raise InputError(f"{usage}, but it returns {output}.")

    def with_gradient(key: Array, x: Array, y: Array) -> Any:
        return jax.value_and_grad(lambda x: jax.tree.leaves(function(key, x, y))[0])(x)

    return UsersOwn(program_digest(with_gradient, *arguments), function)
