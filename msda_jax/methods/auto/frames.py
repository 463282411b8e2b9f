"""The spaces in which domains are compared. In all but the first two, each fits its own frame."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from msda_jax.core.arrays import sample_rows
from msda_jax.nn.pooled import Frame
from msda_jax.nn.scaler import Scaler, fit_scaler

SHARED_FRAMES = ("plain", "shared")
FRAMES = (*SHARED_FRAMES, "centred", "own", "ranks")
LINEAR_FRAMES = ("plain", "centred")  # Without asinh, a linear law stays linear.
_DIRECTIONS = 256
_BASIS_ROWS = 3000
_STEPS = 64


@dataclasses.dataclass(frozen=True, eq=False)
class Space:
    """A kind of frame, with what all domains have in common in it."""

    kind: str
    common: Scaler
    basis: np.ndarray | None = None

    def frame(self, x: np.ndarray) -> Frame:
        """Fits the frame of the domain whose rows are `x`."""
        common, picked = self.common, self.common.picked(x)
        if self.kind in SHARED_FRAMES:
            return Frame(common, basis=self.basis)
        if self.kind == "centred":
            centre = picked.mean(axis=0, dtype=float)
            return Frame(
                dataclasses.replace(common, centre=centre, offset=0 * common.offset),
                basis=self.basis,
            )
        scaler = dataclasses.replace(fit_scaler(picked, "robust"), columns=common.columns)
        if self.kind == "own":
            return Frame(scaler, basis=self.basis)
        return Frame(scaler, *_normal_steps(scaler(x)), self.basis)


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
    common = fit_scaler(pooled, "standard" if kind in LINEAR_FRAMES else "robust")
    space = Space(kind, dataclasses.replace(common, columns=columns))
    rows = [space.frame(x)(x) for x in domains]
    if pooled.shape[1] <= _DIRECTIONS:
        return space, rows
    sample = np.vstack([z[sample_rows(len(z), each)] for z in rows])
    basis = randomized_svd(sample, min(_DIRECTIONS, len(sample)), n_iter=2, random_state=0)[2].T
    return dataclasses.replace(space, basis=np.ascontiguousarray(basis)), [z @ basis for z in rows]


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
