"""Decides each column's kind, and turns its cells into numbers or category codes."""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msda_jax.core.columns import (
    BOOLEAN,
    CATEGORY,
    DATE,
    DURATION,
    NUMBER,
    UNUSED,
    Column,
    cased_key,
    if_typed,
)
from msda_jax.core.errors import InputError
from msda_jax.core.labels import BLANKS, MISSING, label_name
from msda_jax.data.tables.dates import are_dates, are_durations, days, parse_dates, parse_durations
from msda_jax.data.tables.numbers import (
    NO_NUMBER,
    are_numbers,
    doubtful_point,
    parse_numbers,
    plain_numbers,
)

_MOST_CODES = 20  # More distinct numbers than this are quantities, whatever words stand among them.
_MOST_LEVELS = 10_000
_WORD_SHARE = 0.05


class Typed(NamedTuple):
    """[n] numbers or codes, NaN where missing. The rest tell how its file was written."""

    values: np.ndarray
    column: Column
    wrote_na: bool = False
    day_first: bool | None = None
    unit: float | None = None
    words: tuple[str, ...] = ()  # Those among a few whole numbers, which count as missing.


class CellError(Exception):
    """Carries a row and what is wrong with it to the reader, which knows the file and column."""


def as_text(cells: Any) -> Any:
    if pa.types.is_floating(cells.type) or pa.types.is_nested(cells.type):
        texts = ["" if cell is None else label_name(cell) for cell in cells.to_pylist()]
        return pa.chunked_array([texts], pa.string())
    return pc.utf8_trim_whitespace(pc.cast(cells, pa.string()).fill_null(""))


def typed(
    cells: Any,
    categorical: bool,
    decimal: str | None,
    delimiter: str,
    day_first: bool | None = None,
    declared: str | None = None,
) -> Typed:
    """Reads one Arrow column, as the `declared` kind if there is one."""
    kind = cells.type
    types = pa.types
    if declared and (declared in (CATEGORY, UNUSED) or not _is_typed(kind)):
        return _as_declared(as_text(cells), declared, decimal)
    if categorical or types.is_dictionary(kind):
        return _from_text(as_text(cells), decimal, categorical=True)
    if types.is_date(kind) or types.is_timestamp(kind):
        return Typed(days(cells), Column(DATE))
    if types.is_duration(kind) or types.is_time(kind):
        counts = pc.cast(cells, pa.int64() if kind.bit_width == 64 else pa.int32())
        each = 1000 ** ("s", "ms", "us", "ns").index(kind.unit)
        seconds = pc.cast(counts, pa.float64(), safe=False).to_numpy() / each
        return Typed(seconds, Column(DURATION), unit=1 / each)
    if _is_typed(kind):
        values = pc.cast(cells, pa.float64(), safe=False).to_numpy()
        return Typed(values, Column(BOOLEAN if types.is_boolean(kind) else NUMBER))
    cells = pc.cast(cells, pa.string()).fill_null("")
    if decimal is None and delimiter and (row := doubtful_point(cells, delimiter)) is not None:
        raise CellError(
            row,
            f"in {cells[row].as_py()!r} the point may separate thousands. Pass --decimal comma if "
            "it does, or --decimal point.",
        )
    seems_plain = plain_numbers(cells[:20], decimal) is not None
    if seems_plain and (values := plain_numbers(cells, decimal)) is not None:
        return Typed(values, Column(), pc.index(cells, "NA").as_py() >= 0)
    return _from_text(cells, decimal, day_first, categorical=False)


def _is_typed(kind: Any) -> bool:
    return pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind)


def _truths(texts: Any) -> np.ndarray:
    places = pc.index_in(pc.utf8_lower(texts), pa.array(["0", "1", "false", "true", "no", "yes"]))
    return np.asarray(pc.cast(places, pa.float64())) % 2


def _as_declared(cells: Any, kind: str, decimal: str | None) -> Typed:
    """Each cell's value follows from its own text. Where that leaves doubt, it is an error."""
    encoded = pc.dictionary_encode(cells).combine_chunks()
    texts = encoded.dictionary
    codes = np.asarray(encoded.indices)
    if kind in (CATEGORY, UNUSED):
        return _categories(texts.to_pylist(), codes)
    if kind == DATE:
        values, _, doubt = parse_dates(texts, None)
        if doubt:
            raise CellError(int(np.argmax(codes == doubt[0])), _doubtful_date(texts, *doubt))
    elif kind == DURATION:
        values = parse_durations(texts)
    else:
        letters = pc.index_in(pc.utf8_lower(texts), pa.array(["n", "y", "f", "t"]))
        marks = np.fmax(_truths(texts), np.asarray(pc.cast(letters, pa.float64())) % 2)
        values = np.fmax(marks, parse_numbers(texts, decimal))
    if (stray := np.isnan(values) & ~np.asarray(pc.is_in(texts, pa.array(NO_NUMBER)))).any():
        fault = f"{texts[int(stray.argmax())].as_py()!r} is not a {kind}, as the schema has it."
        advice = " If it is one, pass --decimal." * (kind == NUMBER)
        raise CellError(int(np.argmax(stray[codes])), fault + advice)
    return Typed(values[codes], Column(kind))


def _doubtful_date(texts: Any, at: int, why: str) -> str:
    return f"{texts[at].as_py()!r} {why}. Write dates as 2024-12-31, or drop the column."


