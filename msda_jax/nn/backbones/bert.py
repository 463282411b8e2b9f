"""A BERT sentence encoder in linen, with the weights of sentence-transformers' models."""

import re
from collections.abc import Mapping

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array


class SentenceEncoder(nn.Module):
    heads: int
    layers: int
    epsilon: float

    @nn.compact
    def __call__(self, tokens: Array, mask: Array) -> Array:
        """Maps [n, length] tokens to the mean of their last states, at unit length."""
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
        total = jnp.sum(x * mask[..., None], axis=1)
        return total / (jnp.linalg.norm(total, axis=1, keepdims=True) + 1e-12)


def convert(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    found = {re.sub(r"^bert\.", "", name): own for name, own in tensors.items()}
    return {name: own.astype(np.float32) for name, own in found.items() if own.dtype.kind == "f"}
