"""A trained network's forward pass, for NumPy's arrays or JAX's. Predicting thus needs no JAX."""

from typing import Any

import numpy as np

from msda_jax.core.architecture import NORM_EPSILON, Variables
from msda_jax.core.arrays import namespace, pad_rows, real_rows


def folded_norm(weights: Variables, stats: Variables) -> tuple[np.ndarray, np.ndarray]:
    """Returns a batch norm as a factor and a term."""
    factor = weights["scale"] / namespace(stats["var"]).sqrt(stats["var"] + NORM_EPSILON)
    return factor, weights["bias"] - stats["mean"] * factor


def head_kernel(head: Variables) -> np.ndarray:
    kernel = head["kernel"]
    if "gain" not in head:
        return kernel
    return head["gain"] * kernel / namespace(kernel).sqrt((kernel**2).sum(axis=0) + 1e-12)


def _activated(x: Any, weights: Variables, stats: Variables) -> Any:
    xp = namespace(x)
    factor, term = folded_norm(weights, stats)
    x = x * factor + term
    if xp is not np:  # XLA's expm1 takes longer than all the rest of a small network.
        return xp.maximum(x, xp.exp(xp.minimum(x, 0)) - 1)
    cells = x.reshape(-1)
    negative = np.flatnonzero(cells < 0)  # NumPy's is slow too, so it gets only these.
    cells[negative] = np.expm1(cells[negative])
    return cells.reshape(x.shape)


def forward(variables: Variables, x: Any, *, block: int = 0) -> tuple[Any, Any]:
    """Returns the embeddings and logits of scaled rows.

    Products are padded to `block` rows, so that a row rounds alike in any company.
    """

    def product(x: Any, kernel: Any) -> Any:
        return ((pad_rows(x, block) if block else x) @ kernel)[: len(x)]

    params = variables["params"]
    stats = variables["batch_stats"]
    for i in range(len(stats)):
        x = product(x, params[f"dense{i}"]["kernel"])
        x = _activated(x, params[f"norm{i}"], stats[f"norm{i}"])
    return x, product(x, head_kernel(params["head"])) + params["head"]["bias"]


def batch_statistics(variables: Variables, x: Any, mask: Any = None) -> Variables:
    """Returns each batch norm's mean and variance over scaled rows. `mask` is False on padding."""
    params = variables["params"]
    real = real_rows(mask)
    stats = {}
    for i in range(len(variables["batch_stats"])):
        x = x @ params[f"dense{i}"]["kernel"]
        mean = x.mean(axis=0, where=real)
        stats[f"norm{i}"] = {"mean": mean, "var": ((x - mean) ** 2).mean(axis=0, where=real)}
        if len(stats) < len(variables["batch_stats"]):
            x = _activated(x, params[f"norm{i}"], stats[f"norm{i}"])
    return stats
