"""Preprocessing that makes results independent of each column's unit and origin."""

import dataclasses

import numpy as np

from msda_jax.core.architecture import Encoder
from msda_jax.core.records import stored
from msda_jax.core.release import Release
from msda_jax.core.rows import Deferred
from msda_jax.model.parts import Part
from msda_jax.ops.scaling import Scaling, fit_scaling, scaled

_FIT_ROWS = 16384
_BLOCK_ROWS = 4096


@stored("Scaler", "centre factor offset gain kind", optional="columns")
@dataclasses.dataclass(frozen=True, eq=False)
class Scaler(Part):
    """A `Scaling` of one `kind`, as a part of a model.

    It runs on the host, where an origin far from zero can be removed in float64.
    If `columns` is given, it reads those columns of its input, in that order.
    """

    centre: np.ndarray
    factor: np.ndarray
    offset: np.ndarray
    gain: float
    kind: str
    columns: np.ndarray | None = None

    def __call__(self, x: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Returns the given rows of `x`, or all of them, scaled and in float32."""
        rows = np.arange(len(x)) if rows is None else rows
        z = np.empty((len(rows), len(self.centre)), np.float32)
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            z[block] = scaled(self.scaling, self.picked(x[rows[block]]), self.kind)
        return z

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.centre, self.factor, self.offset, self.gain)

    def deferred(self, x: np.ndarray, rows: np.ndarray) -> Deferred:
        """Scales those rows when they are needed."""
        return Deferred((len(rows), len(self.centre)), lambda: self(x, rows))

    def picked(self, x: np.ndarray) -> np.ndarray:
        return x if self.columns is None else x[:, self.columns]

    def identity(self) -> "Scaler":
        """Returns the scaler for rows that are scaled already."""
        return identity_scaler(len(self.offset))

    def reordered(self, columns: np.ndarray) -> "Scaler":
        parts = (self.centre[columns], self.factor[columns], self.offset[columns])
        return Scaler(*parts, self.gain, self.kind)


def identity_scaler(width: int, columns: np.ndarray | None = None) -> Scaler:
    zeros = np.zeros(width, np.float32)
    return Scaler(zeros, zeros + 1, zeros, 1.0, "none", columns)


def fit_scaler(
    x: np.ndarray,
    scaling: str,
    release: Release = Release(),
    encoder: Encoder | None = None,
    weighted: np.ndarray | None = None,
) -> Scaler:
    """Fits "robust", "standard" or "none" scaling, unless the `encoder` wants none at all.

    The rows have passed the gate. Constant columns become zero.

    Args:
        weighted: The rows repeated by their weights. They set all but the median, for which a
            row that was repeated would pass for several.
    """
    if encoder and encoder.unscaled:
        return identity_scaler(x.shape[1])
    if len(x) < release.least:
        zeros = np.zeros(x.shape[1], np.float32)
        return Scaler(zeros, zeros, zeros, 1.0, scaling)
    sample = release.sample(x, _FIT_ROWS)
    sample = sample.astype(np.promote_types(sample.dtype, np.float32), copy=False)
    centre = None
    if scaling != "none":
        (centre,) = release.quantiles(sample, [0.5])
        if weighted is not None:
            sample = weighted[release.picks(len(weighted), _FIT_ROWS)]
    fitted = fit_scaling(sample, scaling, centre=centre)
    return Scaler(fitted.centre, fitted.factor, fitted.offset, float(fitted.gain), scaling)


def label_scale(values: np.ndarray) -> tuple[float, float]:
    return float(values.mean()), float(values.std()) or 1.0


@stored("LabelScale", "centre spread")
@dataclasses.dataclass(frozen=True, eq=False)
class LabelScale(Part):
    """Brings a learner's values to the label's units."""

    centre: float
    spread: float

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return self.centre + self.spread * z.astype(float)


@stored("RankSteps", "cuts levels")
@dataclasses.dataclass(frozen=True, eq=False)
class RankSteps(Part):
    """Replaces each column by a step function of it, with [q, d] `cuts` and [q + 1, d] `levels`."""

    cuts: np.ndarray
    levels: np.ndarray

    def __call__(self, z: np.ndarray) -> np.ndarray:
        stepped = np.empty_like(z)
        for j in range(z.shape[1]):
            stepped[:, j] = self.levels[np.searchsorted(self.cuts[:, j], z[:, j]), j]
        return stepped


@stored("Projection", "basis")
@dataclasses.dataclass(frozen=True, eq=False)
class Projection(Part):
    """Keeps the [d, r] directions of `basis`."""

    basis: np.ndarray

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return z @ self.basis


def unit_rows(x: np.ndarray) -> np.ndarray:
    """Takes each cell's signed square root, and scales each row to a length of one at most."""
    roots = np.sign(x) * np.sqrt(abs(x))
    return roots / (np.linalg.norm(roots, axis=1, keepdims=True) + 1e-12)


@stored("UnitRows", "whole")
@dataclasses.dataclass(frozen=True, eq=False)
class UnitRows(Part):
    """Applies `unit_rows` to the columns that are marked in `whole`."""

    whole: np.ndarray

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return np.where(self.whole, unit_rows(z * self.whole), z)
