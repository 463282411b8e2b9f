"""Labels as names: 3, 3.0 and "3" are one class, and so are "Cat" and "cat "."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

MISSING = ""
_WHOLE = re.compile(r"[+-]?(0|[1-9]\d*)(\.0*)?|[+-]?\d\.\d+[eE][+-]?\d\d?")
_BLANKS = {"nan", "NaN", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "<NA>", "?"}


def label_name(value: Any) -> str:
    if value is None:
        return MISSING
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if _WHOLE.fullmatch(text):
        number = float(text) if "e" in text.lower() else int(text.partition(".")[0])
        return str(int(number) if number == int(number) else number)
    return MISSING if text in _BLANKS else text


def label_names(values: Iterable[Any]) -> np.ndarray:
    names: dict[Any, str] = {}
    return np.array([names.get(v) or names.setdefault(v, label_name(v)) for v in values], object)


def shared_spellings(class_lists: Sequence[Iterable[str]]) -> dict[str, str]:
    """Maps every name to the first spelling of its class.

    Case is ignored, except in names of one or two letters that a single source has in both cases:
    "a" and "A" may be two classes, where "Cat" and "cat" are a slip.
    """
    distinct = set()
    for names in map(set, class_lists):
        folded = [name.casefold() for name in names if len(name) <= 2]
        distinct |= {name for name in folded if folded.count(name) > 1}
    first: dict[str, str] = {}
    return {
        name: name if name.casefold() in distinct else first.setdefault(name.casefold(), name)
        for names in class_lists
        for name in names
    }


def class_indices(names: Iterable[str], classes: Sequence[str]) -> np.ndarray:
    """Returns each name's position in `classes`, or -1."""
    place = {name.casefold(): i for i, name in enumerate(classes)}
    exact = {name: i for i, name in enumerate(classes)}
    return np.array([exact.get(n, place.get(n.casefold(), -1)) for n in names], np.int32)


def natural_order(name: str) -> tuple[float, str]:
    try:
        return float(name), name
    except ValueError:
        return float("inf"), name
