"""Which columns moved between the sources and the target, in the user's own names and units."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from msda_jax.core.columns import CATEGORY, DATE, NUMBER, Column, Schema
from msda_jax.core.release import Release

_LEVELS = (np.arange(200) + 0.5) / 200
_LEAST_FACTOR = 1.5
_LEAST_NONZERO = 8
_FACTOR_LEAVES = 0.6  # A mix-up of units leaves at most this share of the distance once undone.


@dataclasses.dataclass(frozen=True)
class ColumnShift:
    """One column. Each dict of sources has those that hold a value in it.

    Attributes:
        score: The mean of `distances` over one plus that between the sources, with any change in
            the missing share added. A likely mix-up of units is lifted above all other columns,
            by the share of its distance that the factor explains.
        distances: The Wasserstein distance to each source, in the sources' standard deviations.
            For a category, twice the share of rows that would have to change.
        target, sources: The `missing` share; and the `median`, `low` and `high` deciles, or the
            `commonest` category and its `share`.
        new_categories: Values that no source has. Those of few rows are only counted, in
            `rare_new_categories`.
        factor: The target's values over the sources', if that looks like a mix-up of units.
    """

    name: str
    score: float
    kind: str
    distances: dict[str, float]
    target: dict[str, Any]
    sources: dict[str, dict[str, Any]]
    new_categories: list[str]
    rare_new_categories: int
    factor: float | None
    notes: list[str]


class _Summary(NamedTuple):
    quantiles: np.ndarray  # [columns, levels]
    nonzero: np.ndarray  # The same without zeros, which no unit changes; NaN if they are few.
    means: np.ndarray
    missing: np.ndarray
    marks: np.ndarray  # [columns, 3] the low decile, the median and the high one.


def _quantiles(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ordered = np.sort(x.T.astype(float), axis=1)
    counts = np.sum(~np.isnan(x), axis=0)
    return np.take_along_axis(ordered, (counts[:, None] * _LEVELS).astype(int), axis=1), counts


def _summary(x: np.ndarray, release: Release) -> _Summary:
    missing = np.isnan(x).mean(axis=0)
    x = release.censored(x)
    (quantiles, counts) = _quantiles(x)
    (nonzero, held) = _quantiles(np.where(x == 0, np.nan, x))
    nonzero[held < _LEAST_NONZERO] = np.nan
    means = np.nansum(x, axis=0, dtype=float) / np.where(counts, counts, np.nan)
    marks = release.quantiles(x.astype(float), [0.1, 0.5, 0.9]).T
    return _Summary(quantiles, nonzero, means, missing, marks)


def column_shifts(
    schema: Schema,
    sources: Mapping[str, tuple[np.ndarray, Release]],
    target: tuple[np.ndarray, Release],
    new_categories: Mapping[str, Mapping[str, int]],
) -> list[ColumnShift]:
    """Ranks the columns, most shifted first.

    Each domain is its rows, encoded and NaN where missing, with its own gate.
    """
    of_target = _summary(*target)
    release = target[1]
    others = {name: _summary(*source) for name, source in sources.items()}
    shifts = [
        _shift(name, column, start, of_target, others, new_categories.get(name, {}), release)
        for name, column, start in zip(schema.names, schema.kinds, schema.starts, strict=False)
        if column.width
    ]
    lift = max((c.score for c in shifts if not c.factor), default=0.0)
    shifts = [dataclasses.replace(c, score=c.score + lift) if c.factor else c for c in shifts]
    return sorted(shifts, key=lambda column: -column.score)


def _shift(
    name: str,
    column: Column,
    at: int,
    of_target: _Summary,
    others: Mapping[str, _Summary],
    unseen: Mapping[str, int],
    release: Release,
) -> ColumnShift:
    def values(summary: _Summary) -> np.ndarray:
        if column.kind != CATEGORY:
            return summary.quantiles[at]
        shares = summary.means[at : at + column.width]
        return np.append(shares, 1 - shares.sum())

    def facts(summary: _Summary) -> dict[str, Any]:
        gaps = {"missing": float(summary.missing[at])}
        profile = values(summary)
        if np.isnan(summary.means[at]):
            return gaps
        if column.kind == CATEGORY:
            commonest = (*column.levels, "(new or rare)")[profile.argmax()]
            return gaps | {"commonest": commonest, "share": float(profile.max())}
        marks = summary.marks[at]
        shown = marks.astype("M8[D]").astype("M8[M]").astype(str) if column.kind == DATE else marks
        return gaps | dict(zip(("low", "median", "high"), shown.tolist(), strict=True))

    held = {source: s for source, s in others.items() if not np.isnan(s.means[at])}
    distances = np.zeros(0)
    factor = None
    score = 0.0
    if held and not np.isnan(of_target.means[at]):
        mine = values(of_target)
        theirs = np.array([values(s) for s in held.values()])
        unit = theirs.std(axis=1).mean() or np.r_[mine, theirs.ravel()].std() or 1.0
        unit = 1 / len(mine) if column.kind == CATEGORY else unit
        distances = abs(theirs - mine).mean(axis=1) / unit
        between = abs(theirs - np.roll(theirs, 1, axis=0)).mean() / unit
        score = float(distances.mean() / (1 + between))
        sizes = np.array([s.nonzero[at] for s in held.values()])
        if column.kind == NUMBER and (mix_up := _unit_factor(of_target.nonzero[at], sizes)):
            factor, score = mix_up
    gaps = of_target.missing[at]
    usual = [s.missing[at] for s in others.values()]
    change = min(abs(gaps - share) for share in usual)
    notes = [f"{name} is {factor:g} times every source's. Check its unit."] if factor else []
    if change > 0.2:
        span = " to ".join(dict.fromkeys(f"{share:.0%}" for share in (min(usual), max(usual))))
        notes.append(f"{name} is missing in {gaps:.0%} of the target, and {span} of the sources.")
    new = [level for level, count in unseen.items() if count >= release.least]
    if new:
        notes.append(f"{name} has categories that no source has: {', '.join(new[:5])}.")
    return ColumnShift(
        name,
        score + float(change),
        column.kind,
        dict(zip(held, distances.tolist(), strict=False)),
        facts(of_target),
        {source: facts(s) for source, s in others.items()},
        new[:100],
        len(unseen) - len(new),
        factor,
        notes,
    )


def _unit_factor(target: np.ndarray, sources: np.ndarray) -> tuple[float, float] | None:
    """Returns the factor by which the target is off from every source, and how much it explains."""
    sources = sources[~np.isnan(sources[:, 0])]
    sizes = abs(sources).mean(axis=1)
    if not len(sources) or len(np.unique(target)) < 4:
        return None
    logs = np.log(abs(target).mean() / sizes)
    factor = float(np.exp(np.median(logs)))
    # The sources must agree among themselves better than the target does with any.
    apart = max(logs.min(), -logs.max()) > max(np.log(_LEAST_FACTOR), np.ptp(logs) / 2)
    after, before = (abs(q - sources).mean() for q in (target / factor, target))
    explained = after < _FACTOR_LEAVES * before
    return (float(f"{factor:.2g}"), float(1 - after / before)) if apart and explained else None
