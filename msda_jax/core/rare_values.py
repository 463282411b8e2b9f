"""Finds the cells and the rows that only a few rows are like. `Release` decides what follows."""

import numpy as np

from msda_jax.core.arrays import BLOCK_CELLS

_MOST_SOLVABLE = 64  # Stored variances fix the covariance of far fewer columns than this.
_ORDINARY_LEVERAGE = 3  # Times the mean.
_FAR = 2  # Times as far out as several others are.


def censored(x: np.ndarray, least: int, only_far: bool) -> np.ndarray:
    """Returns a copy of [n, d] rows, which may hold NaN, without their rare values.

    A column's few highest values all become what the next ones lead one to expect, or the common
    value just below them; so do its lowest. With `only_far`, those stay that lie near the next.
    If only a few rows hold uncommon values at all, they take the commonest. A column with only a
    few values has none.
    """
    result = np.empty(x.shape, x.dtype if x.dtype.kind == "f" else np.promote_types(x.dtype, "f"))
    step = BLOCK_CELLS // 4 // max(len(x), 1) + 1
    for start in range(0, x.shape[1], step):
        block = x[:, start : start + step].T.astype(np.promote_types(result.dtype, "f"), "C")
        result[:, start : start + step] = _censored_columns(block, least, only_far).T
    return result


def _censored_columns(columns: np.ndarray, least: int, only_far: bool) -> np.ndarray:
    ordered = np.sort(columns, axis=1)
    counts = np.sum(~np.isnan(ordered), axis=1)
    if least > ordered.shape[1]:
        return np.full_like(columns, np.nan)
    common = _common(ordered, least)
    loose = counts - common.sum(axis=1)
    if len(stray := np.flatnonzero((loose > 0) & (loose < least) & (loose < counts))):
        for j in stray:
            values, held = np.unique(ordered[j, common[j]], return_counts=True)
            commonest = values[held.argmax()]
            columns[j, ~np.isin(columns[j], values) & ~np.isnan(columns[j])] = commonest
        ordered[stray] = np.sort(columns[stray], axis=1)
        common[stray] = _common(ordered[stray], least)

    # A short column cannot spare so many rows at each end.
    depth = np.clip((counts - least) // 4, 0, least - 1)[:, None]
    inwards = np.arange(2 * least - 1)
    middle = np.take_along_axis(ordered, counts[:, None] // 2, axis=1)
    for side, places in ((-1, inwards + 0 * depth), (1, counts[:, None] - 1 - inwards)):
        places = places.clip(0, ordered.shape[1] - 1)
        values, shared = (np.take_along_axis(a, places, axis=1) for a in (ordered, common))
        edge, inner = (np.take_along_axis(values, i, axis=1) for i in (depth, 2 * depth))
        shared &= inwards < depth + least
        first = np.take_along_axis(values, np.argmax(shared, axis=1)[:, None], axis=1)
        capped = shared.any(axis=1, keepdims=True) & (depth > 0)
        tail = np.where(capped, first, 2 * edge - inner)
        edge = np.where(capped, first, edge)
        limit = middle + _FAR * (edge - middle) if only_far else edge
        np.copyto(columns, tail, where=side * columns > side * limit)
    columns[counts < least] = np.nan
    return columns


def _common(ordered: np.ndarray, least: int) -> np.ndarray:
    """Says which of [d, n] sorted values are shared by enough rows."""
    last = ordered.shape[1] - least + 1
    starts = ordered[:, :last] == ordered[:, least - 1 :]
    common = np.zeros(ordered.shape, bool)
    for lag in range(least):
        common[:, lag : lag + last] |= starts
    return common


def standing_alone(x: np.ndarray, least: int) -> np.ndarray:
    """Marks the rows that a covariance, or a mean of near rows, would give back."""
    if least < 2 or len(x) < 3:
        return np.zeros(len(x), bool)
    return _far_out(x, least) | _set_apart(x, least)


def _standardised(x: np.ndarray) -> np.ndarray:
    z = np.nan_to_num(x - column_means(x), copy=False)
    z /= np.sqrt(np.einsum("ij,ij->j", z, z)) + 1e-300
    return z


def _far_out(x: np.ndarray, least: int) -> np.ndarray:
    """A row can be ordinary in each column, and far from the others in all together."""
    squares = np.zeros(len(x))
    step = BLOCK_CELLS // 8 // len(x) + 1
    for start in range(0, x.shape[1], step):
        z = _standardised(x[:, start : start + step])
        squares += np.einsum("ij,ij->i", z, z)
    usual = np.sort(squares)[-min(least, len(x) // 2 + 1)]
    # The fewer the columns, the more lengths differ by chance.
    return squares > _FAR * (1 + _FAR / x.shape[1] ** 0.5) * usual + 1e-9


def _set_apart(x: np.ndarray, least: int) -> np.ndarray:
    """Without such a row, some sum of columns is constant, as if it were alone in its category."""
    count, width = x.shape
    if width > _MOST_SOLVABLE or count <= _ORDINARY_LEVERAGE * width:
        return np.zeros(count, bool)
    z = _standardised(x)
    values, vectors = np.linalg.eigh(z.T @ z)
    kept = values > 1e-10
    leverage = np.sum((z @ (vectors[:, kept] / np.sqrt(values[kept]))) ** 2, axis=1) + 1 / count
    return leverage > max(0.99 / (least - 1), _ORDINARY_LEVERAGE * (width + 1) / count)


def column_means(x: np.ndarray) -> np.ndarray:
    """Is NaN, with no warning, for an empty column."""
    counts = np.sum(~np.isnan(x), axis=0)
    return np.nansum(x, axis=0, dtype=float) / np.where(counts, counts, np.nan)
