"""Numbers as spreadsheets write them, in Arrow columns of text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msda_jax.core.labels import BLANKS

_MARKS = {"point": (".", ","), "comma": (",", ".")}
_PATTERNS = {
    name: rf"(?i)^-?((\d+|[1-9]\d{{0,2}}(\{group}\d{{3}})+)(\{mark}\d*)?|\{mark}\d+|inf(inity)?)"
    r"(e[+-]?\d+)?$"
    for name, (mark, group) in _MARKS.items()
}
_RESPELLINGS = (
    ("\N{MINUS SIGN}", "-"),
    (r"[\s\x{a0}\x{202f}]*[$€£¥%][\s\x{a0}]*|^'?\+|^'", ""),
    (r"[ \x{a0}\x{202f}'\x{2019}](\d\d\d)", r"\1"),
    (r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2"),
)
_SAMPLE_ROWS = 2000
NO_NUMBER = (*BLANKS, "NA", "na", "Na", "N/a", "None", "none", "NONE", "-", ".", "#n/a", "#NA")


def _bare(cells: Any) -> Any:
    for pattern, replacement in _RESPELLINGS:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _matches(cells: Any, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def are_numbers(cells: Any) -> np.ndarray:
    """Says which cells are numbers, with either decimal mark."""
    return _matches(_bare(pc.utf8_trim_whitespace(cells)), "|".join(_PATTERNS.values()))


def plain_numbers(cells: Any, decimal: str | None) -> np.ndarray | None:
    """Reads a column quickly, if every cell is a plain number or missing."""
    if decimal == "comma" and pc.any(pc.match_substring(cells, ".")).as_py():
        return None
    blank = pc.is_in(cells, pa.array(NO_NUMBER))
    if pc.any(blank).as_py():
        cells = pc.if_else(blank, None, cells)
    try:
        return pc.cast(cells, pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def parse_numbers(cells: Any, decimal: str | None) -> np.ndarray:
    """Returns NaN where a cell is no number. With no `decimal`, a comma is not understood."""
    bare = _bare(cells)
    (mark, group) = _MARKS[decimal or "point"]
    valid = _matches(bare, _PATTERNS[decimal or "point"])
    if decimal is None:
        valid = valid & ~_matches(bare, ",")
    bare = pc.replace_substring(pc.replace_substring(bare, group, ""), mark, ".")
    values = np.asarray(pc.cast(pc.if_else(valid, bare, "nan"), pa.float64()))
    return np.where(_matches(cells, "%"), values / 100, values)


def decimal_mark(columns: Sequence[Any]) -> str | None:
    """Returns the mark that more cells can be read with, or None if the cells do not tell."""
    for rows in (max(_SAMPLE_ROWS * 50 // max(len(columns), 1), 20), None):
        chunks = [chunk for column in columns for chunk in column[:rows].chunks]
        cells = pa.chunked_array(chunks, pa.string())
        cells = cells.filter(pc.or_(*(pc.match_substring(cells, mark) for mark in ".,")))
        cells = _bare(pc.utf8_trim_whitespace(cells))
        point, comma = (int(_matches(cells, pattern).sum()) for pattern in _PATTERNS.values())
        if point != comma:
            return "point" if point > comma else "comma"
    return None


def read_either_way(cells: Any) -> np.ndarray:
    """Says which cells, such as 1,234, are another number with each decimal mark."""
    bare = _bare(pc.utf8_trim_whitespace(cells))
    return np.all([_matches(bare, pattern) for pattern in (*_PATTERNS.values(), "[.,]")], axis=0)


def doubtful_point(cells: Any, delimiter: str) -> int | None:
    """In a file that shows no decimal mark, finds a cell such as 1.200 that may mean 1200."""
    grouped = _matches(cells, r"^\D?[1-9]\d{0,2}\.\d{3}\D*$")
    # A program that writes 950 bare would not pad 1.2 with zeros.
    mixed = _matches(cells, r"^-?\d+$").any() and (grouped & _matches(cells, "0$")).any()
    return int(grouped.argmax()) if grouped.any() and (mixed or delimiter == ";") else None
