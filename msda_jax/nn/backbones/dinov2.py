"""DINOv2's vision transformer in linen, with the weights of the transformers library."""

import math
from collections.abc import Mapping

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

_PARTS = {
    "norm1": "norm1",
    "norm2": "norm2",
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "output": "attention.output.dense",
    "up": "mlp.fc1",
    "down": "mlp.fc2",
}


class Block(nn.Module):
    heads: int
    hidden: int
    class_token_only: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[-1]
        y = nn.LayerNorm(name="norm1")(x)
        x = x[:, :1] if self.class_token_only else x
        query, key, value = (
            nn.Dense(width, name=name)(part).reshape(*part.shape[:2], self.heads, -1).swapaxes(1, 2)
            for name, part in (("query", y[:, : x.shape[1]]), ("key", y), ("value", y))
        )
        attention = nn.softmax(query @ key.swapaxes(2, 3) / math.sqrt(query.shape[-1]))
        y = nn.Dense(width, name="output")((attention @ value).swapaxes(1, 2).reshape(x.shape))
        x = x + self.get_variable("params", "gain1") * y
        y = nn.gelu(
            nn.Dense(self.hidden, name="up")(nn.LayerNorm(name="norm2")(x)), approximate=False
        )
        return x + self.get_variable("params", "gain2") * nn.Dense(width, name="down")(y)


class Dinov2(nn.Module):
    depth: int
    width: int
    heads: int
    hidden: int
    patch: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        count = len(x)
        side = x.shape[1] // self.patch
        x = x.reshape(count, side, self.patch, side, self.patch, 3).swapaxes(2, 3)
        x = nn.Dense(self.width, name="patches")(x.reshape(count, side * side, -1))
        token = jnp.broadcast_to(self.get_variable("params", "token"), (count, 1, self.width))
        x = jnp.concatenate([token, x], axis=1) + self.get_variable("params", "positions")
        for i in range(self.depth):
            x = Block(self.heads, self.hidden, i == self.depth - 1, name=f"block{i}")(x)
        return nn.LayerNorm(name="norm")(x[:, 0])


def convert(
    tensors: Mapping[str, np.ndarray], heads: int, size: int
) -> tuple[nn.Module, dict[str, np.ndarray]]:
    weights = {}

    def copy(ours: str, theirs: str) -> None:
        weight = tensors[f"{theirs}.weight"]
        weight = (
            weight.transpose(0, 2, 3, 1).reshape(len(weight), -1) if weight.ndim == 4 else weight
        )
        weights[f"{ours}/{'kernel' if weight.ndim == 2 else 'scale'}"] = weight.T
        weights[f"{ours}/bias"] = tensors[f"{theirs}.bias"]

    copy("patches", "embeddings.patch_embeddings.projection")
    copy("norm", "layernorm")
    depth = sum(key.endswith("norm1.weight") for key in tensors)
    for i in range(depth):
        for ours, theirs in _PARTS.items():
            copy(f"block{i}/{ours}", f"encoder.layer.{i}.{theirs}")
        for j in (1, 2):
            weights[f"block{i}/gain{j}"] = tensors[f"encoder.layer.{i}.layer_scale{j}.lambda1"]
    width, _, patch, _ = tensors["embeddings.patch_embeddings.projection.weight"].shape
    token, grid = np.split(tensors["embeddings.position_embeddings"][0], [1])
    side = math.isqrt(len(grid))
    resize = _bicubic(side, size // patch)
    grid = np.einsum("ia,jb,abd->ijd", resize, resize, grid.reshape(side, side, -1), optimize=True)
    weights["positions"] = np.concatenate([token, grid.reshape(-1, width)])
    weights["token"] = tensors["embeddings.cls_token"]
    return Dinov2(depth, width, heads, len(weights["block0/up/bias"]), patch), weights


def _bicubic(before: int, after: int) -> np.ndarray:
    """The resampling that DINOv2 was trained with: a = -0.75, where jax.image uses -0.5."""
    centres = (np.arange(after) + 0.5) * before / after - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    t = np.abs(taps - centres[:, None])
    weight = np.where(t <= 1, (1.25 * t - 2.25) * t * t + 1, -0.75 * (t - 1) * (t - 2) ** 2)
    return np.einsum("ik,ikj->ij", weight, np.eye(before)[taps.clip(0, before - 1)])
