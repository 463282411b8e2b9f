"""Parts for the classes that no source has."""

import dataclasses
from typing import ClassVar

import numpy as np

from msda_jax.core.problem import Target
from msda_jax.core.records import stored
from msda_jax.model.learners import KernelRidge
from msda_jax.model.parts import Batch, Part, batches
from msda_jax.model.scaling import Scaler

FLAGGED = 0.5  # The novelty above which a row looks unknown.


@stored("Novelty", "scaler basis logits presence reach between")
@dataclasses.dataclass(frozen=True, eq=False)
class Novelty(Part):
    """Maps unscaled rows to [n, 1] probabilities of being of no known class.

    A row is so if it is like the target's unknown rows, or if it is far from all the target's.

    Attributes:
        logits: Those of the first case, from a row's place in `basis`, given their `presence`.
        reach: The squared distance from the nearest landmark at which the second has even odds.
        between: The share of the sources' windows that lie between their labels, in recordings.
    """

    STEEPNESS: ClassVar = 8.0

    scaler: Scaler
    basis: np.ndarray
    logits: KernelRidge
    presence: float
    reach: float
    between: float = 0.0

    def scored_share(self, flagged: float) -> float:
        """Returns the unknown share of the rows that would have a label, and so be scored."""
        excused = min(flagged, self.between)
        return (flagged - excused) / (1 - excused)

    def of(self, target: Target) -> np.ndarray:
        return np.concatenate([batch.through(self) for batch in batches(target)])[:, 0]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        z = self.scaler(x)
        alike = self.presence * (1 + np.tanh(self.logits(z @ self.basis) / 2)) / 2
        nearest = squared_distances(z, self.basis, self.logits.landmarks).min(axis=1, keepdims=True)
        return np.maximum(
            alike, 1 - 1 / (1 + (nearest / self.reach).clip(0, 1e9) ** self.STEEPNESS)
        )


def squared_distances(z: np.ndarray, basis: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Returns [n, m] from whole rows to centres in the `basis`, so what lies outside it counts."""
    z = z.astype(float)
    return np.sum(z**2, axis=1)[:, None] + np.sum(centres**2, axis=1) - 2 * z @ basis @ centres.T


@stored("NewClasses", "scaler basis shares")
@dataclasses.dataclass(frozen=True, eq=False)
class NewClasses(Part):
    """Appends classes that only the target has. `shares` gives all the old ones, and then each."""

    scaler: Scaler
    basis: np.ndarray
    shares: KernelRidge

    def transform(self, z: np.ndarray, batch: Batch) -> np.ndarray:
        shares = self.shares(batch.through(self.scaler) @ self.basis)
        return np.c_[z * shares[:, :1], shares[:, 1:]].astype(z.dtype)
