"""What a few labelled target rows teach a finished model: a Gaussian process on its residuals."""

import dataclasses

import numpy as np

from msda_jax.core.records import stored
from msda_jax.model.learners import normalised, similarities
from msda_jax.model.parts import Batch, Part
from msda_jax.model.scaling import Scaler

LEAST_KEPT = 0.1  # A class keeps this share of its probability, so a few labels rule none out.
LEAST_DOUBT = 0.05
ALIKE = 0.1  # How far rows with the same prediction share their error.


def doubt(p: np.ndarray) -> np.ndarray:
    """The spread of each row's residual. A sure prediction moves least."""
    return np.sqrt(1 + LEAST_DOUBT - np.sum(p**2, axis=1)) if p.shape[1] > 1 else np.ones(len(p))


def common_error(outputs: int) -> float:
    """How far all rows share their error. A site's numbers are often all off by the same."""
    return 0.05 if outputs > 1 else 1.0


@stored("Correction", "scaler basis gamma points predictions weights")
@dataclasses.dataclass(frozen=True, eq=False)
class Correction(Part):
    """Holds the labelled rows as [m, r] `points`, with the model's [m, C] `predictions` there."""

    scaler: Scaler
    basis: np.ndarray
    gamma: float
    points: np.ndarray
    predictions: np.ndarray
    weights: np.ndarray

    def covariance(self, z: np.ndarray, p: np.ndarray) -> np.ndarray:
        """Returns [n, m], for projected rows and their predictions."""
        near = similarities(z, self.points, self.gamma) + common_error(p.shape[1])
        if p.shape[1] > 1:
            near += ALIKE * p @ self.predictions.T
        return doubt(p)[:, None] * near * doubt(self.predictions)

    def transform(self, z: np.ndarray, batch: Batch) -> np.ndarray:
        change = self.covariance(batch.through(self.scaler) @ self.basis, z) @ self.weights
        return corrected(z, change).astype(z.dtype)


def corrected(p: np.ndarray, change: np.ndarray) -> np.ndarray:
    return normalised(np.maximum(p + change, LEAST_KEPT * p)) if p.shape[1] > 1 else p + change
