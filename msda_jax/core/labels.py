"""Labels as names: 3, 3.0 and "3" are one class, and so are "Cat" and "cat "."""

import functools
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

MISSING = ""
_WHOLE = re.compile(r"[+-]?(0|[1-9]\d{0,300})(\.0*)?|[+-]?\d\.\d+[eE][+-]?\d\d?")
# "NA" and "None" are not here: in text they can be real values.
BLANKS = ("", "nan", "NaN", "NAN", "NaT", "N/A", "n/a", "#N/A", "NULL", "null", "Null", "<NA>", "?")


def label_name(value: Any) -> str:
    if value is None:
        return MISSING
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if _WHOLE.fullmatch(text):
        number = float(text) if "e" in text.lower() else int(text.partition(".")[0])
        return str(int(number) if number == int(number) else number)
    return MISSING if text in BLANKS else text


def folded(name: str) -> str:
    """A name without its case, the width of its letters, or a full stop after a word."""
    return re.sub(
        r"(?<=[^\W\d]\w|\w[^\W\d])\.$", "", unicodedata.normalize("NFKC", name).casefold()
    )


def label_names(values: Iterable[Any]) -> np.ndarray:
    cells = list(values)
    names = {value: label_name(value) for value in dict.fromkeys(cells)}
    if not any(map(_is_word, set(names.values()) - {"NA", MISSING})):
        names = {value: MISSING if name == "NA" else name for value, name in names.items()}
    return np.fromiter(map(names.__getitem__, cells), object, len(cells))


def _is_word(name: str) -> bool:
    return math.isinf(natural_order(name)[0])


def label_values(names: np.ndarray) -> np.ndarray:
    """Returns labels as numbers, with NaN for those that are none."""
    values = np.array([natural_order(name)[0] for name in names])
    return np.where(np.isfinite(values), values, np.nan)


def shared_spellings(class_lists: Sequence[Iterable[str]]) -> dict[str, str]:
    """Maps every name to the first spelling of its class.

    Case is ignored, except in names of one or two letters that a single source has in both cases:
    "a" and "A" may be two classes, where "Cat" and "cat" are a slip.
    """
    distinct = set()
    for names in map(set, class_lists):
        short = [folded(name) for name in names if len(name) <= 2]
        distinct |= {name for name in short if short.count(name) > 1}
    first: dict[str, str] = {}
    return {
        name: name if folded(name) in distinct else first.setdefault(folded(name), name)
        for names in class_lists
        for name in names
    }


def class_indices(names: Iterable[str], classes: Sequence[str]) -> np.ndarray:
    """Returns each name's position in `classes`, or -1."""
    place = {folded(name): i for i, name in enumerate(classes)}
    exact = {name: i for i, name in enumerate(classes)}
    find = functools.cache(lambda name: exact.get(name, place.get(folded(name), -1)))
    return np.array(list(map(find, names)), np.int32)


def natural_order(name: str) -> tuple[float, str]:
    try:
        return float(name), name
    except ValueError:
        return float("inf"), name


def some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(map(repr, names[:5])) + f" and {len(names) - 5} more" * (len(names) > 5)
