"""A model's predictions, and their CSV form."""

import dataclasses
import os
from pathlib import Path

import numpy as np

from msda_jax.storage.files import write_csv


@dataclasses.dataclass(frozen=True, eq=False)
class Predictions:
    """[n] `labels`, [n, C] `probabilities` over `classes`, and the rows' ids by column.

    In regression, `labels` holds the predicted numbers, and there are no classes.
    """

    labels: np.ndarray
    probabilities: np.ndarray
    classes: tuple[str, ...]
    ids: dict[str, np.ndarray]

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(axis=1)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a CSV with the ids, `prediction` and `confidence`."""
        ours = {"prediction": self.labels}
        if self.classes:
            ours["confidence"] = self.confidence.astype(float).round(6)
        columns = {
            f"input_{name}" if name in ours else name: v for name, v in self.ids.items()
        } | ours
        write_csv(
            Path(path), list(columns), zip(*(c.tolist() for c in columns.values()), strict=True)
        )
