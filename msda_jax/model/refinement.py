"""Parts that adjust a model's probabilities."""

import dataclasses
from typing import ClassVar

import numpy as np

from msda_jax.core.records import stored
from msda_jax.model.parts import Batch, Part
from msda_jax.model.scaling import Scaler
from msda_jax.ops import discriminant
from msda_jax.ops.probabilities import normalised, probabilities_of


@stored("Refinement", "bias scaler kernel")
@dataclasses.dataclass(frozen=True, eq=False)
class Refinement(Part):
    """Adds a bias, and perhaps the target's own discriminant, to a prediction's logarithm."""

    FLOOR: ClassVar = discriminant.FLOOR

    bias: np.ndarray
    scaler: Scaler | None = None
    kernel: np.ndarray | None = None

    def transform(self, z: np.ndarray, batch: Batch) -> np.ndarray:
        logits = np.log(z + self.FLOOR) + self.bias
        if self.scaler is not None and self.kernel is not None:
            logits += batch.through(self.scaler) @ self.kernel
        return probabilities_of(logits)


@stored("Temperature", "inverse")
@dataclasses.dataclass(frozen=True, eq=False)
class Temperature(Part):
    """Temperature scaling: raises probabilities to the power `inverse`."""

    FLOOR: ClassVar = 1e-6

    inverse: float

    def __call__(self, p: np.ndarray) -> np.ndarray:
        return normalised((p.astype(float) + self.FLOOR) ** self.inverse).astype(p.dtype)
