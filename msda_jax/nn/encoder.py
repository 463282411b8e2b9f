"""A user's own encoder. Files hold its weights and a description of it, never its code."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from msda_jax.core.architecture import Encoder
from msda_jax.core.arrays import Tree
from msda_jax.core.errors import InputError
from msda_jax.core.fingerprints import fingerprint, key_for
from msda_jax.nn.small import EMBEDDING, LAYERS, Small
from msda_jax.nn.wrappers import Shaped, on_flat_rows

_PROBE_ROWS = 8


def program_digest(function: Callable[..., Any], *arguments: Any) -> str:
    """Fingerprints a user's function by what it computes, so that an edit is never missed."""
    # A fresh wrapper, since JAX would otherwise reuse a trace of the function as it once was.
    return fingerprint(jax.jit(lambda *given: function(*given)).lower(*arguments).as_text())


def described(module: nn.Module, features: int) -> Encoder:
    """Checks a module against rows of `features` columns, and describes it."""
    if isinstance(module, Small):
        return Encoder(
            "Small",
            fingerprint(module.raster, LAYERS),
            EMBEDDING,
            (),
            module.raster,
            True,
            True,
            module,
        )
    usage = "encoder must be an NNX or linen module, whose __call__(x, *, train) returns [n, k]"
    if not isinstance(module, nn.Module):
        raise InputError(f"{usage}, not {module!r}.")
    rng = np.random.default_rng(0)
    key = key_for(0)
    x = rng.normal(size=(_PROBE_ROWS, features)).astype(np.float32)

    def start(key: Array, x: Array) -> Any:
        return nn.unbox(module.init(key, x, train=False))

    def forward(variables: Tree, x: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            return module.apply(variables, x, train=False)  # type: ignore[return-value]

    def every_use(key: Array, x: Array) -> Any:
        variables = start(key, x)
        training = module.apply(variables, x, train=True, rngs=key, mutable="batch_stats")
        return forward(variables, x), variables, training

    try:
        z, shapes, _ = jax.eval_shape(every_use, key, x)
    except TypeError as error:
        raise InputError(f"{usage}. On rows of {features} columns: {error}") from error
    if getattr(z, "ndim", 0) != 2 or z.shape[0] != _PROBE_ROWS:
        raise InputError(f"{usage}, but for {_PROBE_ROWS} rows it returns {z}.")
    if others := set(shapes) - {"params", "batch_stats"}:
        raise InputError(f"An encoder may hold params and batch_stats, not {min(others)}.")

    def fixed(path: Any, leaf: Any) -> np.ndarray:
        spread = math.prod(leaf.shape[:-1]) ** -0.5
        values = rng.normal(0, spread, leaf.shape).astype(leaf.dtype)
        return values if path[0].key == "params" else abs(values) + 1

    outputs = np.asarray(jax.jit(forward)(jax.tree.map_with_path(fixed, shapes), x), float)
    response = tuple((outputs / (abs(outputs).max() or 1)).sum(axis=1).round(6).tolist())
    digest = program_digest(every_use, key, x)
    raster = module.raster if isinstance(module, Shaped) else None
    unscaled = getattr(module, "unscaled", None) or None
    return Encoder(
        type(module).__name__,
        digest + "u" * bool(unscaled),
        z.shape[1],
        response,
        raster,
        unscaled,
        None,
        module,
    )


def without_dropout(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """Intercepts linen calls. Adaptation wants batch statistics from `train`, not noise."""
    if isinstance(context.module, nn.Dropout) and context.method_name == "__call__":
        return args[0] if args else kwargs["inputs"]
    return call(*args, **kwargs)


def rebound(encoder: Encoder, module: nn.Module | None, features: int, origin: object) -> Encoder:
    """Returns a stored description with its module, which must be the one that it describes."""
    if encoder.ours:
        return dataclasses.replace(encoder, module=on_flat_rows(None, encoder.raster))
    if module is None:
        raise InputError(
            f"{origin}: made with the encoder {encoder.name}, whose code is not stored. In "
            "Python, pass the same module as encoder=."
        )
    given = described(on_flat_rows(module, encoder.raster), features)
    same = len(given.response) == len(encoder.response) and given.width == encoder.width
    if not (same and np.allclose(given.response, encoder.response, rtol=1e-3, atol=1e-4)):
        raise InputError(f"{origin}: made with the encoder {encoder.name}, and this one differs.")
    return dataclasses.replace(given, digest=encoder.digest)
