"""Rows that two domains share because one was copied from the other."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import group
from msda_jax.core.problem import Source, truth_of
from msda_jax.evaluate.metrics import CLEAR


def copied_rows(source: Source, keys: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Says which of a source's rows are also among `keys`, if more are than chance would give.

    Rows of a few codes repeat by chance, and as often within a domain as between two.
    """
    if source.keys is None or not (shared := np.isin(source.keys, keys)).any():
        return np.zeros(len(source.x), bool)
    # A stranger meets one of the others about as often as they meet each other (Good-Turing).
    repeats = (
        1 - np.sum(_tally(hashes, None) == 1) / len(hashes) for hashes in (source.keys, keys)
    )
    if (chance := max(source.recurrence, *repeats)) > 0.5:
        # Then only a copy has each row exactly as often, unless all are on one full grid.
        ours = _tally(source.keys, source.weights)
        theirs = _tally(keys, weights)
        return shared & (shared.all() and np.array_equal(ours, theirs) and np.ptp(ours) > 0)
    expected = chance * len(shared)
    return shared & bool(shared.sum() > expected + CLEAR * math.sqrt(expected))


def _tally(keys: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return np.bincount(np.unique(keys, return_inverse=True)[1], weights)


def kin(sources: Sequence[Source]) -> list[list[int]]:
    """Groups the sources that share rows, which must stay on one side of any split."""
    from scipy.sparse.csgraph import connected_components  # Light commands need no SciPy.

    related = np.eye(len(sources), dtype=bool)
    seen = np.zeros(0, np.uint64)
    for i, source in enumerate(sources):
        if source.keys is None:
            continue
        if np.isin(source.keys, seen).any():
            related[i, :i] = [_are_copies(source, other) for other in sources[:i]]
        seen = np.union1d(seen, source.keys)
    _, families = connected_components(related, directed=False)
    return group(families.tolist())


def _are_copies(source: Source, other: Source) -> bool:
    """Fewer shared rows would move a fold's score by less than its own luck."""
    copies = 0 if other.keys is None else copied_rows(source, other.keys, other.weights).sum()
    return copies**2 > min(len(source.x), len(other.x))


def merged(sources: Sequence[Source], classes: tuple[str, ...]) -> Source:
    """Joins sources that share rows, and keeps each row once."""
    if len(sources) == 1:
        return sources[0]
    fresh = [sources[0]]
    for source in sources[1:]:
        seen = np.concatenate([np.asarray(part.keys) for part in fresh])
        fresh.append(source.subset(~np.isin(np.asarray(source.keys), seen)))
    truth = np.concatenate([truth_of(source, classes) for source in fresh])
    y, values = (truth, None) if classes else (np.concatenate([s.y for s in fresh]), truth)
    x = np.vstack([source.x for source in fresh])
    more: dict[str, Any] = dict.fromkeys(("keys", "groups", "weights", "home"))
    for name in ("groups", "weights"):
        if all(getattr(source, name) is not None for source in fresh):
            more[name] = np.concatenate([getattr(source, name) for source in fresh])
    return dataclasses.replace(sources[0], x=x, y=y, classes=classes, values=values, **more)
