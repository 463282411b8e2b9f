"""A model's predictions, and their CSV form."""

import dataclasses
import os
from pathlib import Path

import numpy as np

from msda_jax.diagnostics.estimate import Estimate
from msda_jax.storage.files import write_csv

_MOST_LISTED_CLASSES = 50


@dataclasses.dataclass(frozen=True, eq=False)
class Predictions:
    """[n] `labels`, [n, C] `probabilities` over `classes`, and the rows' ids by column.

    In regression, `labels` holds the predicted numbers, and there are no classes. A model of
    format version 1 has none of the last three.

    Attributes:
        sets: [n, C] which classes are plausible, at the chosen coverage.
        intervals: [n, 2] the lower and upper bounds of each predicted number.
        estimate: The accuracy or RMSE to expect on these rows.
    """

    labels: np.ndarray
    probabilities: np.ndarray
    classes: tuple[str, ...]
    ids: dict[str, np.ndarray]
    sets: np.ndarray | None = None
    intervals: np.ndarray | None = None
    estimate: Estimate | None = None

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(axis=1)

    def save(self, path: str | os.PathLike[str], *, all_probabilities: bool = False) -> None:
        """Writes a CSV. Probabilities are left out above 50 classes, unless asked for."""
        ours = {"prediction": self.labels}
        if self.classes:
            ours["confidence"] = self.confidence.astype(float).round(6)
        if all_probabilities or len(self.classes) <= _MOST_LISTED_CLASSES:
            rounded = self.probabilities.astype(float).round(6).T
            ours |= {f"p_{name}": p for name, p in zip(self.classes, rounded, strict=True)}
        if self.sets is not None:
            names = np.array(self.classes, object)
            ours["set"] = np.array(["|".join(names[row]) for row in self.sets], object)
        if self.intervals is not None:
            ours["lower"], ours["upper"] = self.intervals.T
        columns = {
            f"input_{name}" if name in ours else name: v for name, v in self.ids.items()
        } | ours
        blocks = (
            [c[i : i + 4096].tolist() for c in columns.values()]
            for i in range(0, len(self.labels), 4096)
        )
        write_csv(Path(path), list(columns), (row for b in blocks for row in zip(*b, strict=True)))
