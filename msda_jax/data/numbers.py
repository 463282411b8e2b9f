"""Numbers as spreadsheets write them."""

import re
from collections.abc import Iterable
from typing import Any

_SPELLING = str.maketrans("\N{MINUS SIGN}", "-", " \xa0\u202f'\N{RIGHT SINGLE QUOTATION MARK}")
_TRUTH = {"true": 1.0, "false": 0.0}
_GROUPED = {
    "point": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    "comma": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_MARKS = {"point": (".", ","), "comma": (",", ".")}


def parse(cell: Any, decimal: str | None) -> float | None:
    """Returns a cell's number, or None. With no `decimal`, a comma is not understood."""
    if not isinstance(cell, str):
        return float(cell) if hasattr(cell, "__float__") else None
    text = cell.translate(_SPELLING)
    if decimal is not None:
        mark, thousands = _MARKS[decimal]
        if thousands in text and not _GROUPED[decimal].fullmatch(text):
            return None
        text = text.replace(thousands, "").replace(mark, ".")
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return _TRUTH.get(text.lower())


def is_number(cell: Any) -> bool:
    return parse(cell, "point") is not None or parse(cell, "comma") is not None


def decimal_mark(cells: Iterable[Any]) -> str | None:
    """Returns the mark that more cells can be read with, or None if the cells do not tell."""
    lead = 0
    for cell in cells:
        if isinstance(cell, str):
            lead += (parse(cell, "point") is not None) - (parse(cell, "comma") is not None)
    return None if not lead else "point" if lead > 0 else "comma"
