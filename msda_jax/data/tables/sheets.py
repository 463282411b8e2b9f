"""Opens text tables and workbooks as grids of cells, in Arrow columns."""

import csv
import decimal
import functools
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
from msda_jax.data.tables.text import PACKED, pads_quotes

Row = tuple[int, Sequence[str]]
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_HEAD_ROWS = 60
_SNIFF_LINES = 30
_SNIFF_CHARACTERS = 100_000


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
    records = functools.partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    reader = records(text)
    head = _head(path, zip((reader.line_num + 1 for _ in itertools.count()), reader, strict=False))

    def body(plan: Plan) -> tuple[list[Any], np.ndarray]:
        import pandas as pd

        text.seek(0)
        above = len(list(records(itertools.islice(text, plan.first_line - 1))))
        text.seek(0)
        names = range(max(len(cells) for _, cells in head) + 1)
        gaps = [word for word in NO_NUMBER if word != "NA" or plan.wrote_na]
        try:
            with text, warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                frame = pd.read_csv(
                    text if path.suffix.lower() in PACKED else path,  # A path is read in parallel.
                    encoding=text.encoding,
                    skiprows=above,
                    sep=delimiter,
                    names=names,
                    dtype={i: pd.ArrowDtype(pa.string()) for i in names if i not in plan.numbers},
                    na_values=dict.fromkeys(plan.numbers, gaps),
                    keep_default_na=False,
                    skipinitialspace=delimiter == " " or pads_quotes(path),  # It is a third slower.
                    skip_blank_lines=False,
                    # Until a point is seen to be the decimal mark, only whole numbers are certain.
                    decimal="." if plan.decimal == "point" else "\1",
                )
        except pd.errors.ParserError as error:
            row = int(re.findall(r"(?:line|row) (\d+)", str(error))[0]) + plan.first_line - above
            if "EOF" in str(error):
                raise InputError(f"{path}: row {row} never ends. Check its quotes.") from error
            raise stray_cells(path, row - 1) from error
        columns = [_column(frame.pop(i)) for i in names]
        spans = np.ones(len(frame), int) + sum(map(_line_breaks, columns))
        return columns, plan.first_line + np.cumsum(spans) - spans

    return Sheet(head, body, delimiter)


def _line_breaks(cells: Any) -> Any:
    some = cells.type == pa.string() and any(b"\n" in bytes(c.buffers()[2]) for c in cells.chunks)
    return np.asarray(pc.count_substring(cells, "\n").fill_null(0)) if some else 0


def stray_cells(path: Path, line: int) -> InputError:
    advice = "Look for a stray separator, or a decimal comma without quotes."
    return InputError(f"{path}: row {line} has more columns than the table. {advice}")


def _delimiter(text: TextIO) -> str:
    import clevercsv

    head = list(itertools.islice(filter(str.strip, text), _SNIFF_LINES))
    # The last lines are past any title, and a few long ones are enough.
    count = max(3, min(_SNIFF_LINES // 2, _SNIFF_CHARACTERS // max(map(len, head), default=1)))
    sample = "".join(line[-_SNIFF_CHARACTERS:] for line in head[-count:])
    spaced = 2 * len(re.findall(r'\d\s+[-"\d]|" [-"\d]', sample)) >= len(head[-count:])  # No prose.
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=list(",;\t|" + " " * spaced))
    guessed = (dialect and dialect.delimiter) or ","
    # A table of one column has no separator, but its text may hold some.
    return (
        guessed if 2 * sum(guessed in line for line in head[-count:]) >= len(head[-count:]) else ","
    )


def _column(cells: Any) -> Any:
    if cells.dtype.kind == "O":  # Numbers, and further down a word.
        cells = [_cell_text(cell, False) for cell in cells]
    return pa.table({"": pa.array(cells, from_pandas=False)})[0]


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
        lines = np.arange(plan.first_line, len(cells) + 1)
        return [pa.chunked_array([column]) for column in columns], lines

    return Sheet(_head(path, enumerate(rows(1, range(LIMITS["columns"])), start=1)), body)


def workbook_tables(path: Path) -> dict[str, Any]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    book = CalamineWorkbook.from_path(path)
    shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in shown}
    return {name: s for name, s in sheets.items() if s.height > 1 and s.width > 1} or sheets


def _cell_text(cell: Any, verbatim: bool) -> str:
    if not isinstance(cell, float) or not math.isfinite(cell):
        return str(cell)
    if verbatim or cell.is_integer():
        return str(int(cell) if cell.is_integer() else cell)
    # With no decimal mark, a true number is never ambiguous, whatever the text beside it uses.
    sign, digits, exponent = decimal.Decimal(repr(cell)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
