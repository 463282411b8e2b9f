"""Tells slips and codes, such as 999999, from large values that are real."""

import math

import numpy as np

from msda_jax.core.arrays import BLOCK_CELLS
from msda_jax.core.release import Release

_CODE_SHARE = 0.05
_OUTLIER_GAP = 50
_OUTLIER_GAP_IF_SPARSE = 2000


def outlier_limits(x: np.ndarray, release: Release) -> np.ndarray:
    """Returns how far from its column's median a value must lie to be a slip or a code.

    That is many times as far as any ordinary value. Far values that several rows hold are ordinary
    too, unless they repeat one code, such as 999999.
    """
    limits = np.full(x.shape[1], np.inf)
    count = math.ceil(_CODE_SHARE * len(x)) + release.least
    step = BLOCK_CELLS // 8 // len(x) + 1
    for start in range(0, x.shape[1] if len(x) >= max(2 * count, 20) else 0, step):
        block = x[:, start : start + step].astype(float)
        distance = np.nan_to_num(abs(block - release.quantiles(block, [0.5])))
        top = np.sort(np.partition(distance, -count - 1, axis=0)[-count - 1 :], axis=0)
        usual = np.count_nonzero(distance, axis=0) > len(x) / 2
        factor = np.where(usual, _OUTLIER_GAP, _OUTLIER_GAP_IF_SPARSE)
        higher = np.vstack([top[1:], top[-1] + np.inf])
        kinds_above = np.cumsum((higher > top)[::-1], axis=0)[::-1] - 1
        # In a mostly constant column, the gap must lie above several ordinary values.
        ordinary = np.cumsum(top > 0, axis=0) >= np.where(usual, 1, 3)
        below_gap = ordinary & (higher > top * factor) & (kinds_above < release.least)
        # The limit rests on several ordinary values, and on none of the largest.
        last = np.argmax(below_gap, axis=0)[None]
        end = np.minimum(last, count + 1 - release.least)
        window = np.take_along_axis(top, np.maximum(end - np.arange(release.least)[:, None], 0), 0)
        limit = window.mean(axis=0) * factor
        limits[start : start + step] = np.where(below_gap.any(axis=0) & (limit > 0), limit, np.inf)
    return limits


NINES = [10**digits - 1 for digits in range(2, 10)]


def label_codes(values: np.ndarray) -> np.ndarray:
    """Says which labels, such as -9999, are far beyond all the others and so may stand for none."""
    if np.isnan(values).all():
        return np.zeros(len(values), bool)
    distance = abs(values - np.nanmedian(values))
    nines = np.isin(abs(values), NINES)
    beyond = nines & (distance > 2 * np.nanmax(distance, where=~nines, initial=0))
    return beyond | (distance > outlier_limits(values[:, None], Release())[0])
