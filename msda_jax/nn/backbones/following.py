"""Lets a ResNet's batch norms follow a domain's own pictures (AdaBN, Li et al. 2016)."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jax import Array

from msda_jax.nn.backbones.backbone import Backbone, Weights, features, model_file
from msda_jax.nn.backbones.resnet import ConvNorm, norm_name


def followed_norms(name: str, backbone: Backbone, pixels: np.ndarray, share: float) -> Weights:
    """Returns scales and biases whose statistics have moved by `share` to those of `pixels`."""
    tensors = safetensors.numpy.load_file(model_file(name, "model.safetensors"))
    layers = [key.removesuffix("/scale") for key in backbone.weights if key.endswith("/scale")]
    usual = {
        layer: (tensors[f"{norm_name(layer)}.bias"], tensors[f"{norm_name(layer)}.weight"] ** 2)
        for layer in layers
    }
    return jax.device_get(_followed(backbone.module, backbone.weights, usual, pixels, share))


@functools.partial(jax.jit, static_argnums=0)
def _followed(module: nn.Module, weights: Weights, usual: Any, pixels: Array, share: float) -> Any:
    norms = {}

    def follow(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        y = call(*args, **kwargs)
        name = context.module.name
        if not isinstance(context.module, ConvNorm):
            return y
        (centre, variance) = usual[name]
        axes = (0, 1, 2)
        factor = jnp.sqrt((variance + 1e-8) / ((1 - share) * variance + share * y.var(axes) + 1e-8))
        term = centre - factor * ((1 - share) * centre + share * y.mean(axes))
        norms[f"{name}/scale"] = weights[f"{name}/scale"] * factor
        norms[f"{name}/bias"] = weights[f"{name}/bias"] * factor + term
        return y * factor + term

    with nn.intercept_methods(follow):
        features(module, weights, pixels)
    return norms
