"""Rows of any rank, in memory or on disk."""

import contextlib
import dataclasses
import math
import mmap
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

_BLOCK_BYTES = 2**24


class Rows(Protocol):
    """What a NumPy array, a memory map and a folder of images have in common."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


def blocks(rows: Rows) -> Iterator[np.ndarray]:
    """Yields all the rows in order, a few megabytes at a time."""
    size = _BLOCK_BYTES // (math.prod(rows.shape[1:]) * rows.dtype.itemsize or 1) + 1
    for start in range(0, len(rows), size):
        yield rows[np.arange(start, min(start + size, len(rows)))]


@dataclasses.dataclass(frozen=True)
class Deferred:
    """An array that is built only when it is used, so that few are in memory at once."""

    shape: tuple[int, ...]
    build: Callable[[], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.build(), dtype)


@dataclasses.dataclass(frozen=True, eq=False)
class EveryRow:
    """All of a source that is too large to hold. Its rows are read as they are needed.

    Attributes:
        read: Maps rising `places` to rows.
        labels: [n] class names, or values.
        keys: [n] a hash of each row.
    """

    read: Callable[[np.ndarray], np.ndarray]
    places: np.ndarray
    labels: np.ndarray
    keys: np.ndarray

    def __len__(self) -> int:
        return len(self.places)

    def subset(self, rows: np.ndarray) -> "EveryRow":
        return EveryRow(self.read, self.places[rows], self.labels[rows], self.keys[rows])

    def without(self, keys: np.ndarray) -> "EveryRow":
        return self.subset(~np.isin(self.keys, keys))


def let_go(x: Any) -> None:
    """Frees the pages of an array that is mapped from a file. They count as memory until then."""
    with contextlib.suppress(AttributeError):
        if x.mode == "r":
            x._mmap.madvise(mmap.MADV_DONTNEED)
