"""One data set as a user gives it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.core.labels import MISSING, label_names
from msda_jax.data.limits import check_shape

_CHECK_ROWS = 8192


@dataclasses.dataclass(frozen=True, eq=False)
class Domain:
    """A named set of rows, checked when it is made.

    Attributes:
        x: [n, d] numbers: an array, a sparse matrix or a DataFrame.
        y: [n] labels of any kind, kept as strings; None if there are none.
        features: Column names; by default a DataFrame's own.
        ids: Columns to carry into predictions.csv.
        origin: The file, for messages.
        lines: Each row's line in that file, for messages.
        sparse: Whether columns that it lacks are zero, as in svmlight files.
        backbone: The backbone that made the rows from images.
        dropped: The columns that were left out on request.
        notes: Warnings about how the file was read.
    """

    name: str
    x: Any
    y: Any = None
    features: Sequence[str] | None = None
    _: dataclasses.KW_ONLY
    ids: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    origin: str = ""
    lines: np.ndarray | None = None
    sparse: bool = False
    backbone: str | None = None
    dropped: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        def settle(field: str, value: Any) -> None:
            object.__setattr__(self, field, value)

        settle("origin", self.origin or self.name)
        names = getattr(self.x, "columns", None) if self.features is None else self.features
        named = names is not None and all(isinstance(name, str) for name in names)
        settle("features", tuple(map(str, names)) if named and names is not None else None)
        settle("x", self._numbers())
        if self.features and not len(self.features) == len(set(self.features)) == self.x.shape[1]:
            raise InputError(f"{self.origin}: each column needs one name of its own.")
        self._check_finite()
        if self.y is not None:
            y = np.asarray(self.y, object if isinstance(self.y, list | tuple) else None)
            if y.size != len(self.x) or max(y.shape, default=1) != y.size:
                raise InputError(
                    f"{self.origin}: {len(self.x)} rows need as many labels, not shape {y.shape}."
                )
            names = label_names(y.ravel())
            settle("y", names if (names != MISSING).any() else None)

    def _numbers(self) -> np.ndarray:
        try:
            x = self.x if hasattr(self.x, "shape") else np.asarray(self.x)
        except ValueError as error:
            raise InputError(f"{self.origin}: the rows differ in length.") from error
        if len(x.shape) != 2 or 0 in x.shape:
            raise InputError(f"{self.origin}: need rows and columns, but the shape is {x.shape}.")
        check_shape(self.origin, *x.shape)
        x = np.asarray(x.toarray() if hasattr(x, "toarray") else x)
        if x.dtype.kind in "fiub":
            return x
        for (row, column), cell in np.ndenumerate(x):
            try:
                float(None if x.dtype.kind in "cmM" else cell)  # type: ignore[arg-type]
            except (TypeError, ValueError):
                raise InputError(
                    f"{self.place(row, column)}: {str(cell)!r} is not a number. "
                    "Drop the column or encode it as numbers."
                ) from None
        return x.astype(float)

    def _check_finite(self) -> None:
        for start in range(0, len(self.x), _CHECK_ROWS):
            finite = np.isfinite(self.x[start : start + _CHECK_ROWS])
            if not finite.all():
                row, column = np.argwhere(~finite)[0] + (start, 0)
                raise InputError(
                    f"{self.place(row, column)}: the value is missing or not finite "
                    f"({self.x[row, column]}). Fill it in or remove the row."
                )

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
            lines=(np.arange(len(self.x)) + 1 if self.lines is None else self.lines)[rows],
        )
