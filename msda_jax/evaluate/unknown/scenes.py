"""Labelled rows beside a domain's, and that domain cut in two by a sign of being unknown."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from msda_jax.core.arrays import one_hot
from msda_jax.model.smoothing import Links
from msda_jax.ops.scaling import on_sphere

_MOST_NEIGHBOURS = 10
_SHRINKAGE = 0.15


class Scene(NamedTuple):
    """Source rows `z` with their classes `y`, and a `domain`'s rows, all in one space."""

    z: np.ndarray
    y: np.ndarray
    domain: np.ndarray

    def whitened(self) -> "Scene":
        """Measures distance in a class's standard deviations."""
        members = one_hot(self.y, self.y.max() + 1).astype("f")
        whitening = _whitening(self.z - class_means(self.z, members)[self.y])
        return Scene(self.z @ whitening, self.y, self.domain @ whitening)


class Cut(NamedTuple):
    """A domain's rows in two parts, of which one looks less known than the other.

    Attributes:
        signs: [n] above 0 in that part.
        gap: How far the parts are from each other.
        doubts: Three signs that the first part is of known classes after all; see `doubts_of`.
    """

    signs: np.ndarray
    gap: float = 0.0
    doubts: tuple[float, float, float] = (0.0, 0.0, 0.0)


def class_means(z: np.ndarray, members: np.ndarray) -> np.ndarray:
    return members.T @ z / (members.sum(axis=0)[:, None] + 1e-30)


def doubts_of(
    apart: np.ndarray, claimed: np.ndarray, y: np.ndarray, walk: Links
) -> tuple[float, float, float]:
    """Takes the rows that are set `apart`, and [C] counts of the other rows' likeliest classes.

    Returns:
        How uneven those counts are beside the sources' classes `y`; the share of the rows apart
        that the classes which fall short could account for; and how many of their neighbours are
        among the other rows, where 1 is as many as by chance.
    """
    held = np.bincount(y, minlength=len(claimed))
    unevenness = np.log((claimed[held > 0] + 2) / held[held > 0]).std()
    shortfall = np.maximum(held / len(y) * claimed.sum() - claimed, 0).sum() / apart.sum()
    mingling = (walk @ ~apart)[apart].mean() / np.mean(~apart)
    return float(unevenness), float(shortfall), float(mingling)


def otsu_cut(values: np.ndarray, least_share: float = 0.0) -> float:
    """Returns the cut, with that share below it, which leaves the least variance in the parts."""
    ordered = np.sort(values).astype(float)
    below = np.arange(1, len(ordered))
    above = below[::-1]
    sums = np.cumsum(ordered)[:-1]
    between = below * above * (sums / below - (ordered.sum() - sums) / above) ** 2
    best = np.argmax(between * (below >= least_share * len(ordered)))
    return float(ordered[best : best + 2].mean())


def random_walk(z: np.ndarray, classes: int) -> Links:
    """Returns [n, n] steps between neighbours, in a metric that shrinks what varies among those."""
    count = int(np.clip(len(z) / classes / 4, 2, _MOST_NEIGHBOURS))
    return _steps(z @ _whitening(z - _steps(z, count) @ z), count)


def diffused(walk: Links, values: np.ndarray, onward: float, steps: int) -> np.ndarray:
    """Averages `values` over walks that go on, at each step, with the probability `onward`."""
    spread = values
    for _ in range(steps):
        spread = (1 - onward) * values + onward * (walk @ spread)
    return spread


def _steps(z: np.ndarray, count: int) -> Links:
    points = on_sphere(z)
    similarity = points @ points.T
    np.fill_diagonal(similarity, -2)
    nearest = np.argpartition(-similarity, count - 1, axis=1)[:, :count].ravel()
    starts = np.arange(len(z) + 1) * count
    links = scipy.sparse.csr_array((np.ones(len(nearest), "f"), nearest, starts), similarity.shape)
    links = links + links.T
    return scipy.sparse.diags_array(1 / links.sum(axis=1)) @ links


def _whitening(residuals: np.ndarray) -> np.ndarray:
    rows, width = residuals.shape
    values, vectors = np.linalg.eigh(residuals.T @ residuals / rows)
    shrinkage = min(_SHRINKAGE + width / rows, 0.9)
    return vectors / np.sqrt((1 - shrinkage) * values + shrinkage * values.mean() + 1e-9)
