"""Each column's part in each prediction, and the CSV form of that."""

import dataclasses
from pathlib import Path

import numpy as np

from msda_jax.storage.files import write_csv


@dataclasses.dataclass(frozen=True, eq=False)
class Explanation:
    """For each row, `base` plus the sum of its `contributions` is its `value`.

    Attributes:
        columns: The user's columns.
        contributions: [n, columns].
        base: [n] what the model gives the target's average row.
        value: [n] the probability of the row's entry in `classes`; in regression, the prediction.
        classes: [n] the class to detect if there is one, and otherwise the likeliest.
    """

    columns: tuple[str, ...]
    contributions: np.ndarray
    base: np.ndarray
    value: np.ndarray
    classes: np.ndarray | None
    ids: dict[str, np.ndarray]
    rows: np.ndarray

    def write(self, path: Path) -> None:
        ours = {
            "row": self.rows,
            "class": self.classes,
            "prediction": self.value,
            "base": self.base,
        }
        given = [*self.ids.items(), *zip(self.columns, self.contributions.T, strict=True)]
        given = [(f"input_{name}" if name in ours else name, own) for name, own in given]
        known = [(name, own) for name, own in ours.items() if own is not None]
        names, columns = zip(*given[: len(self.ids)], *known, *given[len(self.ids) :], strict=True)
        write_csv(path, names, zip(*(own.tolist() for own in columns), strict=True))
