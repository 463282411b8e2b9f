"""The vision transformer in linen, with the transformers library's weights for ViT or DINOv2."""

import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from msda_jax.core.errors import InputError

_ATTENTION = {
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "output": "attention.output.dense",
}
_PARTS = ("norm1", "norm2", "up", "down")
_THEIR_PARTS = {
    "vit": ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"),
    "dinov2": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
}
_GATED_PARTS = ("norm1", "norm2", "mlp.weights_in", "mlp.weights_out")
MODEL_TYPES = tuple(_THEIR_PARTS)


class Block(nn.Module):
    """A `gated` block has SwiGLU in place of GELU, as DINOv2's largest size does."""

    heads: int
    hidden: int
    gated: bool
    epsilon: float
    class_token_only: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[-1]
        y = nn.LayerNorm(self.epsilon, name="norm1")(x)
        x = x[:, :1] if self.class_token_only else x
        query, key, value = (
            nn.Dense(width, name=name)(part).reshape(*part.shape[:2], self.heads, -1).swapaxes(1, 2)
            for name, part in (("query", y[:, : x.shape[1]]), ("key", y), ("value", y))
        )
        attention = nn.softmax(query @ key.swapaxes(2, 3) / math.sqrt(query.shape[-1]))
        y = nn.Dense(width, name="output")((attention @ value).swapaxes(1, 2).reshape(x.shape))
        x = x + self.get_variable("params", "gain1", 1.0) * y
        y = nn.Dense(self.hidden, name="up")(nn.LayerNorm(self.epsilon, name="norm2")(x))
        if self.gated:
            gate, y = jnp.split(y, 2, axis=-1)
            y = nn.silu(gate) * y
        else:
            y = nn.gelu(y, approximate=False)
        return x + self.get_variable("params", "gain2", 1.0) * nn.Dense(width, name="down")(y)


class VisionTransformer(nn.Module):
    depth: int
    width: int
    heads: int
    hidden: int
    patch: int
    gated: bool
    epsilon: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        count = len(x)
        side = x.shape[1] // self.patch
        x = x[:, : side * self.patch, : side * self.patch]
        x = x.reshape(count, side, self.patch, side, self.patch, 3).swapaxes(2, 3)
        x = nn.Dense(self.width, name="patches")(x.reshape(count, side * side, -1))
        token = jnp.broadcast_to(self.get_variable("params", "token"), (count, 1, self.width))
        x = jnp.concatenate([token, x], axis=1) + self.get_variable("params", "positions")
        sizes = (self.heads, self.hidden, self.gated, self.epsilon)
        for i in range(self.depth):
            x = Block(*sizes, i == self.depth - 1, name=f"block{i}")(x)
        return nn.LayerNorm(self.epsilon, name="norm")(x[:, 0])


def convert(
    name: str, stored: Mapping[str, np.ndarray], config: Mapping[str, Any], size: int
) -> tuple[nn.Module, dict[str, np.ndarray]]:
    """Takes a bare model's tensors, or those of one with a classifier on top."""
    kind = config["model_type"]
    if (activation := config.get("hidden_act", "gelu")) != "gelu":
        raise InputError(f"{name}: its activation is {activation}, and only gelu is supported.")
    tensors = {key.removeprefix(f"{kind}."): tensor for key, tensor in stored.items()}
    gated = bool(config.get("use_swiglu_ffn"))
    parts = dict(zip(_PARTS, _GATED_PARTS if gated else _THEIR_PARTS[kind], strict=True))
    weights = {}

    def copy(ours: str, theirs: str) -> None:
        weight = tensors[f"{theirs}.weight"]
        weight = (
            weight.transpose(0, 2, 3, 1).reshape(len(weight), -1) if weight.ndim == 4 else weight
        )
        weights[f"{ours}/{'kernel' if weight.ndim == 2 else 'scale'}"] = weight.T
        unbiased = "attention.attention" in theirs and not config.get("qkv_bias", True)
        weights[f"{ours}/bias"] = np.zeros(len(weight)) if unbiased else tensors[f"{theirs}.bias"]

    copy("patches", "embeddings.patch_embeddings.projection")
    copy("norm", "layernorm")
    depth = config["num_hidden_layers"]
    for i in range(depth):
        for ours, theirs in (_ATTENTION | parts).items():
            copy(f"block{i}/{ours}", f"encoder.layer.{i}.{theirs}")
        for j in (1, 2) if kind == "dinov2" else ():
            weights[f"block{i}/gain{j}"] = tensors[f"encoder.layer.{i}.layer_scale{j}.lambda1"]
    width, _, patch, _ = tensors["embeddings.patch_embeddings.projection.weight"].shape
    token, grid = np.split(tensors["embeddings.position_embeddings"][0], [1])
    side = math.isqrt(len(grid))
    resize = _bicubic(side, size // patch)
    grid = np.einsum("ia,jb,abd->ijd", resize, resize, grid.reshape(side, side, -1), optimize=True)
    weights["positions"] = np.concatenate([token, grid.reshape(-1, width)])
    weights["token"] = tensors["embeddings.cls_token"]
    heads = config["num_attention_heads"]
    hidden = len(weights["block0/up/bias"])
    epsilon = config.get("layer_norm_eps", 1e-6)
    return VisionTransformer(depth, width, heads, hidden, patch, gated, epsilon), weights


def _bicubic(before: int, after: int) -> np.ndarray:
    """The resampling that DINOv2 was trained with: a = -0.75, where jax.image uses -0.5."""
    centres = (np.arange(after) + 0.5) * before / after - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    t = np.abs(taps - centres[:, None])
    weight = np.where(t <= 1, (1.25 * t - 2.25) * t * t + 1, -0.75 * (t - 1) * (t - 2) ** 2)
    return np.einsum("ik,ikj->ij", weight, np.eye(before)[taps.clip(0, before - 1)])
