"""A small convolutional encoder for pictures and signals, trained from scratch."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from msda_jax.core.architecture import NORM_EPSILON
from msda_jax.core.columns import IMAGE, SIGNAL, Raster
from msda_jax.nn.backbones.convolution import convolve
from msda_jax.nn.layers import NormElu

# Each convolution's channels and stride.
LAYERS = {IMAGE: ((24, 2), (48, 2), (64, 1), (96, 2)), SIGNAL: ((32, 1), (48, 2), (64, 2), (96, 2))}
_TAPS = 5
EMBEDDING = 64


class Small(nn.Module):
    """Four convolutions and a dense layer. Its batch norms give each domain its own statistics."""

    ours: ClassVar = True
    unscaled: ClassVar = True
    raster: Raster

    @nn.compact
    def __call__(self, x: Array, *, train: bool) -> Array:
        def activated(x: Array, name: str) -> Array:
            return NormElu(name=name)(x.reshape(-1, x.shape[-1]), batch_stats=train).reshape(
                x.shape
            )

        x = x.reshape(-1, *self.raster.shape)
        kind = self.raster.kind
        x = nn.BatchNorm(
            not train, momentum=0.9, epsilon=NORM_EPSILON, use_fast_variance=False, name="input"
        )(x)
        for i, (width, stride) in enumerate(LAYERS[kind]):
            window = (3, 3) if kind == IMAGE else (_TAPS,)
            kernel = self.param(
                f"conv{i}", nn.initializers.lecun_normal(), (*window, x.shape[-1], width)
            )
            x = activated(
                (convolve if kind == IMAGE else _along_time)(x, kernel, stride), f"norm{i}"
            )
        # Where a thing lies tells much in a picture, and nothing in a window of a signal.
        x = x.reshape(len(x), -1) if kind == IMAGE else x.mean(axis=1)
        return activated(nn.Dense(EMBEDDING, use_bias=False, name="dense")(x), "norm")


def _along_time(x: Array, kernel: Array, stride: int) -> Array:
    """As one product, whose gradients are fast on any device."""
    padded = jnp.pad(x, [(0, 0), (_TAPS // 2,) * 2, (0, 0)])
    taps = [padded[:, i : i + x.shape[1] : stride] for i in range(_TAPS)]
    return jnp.concatenate(taps, axis=2) @ kernel.reshape(-1, kernel.shape[2])
