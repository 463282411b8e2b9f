"""Batches for a network from a source that is too large to hold: every row, epoch by epoch."""

import numpy as np

from msda_jax.core.arrays import positions
from msda_jax.core.problem import Source
from msda_jax.core.rows import EveryRow

_LEAST_GATED = 1024  # Among fewer rows, common values would pass for rare ones.


class Epochs:
    """Each row comes once in `steps` batches. Batches depend on their numbers alone, to resume."""

    def __init__(self, source: Source, every: EveryRow, batch: int, key: np.ndarray) -> None:
        self.source = source
        if source.values is None:
            self.every = every.subset(np.isin(every.labels, source.classes))
            self.y = positions(self.every.labels.tolist(), source.classes).astype(np.int32)
        else:  # The sample's labels have passed the gate, and bound the others.
            self.every = every
            self.y = every.labels.clip(source.values.min(), source.values.max())
        self.batch = batch
        self.steps = -(-len(self.every) // batch)
        self.order = np.random.default_rng([*key]).permutation(len(self.every))

    def batches(self, first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns [count, batch, d] rows that have passed the gate, and their labels."""
        size = count * self.batch
        drawn = first * self.batch + np.arange(max(size, _LEAST_GATED))
        # A row that came twice would vouch for itself at the gate.
        rows, where = np.unique(self.order.take(drawn, mode="wrap"), return_inverse=True)
        y = self.y[rows]
        x = np.nan_to_num(self.every.read(self.every.places[rows]), copy=False)
        x = self.source.release.rows(x, y if self.source.classes else None)
        where = where[:size].reshape(count, self.batch)
        return np.nan_to_num(x[where], copy=False), y[where]
