"""Rows that two domains share because one was copied from the other."""

import math
from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import group
from msda_jax.core.problem import Source

_CLEAR = 4.0


def copied_rows(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Says which rows of `keys` are also among `others`, if more are than chance would give.

    Rows of a few codes repeat by chance, and as often within a domain as between two.
    """
    shared = np.isin(keys, others)
    if not shared.any():
        return shared
    counts, theirs = (np.unique(own, return_counts=True)[1] for own in (keys, others))
    # A stranger meets one of the others about as often as they meet each other (Good-Turing).
    chance = max(1 - np.sum(own == 1) / own.sum() for own in (counts, theirs))
    if chance > 0.5:  # Then only a copy has each row exactly as often.
        return shared & np.array_equal(np.sort(keys), np.sort(others))
    expected = chance * len(keys)
    return shared & bool(shared.sum() > expected + _CLEAR * math.sqrt(expected))


def kin(sources: Sequence[Source]) -> list[list[int]]:
    """Groups the sources that share rows, which must stay on one side of any split."""
    family, seen = list(range(len(sources))), np.zeros(0, np.uint64)
    for i, source in enumerate(sources):
        if source.keys is None:
            continue
        for j in range(i if np.isin(source.keys, seen).any() else 0):
            if (other := sources[j].keys) is not None and copied_rows(source.keys, other).any():
                family = [family[j] if own == family[i] else own for own in family]
        seen = np.union1d(seen, source.keys)
    return group(family)
