"""Dates in any usual spelling as days since 1970, and lengths of time as seconds."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# A date has three fields. A library would also take "May" or "3-4", and fill in the rest.
_FIELDS = (
    r"^\PN*(\d+[-/]\d+[-/]\d\d+|\d+\.\d+\.\d{4}|\d{4}\.\d+\.\d+|\d\d\.\d\d\.\d\d"
    r"|\d+\PN*\pL{3}\PN*\d\d+|\pL{3}\W+\d+\PN+\d{4})([T ,].*)?$"
)
_CLOCK = r"^(-?\d+ days?,? \+?)?\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?$"
_ZONE = r"(:\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?) [A-Z]{1,4}[TK]( \d{4})?$"
_POSIX_PIVOT = 2069


def are_dates(cells: Any) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, _FIELDS))


def are_durations(cells: Any) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, _CLOCK))


def days(stamps: Any) -> np.ndarray:
    """Converts an Arrow column of dates or timestamps."""
    ticks = pc.cast(pc.cast(stamps, pa.timestamp("us"), safe=False), pa.int64())
    return np.asarray(pc.cast(ticks, pa.float64(), safe=False)) / 86_400e6


def parse_durations(cells: Any) -> np.ndarray:
    import pandas as pd

    clocks = pc.if_else(are_durations(cells), cells, None)
    whole = pc.replace_substring_regex(clocks, r"^([^:]*:\d\d)$", r"\1:00")
    return np.asarray(pd.to_timedelta(whole.to_pandas(), errors="coerce").dt.total_seconds())


def parse_dates(
    cells: Any, day_first: bool | None
) -> tuple[np.ndarray, bool | None, tuple[int, str] | None]:
    """Returns days (NaN for no date), whether days come first, and any doubtful cell with why.

    `day_first` counts only if the cells do not tell.
    """
    import pandas as pd

    # POSIX would give the offset in "UTC+02:00" the other sign.
    texts = pc.if_else(are_dates(cells), cells, "")
    texts = pc.replace_substring_regex(texts, "(?:UTC|GMT)([+-])", r"\1")
    # A zone's letters, such as CST or IST, name several zones, so the local clock counts.
    texts = pc.replace_substring_regex(texts, _ZONE, r"\1\2").to_pandas()
    first, mark, second = texts.str.extract(r"^\D*(\d\d?)([-/.])(\d\d?)\2").to_numpy(object).T
    first = first.astype(float)
    second = second.astype(float)
    shown = bool(((first > 12) | (mark == ".")).any()), bool((second > 12).any())
    day_first = shown[0] if any(shown) else day_first
    unsure = (abs(first - second) > 0) & (day_first is None or all(shown))
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        parts = [
            pd.to_datetime(
                dates,
                errors="coerce",
                dayfirst=bool(day_first and ordered),
                utc=True,
                format="mixed",
            )
            for ordered, dates in texts.groupby(first >= 0)
        ]
    stamps = pd.concat(parts).sort_index()
    short = ~texts.str.contains(r"(?<![:\d+])\d{4}")
    stamps = stamps.mask(
        short & (stamps.dt.year >= _POSIX_PIVOT), stamps - pd.DateOffset(years=100)
    )
    doubts = {
        "may be day first or month first": unsure,
        "has no century, and would lie in the future": short & (stamps > pd.Timestamp.now("UTC")),
    }
    doubt = next(((int(rows.argmax()), why) for why, rows in doubts.items() if rows.any()), None)
    return days(pa.array(stamps)), day_first, doubt
