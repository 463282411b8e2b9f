"""A model's predictions, and their CSV form."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.arrays import positions
from msda_jax.core.paths import located
from msda_jax.files.guard import Output
from msda_jax.files.writing import write_csv
from msda_jax.model.novelty import FLAGGED
from msda_jax.model.segments import Segment, segments_of

_MOST_LISTED_CLASSES = 50


@dataclasses.dataclass(frozen=True)
class Estimate:
    """The `metric` to expect, its 80% range from `low` to `high`, and its `basis` in words."""

    metric: str
    value: float
    low: float
    high: float
    basis: str


@dataclasses.dataclass(frozen=True, eq=False)
class Predictions:
    """[n] `labels`, [n, C] `probabilities` over `classes`, and the rows' ids by column.

    In regression, `labels` holds the predicted numbers, and there are no classes. A model of
    format version 1 has no sets, intervals or estimate.

    Attributes:
        sets: [n, C] which classes are plausible, at the chosen coverage.
        intervals: [n, 2] the lower and upper bounds of each predicted number.
        estimate: The accuracy or RMSE to expect on these rows.
        estimates: That and the other scores to expect, by name.
        withheld: Why there is no estimate, if there is none.
        positive: The class whose AUC, recall and precision those are.
        scores: The real scores, if the rows came with labels.
        rows: [n] each row's number in its table, counted from 1.
        weights: [n] how many rows each counts for in the scores.
        threshold: The probability of `positive` from which a row is flagged, if one is set.
        origin: The file that they came from.
        windowed: Whether they are windows of recordings, with `file`, `start` and `end` in `ids`.
        novelty: [n] the probability that each row is of none of the classes. `probabilities` are
            for the case that it is of one.
        unknown: The label of the rows whose novelty is over a half, if one was asked for.
    """

    labels: np.ndarray
    probabilities: np.ndarray
    classes: tuple[str, ...]
    ids: dict[str, np.ndarray]
    sets: np.ndarray | None = None
    intervals: np.ndarray | None = None
    estimate: Estimate | None = None
    _: dataclasses.KW_ONLY
    estimates: dict[str, Estimate] = dataclasses.field(default_factory=dict)
    withheld: str | None = None
    positive: str | None = None
    scores: dict[str, Any] | None = None
    rows: np.ndarray | None = None
    weights: np.ndarray | None = None
    threshold: float | None = None
    origin: str = ""
    windowed: bool = False
    novelty: np.ndarray | None = None
    unknown: str | None = None

    @property
    def unknown_share(self) -> float | None:
        """The share of the rows that look to be of no known class."""
        if self.novelty is None:
            return None
        return float(np.average(self.novelty > FLAGGED, weights=self.weights))

    @property
    def choices(self) -> np.ndarray:
        """Each label's index in `classes`, or -1 for `unknown`."""
        return positions(self.labels.tolist(), (self.unknown or "", *self.classes)) - 1

    @property
    def confidence(self) -> np.ndarray:
        """The probability of each predicted class."""
        chosen = self.choices
        p = self.probabilities[np.arange(len(chosen)), chosen]
        return p if self.novelty is None else np.where(chosen < 0, self.novelty.astype(p.dtype), p)

    @property
    def has_segments(self) -> bool:
        return self.windowed and bool(self.classes)

    @property
    def segments(self) -> list[Segment]:
        """For windows of recordings, each run of one class."""
        if not self.has_segments:
            return []
        files, starts, ends = (self.ids[name] for name in ("file", "start", "end"))
        return segments_of(files, starts, ends, self.labels, self.confidence)

    def write_segments(self, path: Path) -> None:
        write_csv(path, Segment._fields, self.segments)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        all_probabilities: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Writes a CSV. Probabilities are left out above 50 classes, unless asked for.

        Without `overwrite`, it replaces only its own earlier predictions for the same file.
        """
        job = ("predictions", located(self.origin))
        with Output(path, job, [self.origin], overwrite).opened() as local:
            self.write(local, all_probabilities)

    def write(self, path: Path, all_probabilities: bool) -> None:
        ours = {"prediction": self.labels}
        if self.classes:
            ours["confidence"] = self.confidence.astype(float).round(6)
        if all_probabilities or len(self.classes) <= _MOST_LISTED_CLASSES:
            rounded = self.probabilities.astype(float).round(6).T
            ours |= {f"p_{name}": p for name, p in zip(self.classes, rounded, strict=True)}
        if self.sets is not None:
            answers = (*self.classes, self.unknown or "")
            marks = {ord(mark): f"\\{mark}" for mark in "|\\" if "|" in "".join(answers)}
            names = np.array([name.translate(marks) for name in answers], object)
            sets = np.c_[self.sets, self.choices < 0]
            ours["set"] = np.array(["|".join(names[row]) for row in sets], object)
        if self.intervals is not None:
            ours["lower"], ours["upper"] = self.intervals.T
        if self.rows is not None:
            ours["row"] = self.rows
        if self.novelty is not None:
            ours["novelty"] = self.novelty.round(6)
        columns = {
            f"input_{name}" if name in ours else name: v for name, v in self.ids.items()
        } | ours
        blocks = (
            [c[i : i + 4096].tolist() for c in columns.values()]
            for i in range(0, len(self.labels), 4096)
        )
        write_csv(Path(path), list(columns), (row for b in blocks for row in zip(*b, strict=True)))
