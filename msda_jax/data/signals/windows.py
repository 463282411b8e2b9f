"""Evenly sampled stretches, and the windows in them."""

import dataclasses
import fractions
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import group
from msda_jax.core.rows import let_go

_BLOCK_CELLS = 2**19
_LEAST_PADDED = 64
_PURITY = 0.9  # The share of a window that must be of one class, for it to have that label.


@dataclasses.dataclass(frozen=True, eq=False)
class Signals:
    """One window for each row of a domain.

    Attributes:
        stretches: Each is [time, channels], and has no gap.
        rates: Each stretch's samples a second; None where that is not known.
        stretch: [n] which of them a window lies in.
        start: [n] the seconds from its stretch's start.
        seconds: A window's length. With None, each is a whole stretch.
        recorded: For sound, the commonest rate of its files, which may be above the stretches'.
    """

    stretches: Any
    rates: Sequence[float | None]
    channels: tuple[str, ...]
    stretch: np.ndarray
    start: np.ndarray
    seconds: float | None = None
    recorded: float | None = None

    @property
    def sound(self) -> bool:
        return self.recorded is not None

    def subset(self, rows: np.ndarray) -> "Signals":
        return dataclasses.replace(self, stretch=self.stretch[rows], start=self.start[rows])

    @property
    def times(self) -> np.ndarray | None:
        """Each window's place in units of its length. Two stretches lie far apart."""
        return None if self.seconds is None else 1e7 * self.stretch + self.start / self.seconds

    def lengths(self, rate: float | None) -> np.ndarray:
        """Returns each window's count of samples at a `rate`."""
        if self.seconds and rate:
            return np.full(len(self.stretch), round(self.seconds * rate))
        counts = [len(self.stretches[i]) * ratio_of(self.rates[i], rate) for i in self.stretch]
        return np.ceil(np.array(counts, float)).astype(int)

    def blocks(self, rate: float | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields rows, and their [rows, channels, time] samples at a `rate`.

        Both axes are padded with NaN to one of a few shapes, so that few programs serve all.
        """
        lengths = self.lengths(rate)
        padded = 2 ** np.ceil(np.log2(lengths.clip(_LEAST_PADDED))).astype(int)
        padded = padded if np.ptp(lengths) else lengths
        held: dict[int, np.ndarray] = {}
        for alike in group(padded.tolist()):
            shape = len(self.channels), int(padded[alike[0]])
            count = int(np.clip(_BLOCK_CELLS // np.prod(shape), 1, 256))
            for rows in np.split(np.asarray(alike), range(count, len(alike), count)):
                block = np.full((count, *shape), np.nan, np.float32)
                for window, row in zip(block, rows, strict=False):
                    if (i := self.stretch[row]) not in held:
                        held = {i: resampled(self.stretches[i], self.rates[i], rate)}
                    first = round(self.start[row] * (rate or 0))
                    samples = held[i][first : first + lengths[row]]
                    window[:, : len(samples)] = samples.T
                let_go(self.stretches)
                yield rows, block


def whole_signals(
    stretches: Any, rates: Sequence[float | None], channels: Sequence[str]
) -> Signals:
    rows = np.arange(len(stretches))
    return Signals(stretches, rates, tuple(channels), rows, np.zeros(len(rows)))


def ratio_of(given: float | None, wanted: float | None) -> fractions.Fraction:
    return fractions.Fraction(wanted / given if given and wanted else 1).limit_denominator(10_000)


def resampled(samples: np.ndarray, given: float | None, wanted: float | None) -> np.ndarray:
    """Changes the rate of [time, channels] samples, and filters out what would alias."""
    if (ratio := ratio_of(given, wanted)) == 1:
        return samples
    from scipy.signal import resample_poly

    # The filter's ripple would turn an offset, such as gravity, into a tone.
    offset = np.nan_to_num(np.fmin.reduce(samples) / 2 + np.fmax.reduce(samples) / 2)
    centred = (samples - offset).astype(np.float32)
    changed = resample_poly(centred, ratio.numerator, ratio.denominator, padtype="edge")
    return (changed + offset).astype(np.float32)


def window_starts(duration: float, seconds: float, step: float) -> np.ndarray:
    return step * np.arange(np.floor((duration - seconds) / step + 1e-6) + 1)


def window_classes(codes: np.ndarray, first: np.ndarray, length: int) -> np.ndarray:
    """Returns the code that nearly all of each window has, or -1."""
    middle = codes[np.minimum(first + length // 2, len(codes) - 1)].astype(np.int64)
    # Sorted by code and then by place, a window's samples of one code are one run.
    keys = np.sort(codes.astype(np.int64) * len(codes) + np.arange(len(codes)))
    low, high = (
        np.searchsorted(keys, middle * len(codes) + np.minimum(edge, len(codes)))
        for edge in (first, first + length)
    )
    return np.where(high - low >= _PURITY * np.minimum(length, len(codes)), middle, -1)


def window_means(values: np.ndarray, first: np.ndarray, length: int) -> np.ndarray:
    """Returns the mean of each window's known values, or NaN."""
    last = np.minimum(first + length, len(values))
    sums = np.r_[0, np.nancumsum(values)]
    counts = np.r_[0, np.cumsum(~np.isnan(values))]
    known = counts[last] - counts[first]
    return (sums[last] - sums[first]) / np.where(known > 0, known, np.nan)


def apart(times: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Returns the `usable` windows, without any that overlaps an earlier one."""
    kept: list[int] = []
    for row in np.flatnonzero(usable).tolist():
        if not kept or times[row] - times[kept[-1]] > 1 - 1e-3:
            kept.append(row)
    return np.array(kept, int)


def overlapping(times: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Marks the windows that share samples with any of these `rows`."""
    marked = np.sort(times[rows])
    reach = 1 - 1e-3
    return np.searchsorted(marked, times + reach) > np.searchsorted(marked, times - reach)