def _from_text(
    cells: Any, decimal: str | None, day_first: bool | None = None, *, categorical: bool
) -> Typed:
    encoded = pc.dictionary_encode(cells).combine_chunks()
    texts = pc.utf8_trim_whitespace(encoded.dictionary)
    codes = np.asarray(encoded.indices)
    blank = np.asarray(pc.is_in(texts, pa.array(NO_NUMBER)))
    rows = np.bincount(codes, minlength=len(texts)) * ~blank

    def finished(values: np.ndarray, kind: str, fault: Callable[[str], str]) -> Typed:
        if (stray := np.isnan(values) & ~blank).any():
            at = int(stray.argmax())
            raise CellError(int(np.argmax(codes == at)), fault(texts[at].as_py()))
        return Typed(values[codes], Column(kind), pc.index(texts, "NA").as_py() >= 0)

    if not categorical:
        # Beside yes and no, "None" is a third answer.
        gaps = np.asarray(pc.is_in(texts, pa.array([*BLANKS, "NA"])))
        if not np.isnan(values := _truths(texts))[~gaps].any():
            return finished(values, BOOLEAN, str)
        numeric = are_numbers(texts)
        words = rows[~numeric].sum()
        coded = numeric.sum() <= _MOST_CODES and words > max(2, _WORD_SHARE * rows.sum())
        if words <= rows.sum() / 2 and not coded:
            values = parse_numbers(texts, decimal)
            answers = _other_answers(texts, values, rows)
            blank = blank | answers
            parsed = finished(values, NUMBER, functools.partial(_not_a_number, decimal))
            return parsed._replace(words=tuple(texts.filter(answers).to_pylist()))
        if rows[are_dates(texts)].sum() > rows.sum() / 2:
            values = np.full(len(texts), np.nan)
            values[~blank], day_first, doubt = parse_dates(texts.filter(~blank), day_first)
            if rows[~np.isnan(values)].sum() > rows.sum() / 2:
                if doubt:
                    at = int(np.flatnonzero(~blank)[doubt[0]])
                    fault = _doubtful_date(texts, at, doubt[1])
                    raise CellError(int(np.argmax(codes == at)), fault)
                parsed = finished(
                    values, DATE, "{!r} is not a date. Correct it, or empty it.".format
                )
                return parsed._replace(day_first=day_first)
        if rows[are_durations(texts)].sum() > rows.sum() / 2:
            return finished(
                parse_durations(texts),
                DURATION,
                "{!r} is not a time. Correct it, or empty it.".format,
            )
    if len(texts) > _MOST_LEVELS and len(texts) > len(codes) / 2:
        return Typed(np.zeros(len(codes)), Column(UNUSED))
    return _categories(texts.to_pylist(), codes)


def _other_answers(texts: Any, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Marks words such as "other", among a few whole numbers that recur as a form's answers do."""
    codes = ~np.isnan(values)
    recurring = codes.sum() <= min(_MOST_CODES, rows[codes].sum() / 4)
    words = np.asarray(pc.match_substring_regex(texts, r"^\pL[\pL\pM '/]*\pL$")) & (rows > 0)
    return words & ~codes & (recurring and not np.any(values[codes] % 1))


def _categories(texts: Sequence[str], codes: np.ndarray) -> Typed:
    keys = list(map(cased_key, texts))  # The sources' labels decide whether case matters.
    spelling: dict[str, str] = {}
    for i in np.argsort(-np.bincount(codes, minlength=len(texts)), kind="stable"):
        spelling.setdefault(keys[i], label_name(texts[i]))
    order = sorted(spelling.keys() - {MISSING}, key=lambda key: (key.casefold(), key))
    place = {key: float(i) for i, key in enumerate(order)}
    values = np.array([place.get(key, np.nan) for key in keys])
    return Typed(values[codes], Column(CATEGORY, tuple(spelling[key] for key in order)))


def _not_a_number(decimal: str | None, cell: str) -> str:
    if not are_numbers(pa.array([cell]))[0]:
        return (
            f"{cell!r} is not a number. Correct it or empty it, or pass the column's name to "
            "--categorical, --drop-column or --id-column."
        )
    if decimal is None:
        return f"{cell!r} is ambiguous. Pass --decimal comma or --decimal point."
    return f"{cell!r} does not use the decimal {decimal} like the other cells. Use one mark."


def na_is_a_gap(others: Iterable[str]) -> bool:
    """In a file that writes NA for missing numbers it is a gap, unless among codes such as EU."""
    return not all(re.fullmatch(r"[A-Z][A-Za-z]?|[A-Z]{3,5}", name) for name in others if name)


def typed_matrix(
    columns: list[Any],
    categorical: Collection[int],
    place: Callable[[int, int], str],
    decimal: str | None,
    delimiter: str = "",
    wrote_na: bool = False,
    day_first: Sequence[bool | None] = (),
    declared: Sequence[str] = (),
) -> tuple[np.ndarray, tuple[Column, ...] | None, list[Typed]]:
    """Returns the [n, d] values, their kinds, and how each column was written.

    It empties `columns` as it goes, to free their memory.
    """
    x = np.empty((len(columns[0]), len(columns)), order="F")

    def fill(j: int) -> Typed:
        try:
            order = day_first[j] if day_first else None
            kind = declared[j] if declared else None
            column = typed(columns[j], j in categorical, decimal, delimiter, order, kind)
        except CellError as error:
            raise InputError(f"{place(error.args[0], j)}: {error.args[1]}") from None
        columns[j] = None
        x[:, j] = column.values
        return column._replace(values=x[:, j])

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        each = list(pool.map(fill, range(len(columns))))
    wrote_na = not declared and (wrote_na or any(part.wrote_na for part in each))
    for values, column, *_ in each if wrote_na else ():
        if "NA" in column.levels and na_is_a_gap(column.levels):
            values[values == column.levels.index("NA")] = np.nan
    return x, if_typed([part.column for part in each]), each
