"""A network's forward pass in NumPy, so that predicting needs no JAX."""

import numpy as np

from msda_jax.core.architecture import NORM_EPSILON, Variables
from msda_jax.core.arrays import pad_rows


def folded_norm(weights: Variables, stats: Variables) -> tuple[np.ndarray, np.ndarray]:
    """Returns a batch norm as a factor and a term."""
    factor = weights["scale"] / np.sqrt(stats["var"] + NORM_EPSILON)
    return factor, weights["bias"] - stats["mean"] * factor


def head_kernel(head: Variables) -> np.ndarray:
    kernel = head["kernel"]
    if "gain" not in head:
        return kernel
    return head["gain"] * kernel / np.sqrt(np.sum(kernel**2, axis=0) + 1e-12)


def forward(
    variables: Variables, x: np.ndarray, *, own_stats: bool = False, block: int = 0
) -> tuple[np.ndarray, np.ndarray, Variables]:
    """Returns the embeddings and logits of scaled rows, and the batch statistics that it used.

    Products are padded to `block` rows, so that a row rounds alike in any company.
    """

    def product(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        return ((pad_rows(x, block) if block else x) @ kernel)[: len(x)]

    params, stats = variables["params"], dict(variables["batch_stats"])
    for i in range(len(stats)):
        x, norm = product(x, params[f"dense{i}"]["kernel"]), f"norm{i}"
        if own_stats:
            stats[norm] = {"mean": x.mean(axis=0), "var": x.var(axis=0)}
        factor, term = folded_norm(params[norm], stats[norm])
        x = x * factor + term
        x = np.maximum(x, np.expm1(np.minimum(x, 0)))
    return x, product(x, head_kernel(params["head"])) + params["head"]["bias"], stats
