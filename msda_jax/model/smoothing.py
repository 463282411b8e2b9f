"""The target's nearest-neighbour graph, and the smoothing of predictions over it."""

import dataclasses
from typing import Any

import numpy as np

from msda_jax.core.records import stored
from msda_jax.core.release import Release
from msda_jax.model.parts import Batch, Part
from msda_jax.model.scaling import Scaler, fit_scaler

Links = Any  # A SciPy CSR array. SciPy is slow to import, and most models have no smoother.

DIRECTIONS = 128
LINKS = 3
SAME_ROW = 1 - 5e-6  # A row is not its own neighbour, and nor are its copies.
_TIE = 1e-6  # Copies of a row lie exactly at a reach, where rounding would decide their link.
_BLOCK_ROWS = 1024
SHARPNESS = 3  # Keeps neighbours from overruling a row that the model is sure of.


@stored("Neighbourhood", "scaler basis height anchors reach")
@dataclasses.dataclass(frozen=True, eq=False)
class Neighbourhood:
    """Target rows as points on a sphere, on which short rows are not everyone's neighbours.

    Attributes:
        basis: [d, r] principal directions of the scaled rows.
        height: How far rows are lifted before they are scaled to unit length.
        anchors: [m, r + 1] the points. In a stored model, each is the centre of several rows.
        reach: [m] the similarity above which a row is one of an anchor's nearest.
    """

    scaler: Scaler
    basis: np.ndarray
    height: float
    anchors: np.ndarray
    reach: np.ndarray

    def points(self, x: np.ndarray) -> np.ndarray:
        lifted = np.pad(self.scaler(x) @ self.basis, [(0, 0), (0, 1)], constant_values=self.height)
        return lifted / np.linalg.norm(lifted, axis=1, keepdims=True)

    def links(self, x: np.ndarray) -> Links:
        """Returns [n, m] ones where a row and an anchor have either among the other's nearest."""
        import scipy.sparse

        blocks = []
        for start in range(0, len(x), _BLOCK_ROWS):
            similarity = _similarity(self.points(x[start : start + _BLOCK_ROWS]), self.anchors)
            linked = similarity > np.minimum(_reach(similarity)[:, None], self.reach)
            blocks.append(scipy.sparse.csr_array(linked, dtype=np.float32))
        return scipy.sparse.vstack(blocks, format="csr")


def _similarity(points: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    similarity = points @ anchors.T
    return np.where(similarity < SAME_ROW, similarity, np.float32(-2))


def _reach(similarity: np.ndarray) -> np.ndarray:
    """Lies midway between the last neighbour and the next, so that rounding moves no link."""
    count = min(LINKS, similarity.shape[1] - 1)
    nearest = -np.partition(-similarity, (count - 1, count), axis=1)
    return nearest[:, count - 1 : count + 1].mean(axis=1)


def fit_neighbourhood(x: np.ndarray, release: Release) -> Neighbourhood:
    from sklearn.utils.extmath import randomized_svd  # Slow to import; predicting needs none.

    scaler = fit_scaler(x, "robust", release)
    scaled = scaler(x)
    basis = randomized_svd(scaled, min(DIRECTIONS, *x.shape), n_iter=4, random_state=0)[2].T
    height = 0.5 * float(np.linalg.norm(scaled)) / len(x) ** 0.5 or 1.0
    empty = Neighbourhood(scaler, np.ascontiguousarray(basis), height, np.zeros(0), np.zeros(0))
    anchors = empty.points(x)
    blocks = np.array_split(anchors, len(anchors) // _BLOCK_ROWS + 1)
    reach = np.concatenate([_reach(_similarity(block, anchors)) for block in blocks]) + _TIE
    return dataclasses.replace(empty, anchors=anchors, reach=reach)


@stored("Smoother", "neighbourhood probabilities strength")
@dataclasses.dataclass(frozen=True, eq=False)
class Smoother(Part):
    """Mixes a row's prediction with the [m, C] `probabilities` of the anchors that it links to."""

    neighbourhood: Neighbourhood
    probabilities: np.ndarray
    strength: float

    def transform(self, z: np.ndarray, batch: Batch) -> np.ndarray:
        return self.mix(self.neighbourhood.links(batch.through()), z)

    def mix(self, links: Links, p: np.ndarray) -> np.ndarray:
        sharpened = p**SHARPNESS
        mixed = sharpened / sharpened.sum(axis=1, keepdims=True) + self.strength * (
            links @ self.probabilities
        )
        return mixed / mixed.sum(axis=1, keepdims=True)
