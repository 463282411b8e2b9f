"""Reads the sheet of target labels that `msda suggest` wrote and someone filled in."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from msda_jax.core.arrays import group
from msda_jax.core.columns import level_key, plain_name
from msda_jax.core.errors import InputError, readable
from msda_jax.core.labels import MISSING, class_indices, folded, label_name, label_values
from msda_jax.core.paths import fetched
from msda_jax.core.problem import Given
from msda_jax.data.domain import Domain
from msda_jax.data.keys import check_text, row_keys
from msda_jax.data.options import ReadOptions
from msda_jax.data.tables.cells import typed_matrix
from msda_jax.data.tables.sheets import WORKBOOKS, Plan, Sheet, text_sheet, workbook_sheet
from msda_jax.data.tables.text import read_text

MOST_LABELS = 5000
_ALIKE = 0.84


def read_labels(
    labels: Any,
    target: Domain,
    classes: Sequence[str],
    options: ReadOptions,
    keys_before: np.ndarray | None = None,
) -> Given:
    """Takes a sheet's path, or a dict from row number to label. Empty labels are skipped.

    `keys_before` are the target's rows as they were in the run that these labels go back to.
    """
    if isinstance(labels, Mapping):
        origin = "target_labels"
        lines = np.array(list(labels))
        mark = ""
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
                else text_sheet(path, read_text(path, options.encoding))
            )
            (columns, lines) = _columns(path, sheet, options)
            mark = sheet.delimiter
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
    rows = _rows(columns, target, place, None if isinstance(labels, Mapping) else keys_before)
    new = _new_classes(columns["label"], classes, place) if classes else ()
    truth = _truth(columns["label"], (*classes, *new), options, mark, place)
    first: dict[int, int] = {}
    for i, row in enumerate(rows):
        if truth[first.setdefault(row, i)] != truth[i]:
            raise InputError(f"{place(i)}: the target's row {row + 1} has another label above.")
    return Given(np.array(sorted(first)), truth[[first[row] for row in sorted(first)]], new)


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
            found, lines = sheet.body(Plan(line + 1, range(width), (), None, False))
            columns = {
                n: [cell or "" for cell in c.to_pylist()]
                for n, c in zip(names, found, strict=False)
            }
            return columns | {"label": columns[label]}, lines
    raise InputError(f"{path}: no column is headed label.")


def _unescaped(cell: str) -> str:
    """Undoes the apostrophe that keeps a spreadsheet from running text as a formula."""
    return re.sub(r"^'(?=[=@+-])", "", cell.strip())


def _id_key(value: Any) -> str:
    """A spreadsheet drops leading zeros."""
    return label_name(re.sub(r"^0+(?=\d+$)", "", str(value).strip())).casefold()


def _rows(
    columns: Mapping[str, list[str]],
    target: Domain,
    place: Callable[[int], str],
    keys_before: np.ndarray | None,
) -> list[int]:
    """Finds each label's row by its number, if its id or check agrees; or else by those."""
    marks = [
        (list(map(_id_key, columns[plain_name(name)])), list(map(_id_key, values)), "id")
        for name, values in target.ids.items()
        if plain_name(name) in columns and plain_name(name) not in ("row", "label", "check")
    ]
    if "check" in columns:
        checks = [cell.casefold() for cell in columns["check"]]
        marks.insert(0, (checks, list(map(check_text, row_keys(target))), "check"))
    if "row" not in columns and not marks:
        raise InputError(f"{place(0)}: the sheet needs a column row, or the run's --id-column.")
    if not marks and keys_before is not None:
        now = row_keys(target)[: len(keys_before)]
        if np.any(np.isin(now, keys_before) & (now != keys_before[: len(now)])):
            raise InputError(
                f"{place(0)}: the target's rows have moved since the run was made, and the sheet "
                "has only their numbers. Put them back, or use a sheet from msda suggest."
            )
    written, actual, kind = marks[0] if marks else ([MISSING] * len(columns["label"]), [], "")
    where = {actual[rows[0]]: rows for rows in group(actual)}
    # What we write counts rows as the file does, and a bare sheet counts the target's own.
    ours = "check" in columns or "prediction" in columns
    numbers = target.row_numbers if ours else np.arange(len(target.x)) + 1
    numbered = {str(number): row for row, number in enumerate(numbers.tolist())}
    found = []
    for i, mark in enumerate(written):
        number = label_name(columns["row"][i]) if "row" in columns else MISSING
        row = numbered.get(number)
        rows = where.get(mark, [])
        if mark and row not in rows:
            if kind == "id" and number:
                raise InputError(
                    f"{place(i)}: the target's row {number} does not have the id {mark!r}. The "
                    "sheet was made for other rows; to match by id alone, delete its column row."
                )
            if len(rows) != 1:
                raise InputError(f"{place(i)}: {len(rows)} target rows have the {kind} {mark!r}.")
            row = rows[0]
        if row is None:
            raise InputError(f"{place(i)}: row must be from 1 to {numbers[-1]}, not {number!r}.")
        found.append(row)
    return found


def _indices(cells: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    truth = class_indices(map(label_name, cells), classes)
    keys = {level_key(name): i for i, name in enumerate(classes)}  # A spreadsheet writes TRUE.
    return np.array(
        [keys.get(level_key(c), -1) if t < 0 else t for c, t in zip(cells, truth, strict=True)]
    )


def _new_classes(
    cells: list[str], classes: Sequence[str], place: Callable[..., str]
) -> tuple[str, ...]:
    """A label that no source has is a new class, unless it looks like a slip."""
    new: list[str] = []
    for i in np.flatnonzero(_indices(cells, classes) < 0).tolist():
        name = label_name(cells[i])
        if _indices([name], new)[0] >= 0:
            continue
        for known in (*classes, *new):
            if _is_slip(folded(name), folded(known)):
                raise InputError(
                    f"{place(i)}: the label {cells[i]!r} is none of the classes, but is close to "
                    f"{known!r}. Correct it or, for a new class, choose a name that differs more."
                )
        new.append(name)
    return tuple(new)


def _is_slip(name: str, known: str) -> bool:
    """Names such as type 3 and type 4 differ on purpose."""
    if re.findall(r"\d+", name) != re.findall(r"\d+", known):
        return False
    alike = difflib.SequenceMatcher(None, name, known).ratio() > _ALIKE
    return alike or sorted(name) == sorted(known) or known.startswith(name)


def _truth(
    cells: list[str],
    classes: Sequence[str],
    options: ReadOptions,
    mark: str,
    place: Callable[..., str],
) -> np.ndarray:
    if classes:
        return _indices(cells, classes)
    x, kinds, _ = typed_matrix([pa.chunked_array([cells])], (), place, options.decimal, mark)
    truth = label_values(np.array(cells, object)) if kinds else x[:, 0].astype(float)
    if (bad := ~np.isfinite(truth)).any():
        first = int(bad.argmax())
        raise InputError(f"{place(first)}: the label {cells[first]!r} is not a number.")
    return truth
