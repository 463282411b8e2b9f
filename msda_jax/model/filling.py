"""Fills a domain's missing cells from its own other columns.

A constant, or a flag for the gap, would tell a model which site a row is from.
"""

import dataclasses
from collections import Counter

import numpy as np

from msda_jax.core.arrays import BLOCK_CELLS
from msda_jax.core.columns import Schema
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.records import stored
from msda_jax.core.release import Release
from msda_jax.data.domain import Domain
from msda_jax.model.outliers import outlier_limits
from msda_jax.model.parts import Part

_FIT_ROWS = 4096
_MOST_RANK = 32
_WIDE = 512  # Above this, a domain with no gaps is not worth a decomposition.
_FIT_ROUNDS = 3
FILL_STEPS = 12
FARTHEST = 3.0  # In asinh units; about ten standard deviations.


@stored("Imputer", "centre spread offset left right limit")
@dataclasses.dataclass(frozen=True, eq=False)
class Imputer(Part):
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
        missing = self.missing(x)
        if not len(rows := np.flatnonzero(missing.any(axis=1))):
            return x
        x = x.astype(np.promote_types(x.dtype, np.float32))
        for block in np.array_split(rows, len(rows) * x.shape[1] // BLOCK_CELLS + 1):
            z = self.completed(self.scaled(x[block]), missing[block]) + self.offset
            guess = np.sinh(z.clip(-FARTHEST, FARTHEST)) * self.spread + self.centre
            x[block] = np.where(missing[block], guess, x[block])
        return x

    def missing(self, x: np.ndarray) -> np.ndarray:
        missing = np.isnan(x)
        for j in np.flatnonzero(np.isfinite(self.limit)):
            missing[:, j] |= abs(x[:, j] - self.centre[j]) > self.limit[j]
        return missing

    def scaled(self, x: np.ndarray) -> np.ndarray:
        return (
            np.arcsinh((x - self.centre) / np.where(self.spread > 0, self.spread, np.inf))
            - self.offset
        )

    def completed(self, z: np.ndarray, missing: np.ndarray) -> np.ndarray:
        z = np.where(missing, 0.0, z)
        for _ in range(FILL_STEPS):
            z = np.where(missing, z @ self.left @ self.right, z)
        return z


def constant_imputer(centre: np.ndarray) -> Imputer:
    zeros = np.zeros(len(centre))
    none = np.zeros((len(centre), 0))
    return Imputer(centre, zeros, zeros, none, none.T, zeros + np.inf)


def fit_imputer(
    x: np.ndarray,
    typical: np.ndarray,
    release: Release = Release(),
    reach: np.ndarray | float = 0.0,
) -> Imputer:
    """A column with no value at all is filled from `typical`.

    No value within `reach` of its column's centre is an outlier.
    """
    from sklearn.utils.extmath import randomized_svd  # Slow to import; predicting needs none.

    sample = release.rows(x[release.picks(len(x), _FIT_ROWS)]).astype(float)
    (centre,) = release.quantiles(sample, [0.5])
    empty = np.isnan(centre)
    sample[:, empty] = centre[empty] = typical[empty]
    imputer = constant_imputer(centre)
    if np.isfinite(reach).any():
        imputer = dataclasses.replace(imputer, limit=np.maximum(outlier_limits(x, release), reach))
    missing = imputer.missing(sample)
    sample[missing] = np.nan
    imputer = dataclasses.replace(imputer, spread=np.nanstd(sample - centre, axis=0))
    imputer = dataclasses.replace(imputer, offset=np.nanmean(imputer.scaled(sample), axis=0))
    rank = release.rank(sample.shape, min(_MOST_RANK, x.shape[1] // 2))
    if not rank or (x.shape[1] > _WIDE and not missing.any()):
        return imputer
    scaled = imputer.scaled(sample)
    for _ in range(_FIT_ROUNDS if missing.any() else 1):
        z = imputer.completed(scaled, missing)
        _, singular, right = randomized_svd(z, rank, random_state=0)
        noise = (np.sum(z**2) - np.sum(singular**2)) / (x.shape[1] - rank)
        signal = np.maximum(1 - noise / (singular**2 + 1e-12), 0)
        imputer = dataclasses.replace(imputer, left=right.T * signal, right=right)
    return imputer


def outlier_notices(
    domain: Domain, schema: Schema, x: np.ndarray, imputer: Imputer, slots: np.ndarray
) -> list[Notice]:
    if not np.isfinite(imputer.limit).any():
        return []
    if not len(cells := np.argwhere(imputer.missing(x) & ~np.isnan(x))):
        return []
    row, slot = cells[0]
    name = schema.names[np.searchsorted(schema.starts, slots[slot], side="right") - 1]
    first = f"The first is at {domain.place(row)}, column {name!r}: {x[row, slot]:g}."
    return [Cause.OUTLIERS(origin=domain.origin, column=name, count=len(cells), private=first)]


def missing_counts(schema: Schema, x: np.ndarray, slots: np.ndarray) -> Counter[str]:
    """Counts missing cells by column, where `x` holds the encoded columns `slots`."""
    missing = np.isnan(x).sum(axis=0)
    owners = np.searchsorted(schema.starts, slots, side="right") - 1
    names = schema.names
    return Counter({names[j]: int(n) for j, n in zip(owners, missing, strict=True) if n})
