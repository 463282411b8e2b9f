"""Ways into one space for all domains: by the sources' common scaling, or each by its own."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from msda_jax.core.problem import SAMPLE_ROWS
from msda_jax.core.release import Release
from msda_jax.model.scaling import Projection, Scaler, fit_scaler

# Without the asinh of robust scaling, a linear law stays linear.
SCALINGS = {"plain": "standard", "shared": "robust", "centred": "standard", "own": "robust"}
_DIRECTIONS = 256


@dataclasses.dataclass(frozen=True, eq=False)
class Space:
    """A kind of normalisation. Kernels and trees see wide rows through its `projection`."""

    kind: str
    common: Scaler
    release: Release
    projection: tuple[Projection, ...] = ()

    def normalisation(self, x: np.ndarray) -> Scaler:
        """Returns the scaler that brings the domain whose rows are `x` into this space."""
        common = self.common
        picked = self.common.picked(x)
        if self.kind == "centred":
            centre = fit_scaler(picked, "none", self.release).centre
            return dataclasses.replace(common, centre=centre, offset=0 * common.offset)
        if self.kind == "own":
            itself = fit_scaler(picked, "robust", self.release)
            # A column that is constant but for a few rows has no spread of its own to give.
            factor = np.where(itself.factor > 0, itself.factor, common.factor)
            return dataclasses.replace(itself, factor=factor, columns=common.columns)
        return common

    def narrowed(self, z: np.ndarray) -> np.ndarray:
        return self.projection[0](z) if self.projection else z


def pooled_sample(domains: Sequence[np.ndarray], release: Release) -> np.ndarray:
    each = SAMPLE_ROWS // len(domains) + 1
    wide = domains[0].shape[1] > _DIRECTIONS
    return np.vstack([release.sample(x, each) for x in domains] if wide else domains)


def fit_space(
    kind: str, pooled: np.ndarray, weighted: Any, columns: np.ndarray | None, release: Release
) -> Space:
    """Fits to rows of all the sources, in `columns`. `weighted` is as for `fit_scaler`."""
    if columns is not None:
        pooled = pooled[:, columns]
        weighted = None if weighted is None else weighted[:, columns]
    common = fit_scaler(pooled, SCALINGS[kind], release, weighted=weighted)
    return Space(kind, dataclasses.replace(common, columns=columns), release)


def with_projection(space: Space, domains: Sequence[np.ndarray]) -> Space:
    """Adds the leading directions of normalised rows, if those are wide."""
    from sklearn.utils.extmath import randomized_svd

    if domains[0].shape[1] <= _DIRECTIONS:
        return space
    sample = pooled_sample(domains, space.release)
    rank = max(space.release.rank(sample.shape, _DIRECTIONS), 1)
    basis = randomized_svd(sample, rank, n_iter=2, random_state=0)[2].T
    return dataclasses.replace(space, projection=(Projection(np.ascontiguousarray(basis)),))
