"""Ways into one space for all domains. In all but the first two, each normalises itself."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from msda_jax.core.arrays import sample_rows
from msda_jax.core.problem import Target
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
    """A kind of normalisation, with what all domains have in common in it."""

    kind: str
    common: Scaler
    projection: tuple[Projection, ...] = ()

    def normalisation(self, x: np.ndarray) -> tuple[Part, ...]:
        """Fits the parts that bring the domain whose rows are `x` into this space."""
        common, picked = self.common, self.common.picked(x)
        if self.kind in COMMON:
            return common, *self.projection
        if self.kind == "centred":
            centre = picked.mean(axis=0, dtype=float)
            centred = dataclasses.replace(common, centre=centre, offset=0 * common.offset)
            return centred, *self.projection
        scaler = dataclasses.replace(fit_scaler(picked, "robust"), columns=common.columns)
        if self.kind == "own":
            return scaler, *self.projection
        return scaler, RankSteps(*_normal_steps(scaler(x))), *self.projection

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return Batch(Target("", x)).through(*self.normalisation(x))


def fit_space(
    kind: str, domains: Sequence[np.ndarray], columns: np.ndarray | None
) -> tuple[Space, list[np.ndarray]]:
    """Returns the space of the sources' rows in `columns`, and those rows in it."""
    from sklearn.utils.extmath import randomized_svd

    each = _BASIS_ROWS // len(domains) + 1
    pooled = np.vstack(
        [x[:: len(x) // each + 1] for x in domains] if len(domains[0].T) > _DIRECTIONS else domains
    )
    pooled = pooled if columns is None else pooled[:, columns]
    common = fit_scaler(pooled, "standard" if kind in LINEAR else "robust")
    space = Space(kind, dataclasses.replace(common, columns=columns))
    rows = list(map(space, domains))
    if pooled.shape[1] <= _DIRECTIONS:
        return space, rows
    sample = np.vstack([z[sample_rows(len(z), each)] for z in rows])
    basis = randomized_svd(sample, min(_DIRECTIONS, len(sample)), n_iter=2, random_state=0)[2].T
    projection = Projection(np.ascontiguousarray(basis))
    return dataclasses.replace(space, projection=(projection,)), list(map(projection, rows))


def _normal_steps(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Maps each column's ranks to a normal. Cuts lie between values, so rounding moves no row."""
    count, ordered = len(z), np.sort(z.T, axis=1)
    cuts, levels = (
        np.full((_STEPS - 1, z.shape[1]), np.inf, "f"),
        np.zeros((_STEPS, z.shape[1]), "f"),
    )
    for j, column in enumerate(ordered):
        edges = np.r_[0, np.flatnonzero(np.diff(column) > 1e-4) + 1, count]
        steps = (edges[:-1] + edges[1:]) * _STEPS // (2 * count)
        edges = edges[np.r_[True, np.diff(steps) > 0, True]]
        normal = ndtri((edges[:-1] + edges[1:]) / (2 * count))
        levels[: len(normal), j] = normal - normal @ np.diff(edges) / count
        cuts[: len(normal) - 1, j] = (column[edges[1:-1] - 1] + column[edges[1:-1]]) / 2
    return cuts, levels
