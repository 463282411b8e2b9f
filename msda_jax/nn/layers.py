"""Dense, batch norm and ELU, with gradients in the forms that XLA runs fastest on a CPU."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from msda_jax.core.architecture import NORM_EPSILON
from msda_jax.ops.measures import dot

_MOMENTUM = 0.9


@jax.custom_vjp
def _matmul(x: Array, kernel: Array) -> Array:
    return jnp.matmul(x, kernel, preferred_element_type=jnp.float32)


def _matmul_gradients(inputs: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    """Autodiff computes the kernel's gradient transposed, which makes Adam slow on a CPU."""
    x, kernel = inputs
    g = g.astype(x.dtype)
    return g @ kernel.T, x.T @ g


_matmul.defvjp(lambda x, kernel: (_matmul(x, kernel), (x, kernel)), _matmul_gradients)


def dot_general(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    return _matmul(x, kernel)


def _column_means(x: Array) -> Array:
    """As a product, since XLA's sum down the columns of a product is ten times slower."""
    return dot(jnp.full(len(x), 1 / len(x), x.dtype), x)


def _activate(x: Array, scale: Array, bias: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    mean = _column_means(x)
    variance = _column_means((x - mean) ** 2)
    reciprocal = jax.lax.rsqrt(variance + NORM_EPSILON)
    y = nn.elu((x - mean) * (reciprocal * scale) + bias)
    return (y, mean, variance), (x, mean, reciprocal, scale, y)


@jax.custom_vjp
def _activated(x: Array, scale: Array, bias: Array) -> tuple[Array, ...]:
    """Returns the ELU of the normalised batch, and its moments, which have no gradient."""
    return _activate(x, scale, bias)[0]


def _activation_gradients(kept: tuple[Array, ...], outputs: tuple[Array, ...]) -> tuple[Array, ...]:
    x, mean, reciprocal, scale, y = kept
    g = outputs[0] * (1 + jnp.minimum(y, 0))
    unit = (x - mean) * reciprocal
    of_bias = _column_means(g)
    of_scale = _column_means(g * unit)
    return reciprocal * scale * (g - of_bias - unit * of_scale), len(x) * of_scale, len(x) * of_bias


_activated.defvjp(_activate, _activation_gradients)


class NormElu(nn.Module):
    """`nn.BatchNorm`, with the same variables, and then ELU."""

    @nn.compact
    def __call__(self, x: Array, *, batch_stats: bool) -> Array:
        shape = x.shape[1:]
        x = x.astype(jnp.float32)
        scale = self.param("scale", nn.initializers.ones, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape, jnp.float32)
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        var = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)
        if not batch_stats:
            return nn.elu(
                (x - mean.value) * (jax.lax.rsqrt(var.value + NORM_EPSILON) * scale) + bias
            )
        y, *moments = _activated(x, scale, bias)
        for running, moment in zip((mean, var), moments, strict=True):
            running.value = _MOMENTUM * running.value + (1 - _MOMENTUM) * moment
        return y
