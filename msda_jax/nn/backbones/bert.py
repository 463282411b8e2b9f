"""A BERT sentence encoder in linen, with the weights of sentence-transformers' models."""

import json
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from msda_jax.core.errors import InputError
from msda_jax.nn.backbones.backbone import model_file

_FIXED = {"hidden_act": "gelu", "position_embedding_type": "absolute"}
_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls"}
_MODULES = ("Transformer", "Pooling", "Normalize")


class SentenceEncoder(nn.Module):
    heads: int
    layers: int
    epsilon: float
    pooling: str = "mean"

    @nn.compact
    def __call__(self, tokens: Array, mask: Array) -> Array:
        """Maps [n, length] tokens to the mean of their last states or the first, at unit length."""
        weights = self.variables["params"]

        def dense(x: Array, name: str) -> Array:
            return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

        def norm(x: Array, name: str) -> Array:
            x = nn.standardize(x, epsilon=self.epsilon)
            return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

        word, place, kind = (
            weights[f"embeddings.{n}_embeddings.weight"] for n in ("word", "position", "token_type")
        )
        x = norm(word[tokens] + place[: tokens.shape[1]] + kind[0], "embeddings")
        for layer in (f"encoder.layer.{i}" for i in range(self.layers)):
            q, k, v = (
                dense(x, f"{layer}.attention.self.{n}").reshape(*tokens.shape, self.heads, -1)
                for n in ("query", "key", "value")
            )
            seen = nn.dot_product_attention(q, k, v, mask=mask[:, None, None]).reshape(x.shape)
            x = norm(
                x + dense(seen, f"{layer}.attention.output.dense"), f"{layer}.attention.output"
            )
            hidden = nn.gelu(dense(x, f"{layer}.intermediate.dense"), approximate=False)
            x = norm(x + dense(hidden, f"{layer}.output.dense"), f"{layer}.output")
        total = x[:, 0] if self.pooling == "cls" else jnp.sum(x * mask[..., None], axis=1)
        return total / (jnp.linalg.norm(total, axis=1, keepdims=True) + 1e-12)


def convert(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    def renamed(name: str) -> str:
        return name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")

    named = {
        renamed(name): tensor for name, tensor in tensors.items() if not name.startswith("cls.")
    }
    return {
        name: tensor.astype(np.float32)
        for name, tensor in named.items()
        if tensor.dtype.kind == "f"
    }


def check_config(model: str, config: Mapping[str, Any]) -> None:
    for key, value in _FIXED.items():
        if config.get(key, value) != value:
            raise InputError(f"{model}: its {key} is {config[key]!r}; only {value!r} is supported.")
    for module in _optional_json(model, "modules.json") or ():
        if (kind := module["type"].rpartition(".")[2]) not in _MODULES:
            raise InputError(f"{model}: its {kind} module is not supported.")


def pooling_of(model: str) -> str:
    """Returns what sentence-transformers' files declare; for a plain BERT, the mean."""
    config = _optional_json(model, "1_Pooling/config.json") or {"pooling_mode": "mean"}
    modes = [key[13:] for key, on in config.items() if key.startswith("pooling_mode_") and on]
    mode = " and ".join(_POOLINGS.get(mode, mode) for mode in modes) or config.get("pooling_mode")
    if mode not in _POOLINGS.values():
        raise InputError(f"{model}: its pooling is {mode!r}; only mean and CLS are supported.")
    return str(mode)


def _optional_json(model: str, file: str) -> Any:
    try:
        return json.loads(model_file(model, file).read_bytes())
    except InputError:
        return None
