"""One data set as a user gives it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from msda_jax.core.columns import Column, Extractor, Forms, Intake, Schema
from msda_jax.core.errors import InputError
from msda_jax.core.labels import MISSING, label_name, label_names
from msda_jax.core.notices import Notice
from msda_jax.data.limits import check_shape
from msda_jax.data.signals.windows import Signals
from msda_jax.data.tables.cells import typed_matrix
from msda_jax.data.tables.frames import frame_of, is_frame
from msda_jax.data.tables.free_text import take_texts
from msda_jax.data.tables.header import is_counting

_CHECK_ROWS = 8192
NARROW = 1024  # A sparse matrix with more columns stays sparse.


@dataclasses.dataclass(frozen=True, eq=False)
class Domain:
    """A named set of rows, checked when it is made.

    Attributes:
        x: [n, d] cells: an array, a sparse matrix, or a pandas, Polars or Arrow table. They are
            kept as numbers: NaN where missing, days for a date, and a code for a category.
        y: [n] labels of any kind, kept as strings; None if there are none.
        features: Column names; by default a DataFrame's own.
        columns: Each column's kind, unless all are plain numbers.
        split: Whether a domain column split it from a larger table.
        ids: Columns to carry into predictions.csv.
        origin: The file, for messages.
        lines: Each row's line in that file, for messages.
        numbers: Each row's number in its table, counted from 1, with empty rows included.
        sparse: Whether columns that it lacks are zero, as in svmlight files.
        backbone: The backbone that made the rows from images.
        dropped: The columns that were left out on request.
        notes: Warnings about how the file was read.
        forms: How its numbers and dates were written.
        framed: Whether its images were resized as the backbone's config says.
        followed: Whether that backbone had a model's own batch norms.
        shape: That of each picture or signal, if `x` had a higher rank. It is kept flat.
        texts: Its columns of free text, which are empty in `x`.
        groups: [n] names, equal for rows that belong together. An empty one stands alone.
        weights: [n] how many rows each counts for.
        signals: Each row's window or clip, if it was read from recordings. `x` is then empty.
        times: [n] the place of each window, in units of its length, once it has become features.
    """

    name: str
    x: Any
    y: Any = None
    features: Sequence[str] | None = None
    _: dataclasses.KW_ONLY
    columns: tuple[Column, ...] | None = None
    split: bool = False
    ids: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    origin: str = ""
    lines: np.ndarray | None = None
    numbers: np.ndarray | None = None
    sparse: bool = False
    backbone: str | None = None
    dropped: tuple[str, ...] = ()
    notes: tuple[Notice, ...] = ()
    forms: Forms = dataclasses.field(default_factory=Forms)
    framed: bool | None = None
    followed: bool = False
    shape: tuple[int, ...] = ()
    texts: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    groups: Any = None
    weights: Any = None
    signals: Signals | None = None
    times: np.ndarray | None = None

    def __post_init__(self) -> None:
        def settle(field: str, value: Any) -> None:
            object.__setattr__(self, field, value)

        settle("origin", self.origin or self.name)
        names = self.features
        if is_frame(self.x) and 0 not in self.x.shape:
            frame = frame_of(self.origin, self.x)
            names = frame.names if names is None and not is_counting(frame.names) else names
            settle("features", names)
            settle("ids", frame.ids | self.ids)
            settle("texts", take_texts(frame.names, frame.columns, ()))
            x, kinds, _ = typed_matrix(frame.columns, (), self.place, "point")
            settle("x", x)
            settle("columns", kinds)
        named = names is not None and all(isinstance(name, str) for name in names)
        settle("features", tuple(map(str, names)) if named and names is not None else None)
        x = self._matrix()
        if x.dtype.kind not in "fiub":
            cells = [pa.chunked_array([list(map(label_name, column))]) for column in x.T]
            x, kinds, _ = typed_matrix(cells, (), self.place, "point")
            settle("columns", kinds)
        settle("x", x)
        if self.features and not len(self.features) == len(set(self.features)) == self.x.shape[1]:
            raise InputError(f"{self.origin}: each column needs one name of its own.")
        self._check_finite()
        for field, kind in (("groups", object), ("weights", float)):
            if (given := getattr(self, field)) is not None:
                settle(field, np.asarray(given, kind))
                if getattr(self, field).shape != x.shape[:1]:
                    raise InputError(f"{self.origin}: {x.shape[0]} rows need as many {field}.")
        if (
            self.weights is not None
            and not (sound := (self.weights >= 0) & (self.weights < np.inf)).all()
        ):
            raise InputError(
                f"{self.place(int(sound.argmin()))}: a weight must be a number, 0 or more."
            )
        if self.y is not None:
            y = np.asarray(self.y, object if isinstance(self.y, list | tuple) else None)
            if y.size != self.x.shape[0] or max(y.shape, default=1) != y.size:
                raise InputError(
                    f"{self.origin}: {x.shape[0]} rows need as many labels, not shape {y.shape}."
                )
            labels = label_names(y.ravel())
            settle("y", labels if (labels != MISSING).any() else None)

    def _matrix(self) -> np.ndarray:
        try:
            x: Any = self.x if hasattr(self.x, "shape") else np.asarray(self.x)
        except ValueError as error:
            raise InputError(f"{self.origin}: the rows differ in length.") from error
        if len(x.shape) > 2 and 0 not in x.shape:
            if sum(size > 1 for size in x.shape[1:]) > 1 or x.shape[1:] == (x.shape[1], 1):
                object.__setattr__(self, "shape", tuple(x.shape[1:]))
            x = np.asanyarray(x).reshape(len(x), -1)
        if len(x.shape) != 2 or 0 in x.shape:
            raise InputError(f"{self.origin}: need rows and columns, but the shape is {x.shape}.")
        check_shape(self.origin, x.shape[0], 1 if self.shape else x.shape[1])
        if not hasattr(x, "toarray"):
            x = np.asanyarray(x) if self.shape else np.asarray(x)
        else:
            x = x.toarray() if x.shape[1] <= NARROW else x.tocsr()
        if x.dtype.kind == "c":
            raise InputError(
                f"{self.origin}: Complex data not supported. Split each number in two."
            )
        return x

    def _check_finite(self) -> None:
        if not isinstance(self.x, np.ndarray) or self.x.dtype.kind != "f":
            return  # A sparse matrix is checked once its columns are picked.
        extremes = (np.fmax.reduce(self.x, axis=None), np.fmin.reduce(self.x, axis=None))
        for start in range(0, len(self.x) if np.isinf(extremes).any() else 0, _CHECK_ROWS):
            finite = ~np.isinf(self.x[start : start + _CHECK_ROWS])
            if not finite.all():
                row, column = np.argwhere(~finite)[0] + (start, 0)
                raise InputError(
                    f"{self.place(row, column)}: the value is infinite. Correct it, or empty it."
                )

    @property
    def extractor(self) -> Extractor | None:
        """How its rows were made from images, if they were."""
        return Extractor(self.backbone, framed=self.framed) if self.backbone else None

    @property
    def schema(self) -> Schema:
        names = tuple(self.features) if self.features else None
        intake = Intake(texts=tuple(self.texts)) if self.texts else None
        return Schema(self.x.shape[1], names, self.columns, intake=intake)

    @property
    def row_numbers(self) -> np.ndarray:
        return np.arange(self.x.shape[0]) + 1 if self.numbers is None else self.numbers

    def place(self, row: int, column: int | None = None) -> str:
        """Names a row or a cell, counting from 1."""
        where = f"{self.origin}: row {row + 1 if self.lines is None else self.lines[row]}"
        if column is None:
            return where
        return f"{where}, column {repr(self.features[column]) if self.features else column + 1}"

    def subset(self, rows: np.ndarray, name: str | None = None) -> "Domain":
        return dataclasses.replace(
            self,
            name=name or self.name,
            x=self.x[rows],
            y=None if self.y is None else self.y[rows],
            ids={column: values[rows] for column, values in self.ids.items()},
            texts={column: cells[rows] for column, cells in self.texts.items()},
            groups=None if self.groups is None else self.groups[rows],
            weights=None if self.weights is None else self.weights[rows],
            signals=self.signals and self.signals.subset(rows),
            times=None if self.times is None else self.times[rows],
            numbers=self.row_numbers[rows],
            lines=(np.arange(self.x.shape[0]) + 1 if self.lines is None else self.lines)[rows],
        )
