"""Opens table files as numbered rows of cells."""

import csv
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msda_jax.core.errors import InputError
from msda_jax.data.limits import check_shape

Row = tuple[int, Sequence[Any]]
_SNIFF_LINES = 30
_SNIFF_CHARACTERS = 100_000


def encoding_of(path: Path) -> str:
    import charset_normalizer

    match = charset_normalizer.from_path(
        path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0
    ).best()
    if match is None:
        raise InputError(f"{path}: not a text file. Save it as CSV in UTF-8.")
    return match.encoding.replace("utf_8", "utf_8_sig")


def text_rows(path: Path) -> Iterator[Row]:
    import clevercsv

    with path.open(encoding=encoding_of(path)) as file:
        head = list(itertools.islice(filter(str.strip, file), _SNIFF_LINES))
        # The last lines are past any title, and a few long ones are enough.
        count = max(3, min(_SNIFF_LINES // 2, _SNIFF_CHARACTERS // max(map(len, head), default=1)))
        dialect = clevercsv.Sniffer().sniff("".join(head[-count:]), delimiters=list(",;\t| "))
        delimiter = dialect.delimiter if dialect and dialect.delimiter else ","
        file.seek(0)
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                yield reader.line_num, cells
        except csv.Error as error:
            raise InputError(
                f"{path}: row {reader.line_num}: {error}. Check its quotes."
            ) from error


def workbook_rows(path: Path, sheet: str | None) -> Iterator[Row]:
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
    return enumerate(chosen[0].to_python(skip_empty_area=False), start=1)


def parquet_rows(path: Path) -> Iterator[Row]:
    """Yields the header as row 0. A column of lists, such as an embedding, becomes several."""
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    check_shape(path, file.metadata.num_rows, file.metadata.num_columns)
    names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
    columns = (batch.to_pydict().values() for batch in file.iter_batches(1024, columns=names))
    records = itertools.chain.from_iterable(zip(*batch, strict=True) for batch in columns)
    for number, record in enumerate(records, start=1):
        parts = [cell if isinstance(cell, list) else [cell] for cell in record]
        if number == 1:
            sized = zip(names, map(len, parts), strict=True)
            yield 0, [f"{name}_{i}" if n > 1 else name for name, n in sized for i in range(n)]
        yield number, ["" if cell is None else cell for part in parts for cell in part]
