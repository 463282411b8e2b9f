"""Opens text tables and workbooks as grids of cells, in Arrow columns."""

import csv
import decimal
import itertools
import math
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msda_jax.core.errors import InputError
from msda_jax.data.limits import LIMITS, check_limit, check_shape
from msda_jax.data.tables.numbers import NO_NUMBER

Row = tuple[int, Sequence[str]]
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_HEAD_ROWS, _SNIFF_LINES, _SNIFF_CHARACTERS = 60, 30, 100_000


class Plan(NamedTuple):
    """What the first rows say of the rest: whose text matters, and which seem plain `numbers`."""

    first_line: int
    verbatim: Collection[int]
    numbers: Collection[int]
    decimal: str | None
    wrote_na: bool


class Sheet(NamedTuple):
    """A table's first filled rows, and the reader of its columns and of each row's line."""

    head: list[Row]
    body: Callable[[Plan], tuple[list[Any], np.ndarray]]
    delimiter: str = ""


def filled(cells: Sequence[str]) -> list[int]:
    return [i for i, cell in enumerate(cells) if cell.strip()]


def _head(path: Path, rows: Iterable[Row]) -> list[Row]:
    head = []
    for row in itertools.islice((row for row in rows if filled(row[1])), _HEAD_ROWS):
        check_limit(path, "columns", len(row[1]) - 1)
        head.append(row)
    if not head:
        raise InputError(f"{path}: the file is empty.")
    return head


def text_sheet(path: Path, text: TextIO) -> Sheet:
    delimiter = _delimiter(text)
    text.seek(0)
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    head = _head(path, zip((reader.line_num + 1 for _ in itertools.count()), reader, strict=False))

    def body(plan: Plan) -> tuple[list[Any], np.ndarray]:
        import pandas as pd

        text.seek(0)
        for _ in range(plan.first_line - 1):
            text.readline()
        names = range(max(len(cells) for _, cells in head) + 1)
        gaps = [word for word in NO_NUMBER if word != "NA" or plan.wrote_na]
        try:
            with text, warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                frame = pd.read_csv(
                    text,
                    sep=delimiter,
                    names=names,
                    dtype={i: object for i in names if i not in plan.numbers},
                    na_values=dict.fromkeys(plan.numbers, gaps),
                    keep_default_na=False,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    # Until a point is seen to be the decimal mark, only whole numbers are certain.
                    decimal="." if plan.decimal == "point" else "\1",
                )
        except pd.errors.ParserError as error:
            row = int(re.findall(r"(?:line|row) (\d+)", str(error))[0]) + plan.first_line
            if "EOF" in str(error):
                raise InputError(f"{path}: row {row} never ends. Check its quotes.") from error
            raise stray_cells(path, row - 1) from error
        columns = [_column(frame.pop(i).to_numpy(), i not in plan.numbers) for i in names]
        texts = (c for c in columns if c.type == pa.string())
        breaks = sum(np.asarray(pc.count_substring(c, "\n").fill_null(0)) for c in texts)
        return columns, plan.first_line + np.cumsum(breaks + 1) - breaks - 1

    return Sheet(head, body, delimiter)


def stray_cells(path: Path, line: int) -> InputError:
    return InputError(
        f"{path}: row {line} has more columns than the table. Look for a stray separator, or a "
        "decimal comma without quotes."
    )


def _delimiter(text: TextIO) -> str:
    import clevercsv

    head = list(itertools.islice(filter(str.strip, text), _SNIFF_LINES))
    # The last lines are past any title, and a few long ones are enough.
    count = max(3, min(_SNIFF_LINES // 2, _SNIFF_CHARACTERS // max(map(len, head), default=1)))
    sample = "".join(line[-_SNIFF_CHARACTERS:] for line in head[-count:])
    spaced = (
        len(re.findall(r'\d\s+[-"\d]|" [-"\d]', sample)) >= len(head[-count:]) / 2
    )  # Unlike prose.
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=list(",;\t|" + " " * spaced))
    return dialect.delimiter if dialect and dialect.delimiter else ","


def _column(cells: np.ndarray, is_text: bool) -> Any:
    kind = pa.string() if cells.dtype == object else None
    if kind and not is_text:  # Numbers, and further down a word.
        cells = np.array([_cell_text(cell, False) for cell in cells], object)
    return pa.chunked_array([pa.array(cells, kind, from_pandas=True)])


def workbook_sheet(path: Path, sheet: str | None) -> Sheet:
    tables = workbook_tables(path)
    chosen = [s for name, s in tables.items() if len(tables) == 1 or name == sheet]
    if len(chosen) != 1:
        raise InputError(f"{path}: name a sheet, as FILE:SHEET or --sheet: {', '.join(tables)}.")
    check_shape(path, chosen[0].height - 1, chosen[0].width)
    cells = chosen[0].to_python(skip_empty_area=False)

    def rows(first: int, verbatim: Collection[int]) -> Iterator[list[str]]:
        for row in cells[first - 1 :]:
            yield [_cell_text(cell, i in verbatim) for i, cell in enumerate(row)]

    def body(plan: Plan) -> tuple[list[Any], np.ndarray]:
        columns = zip(*rows(plan.first_line, plan.verbatim), strict=True)
        return [pa.chunked_array([own]) for own in columns], np.arange(
            plan.first_line, len(cells) + 1
        )

    return Sheet(_head(path, enumerate(rows(1, range(LIMITS["columns"])), start=1)), body)


def workbook_tables(path: Path) -> dict[str, Any]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    book = CalamineWorkbook.from_path(path)
    shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    sheets = {name: book.get_sheet_by_name(name) for name in shown}
    return {name: s for name, s in sheets.items() if s.height > 1 and s.width > 1} or sheets


def _cell_text(cell: Any, verbatim: bool) -> str:
    if not isinstance(cell, float) or not math.isfinite(cell):
        return str(cell)
    if verbatim or cell.is_integer():
        return str(int(cell) if cell.is_integer() else cell)
    # With no decimal mark, a true number is never ambiguous, whatever the text beside it uses.
    sign, digits, exponent = decimal.Decimal(repr(cell)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
