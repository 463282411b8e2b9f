"""Turns a table's rows of cells into domains."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.columns import Schema
from msda_jax.core.errors import InputError
from msda_jax.core.labels import MISSING, label_name, label_names, shared_spellings
from msda_jax.data import numbers
from msda_jax.data.domain import Domain
from msda_jax.data.header import Columns, assign_columns, cell_text, filled, split_header
from msda_jax.data.limits import check_limit, check_shape
from msda_jax.data.options import ReadOptions
from msda_jax.data.sheets import Row

_HEAD_ROWS = 60
_BLOCK_CELLS = 200_000


def read_table(
    path: Path, name: str, rows: Iterator[Row], options: ReadOptions, expect: Schema | None
) -> list[Domain]:
    rows = (row for row in rows if any(str(cell).strip() for cell in row[1]))
    head = list(itertools.islice(rows, 1))
    if not head:
        raise InputError(f"{path}: the file is empty.")
    check_limit(path, "columns", len(head[0][1]) - 1)
    head += itertools.islice(rows, _HEAD_ROWS)
    header, body = split_header(path, head, options, expect)
    if not body:
        raise InputError(f"{path}: the file has a header and no rows.")
    columns = assign_columns(path, header, body, options, expect)
    if not columns.features:
        raise InputError(f"{path}: no feature columns are left.")

    decimal, count = options.decimal, 0
    kept = [i for i in (columns.label, columns.id, columns.domain) if i is not None]
    blocks, texts, lines = [], [], []
    rows = itertools.chain(body, rows)
    while block := list(itertools.islice(rows, _BLOCK_CELLS // len(columns.names) + 1)):
        check_shape(path, count := count + len(block), len(columns.features))
        cells = np.array([_padded(path, row, columns) for row in block], object)
        lines.append(np.array([line for line, _ in block]))
        values, decimal = _numbers(path, cells[:, columns.features], lines[-1], columns, decimal)
        blocks.append(values)
        texts.append(cells[:, kept])
    text = dict(zip(kept, np.concatenate(texts).T, strict=True))
    labels = None if columns.label is None else text[columns.label]
    if labels is not None and decimal == "comma":
        labels = [str(c).replace(",", ".") if numbers.is_number(c) else c for c in labels]
    ids = {}
    if columns.id is not None:
        ids[columns.names[columns.id]] = np.array([cell_text(c) for c in text[columns.id]], object)
    x = np.concatenate(blocks)
    whole = Domain(
        *(name, x, labels, [columns.names[i] for i in columns.features] if header else None),
        ids=ids,
        origin=str(path),
        lines=np.concatenate(lines),
        dropped=columns.dropped,
        notes=columns.notes + _counter_note(path, x, columns),
    )
    return [whole] if columns.domain is None else _split(whole, label_names(text[columns.domain]))


def _padded(path: Path, row: Row, columns: Columns) -> list[Any]:
    (line, cells), width = row, len(columns.names)
    if len(cells) > width and (beyond := filled(cells[width:])):
        raise InputError(
            f"{path}: row {line} has {width + beyond[-1] + 1} columns where the table has {width}. "
            "Look for a stray separator, or a decimal comma without quotes."
        )
    return [*cells[:width], *[""] * (width - len(cells))]


def _numbers(
    path: Path, cells: np.ndarray, lines: np.ndarray, columns: Columns, decimal: str | None
) -> tuple[np.ndarray, str | None]:
    """Returns a block's values, and the file's decimal mark as far as it is known."""
    if decimal != "comma":
        with contextlib.suppress(TypeError, ValueError):
            values = cells.astype(float)
            if "_" not in "".join(map(str, cells[0])):  # Python reads the id 2024_01 as a number.
                return values, decimal or numbers.decimal_mark(cells.flat[:2000])
    decimal = decimal or numbers.decimal_mark(cells.flat)
    parsed = [numbers.parse(cell, decimal) for cell in cells.flat]
    if None not in parsed:
        return np.array(parsed).reshape(cells.shape), decimal
    row, column = divmod(parsed.index(None), cells.shape[1])
    name = columns.names[columns.features[column]]
    place = f"{path}: row {lines[row]}, column {name!r}"
    raise InputError(f"{place}: {_fault(cells[row, column], name, decimal)}")


def _fault(cell: Any, column: str, decimal: str | None) -> str:
    if label_name(cell) == MISSING:
        return f"the value is missing. Fill it in, remove the row, or pass --drop-column {column}."
    if numbers.is_number(cell) and decimal is None:
        return f"{cell!r} is ambiguous. Pass --decimal comma or --decimal point."
    if numbers.is_number(cell):
        return f"{cell!r} does not use the decimal {decimal} like the other cells. Use one mark."
    return (
        f"{str(cell)!r} is not a number. Correct it, or pass the column's name to --drop-column, "
        "--id-column or --label-column."
    )


def _counter_note(path: Path, x: np.ndarray, columns: Columns) -> tuple[str, ...]:
    counters = np.flatnonzero((np.diff(x[:200], axis=0) == 1).all(axis=0) & (len(x) > 20))
    return tuple(
        f"{path}: column {columns.names[columns.features[i]]!r} counts the rows but is used as a "
        "feature. Pass it to --id-column or --drop-column."
        for i in counters[:1]
    )


def _split(whole: Domain, names: np.ndarray) -> list[Domain]:
    if (names == MISSING).any():
        raise InputError(f"{whole.place(int(np.argmax(names == MISSING)))}: the domain is missing.")
    spelling = shared_spellings([list(dict.fromkeys(names))])
    names = np.array([spelling[name] for name in names], object)
    check_limit(whole.origin, "domains", len(set(spelling.values())), " Check --domain-column.")
    return [whole.subset(np.flatnonzero(names == name), name) for name in dict.fromkeys(names)]
