"""Simple learners as arrays. Each maps [n, r] rows to [n, C] probabilities or [n, 1] values."""

import dataclasses
from typing import ClassVar

import numpy as np

from msda_jax.core.records import stored
from msda_jax.model.parts import Part
from msda_jax.ops.probabilities import normalised, probabilities_of


@stored("Linear", "kernel bias")
@dataclasses.dataclass(frozen=True, eq=False)
class Linear(Part):
    kernel: np.ndarray
    bias: np.ndarray

    def __call__(self, z: np.ndarray) -> np.ndarray:
        scores = z @ self.kernel + self.bias
        return probabilities_of(scores) if len(self.bias) > 1 else scores


def similarities(z: np.ndarray, landmarks: np.ndarray, gamma: float) -> np.ndarray:
    z = z.astype(float)
    squares = np.sum(z**2, axis=1)[:, None] + np.sum(landmarks**2, axis=1) - 2 * z @ landmarks.T
    return np.exp(-gamma * squares)


@stored("KernelRidge", "landmarks gamma weights bias")
@dataclasses.dataclass(frozen=True, eq=False)
class KernelRidge(Part):
    """A ridge on Gaussian similarities. Each landmark is the mean of several rows, never one."""

    FLOOR: ClassVar = 1e-4

    landmarks: np.ndarray
    gamma: float
    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, z: np.ndarray) -> np.ndarray:
        scores = similarities(z, self.landmarks, self.gamma) @ self.weights + self.bias
        # Squaring quiets the small scores that least squares leaves on every wrong class.
        return normalised(scores.clip(0, 1) ** 2 + self.FLOOR) if len(self.bias) > 1 else scores


@stored("Forest", "roots feature threshold children values")
@dataclasses.dataclass(frozen=True, eq=False)
class Forest(Part):
    """Trees in shared arrays of forks. A root or a child below zero is the leaf `~child`.

    Attributes:
        children: [forks, 2]; the second is taken above the threshold.
        values: [leaves, C].
    """

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    values: np.ndarray

    def __call__(self, z: np.ndarray) -> np.ndarray:
        nodes = np.repeat(self.roots, len(z))
        rows = np.tile(np.arange(len(z)), len(self.roots))
        active = np.flatnonzero(nodes >= 0)
        for _ in self.feature:  # No path is longer, so a damaged file cannot loop for ever.
            if not len(active):
                break
            at = nodes[active]
            above = z[rows[active], self.feature[at]] > self.threshold[at]
            nodes[active] = self.children[at, above.astype(np.intp)]
            active = active[nodes[active] >= 0]
        total = np.zeros((len(z), self.values.shape[1]))
        for leaves in ~nodes.reshape(len(self.roots), -1):
            total += self.values[leaves]
        return total / len(self.roots)


def nystrom_whitening(landmarks: np.ndarray, gamma: float) -> np.ndarray:
    """Turns similarities to the landmarks into features whose products are near the kernel."""
    values, vectors = np.linalg.eigh(similarities(landmarks, landmarks, gamma))
    return vectors[:, values > 1e-4] / np.sqrt(values[values > 1e-4])
