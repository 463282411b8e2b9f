"""The one gate for everything that is computed from rows and then stored or sent.

A method is given only `Release.rows`, in which no rare value is left, so it may store their means
and variances. Quantiles, centres and directions come from here too; each rests on several rows.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from msda_jax.core import rare_values
from msda_jax.core.arrays import sample_rows
from msda_jax.core.errors import TooFewError

LEAST_ROWS = 5
_OFF_CENTRE = 0.381966  # An irrational share, so that evenly spaced cells give no cell back.
_LEAST_LEFT_OUT = 32


@dataclasses.dataclass(frozen=True)
class Release:
    """`least` is the fewest rows that anything may rest on.

    Where rows come in groups, any `least` of them are of `least_groups` groups or more.
    """

    least: int = LEAST_ROWS
    least_groups: int | None = None

    @property
    def k(self) -> int:
        """The fewest units that anything may rest on. A unit is a group, or else a row."""
        return self.least_groups or self.least

    def over(self, groups: np.ndarray | None) -> "Release":
        """Returns the gate for rows in these groups."""
        if groups is None:
            return self
        sizes = np.sort(np.unique(groups, return_counts=True)[1])[::-1]
        return Release(max(int(sizes[: self.k - 1].sum()) + 1, self.k), self.k)

    @property
    def digest(self) -> list[int]:
        """Its part in a fingerprint."""
        return [] if self.least == LEAST_ROWS else [self.least]

    def check_enough(self, name: str, units: np.ndarray) -> None:
        """Refuses labels of which nothing would be left, not even their mean."""
        if (count := len(np.unique(units))) < self.k:
            raise TooFewError(
                f"{name}: a model of {count} {'group' if self.least_groups else 'row'}(s) would "
                "give them away. Add more, or lower gmm.min_rows if the model stays with you."
            )

    def rows(
        self,
        x: np.ndarray,
        classes: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        only_far: bool = False,
    ) -> np.ndarray:
        """Returns `censored` rows, in which any that stands alone becomes its class's mean."""
        x = self.censored(x, groups, only_far)
        if (alone := rare_values.standing_alone(x, self.least)).any():
            classes = np.zeros(len(x), int) if classes is None else classes
            for label in np.unique(classes[alone]):
                peers = ~alone & (classes == label)
                peers = peers if peers.sum() >= self.k else ~alone
                x[alone & (classes == label)] = rare_values.column_means(x[peers])
            x = self.censored(x, groups, only_far)
        return x

    def censored(
        self, x: np.ndarray, groups: np.ndarray | None = None, only_far: bool = False
    ) -> np.ndarray:
        """Returns a copy of [n, d] rows without the values that only a few units hold.

        `only_far` spares a column's extremes if they lie near its other values. No statistic then
        shows them, and an exact law between the columns stays exact.
        """
        if groups is None:
            return rare_values.censored(x, self.least, only_far)
        cells = rare_values.censored(x, self.k, only_far)
        order = np.argsort(groups)
        starts = np.unique(groups[order], return_index=True)[1]
        for outer, inner in ((np.fmax, np.minimum), (np.fmin, np.maximum)):
            extremes = rare_values.censored(outer.reduceat(cells[order], starts), self.k, only_far)
            inner(cells, outer.reduce(extremes, axis=0), out=cells)
        return cells

    def weights(self, weights: np.ndarray) -> np.ndarray:
        """Caps the few heaviest, since a mean with such a row would be little but that row."""
        ordered = np.sort(weights[weights > 0])[-self.least :]
        return np.minimum(weights, self.k * ordered[0]) if len(ordered) else weights

    def picks(self, count: int, limit: int) -> np.ndarray:
        """Picks all rows, or far fewer: two means that differ by one row would give it away."""
        return sample_rows(count, count if count <= limit else min(limit, count - _LEAST_LEFT_OUT))

    def sample(self, x: np.ndarray, limit: int) -> np.ndarray:
        """Returns the `picks` of released rows. A common value may be rare among those."""
        if len(x) <= limit:
            return x
        return Release(self.k).rows(x[self.picks(len(x), limit)], only_far=True)

    def blurred(self, values: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Returns [n] values in the same order, which show only the means of runs of several units.

        They lie on the line through those means, so their quantiles stay. One that several units
        share stays as it is.
        """
        pairs, places = np.unique(np.c_[values, units], axis=0, return_inverse=True)
        smooth = pairs[:, 0].copy()
        _, kinds, holders = np.unique(smooth, return_inverse=True, return_counts=True)
        if len(ranks := np.flatnonzero(holders[kinds] < self.k)):
            least = self.over(pairs[:, 1]).least
            ranks = ranks if len(ranks) >= least else np.arange(len(smooth))
            runs = np.array_split(ranks, max(len(ranks) // least, 1))
            middles, means = np.array([(run.mean(), smooth[run].mean()) for run in runs]).T
            smooth[ranks] = np.interp(ranks, middles, means)
        return smooth[places.ravel()]

    def quantiles(self, x: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        """Returns [levels, d] quantiles: each a value that several rows share, or their mean.

        NaN counts as missing, and is the result for a column of too few values.
        """
        ordered = np.sort(x.T.astype(np.promote_types(x.dtype, "f"), "C"), axis=1)
        counts = np.sum(~np.isnan(ordered), axis=1)[:, None]
        least = self.least
        marks = []
        for level in levels:
            middle = (level * counts).astype(int).clip(0, np.maximum(counts - 1, 0))
            first = np.clip(middle - (least + 1) // 2, 0, np.maximum(counts - least - 1, 0))
            weights = np.r_[_OFF_CENTRE, np.ones(least - 1), 1 - _OFF_CENTRE] / least
            places = np.minimum(first + np.arange(least + 1), np.maximum(counts - 1, 0))
            mean = np.take_along_axis(ordered, places, axis=1).astype(float) @ weights
            value = np.take_along_axis(ordered, middle, axis=1)
            marks.append(np.where(np.sum(ordered == value, axis=1) >= least, value[:, 0], mean))
        return np.where(least <= counts.T, marks, np.nan)

    def groups(self, z: np.ndarray, most: int, apart: np.ndarray | None = None) -> list[np.ndarray]:
        """Partitions a few thousand rows into at most `most` groups of near ones, by MDAV.

        Groups never overlap, since overlapping means can be solved for their rows. Rows that differ
        in `apart` share a group only where they must.
        """
        if (count := min(most, len(z) // self.least)) < 1:
            return []
        z = (z - z.mean(axis=0)).astype("f")
        squares = np.sum(z * z, axis=1)
        free = np.ones(len(z), bool)
        partition = []
        for size in map(len, np.array_split(free, count)):
            seed = int(np.argmax(np.where(free, squares, -1)))
            gaps = squares - 2 * z @ z[seed]
            if apart is not None:
                gaps += (4 * squares.max() + 1) * (apart != apart[seed])
            partition.append(np.argpartition(np.where(free, gaps, np.inf), size - 1)[:size])
            free[partition[-1]] = False
        return partition

    def disclosable(self, sets: Sequence[np.ndarray], units: np.ndarray) -> list[bool]:
        """Says which sets of rows may be described beside the whole. Each is [n] marks.

        One may not if adding and subtracting it and earlier ones would leave only a few units.
        """
        marks = np.array([np.ones(len(units), bool), *sets]).T
        kinds, places = np.unique(marks, axis=0, return_inverse=True)
        holders = np.bincount(np.unique(np.c_[places.ravel(), units], axis=0)[:, 0])
        shown = [0]
        for i in range(1, marks.shape[1]):
            design = kinds[:, [*shown, i]] * np.sqrt(holders)[:, None]
            leverage = np.sum(design * np.linalg.pinv(design, 1e-9).T, axis=1) / holders
            if self.k == 1 or leverage.max(initial=0) < 0.99 / (self.k - 1):
                shown.append(i)
        return [i in shown for i in range(1, marks.shape[1])]

    def rank(self, shape: tuple[int, ...], most: int) -> int:
        """How many principal directions may be kept. As many as the rows would span those rows."""
        rows, width = shape
        whole = width <= most and rows > 2 * width  # Then they are only a rotation.
        return width if whole else min(most, width, rows // self.least)


def centres(x: np.ndarray, groups: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([x[rows].mean(axis=0) for rows in groups], x.dtype).reshape(-1, x.shape[1])


def strictest(gates: Sequence[Release]) -> Release:
    """Returns the gate for the rows of several domains together."""
    return max(gates, key=lambda gate: gate.least)
