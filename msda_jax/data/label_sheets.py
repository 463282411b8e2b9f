"""Reads the sheet of target labels that `msda suggest` wrote and someone filled in."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from msda_jax.core.columns import level_key, plain_name
from msda_jax.core.errors import InputError, readable
from msda_jax.core.labels import MISSING, class_indices, label_name, label_values, some
from msda_jax.core.paths import fetched
from msda_jax.core.problem import Given
from msda_jax.data.domain import Domain
from msda_jax.data.options import ReadOptions
from msda_jax.data.tables.cells import typed_matrix
from msda_jax.data.tables.sheets import WORKBOOKS, Plan, Sheet, text_sheet, workbook_sheet
from msda_jax.data.tables.text import read_text

MOST_LABELS = 5000


def read_labels(labels: Any, target: Domain, classes: Sequence[str], options: ReadOptions) -> Given:
    """Takes a sheet's path, or a dict from row number to label. Empty labels are skipped."""
    if isinstance(labels, Mapping):
        origin, lines, mark = "target_labels", np.array(list(labels)), ""
        columns = {
            "row": list(map(label_name, labels)),
            "label": list(map(label_name, labels.values())),
        }
    else:
        origin = str(labels)
        with readable(path := Path(fetched(labels))):
            sheet = (
                workbook_sheet(path, options.sheet)
                if path.suffix.lower() in WORKBOOKS
                else text_sheet(path, read_text(path))
            )
            (columns, lines), mark = _columns(path, sheet, options), sheet.delimiter
    kept = [
        i
        for i, cell in enumerate(columns["label"])
        if label_name(cell) != MISSING and (cell.strip() != "NA" or "NA" in classes)
    ]
    if not kept:
        raise InputError(f"{origin}: no label is filled in.")
    if len(kept) > MOST_LABELS:
        raise InputError(f"{origin}: over {MOST_LABELS} labels. Give so many as one more source.")

    def place(i: int, column: int | None = None) -> str:
        return f"{origin}: row {lines[kept[i]]}"

    columns = {name: [_unescaped(cells[i]) for i in kept] for name, cells in columns.items()}
    rows, truth = (
        _rows(columns, target, place),
        _truth(columns["label"], classes, options, mark, place),
    )
    first: dict[int, int] = {}
    for i, row in enumerate(rows):
        if truth[first.setdefault(row, i)] != truth[i]:
            raise InputError(f"{place(i)}: the target's row {row + 1} has another label above.")
    return Given(np.array(sorted(first)), truth[[first[row] for row in sorted(first)]])


def _columns(
    path: Path, sheet: Sheet, options: ReadOptions
) -> tuple[dict[str, list[str]], np.ndarray]:
    wanted = ("label", plain_name(options.label_column or "label"))
    for line, cells in sheet.head:
        names = list(map(plain_name, cells))
        if label := next((name for name in wanted if name in names), None):
            width = max(len(row) for _, row in sheet.head)
            if line == sheet.head[-1][0]:
                raise InputError(f"{path}: no label is filled in.")
            grid = sheet.body(Plan(line + 1, width, range(width), {}, ()))
            columns = {
                n: [cell or "" for cell in c.to_pylist()]
                for n, c in zip(names, grid.columns, strict=False)
            }
            return columns | {"label": columns[label]}, grid.lines
    raise InputError(f"{path}: no column is headed label.")


def _unescaped(cell: str) -> str:
    """Undoes the apostrophe that keeps a spreadsheet from running text as a formula."""
    return re.sub(r"^'(?=[=@+-])", "", cell.strip())


def _id_key(value: Any) -> str:
    """A spreadsheet drops leading zeros."""
    return label_name(re.sub(r"^0+(?=\d+$)", "", str(value).strip())).casefold()


def _rows(
    columns: Mapping[str, list[str]], target: Domain, place: Callable[[int], str]
) -> list[int]:
    ids = [
        (columns[plain_name(name)], list(map(_id_key, values)))
        for name, values in target.ids.items()
        if plain_name(name) in columns and plain_name(name) not in ("row", "label")
    ]
    if "row" not in columns and not ids:
        raise InputError(f"{place(0)}: the sheet needs a column row, or the run's --id-column.")
    where: dict[str, list[int]] = {}
    for row, key in enumerate(ids[0][1] if ids else ()):
        where.setdefault(key, []).append(row)
    found = []
    for i in range(len(columns["label"])):
        number = label_name(columns["row"][i]) if "row" in columns else MISSING
        key = _id_key(ids[0][0][i]) if ids else MISSING
        if not number and key:
            if len(rows := where.get(key, [])) != 1:
                raise InputError(f"{place(i)}: {len(rows)} target rows have the id {key!r}.")
            number = str(rows[0] + 1)
        if not (re.fullmatch(r"[0-9]{1,9}", number) and 1 <= int(number) <= len(target.x)):
            raise InputError(f"{place(i)}: row must be from 1 to {len(target.x)}, not {number!r}.")
        if key and int(number) - 1 not in where.get(key, []):
            raise InputError(
                f"{place(i)}: the target's row {number} does not have the id {key!r}. The sheet "
                "was made for other rows; to match by id alone, delete its column row."
            )
        found.append(int(number) - 1)
    return found


def _truth(
    cells: list[str],
    classes: Sequence[str],
    options: ReadOptions,
    mark: str,
    place: Callable[..., str],
) -> np.ndarray:
    if classes:
        truth = class_indices(map(label_name, cells), classes)
        keys = {level_key(name): i for i, name in enumerate(classes)}  # A spreadsheet writes TRUE.
        truth = np.array(
            [keys.get(level_key(c), -1) if t < 0 else t for c, t in zip(cells, truth, strict=True)]
        )
        bad, fault = truth < 0, f"is none of the classes {some(classes)}"
    else:
        x, kinds, _ = typed_matrix([pa.chunked_array([cells])], (), place, options.decimal, mark)
        truth = label_values(np.array(cells, object)) if kinds else x[:, 0].astype(float)
        bad, fault = ~np.isfinite(truth), "is not a number"
    if bad.any():
        raise InputError(f"{place(int(bad.argmax()))}: the label {cells[bad.argmax()]!r} {fault}.")
    return truth
