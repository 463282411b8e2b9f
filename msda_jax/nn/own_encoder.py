"""Runs a member whose encoder is the user's. That is the one kind of model that needs JAX."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from msda_jax.core.architecture import Architecture, Variables
from msda_jax.core.arrays import Tree
from msda_jax.core.errors import InputError
from msda_jax.nn.encoder import rebound
from msda_jax.nn.network import Network, fits

_FAR = 2.0**20


@functools.partial(jax.jit, static_argnums=0)
def outputs(architecture: Architecture, variables: Variables, x: Array) -> Any:
    with jax.default_matmul_precision("highest"):
        return Network(architecture).apply(variables, x)


@functools.partial(jax.jit, static_argnums=0)
def own_statistics(architecture: Architecture, variables: Variables, x: Array) -> Tree:
    def updated(stats: Tree) -> Tree:
        with jax.default_matmul_precision("highest"):
            _, changed = Network(architecture).apply(
                {**variables, "batch_stats": stats},
                x,
                batch_stats=True,
                mutable="batch_stats",
                rngs=jax.random.key(0),
            )
        return changed["batch_stats"]

    # A user's momentum is unknown, but two updates from different starts reveal it.
    def solved(old: Array, from_zero: Array, from_far: Array) -> Array:
        rate = 1 - (from_far - from_zero) / _FAR
        return jnp.where(rate > 0, from_zero / rate, old)

    old = variables["batch_stats"]
    return jax.tree.map(solved, old, *(updated(optax.tree.full_like(old, v)) for v in (0, _FAR)))


def batch_stats(architecture: Architecture, variables: Variables, x: np.ndarray) -> Tree:
    return jax.device_get(own_statistics(architecture, variables, x))


def bound(
    architecture: Architecture, variables: Variables, module: Any, origin: object
) -> Architecture:
    assert architecture.encoder
    encoder = rebound(architecture.encoder, module, architecture.features, origin)
    architecture = dataclasses.replace(architecture, encoder=encoder)
    if not fits(variables, architecture):
        raise InputError(f"{origin}: its weights do not fit the layers of this encoder.")
    return architecture
