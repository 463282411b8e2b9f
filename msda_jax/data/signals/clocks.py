"""From a table's clock to evenly sampled stretches."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from msda_jax.core.columns import DATE, DURATION, NUMBER, plain_name
from msda_jax.core.errors import InputError
from msda_jax.data.domain import Domain

_CLOCK_NAME = re.compile(
    r"(elapsed_?|unix_?|date_?)?(t|ts|time|time_?stamp|clock|sec|secs|seconds|elapsed)"
    r"[_ ]*[(\[]?(s|ms|sec|secs|seconds|elapsed|utc)?[)\]]?"
)
_GAP_STEPS = 10  # Fewer missing samples than this are bridged.
_LEAST_CLOCK_ROWS = 100
_COUNTED_ROWS = 10_000


class Stretch(NamedTuple):
    """[time, channels] even `samples` from the second `start` on, and each one's nearest row."""

    samples: np.ndarray
    start: float
    rate: float
    rows: np.ndarray


def is_named_as_clock(name: str) -> bool:
    return bool(_CLOCK_NAME.fullmatch(plain_name(name)))


def clock_columns(domain: Domain) -> list[str]:
    """Names the columns that are headed as a time, and rise as a recorder's does."""
    if not domain.features or domain.sparse or domain.x.shape[0] < _LEAST_CLOCK_ROWS:
        return []
    named = [j for j, name in enumerate(domain.features) if is_named_as_clock(name)]
    return [domain.features[j] for j in named if _ticks(domain, j)]


def _ticks(domain: Domain, column: int) -> bool:
    kind = domain.schema.kinds[column].kind
    if kind not in (NUMBER, DATE, DURATION):
        return False
    steps = np.diff(seconds_in(domain, column))
    usual = np.median(np.nan_to_num(steps))
    # Years, days and hours are no recorder's, and may tell a season or a trend.
    fast = usual < 1 or kind == NUMBER
    return bool(usual > 0 and fast and np.mean(abs(steps - usual) < usual / 2) > 0.75)


def counts_up(values: np.ndarray) -> bool:
    """Says if a column only numbers the samples, whatever its name."""
    steps = np.diff(values[:_COUNTED_ROWS].astype(float))
    return len(steps) >= _LEAST_CLOCK_ROWS and bool(np.mean(steps == 1) > 0.9)


def seconds_in(domain: Domain, column: int) -> np.ndarray:
    """Timestamps count from 1970."""
    kind = domain.schema.kinds[column].kind
    if kind not in (NUMBER, DATE, DURATION) and domain.schema.kinds[column].levels:
        name = domain.schema.names[column]
        raise InputError(f"{domain.origin}: column {name!r} holds neither seconds nor timestamps.")
    return domain.x[:, column].astype(float) * (86_400 if kind == DATE else 1)


def stretches_of(
    origin: str,
    x: np.ndarray,
    channels: list[int],
    times: np.ndarray,
    parts: np.ndarray | None,
    window: float,
) -> Iterator[Stretch]:
    """Splits rows at gaps, where the clock is set back, and between `parts`."""
    held = np.zeros(len(times), bool)
    for j in channels:
        held |= ~np.isnan(x[:, j])
    rows = np.flatnonzero(held & ~np.isnan(times))
    steps = np.diff(times[rows])
    if not np.any(steps):
        raise InputError(f"{origin}: its time never changes. Check --time-column, or pass --rate.")
    if np.mean(steps < 0) > 0.1:  # Newest first, or in no order.
        rows = rows[np.argsort(times[rows], kind="stable")]
    if parts is not None:
        rows = rows[np.argsort(parts[rows], kind="stable")]
    steps = np.diff(times[rows])
    tick = np.median(abs(steps[steps != 0]))
    # A coarse clock gives many samples one time, so each tick that it skips is a gap.
    coarse = np.mean(steps == 0) > 0.75
    bridged = 1.5 if coarse else np.clip(window / 4 / tick, 2.5, _GAP_STEPS + 0.5)
    breaks = abs(steps) > bridged * tick
    if parts is not None:
        breaks |= np.diff(parts[rows]) != 0
    runs = [run for run in np.split(rows, np.flatnonzero(breaks) + 1) if np.ptp(times[run])]
    runs = [run[np.argsort(times[run], kind="stable")] for run in runs]
    clocks = [_spread(times[run]) for run in runs]
    if runs:
        rate = _rate(np.concatenate(list(map(np.diff, clocks))))
    for run, clock in zip(runs, clocks, strict=True):
        yield _evened(x, channels, run, clock, rate)


def _spread(times: np.ndarray) -> np.ndarray:
    """Spreads samples that share a time evenly up to the next one."""
    ticks, first = np.unique(times, return_index=True)
    if len(ticks) == len(times):
        return times
    end = ticks[-1] + (len(times) - first[-1]) * np.median(np.diff(ticks) / np.diff(first))
    return np.interp(np.arange(len(times)), np.r_[first, len(times)], np.r_[ticks, end])


def _rate(steps: np.ndarray) -> float:
    """Counts the samples that each step spans, so that neither jitter nor a loss moves the rate."""
    usual = np.median(steps)
    spans = np.where(steps < 1.75 * usual, 1, np.round(steps / usual))
    digits = 5 if np.ptp(steps / spans) < 0.02 * usual else 3
    return float(f"{spans.sum() / steps.sum():.{digits}g}")


def _evened(
    x: np.ndarray, channels: list[int], rows: np.ndarray, times: np.ndarray, rate: float
) -> Stretch:
    places = (times - times[0]) * rate
    grid = np.arange(round(places[-1]) + 1)
    samples = np.full((len(grid), len(channels)), np.nan, np.float32)
    for cells, j in zip(samples.T, channels, strict=True):
        values = x[rows, j].astype(float)
        if (known := ~np.isnan(values)).sum() > 1:
            cells[:] = _bridged(grid, places[known], values[known])
    nearest = np.interp(grid, places, np.arange(len(rows))).round().astype(int)
    return Stretch(samples, float(times[0]), rate, rows[nearest])


def _bridged(grid: np.ndarray, places: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolates one channel, but not through a long silence of its own."""
    cells = np.interp(grid, places, values)
    edges = np.r_[-1, places, len(grid)]
    steps = np.diff(edges)
    for i in np.flatnonzero(steps > (_GAP_STEPS + 1) * max(np.median(steps), 1)):
        cells[int(np.floor(edges[i])) + 1 : int(np.ceil(edges[i + 1]))] = np.nan
    return cells
