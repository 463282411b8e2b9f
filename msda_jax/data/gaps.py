"""Fills a domain's missing cells from its own other columns.

A constant, or a flag for the gap, would tell a model which site a row is from.
"""

import dataclasses
import math
from collections import Counter

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.columns import Schema
from msda_jax.core.records import stored
from msda_jax.data.domain import Domain

_FIT_ROWS = 4096
_MOST_RANK = 32
_WIDE = 512  # Above this, a domain with no gaps is not worth a decomposition.
_FIT_ROUNDS = 3
FILL_STEPS = 12
FARTHEST = 3.0  # In asinh units; about ten standard deviations.
_WILD_SHARE, _WILD_GAP, _WILD_GAP_IF_SPARSE = 0.05, 50, 2000
_BLOCK_CELLS = 2**22


@stored("Imputer", "centre spread offset left right limit", version=2)
@dataclasses.dataclass(frozen=True, eq=False)
class Imputer:
    """Conditional means under a low-rank Gaussian (probabilistic PCA) of the scaled columns.

    Attributes:
        left, right: [d, r] and [r, d]; their product denoises a scaled row.
        limit: [d] how far from the centre a value may lie before it counts as missing.
    """

    centre: np.ndarray
    spread: np.ndarray
    offset: np.ndarray
    left: np.ndarray
    right: np.ndarray
    limit: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        gaps = self.gaps(x)
        if not len(rows := np.flatnonzero(gaps.any(axis=1))):
            return x
        x = x.astype(np.promote_types(x.dtype, np.float32))
        for block in np.array_split(rows, len(rows) * x.shape[1] // _BLOCK_CELLS + 1):
            z = self.completed(self.scaled(x[block]), gaps[block]) + self.offset
            guess = np.sinh(z.clip(-FARTHEST, FARTHEST)) * self.spread + self.centre
            x[block] = np.where(gaps[block], guess, x[block])
        return x

    def gaps(self, x: np.ndarray) -> np.ndarray:
        gaps = np.isnan(x)
        for j in np.flatnonzero(np.isfinite(self.limit)):
            gaps[:, j] |= abs(x[:, j] - self.centre[j]) > self.limit[j]
        return gaps

    def scaled(self, x: np.ndarray) -> np.ndarray:
        return (
            np.arcsinh((x - self.centre) / np.where(self.spread > 0, self.spread, np.inf))
            - self.offset
        )

    def completed(self, z: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        z = np.where(gaps, 0.0, z)
        for _ in range(FILL_STEPS):
            z = np.where(gaps, z @ self.left @ self.right, z)
        return z


def constant_imputer(centre: np.ndarray) -> Imputer:
    zeros, none = np.zeros(len(centre)), np.zeros((len(centre), 0))
    return Imputer(centre, zeros, zeros, none, none.T, zeros + np.inf)


def fit_imputer(x: np.ndarray, typical: np.ndarray, *, find_wild: bool = True) -> Imputer:
    """A column with no value at all is filled from `typical`."""
    from sklearn.utils.extmath import randomized_svd  # Slow to import; predicting needs none.

    sample = x[sample_rows(len(x), _FIT_ROWS)].astype(float)
    sample = np.where(np.isnan(sample).all(axis=0), typical, sample)
    centre = np.nanmedian(sample, axis=0) if np.isnan(sample).any() else np.median(sample, axis=0)
    imputer = constant_imputer(centre)
    if find_wild:
        imputer = dataclasses.replace(imputer, limit=_wild_limits(x, centre))
    gaps = imputer.gaps(sample)
    sample[gaps] = np.nan
    imputer = dataclasses.replace(imputer, spread=np.nanstd(sample - centre, axis=0))
    imputer = dataclasses.replace(imputer, offset=np.nanmean(imputer.scaled(sample), axis=0))
    rank = min(_MOST_RANK, x.shape[1] // 2, len(sample) // 5)
    if not rank or (x.shape[1] > _WIDE and not gaps.any()):
        return imputer
    scaled = imputer.scaled(sample)
    for _ in range(_FIT_ROUNDS if gaps.any() else 1):
        z = imputer.completed(scaled, gaps)
        _, singular, right = randomized_svd(z, rank, random_state=0)
        noise = (np.sum(z**2) - np.sum(singular**2)) / (x.shape[1] - rank)
        signal = np.maximum(1 - noise / (singular**2 + 1e-12), 0)
        imputer = dataclasses.replace(imputer, left=right.T * signal, right=right)
    return imputer


def _wild_limits(x: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Finds values such as 999999, which a wide gap parts from all the rest of their column."""
    limits, count = np.full(len(centre), np.inf), math.ceil(_WILD_SHARE * len(x))
    for start in range(0, len(centre) if len(x) >= 10 else 0, step := _BLOCK_CELLS // len(x) + 1):
        own = slice(start, start + step)
        distance = np.nan_to_num(abs(x[:, own] - centre[own]))
        top = np.sort(np.partition(distance, -count - 1, axis=0)[-count - 1 :], axis=0)
        usual = np.count_nonzero(distance, axis=0) > len(x) / 2
        bound = top[:-1] * np.where(usual, _WILD_GAP, _WILD_GAP_IF_SPARSE)
        # In a mostly constant column, the gap must lie above several ordinary values.
        wide = (top[1:] > bound) & (np.cumsum(top[:-1] > 0, axis=0) >= np.where(usual, 1, 3))
        limits[own] = np.where(wide, bound, np.inf).min(axis=0)
    return limits


def wild_cell_notes(
    domain: Domain, schema: Schema, x: np.ndarray, imputer: Imputer, slots: np.ndarray
) -> list[str]:
    if not np.isfinite(imputer.limit).any() or not len(
        wild := np.argwhere(imputer.gaps(x) & ~np.isnan(x))
    ):
        return []
    (row, slot), others = wild[0], len(wild) - 1
    name = schema.names[np.searchsorted(schema.starts, slots[slot], side="right") - 1]
    return [
        f"{domain.place(row)}, column {name!r}: {x[row, slot]:g} lies far beyond the rest of its "
        "column, so it counts as missing" + f", as do {others} other cells" * bool(others) + "."
    ]


def gap_counts(schema: Schema, x: np.ndarray, slots: np.ndarray) -> Counter[str]:
    """Counts missing cells by column, where `x` holds the encoded columns `slots`."""
    gaps, owners = np.isnan(x).sum(axis=0), np.searchsorted(schema.starts, slots, side="right") - 1
    names = schema.names
    return Counter({names[j]: int(n) for j, n in zip(owners, gaps, strict=True) if n})
