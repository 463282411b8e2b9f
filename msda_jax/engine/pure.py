"""What a whole adaptation needs to stay on the device: padded rows, and traced settings."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, ParamSpec

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from msda_jax.core.arrays import Tree, pad_rows
from msda_jax.core.config import ConfigLike, flatten, load_config
from msda_jax.core.errors import InputError
from msda_jax.core.settings import SETTINGS

P = ParamSpec("P")
_LEAST_STEPS = 32
_SHUFFLE = 2**31 - 1  # Training folds the same key with the number of each step.


class Sources(NamedTuple):
    """[S, n, ...] rows, [S, n] class indices, and an [S, n] `mask` that is False on padding."""

    x: Any
    y: Any
    mask: Any


class Fit(NamedTuple):
    """A whole adaptation's result.

    Attributes:
        probabilities: [m, C] for the target's rows. They are NaN if any real input was not finite.
        weights: [S] each source's share.
        params: The fitted `scaler` and network `variables`; for SMUDA, of each source.
        converged: Whether every solver met its tolerance, and float32 could hold every column.
    """

    probabilities: Array
    weights: Array
    params: Tree
    converged: Array


def stack_sources(sources: Sequence[tuple[ArrayLike, ArrayLike]]) -> Sources:
    """Pads pairs of rows and class indices to one length, and stacks them."""
    pairs = [(np.asarray(x, np.float32), np.asarray(y)) for x, y in sources]
    if not pairs or any(
        x.shape[1:] != pairs[0][0].shape[1:] or y.shape != x.shape[:1] or not len(x)
        for x, y in pairs
    ):
        raise InputError("Each source needs rows of one shape, and a label for each row.")
    if any(y.dtype.kind not in "iub" or y.min() < 0 or not np.isfinite(x).all() for x, y in pairs):
        raise InputError("Rows must be finite numbers, and labels must be class indices from 0.")
    for (given, _), (x, _) in zip(sources, pairs, strict=True):
        if np.any((np.ptp(x, axis=0) == 0) & (np.ptp(np.asarray(given, float), axis=0) > 0)):
            warnings.warn("float32 flattens a column. Subtract its origin first.", stacklevel=2)
    rows = max(len(x) for x, _ in pairs)
    parts = [(x, y.astype(np.int32), np.ones(len(y), bool)) for x, y in pairs]
    return Sources(
        *(np.stack([pad_rows(a, rows) for a in arrays]) for arrays in zip(*parts, strict=True))
    )


def traced_config(config: ConfigLike, fixed: Mapping[str, Sequence[Any]]) -> Any:
    """Returns the settings by section, with any arrays among them left as they are.

    `fixed` has the values that some keys are limited to on the device.
    """
    given = dict(flatten(config)) if isinstance(config, Mapping) else {}
    arrays = {key: value for key, value in given.items() if isinstance(value, jax.Array)}
    known = {
        k: SETTINGS[k].default if k in arrays and k in SETTINGS else v for k, v in given.items()
    }
    values = dict(flatten(load_config(known or config).to_dict()))
    for key, value in arrays.items():
        if not isinstance(np.ravel(values[key]).tolist()[0] if np.size(values[key]) else 0, float):
            raise InputError(f"{key} sets a size or a choice, so it cannot be traced.")
        values[key] = (value,) if isinstance(values[key], tuple) else value
    for key, allowed in fixed.items():
        if key in arrays or values[key] not in allowed:
            raise InputError(f"On the device, {key} must be {' or '.join(map(str, allowed))}.")
    sections: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        sections.setdefault(key.rpartition(".")[0], {})[key.rpartition(".")[2]] = value
    return SimpleNamespace(
        **sections.pop(""), **{k: SimpleNamespace(**v) for k, v in sections.items()}
    )


def flat_inputs(
    sources: Sources, x: ArrayLike, mask: ArrayLike | None, classes: int
) -> tuple[Sources, Array, Array, Array]:
    """Returns flat rows with zeros for padding, the target's mask, and whether all is valid."""
    flat = Sources(*map(jnp.asarray, sources))
    x = jnp.asarray(x, jnp.float32)
    mask = jnp.ones(len(x), bool) if mask is None else jnp.asarray(mask, bool)
    chex.assert_equal_shape_prefix(list(flat), 2)
    chex.assert_shape(x, (len(mask), *flat.x.shape[2:]))
    flat = flat._replace(x=flat.x.reshape(*flat.y.shape, -1).astype(x.dtype))
    x = x.reshape(len(x), -1)
    sound = jnp.isfinite(flat.x).all(axis=2) & (flat.y >= 0) & (flat.y < classes)
    valid = jnp.all(sound | ~flat.mask) & jnp.all(jnp.isfinite(x).all(axis=1) | ~mask)
    valid &= flat.mask.any(axis=1).all() & mask.any()
    flat = flat._replace(x=jnp.where(flat.mask[..., None], flat.x, 0))
    return flat, jnp.where(mask[:, None], x, 0), mask, valid


def resolved(sources: Sources, x: Array, mask: Array) -> Array:
    """Says if float32 tells the rows apart in each column. It cannot, far from the origin."""

    def in_domain(x: Array, mask: Array) -> Array:
        low = jnp.min(x, axis=0, where=mask[:, None], initial=jnp.inf)
        high = jnp.max(x, axis=0, where=mask[:, None], initial=-jnp.inf)
        step = jnp.spacing(jnp.maximum(abs(low), abs(high)))
        return jnp.where(high > low, high - low > _LEAST_STEPS * step, step <= 1).all()

    return jax.vmap(in_domain)(sources.x, sources.mask).all() & in_domain(x, mask)


def real_first(key: Array, mask: Array) -> Array:
    """Returns the real rows in a random order, and then the same again in place of padding."""
    ranks = jax.random.uniform(jax.random.fold_in(key, _SHUFFLE), mask.shape)
    order = jnp.argsort(jnp.where(mask, ranks, 2))
    return order[jnp.arange(len(mask)) % jnp.maximum(mask.sum(), 1)]


def in_full_precision(function: Callable[P, Fit]) -> Callable[P, Fit]:
    """Only the networks' training follows `compute.matmul`."""

    @functools.wraps(function)
    def wrapped(*arguments: P.args, **options: P.kwargs) -> Fit:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **options)

    return wrapped
