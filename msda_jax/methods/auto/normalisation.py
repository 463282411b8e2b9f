"""Ways into one space for all domains. In all but the first two, each normalises itself."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from msda_jax.core.arrays import sample_rows
from msda_jax.core.problem import SAMPLE_ROWS, Target
from msda_jax.core.release import Release
from msda_jax.model.parts import Batch, Part
from msda_jax.model.scaling import Projection, RankSteps, Scaler, fit_scaler

COMMON = ("plain", "shared")
NORMALISATIONS = (*COMMON, "centred", "own", "ranks")
LINEAR = ("plain", "centred")  # Without asinh, a linear law stays linear.
_DIRECTIONS = 256
_BASIS_ROWS = 3000
_STEPS = 64


@dataclasses.dataclass(frozen=True, eq=False)
class Space:
    """A kind of normalisation, with what all domains have in common in it.

    Kernels and trees see wide rows through its `projection`.
    """

    kind: str
    common: Scaler
    release: Release
    projection: tuple[Projection, ...] = ()

    def normalisation(self, x: np.ndarray) -> tuple[Part, ...]:
        """Fits the parts that bring the domain whose rows are `x` into this space."""
        common, picked = self.common, self.common.picked(x)
        if self.kind in COMMON:
            return (common,)
        if self.kind == "centred":
            centre = fit_scaler(picked, "none", self.release).centre
            centred = dataclasses.replace(common, centre=centre, offset=0 * common.offset)
            return (centred,)
        scaler = dataclasses.replace(
            fit_scaler(picked, "robust", self.release), columns=common.columns
        )
        # A column that is constant but for a few rows has no spread of its own to give.
        factor = np.where(scaler.factor > 0, scaler.factor, common.factor)
        scaler = dataclasses.replace(scaler, factor=factor)
        if self.kind == "own":
            return (scaler,)
        return scaler, rank_steps(scaler(self.release.sample(x, SAMPLE_ROWS)), self.release)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return Batch(Target("", x)).through(*self.normalisation(x), *self.projection)


def pooled_sample(domains: Sequence[np.ndarray]) -> np.ndarray:
    each, wide = _BASIS_ROWS // len(domains) + 1, domains[0].shape[1] > _DIRECTIONS
    return np.vstack([x[:: len(x) // each + 1] for x in domains] if wide else domains)


def fit_space(kind: str, pooled: np.ndarray, columns: np.ndarray | None, release: Release) -> Space:
    """Fits to rows of all the sources, in `columns`."""
    pooled = pooled if columns is None else pooled[:, columns]
    common = fit_scaler(pooled, "standard" if kind in LINEAR else "robust", release)
    return Space(kind, dataclasses.replace(common, columns=columns), release)


def with_projection(space: Space, domains: Sequence[np.ndarray]) -> Space:
    """Adds the leading directions of normalised rows, if those are wide."""
    from sklearn.utils.extmath import randomized_svd

    if domains[0].shape[1] <= _DIRECTIONS:
        return space
    sample = np.vstack([z[sample_rows(len(z), _BASIS_ROWS // len(domains) + 1)] for z in domains])
    rank = max(space.release.rank(sample.shape, _DIRECTIONS), 1)
    basis = randomized_svd(sample, rank, n_iter=2, random_state=0)[2].T
    return dataclasses.replace(space, projection=(Projection(np.ascontiguousarray(basis)),))


def rank_steps(z: np.ndarray, release: Release, shape: Any = ndtri) -> RankSteps:
    """Maps each column's ranks to a `shape`, in steps that each hold several rows."""
    count, ordered = len(z), np.sort(np.nan_to_num(release.censored(z)).T, axis=1)
    steps, least = int(np.clip(count // release.least, 1, _STEPS)), release.least
    cuts, levels = np.full((steps - 1, z.shape[1]), np.inf, "f"), np.zeros((steps, z.shape[1]), "f")
    for j, column in enumerate(ordered):
        edges = np.r_[0, np.flatnonzero(np.diff(column) > 1e-4) + 1, count]
        middles = (edges[:-1] + edges[1:]) * steps // (2 * count)
        edges = edges[np.r_[True, np.diff(middles) > 0, True]]
        normal = shape((edges[:-1] + edges[1:]) / (2 * count))
        levels[: len(normal), j] = normal - normal @ np.diff(edges) / count
        # A cut is a mean of the rows around it, so it is no cell and rounding moves no row.
        around = (edges[1:-1, None] + np.arange(-(least // 2 + 1), least // 2 + 1)).clip(
            0, count - 1
        )
        cuts[: len(normal) - 1, j] = column[around] @ _cut_weights(around.shape[1])
    return RankSteps(cuts, levels)


def _cut_weights(count: int) -> np.ndarray:
    weights = np.hanning(count + 2)[1:-1]
    return weights / weights.sum()
