"""Opens text tables and workbooks as grids of text, in Arrow columns."""

import contextlib
import csv
import decimal
import io
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from msda_jax.core.errors import InputError
from msda_jax.data.limits import LIMITS, check_limit, check_shape
from msda_jax.data.tables.text import Text

Row = tuple[int, Sequence[str]]
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_HEAD_ROWS = 60
_SNIFF_LINES = 30
_SNIFF_CHARACTERS = 100_000
_BLOCK_CELLS = 200_000


class Grid(NamedTuple):
    """Columns of cells, and each row's line in its file."""

    columns: list[Any]
    lines: np.ndarray


class Plan(NamedTuple):
    """What the first rows say of the rest.

    Attributes:
        verbatim: The columns whose text matters.
        numbers: An Arrow type for each column that seems to be plain numbers.
        gaps: How those columns may write a missing cell.
    """

    first_line: int
    width: int
    verbatim: Collection[int]
    numbers: Mapping[int, Any]
    gaps: Sequence[str]


class Sheet(NamedTuple):
    """A table's first filled rows, and the reader of its body."""

    head: list[Row]
    body: Callable[[Plan], Grid]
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


def text_sheet(path: Path, text: Text) -> Sheet:
    delimiter, held = _delimiter(text), [text]

    def rows(strict: bool = False) -> Iterator[Row]:
        reader = csv.reader(
            held[0].lines(), delimiter=delimiter, skipinitialspace=True, strict=strict
        )
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{path}: row {line}: {error}. Check its quotes.") from error

    def body(plan: Plan) -> Grid:
        data, grid = held[0].data, None
        above = sum(map(len, itertools.islice(io.BytesIO(data), plan.first_line - 1)))
        quoted = data.find(b'"', above if b"\n" in data else 0) >= 0
        unpaired = quoted and data.count(b'"') % 2 == 1
        # Arrow is many times faster, but takes neither ragged rows nor padding before a quote.
        if not (unpaired or delimiter == " " or (quoted and f'{delimiter} "'.encode() in data)):
            for numbers in (plan.numbers, {}):
                with contextlib.suppress(pa.ArrowInvalid):
                    grid = grid or _arrow_grid(
                        held[0], delimiter, quoted, plan._replace(numbers=numbers)
                    )
        own = (row for row in rows(unpaired) if row[0] >= plan.first_line)
        grid = grid or _grid(path, own, plan.width)
        held.clear()  # The bytes are as large as the table.
        return grid

    return Sheet(_head(path, rows()), body, delimiter)


def _delimiter(text: Text) -> str:
    import clevercsv

    head = list(itertools.islice(filter(str.strip, text.lines()), _SNIFF_LINES))
    # The last lines are past any title, and a few long ones are enough.
    count = max(3, min(_SNIFF_LINES // 2, _SNIFF_CHARACTERS // max(map(len, head), default=1)))
    dialect = clevercsv.Sniffer().sniff("".join(head[-count:]), delimiters=list(",;\t| "))
    return dialect.delimiter if dialect and dialect.delimiter else ","


def _arrow_grid(text: Text, delimiter: str, quoted: bool, plan: Plan) -> Grid:
    from pyarrow import csv as arrow_csv

    types = {str(i): plan.numbers.get(i, pa.string()) for i in range(plan.width)}
    table = arrow_csv.read_csv(
        pa.BufferReader(text.data),
        arrow_csv.ReadOptions(
            skip_rows=plan.first_line - 1,
            column_names=list(types),
            encoding=text.encoding,
            block_size=max(2**20, 4096 * plan.width),
        ),
        arrow_csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=quoted, ignore_empty_lines=False
        ),
        arrow_csv.ConvertOptions(column_types=types, null_values=plan.gaps, check_utf8=False),
    )
    return Grid(table.columns, plan.first_line + np.arange(len(table)))


def _grid(path: Path, rows: Iterator[Row], width: int) -> Grid:
    parts: list[list[Any]] = [[] for _ in range(width)]
    lines: list[int] = []
    rows = (row for row in rows if filled(row[1]))
    while block := list(itertools.islice(rows, _BLOCK_CELLS // width + 1)):
        for line, cells in block:
            if beyond := filled(cells[width:]):
                raise InputError(
                    f"{path}: row {line} has {width + beyond[-1] + 1} columns where the table has "
                    f"{width}. Look for a stray separator, or a decimal comma without quotes."
                )
            lines.append(line)
        check_shape(path, len(lines), width - 1)
        padded = ([*cells[:width], *[""] * (width - len(cells))] for _, cells in block)
        for own, column in zip(parts, zip(*padded, strict=True), strict=True):
            own.append(pa.array(column, pa.string()))
    return Grid([pa.chunked_array(own, pa.string()) for own in parts], np.array(lines))


def workbook_sheet(path: Path, sheet: str | None) -> Sheet:
    import python_calamine

    book = python_calamine.CalamineWorkbook.from_path(path)
    visible = python_calamine.SheetVisibleEnum.Visible
    sheets = {
        s.name: book.get_sheet_by_name(s.name) for s in book.sheets_metadata if s.visible == visible
    }
    tables = {name: s for name, s in sheets.items() if s.height > 1 and s.width > 1} or sheets
    chosen = [s for name, s in tables.items() if len(tables) == 1 or name == sheet]
    if len(chosen) != 1:
        raise InputError(f"{path}: choose one of its sheets with --sheet: {', '.join(tables)}.")
    check_shape(path, chosen[0].height - 1, chosen[0].width)
    cells = chosen[0].to_python(skip_empty_area=False)

    def rows(first: int, verbatim: Collection[int]) -> Iterator[Row]:
        for line, row in enumerate(cells[first - 1 :], start=first):
            yield line, [_cell_text(cell, i in verbatim) for i, cell in enumerate(row)]

    return Sheet(
        _head(path, rows(1, range(LIMITS["columns"]))),
        lambda plan: _grid(path, rows(plan.first_line, plan.verbatim), plan.width),
    )


def _cell_text(cell: Any, verbatim: bool) -> str:
    if not isinstance(cell, float) or not math.isfinite(cell):
        return str(cell)
    if verbatim or cell.is_integer():
        return str(int(cell) if cell.is_integer() else cell)
    # With no decimal mark, a true number is never ambiguous, whatever the text beside it uses.
    sign, digits, exponent = decimal.Decimal(repr(cell)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
