"""The encoder and linear head that every method trains."""

import contextlib
import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from msda_jax.core.architecture import Architecture, Variables
from msda_jax.core.arrays import Tree
from msda_jax.nn.encoder import described, without_dropout
from msda_jax.nn.layers import NormElu, dot_general
from msda_jax.nn.sharding import gathered, spread
from msda_jax.ops.augment import augmented

HEAVY_BYTES = 2**27  # A lane of this size runs alone on a CPU, and may span idle devices.


class Activations(NamedTuple):
    embeddings: Array
    logits: Array


class Network(nn.Module):
    """(dropout, dense, batch norm, ELU) for each width, or a user's encoder; then a linear head."""

    architecture: Architecture
    dropout: float = 0.0
    matmul_dtype: str = "float32"

    @nn.compact
    def __call__(self, x: Array, *, batch_stats: bool = False) -> tuple[Array, Array]:
        """Maps [n, features] rows to [n, embedding] embeddings and [n, classes] logits."""
        if encoder := self.architecture.encoder:
            x = spread(x)
            quiet = not self.has_rng("dropout")  # Only supervised training passes that key.
            with nn.intercept_methods(without_dropout) if quiet else contextlib.nullcontext():
                z = encoder.module.clone(parent=self, name="encoder")(x, train=batch_stats)
            z = gathered(z.astype(jnp.float32))
            return z, Head(self.architecture, name="head")(z)
        x = spread(x)
        dtype = jnp.bfloat16 if self.matmul_dtype == "bfloat16" else jnp.float32
        dense = functools.partial(nn.Dense, dtype=dtype, dot_general=dot_general)
        for i, width in enumerate(self.architecture.widths):
            x = self._dropped(x)
            x = dense(width, use_bias=False, kernel_init=_uniform, name=f"dense{i}")(x)
            x = NormElu(name=f"norm{i}")(x, batch_stats=batch_stats)
        x = gathered(x)
        rows = x if self.architecture.widths else self._dropped(x)
        return x, Head(self.architecture, name="head")(rows)

    def _dropped(self, x: Array) -> Array:
        if isinstance(self.dropout, jax.Array):  # Flax's layer branches on its rate.
            kept = jax.random.bernoulli(self.make_rng("dropout"), 1 - self.dropout, x.shape)
            return kept * x / (1 - self.dropout)
        return nn.Dropout(self.dropout, deterministic=False)(x)


class Head(nn.Module):
    architecture: Architecture

    @nn.compact
    def __call__(self, z: Array) -> Array:
        shape = (self.architecture.embedding, self.architecture.classes)
        # A linear classifier's loss is convex, so a random start would only add noise.
        start = _uniform if self.architecture.widths else nn.initializers.zeros
        kernel = self.param("kernel", start, shape)
        if self.architecture.weight_norm:
            gain = self.param("gain", nn.initializers.ones, shape[1:])
            kernel = gain * kernel * jax.lax.rsqrt(jnp.sum(kernel**2, axis=0) + 1e-12)
        return z @ kernel + self.param("bias", nn.initializers.zeros, shape[1:])


_uniform = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


@functools.partial(jax.jit, static_argnums=0)
def initialise(architecture: Architecture, key: Array) -> Variables:
    variables = nn.unbox(Network(architecture).init(key, jnp.zeros((1, architecture.features))))
    return {"params": variables["params"], "batch_stats": variables.get("batch_stats", {})}


def expected_shapes(architecture: Architecture) -> Variables:
    key = jax.ShapeDtypeStruct((2,), np.uint32)
    return initialise.eval_shape(architecture, key)


def architecture_for(
    features: int, widths: tuple[int, ...], classes: int, weight_norm: bool, module: Any
) -> Architecture:
    """Returns the shape with the user's encoder `module` in place of `widths`, if there is one."""
    encoder = None if module is None else described(module, features)
    widths = (encoder.width,) if encoder else widths
    return Architecture(features, widths, classes, weight_norm, encoder)


def batch_forward(network: Network, encoder: Tree, frozen: Tree, x: Array) -> Activations:
    """Returns embeddings and logits as adaptation sees them: normalised by the batch `x`."""
    variables = {"params": {**encoder, "head": frozen["head"]}, "batch_stats": frozen["stats"]}
    (z, logits), _ = network.apply(
        variables, x, batch_stats=True, mutable="batch_stats", rngs=jax.random.key(0)
    )
    return Activations(z, logits)


def varied(architecture: Architecture, key: Array, x: Array) -> Array:
    """Augments rows for our own encoder. A user's does that itself, if it wants to."""
    encoder = architecture.encoder
    return augmented(key, x, encoder.raster) if encoder and encoder.ours and encoder.raster else x


def fits(variables: Variables, architecture: Architecture) -> bool:
    wanted = jax.tree.map(lambda leaf: leaf.shape, expected_shapes(architecture))
    return jax.tree.map(np.shape, variables) == wanted


def lane_bytes(architecture: Architecture, batch: int) -> int:
    """Estimates training memory: weights, gradients, Adam's moments and activations."""
    sizes = (architecture.features, *architecture.widths, architecture.classes)
    weights = int(np.dot(sizes[:-1], sizes[1:]))
    if architecture.encoder:
        weights = sum(leaf.size for leaf in jax.tree.leaves(expected_shapes(architecture)))
        if architecture.encoder.raster:  # Convolutions fill a device, and lose by being batched.
            return max(24 * weights + 256 * batch * architecture.features, HEAVY_BYTES)
    return 4 * (6 * weights + 8 * batch * sum(sizes))
