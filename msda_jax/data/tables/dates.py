"""Dates in any usual spelling, as days since 1970."""

import contextlib
import datetime
import math
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(?i)^([a-z]+,? )?(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/](\d\d){1,2}|\d\d?\.\d\d?\.\d{4}"
    rf"|\d\d?[a-z.]*[- ]{_MONTH}[-., ]+\d{{2,4}}|{_MONTH}\.? \d\d?[a-z]*,? \d{{4}})([T ,].*)?$"
)
_DAY_SECONDS = 86_400
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def are_dates(cells: Any) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, _DATE))


def days(stamps: Any) -> np.ndarray:
    """Converts an Arrow column of dates or timestamps."""
    seconds = pc.cast(stamps, pa.timestamp("s"), safe=False)
    return np.asarray(pc.cast(pc.cast(seconds, pa.int64()), pa.float64())) / _DAY_SECONDS


def parse_dates(cells: Any) -> tuple[np.ndarray, int | None]:
    """Returns days, NaN where a cell is no date; and the place of an ambiguous cell, if any."""
    with contextlib.suppress(pa.ArrowInvalid):
        return days(pc.cast(cells, pa.timestamp("us"))), None
    texts = np.where(are_dates(cells), cells.to_pylist(), "").tolist()
    found = [re.search(r"(?<![\d/.-])(\d\d?)([-/.])(\d\d?)\2", text) for text in texts]
    pairs = {i: (int(m[1]), int(m[3]), m[2]) for i, m in enumerate(found) if m}
    day_first = any(a > 12 or mark == "." for a, _, mark in pairs.values())
    month_first = any(b > 12 for _, b, _ in pairs.values())
    unsure = [i for i, (a, b, _) in pairs.items() if a != b and day_first == month_first]

    def one(i: int) -> float:
        try:
            stamp = parser.parse(texts[i], dayfirst=day_first and i in pairs)
        except (ValueError, OverflowError):
            return math.nan
        return (stamp.replace(tzinfo=stamp.tzinfo or datetime.UTC) - _EPOCH) / datetime.timedelta(1)

    return np.array(list(map(one, range(len(texts))))), next(iter(unsure), None)
