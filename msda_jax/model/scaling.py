"""Preprocessing that makes results independent of each column's unit and origin."""

import dataclasses

import numpy as np

from msda_jax.core.architecture import Encoder
from msda_jax.core.records import stored
from msda_jax.core.release import Release
from msda_jax.model.parts import Part

_FIT_ROWS = 16384
_BLOCK_ROWS = 4096


@stored("Scaler", "centre factor offset gain kind", optional="columns")
@dataclasses.dataclass(frozen=True, eq=False)
class Scaler(Part):
    """Computes (f((x - centre) * factor) - offset) * gain, where f is asinh if `kind` is robust.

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
        scaled = np.empty((len(rows), len(self.centre)), np.float32)
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = scaled[start : start + _BLOCK_ROWS]
            wide = (self.picked(x[rows[start : start + _BLOCK_ROWS]]) - self.centre) * self.factor
            np.clip(wide, -1e15, 1e15, out=block)  # Squares must stay finite in float32.
            if self.kind == "robust":
                np.arcsinh(block, out=block)
            block -= self.offset
            block *= self.gain
        return scaled

    def picked(self, x: np.ndarray) -> np.ndarray:
        return x if self.columns is None else x[:, self.columns]

    def identity(self) -> "Scaler":
        """Returns the scaler for rows that are scaled already."""
        zeros = np.zeros_like(self.offset)
        return Scaler(zeros, zeros + 1, zeros, 1.0, "none")

    def reordered(self, columns: np.ndarray) -> "Scaler":
        parts = (self.centre[columns], self.factor[columns], self.offset[columns])
        return Scaler(*parts, self.gain, self.kind)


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
    zeros = np.zeros(x.shape[1], np.float32)
    if encoder and encoder.unscaled:
        return Scaler(zeros, zeros + 1, zeros, 1.0, "none")
    if len(x) < release.least:
        return Scaler(zeros, zeros, zeros, 1.0, scaling)
    sample = release.sample(x, _FIT_ROWS)
    sample = sample.astype(np.promote_types(sample.dtype, np.float32), copy=False)
    if scaling == "none":
        return Scaler(sample.mean(axis=0, dtype=float), np.ones(x.shape[1]), zeros, 1.0, scaling)
    (centre,) = release.quantiles(sample, [0.5])
    sample = sample if weighted is None else weighted[release.picks(len(weighted), _FIT_ROWS)]
    spread = (sample - centre).std(axis=0)
    varies = spread > 1e-13 * np.abs(centre)
    factor = varies / np.where(varies, spread, 1.0)
    scaler = Scaler(centre, factor, zeros, 1.0, scaling)
    scaled = scaler(sample)
    gain = 1 / (float(np.sqrt(scaled.var(axis=0).mean())) or 1.0)
    return dataclasses.replace(scaler, offset=scaled.mean(axis=0), gain=gain)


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
        found = np.empty_like(z)
        for j in range(z.shape[1]):
            found[:, j] = self.levels[np.searchsorted(self.cuts[:, j], z[:, j]), j]
        return found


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
