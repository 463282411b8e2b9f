"""What a few labelled target rows teach a finished model: a Gaussian process on its residuals."""

import dataclasses
from typing import Any

import numpy as np

from msda_jax.core.records import stored
from msda_jax.model.learners import similarities
from msda_jax.model.parts import Batch, Part
from msda_jax.model.scaling import Scaler
from msda_jax.ops.probabilities import normalised

LEAST_KEPT = 0.1  # A class keeps this share of its probability, so a few labels rule none out.
LEAST_DOUBT = 0.05
ALIKE = 0.1  # How far rows with the same prediction share their error.


def doubt(p: np.ndarray) -> np.ndarray:
    """The spread of each row's residual. A sure prediction moves least."""
    return np.sqrt(1 + LEAST_DOUBT - np.sum(p**2, axis=1)) if p.shape[1] > 1 else np.ones(len(p))


def common_error(outputs: int) -> float:
    """How far all rows share their error. A site's numbers are often all off by the same."""
    return 0.05 if outputs > 1 else 1.0


@stored("Correction", "scaler basis gamma centres weights common alike")
@dataclasses.dataclass(frozen=True, eq=False)
class Correction(Part):
    """Moves a prediction by its doubt, times the sum of three terms.

    Attributes:
        centres, weights: [m, r] points in `basis`, and the [m, C] change near each.
        common: [C] the change of every row.
        alike: [C, C] the change that follows a row's own prediction.
    """

    scaler: Scaler
    basis: np.ndarray
    gamma: float
    centres: np.ndarray
    weights: np.ndarray
    common: np.ndarray
    alike: np.ndarray

    def transform(self, z: np.ndarray, batch: Batch) -> np.ndarray:
        near = similarities(batch.through(self.scaler) @ self.basis, self.centres, self.gamma)
        change = doubt(z)[:, None] * (near @ self.weights + self.common + z @ self.alike)
        return corrected(z, change).astype(z.dtype)


def dual_correction(
    scaler: Scaler, basis: np.ndarray, gamma: float, centres: np.ndarray, p: np.ndarray, dual: Any
) -> Correction:
    """Builds it from a process's [m, C] `dual` weights on rows whose predictions are `p`."""
    weights = doubt(p)[:, None] * dual
    outputs = p.shape[1]
    common = common_error(outputs) * weights.sum(axis=0)
    alike = ALIKE * p.T @ weights
    return Correction(scaler, basis, gamma, centres, weights, common, alike * (outputs > 1))


def corrected(p: np.ndarray, change: np.ndarray) -> np.ndarray:
    return normalised(np.maximum(p + change, LEAST_KEPT * p)) if p.shape[1] > 1 else p + change
