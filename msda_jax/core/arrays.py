"""Picking, padding and grouping rows."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

Tree = Any

BLOCK_CELLS = 2**22  # How many to work on at once.
_SMALLEST_BUCKET = 256


def bucket(rows: int, steps_per_doubling: int = 1) -> int:
    """Rounds a row count up to one of a few sizes, so that new data seldom recompiles."""
    if rows <= _SMALLEST_BUCKET:
        return _SMALLEST_BUCKET
    # Coarse steps would waste too much memory on large domains.
    steps = max(steps_per_doubling, 8) if rows > 2**14 else steps_per_doubling
    step = 2 ** ((rows - 1).bit_length() - 1) // steps
    return math.ceil(rows / step) * step


def pad_rows(array: np.ndarray, rows: int) -> np.ndarray:
    padded = np.zeros((rows, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def group(keys: Sequence[Hashable]) -> list[list[int]]:
    """Returns the positions of equal keys."""
    groups = defaultdict(list)
    for position, key in enumerate(keys):
        groups[key].append(position)
    return list(groups.values())


def sample_rows(count: int, limit: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:limit])


def shuffled(key: np.ndarray, count: int) -> np.ndarray:
    return np.random.default_rng(key).permutation(count)


def positions(names: Sequence[str], among: Sequence[str]) -> np.ndarray:
    place = {name: i for i, name in enumerate(among)}
    return np.array([place[name] for name in names], np.int32)


def widened(p: np.ndarray, known: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Spreads [n, known] probabilities over a wider list of classes, with zero on the others."""
    wide = np.zeros((len(p), len(classes)), np.float32)
    wide[:, positions(known, classes)] = p
    return wide


def one_hot(y: np.ndarray, classes: int) -> np.ndarray:
    """With no classes, values become one column."""
    return (y[:, None] == np.arange(classes)).astype(float) if classes else y[:, None]


def by_weight(weights: np.ndarray | None, count: int) -> np.ndarray:
    """Returns `count` rows, each as often as its weight calls for. With no weights, all rows."""
    if weights is None:
        return np.arange(count)
    return np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) / count * weights.sum())


def split_groups(key: np.ndarray, groups: np.ndarray, share: float) -> list[np.ndarray]:
    """Shuffles rows into two parts, the first with a `share` of the groups. None is in both."""
    order = shuffled(key, len(groups))
    seen = groups[order][np.sort(np.unique(groups[order], return_index=True)[1])]
    first = np.isin(groups[order], seen[: int(share * len(seen))])
    return [order[first], order[~first]]


def namespace(*arrays: Any) -> Any:
    """Returns jax.numpy if any of the arrays is JAX's, and otherwise NumPy."""
    spaces = (a.__array_namespace__() for a in arrays if hasattr(a, "__array_namespace__"))
    return next((space for space in spaces if space is not np), np)


def real_rows(mask: Any) -> Any:
    """Returns the `where` of a reduction down [n, d] rows. With no mask, all rows are real."""
    return True if mask is None else mask[:, None]


def regrouped(flat: Iterable[Any], like: Iterable[Sequence[Any]]) -> list[list[Any]]:
    """Undoes the flattening of lists, whose lengths are those in `like`."""
    items = iter(flat)
    return [[next(items) for _ in part] for part in like]
