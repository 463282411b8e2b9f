"""The one gate for everything that is computed from rows and then stored or sent.

Means and variances are those of `Release.rows`, in which no rare value is left, and a site trains
on nothing else. Quantiles, centres and directions come from here too; each rests on several rows.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import BLOCK_CELLS, sample_rows

LEAST_ROWS = 5
_MOST_SOLVABLE = 64  # Stored variances fix the covariance of far fewer columns than this.
_ORDINARY_LEVERAGE = 3  # Times the mean.
_OFF_CENTRE = 0.381966  # An irrational share, so that evenly spaced cells give no cell back.
_LEAST_LEFT_OUT = 32


@dataclasses.dataclass(frozen=True)
class Release:
    """`least` is the fewest rows that anything may rest on."""

    least: int = LEAST_ROWS

    def over(self, groups: np.ndarray | None) -> "Release":
        """Returns the gate under which anything rests on as many of these groups of rows."""
        if groups is None:
            return self
        sizes = np.sort(np.unique(groups, return_counts=True)[1])[::-1]
        return Release(max(int(sizes[: self.least - 1].sum()) + 1, self.least))

    @property
    def digest(self) -> list[int]:
        """Its part in a fingerprint."""
        return [] if self.least == LEAST_ROWS else [self.least]

    def rows(self, x: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """Returns `censored` rows, in which any that stands alone becomes its group's mean.

        A row stands alone if some sum of columns is constant without it, as when it is the only
        one of its category. The covariance would then give all its cells away.
        """
        x = self.censored(x)
        if (alone := self._alone(x)).any():
            groups = np.zeros(len(x), int) if groups is None else groups
            for row in np.flatnonzero(alone):
                peers = ~alone & (groups == groups[row])
                x[row] = _means(x[peers if peers.sum() >= self.least else ~alone])
            x = self.censored(x)
        return x

    def censored(self, x: np.ndarray) -> np.ndarray:
        """Returns a copy of [n, d] rows, which may hold NaN, without their rare values.

        A column's few highest values all become what the next ones lead one to expect, or the
        common value just below them; so do its lowest. If only a few rows hold uncommon values at
        all, they take the commonest. A column with only a few values has none.
        """
        found = np.empty(
            x.shape, x.dtype if x.dtype.kind == "f" else np.promote_types(x.dtype, "f")
        )
        step = BLOCK_CELLS // max(len(x), 1) + 1
        for start in range(0, x.shape[1], step):
            block = x[:, start : start + step].T.astype(np.promote_types(found.dtype, "f"), "C")
            found[:, start : start + step] = self._censored_columns(block).T
        return found

    def _censored_columns(self, columns: np.ndarray) -> np.ndarray:
        least, ordered = self.least, np.sort(columns, axis=1)
        counts = np.sum(~np.isnan(ordered), axis=1)
        if least > ordered.shape[1]:
            return np.full_like(columns, np.nan)
        common = self._common(ordered)
        loose = counts - common.sum(axis=1)
        if len(stray := np.flatnonzero((loose > 0) & (loose < least) & (loose < counts))):
            for j in stray:
                values, held = np.unique(ordered[j, common[j]], return_counts=True)
                columns[j, ~np.isin(columns[j], values) & ~np.isnan(columns[j])] = values[
                    held.argmax()
                ]
            ordered[stray] = np.sort(columns[stray], axis=1)
            common[stray] = self._common(ordered[stray])
        # A short column cannot spare so many rows at each end.
        depth = np.clip((counts - least) // 4, 0, least - 1)[:, None]
        inwards = np.arange(2 * least - 1)
        for side, places in ((-1, inwards + 0 * depth), (1, counts[:, None] - 1 - inwards)):
            places = places.clip(0, ordered.shape[1] - 1)
            values, shared = (np.take_along_axis(a, places, axis=1) for a in (ordered, common))
            edge, inner = (np.take_along_axis(values, i, axis=1) for i in (depth, 2 * depth))
            shared &= inwards < depth + least
            first = np.take_along_axis(values, np.argmax(shared, axis=1)[:, None], axis=1)
            capped = shared.any(axis=1, keepdims=True) & (depth > 0)
            edge, tail = np.where(capped, first, edge), np.where(capped, first, 2 * edge - inner)
            np.copyto(columns, tail, where=side * columns > side * edge)
        columns[counts < least] = np.nan
        return columns

    def _common(self, ordered: np.ndarray) -> np.ndarray:
        """Says which of [d, n] sorted values are shared by enough rows."""
        last = ordered.shape[1] - self.least + 1
        starts, common = (
            ordered[:, :last] == ordered[:, self.least - 1 :],
            np.zeros(ordered.shape, bool),
        )
        for lag in range(self.least):
            common[:, lag : lag + last] |= starts
        return common

    def _alone(self, x: np.ndarray) -> np.ndarray:
        count, width = x.shape
        if self.least < 2 or width > _MOST_SOLVABLE or count <= _ORDINARY_LEVERAGE * width:
            return np.zeros(count, bool)
        z = np.nan_to_num(x - _means(x))
        z /= np.sqrt(np.sum(z * z, axis=0)) + 1e-300
        values, vectors = np.linalg.eigh(z.T @ z)
        kept = values > 1e-10
        leverage = np.sum((z @ (vectors[:, kept] / np.sqrt(values[kept]))) ** 2, axis=1) + 1 / count
        return leverage > max(0.99 / (self.least - 1), _ORDINARY_LEVERAGE * (width + 1) / count)

    def sample(self, x: np.ndarray, limit: int) -> np.ndarray:
        """Returns all rows, or far fewer: two means that differ by one row would give it away."""
        return (
            x if len(x) <= limit else x[sample_rows(len(x), min(limit, len(x) - _LEAST_LEFT_OUT))]
        )

    def quantiles(self, x: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        """Returns [levels, d] quantiles: each a value that several rows share, or their mean.

        NaN counts as missing, and is the result for a column of too few values.
        """
        ordered = np.sort(x.T.astype(np.promote_types(x.dtype, "f"), "C"), axis=1)
        counts, least = np.sum(~np.isnan(ordered), axis=1)[:, None], self.least
        found = []
        for level in levels:
            middle = (level * counts).astype(int).clip(0, np.maximum(counts - 1, 0))
            first = np.clip(middle - (least + 1) // 2, 0, np.maximum(counts - least - 1, 0))
            weights = np.r_[_OFF_CENTRE, np.ones(least - 1), 1 - _OFF_CENTRE] / least
            places = np.minimum(first + np.arange(least + 1), np.maximum(counts - 1, 0))
            mean = np.take_along_axis(ordered, places, axis=1).astype(float) @ weights
            value = np.take_along_axis(ordered, middle, axis=1)
            found.append(np.where(np.sum(ordered == value, axis=1) >= least, value[:, 0], mean))
        return np.where(least <= counts.T, found, np.nan)

    def groups(self, z: np.ndarray, most: int, apart: np.ndarray | None = None) -> list[np.ndarray]:
        """Partitions a few thousand rows into at most `most` groups of near ones, by MDAV.

        Groups never overlap, since overlapping means can be solved for their rows. Rows that differ
        in `apart` share a group only where they must.
        """
        if (count := min(most, len(z) // self.least)) < 1:
            return []
        z = (z - z.mean(axis=0)).astype("f")
        squares, free, found = np.sum(z * z, axis=1), np.ones(len(z), bool), []
        for size in map(len, np.array_split(free, count)):
            seed = int(np.argmax(np.where(free, squares, -1)))
            gaps = squares - 2 * z @ z[seed]
            if apart is not None:
                gaps += (4 * squares.max() + 1) * (apart != apart[seed])
            found.append(np.argpartition(np.where(free, gaps, np.inf), size - 1)[:size])
            free[found[-1]] = False
        return found

    def rank(self, shape: tuple[int, ...], most: int) -> int:
        """How many principal directions may be kept. As many as the rows would span those rows."""
        rows, width = shape
        whole = width <= most and rows > 2 * width  # Then they are only a rotation.
        return width if whole else min(most, width, rows // self.least)


def centres(x: np.ndarray, groups: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([x[rows].mean(axis=0) for rows in groups], x.dtype).reshape(-1, x.shape[1])


def _means(x: np.ndarray) -> np.ndarray:
    counts = np.sum(~np.isnan(x), axis=0)
    return np.nansum(x, axis=0, dtype=float) / np.where(counts, counts, np.nan)
