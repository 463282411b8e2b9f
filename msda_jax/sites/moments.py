"""A source's class Gaussians in the input space, from which stand-in rows can be drawn."""

import dataclasses
from typing import Any

import numpy as np

from msda_jax.core.arrays import group, one_hot
from msda_jax.core.fingerprints import key_for
from msda_jax.core.problem import Problem, Source, Summarised
from msda_jax.core.records import stored
from msda_jax.core.release import Release
from msda_jax.model.scaling import Scaler, fit_scaler, label_scale

_MOST_RANK = 32
_MOST_NUMBERS = 2**24
_FIT_ROWS = 2048
LEVELS = [(i + 0.5) / 32 for i in range(32)]
_MOST_DRAWN = 4096
_KEPT_VARIANCE = 0.8
_SHAPING_ROUNDS = 3


@stored("Moments", "scaler label means own shared noise slots", optional="marks")
@dataclasses.dataclass(frozen=True, eq=False)
class Moments:
    """Gaussians of the scaled columns. In regression the scaled label is one more column.

    Attributes:
        means, noise: [C, d] each class's mean, and its spread beyond the factors.
        own, shared: [C, r, d] and [s, d] factors of each class's covariance, and of all classes'.
        slots: Where its columns stand among those that all domains share.
        marks: [levels, d] each scaled column's quantiles, which give drawn rows its skew.
    """

    scaler: Scaler
    label: tuple[float, float] | None
    means: np.ndarray
    own: np.ndarray
    shared: np.ndarray
    noise: np.ndarray
    slots: np.ndarray | None = None
    marks: np.ndarray | None = None


def _factors(z: np.ndarray, most: int, release: Release) -> tuple[np.ndarray, np.ndarray]:
    """Returns the [r, d] leading factors of centred rows, and the rows without them."""
    from sklearn.utils.extmath import randomized_svd

    # Their mean is stored too, which uses up as many rows as a direction does.
    if (rank := release.rank((len(z) - release.least, z.shape[1]), most)) < 1:
        return z[:0], z
    _, singular, directions = randomized_svd(z, rank, random_state=0)
    return directions * singular[:, None] / len(z) ** 0.5, z - z @ directions.T @ directions


def released_by_class(source: Source) -> Source:
    """A value that is common in a source may be one row's within its class."""
    x = source.x.copy()
    for rows in map(np.array, group(source.y.tolist())):
        groups = None if source.groups is None else source.groups[rows]
        if len(rows if groups is None else np.unique(groups)) >= source.release.k:
            x[rows] = source.release.rows(x[rows], groups=groups, only_far=True)
    return dataclasses.replace(source, x=x)


def fit_moments(source: Source) -> Moments:
    """Takes rows that are `released_by_class`."""
    release = source.release
    scaler = fit_scaler(source.x, "robust", release)
    groups = len(source.counts)
    label = None if source.values is None else label_scale(source.values)
    width = len(scaler.centre) + bool(label)
    rank = min(_MOST_RANK, width, _MOST_NUMBERS // (groups * width))
    means = np.zeros((groups, width), "f")
    class_factors = np.zeros((groups, rank, width), "f")
    rests = []
    for i in range(groups):
        rows = np.flatnonzero(source.y == i)
        rows = rows[release.picks(len(rows), _FIT_ROWS)]
        z = scaler(source.x, rows)
        if source.values is not None and label:
            z = np.c_[z, (source.values[rows] - label[0]) / label[1]]
        means[i] = z.mean(axis=0)
        factors, rest = _factors(z - means[i], rank, release)
        class_factors[i, : len(factors)] = factors
        rests.append(rest)
    shared, rest = _factors(np.vstack(rests), 2 * _MOST_RANK, release)
    parts = np.split(rest, np.cumsum(list(map(len, rests)))[:-1])
    noise = np.array([part.std(axis=0) for part in parts], "f")
    sample = scaler(release.sample(source.x, 2 * _FIT_ROWS))
    # Windows that overlap could be solved for their cells, so a small site has fewer.
    count = min(len(LEVELS), len(sample) // (release.least + 1))
    marks = (
        release.quantiles(sample, [(i + 0.5) / count for i in range(count)]).astype("f")
        if count > 7
        else None
    )
    return Moments(scaler, label, means, class_factors, shared.astype("f"), noise, marks=marks)


def with_marginals(z: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Keeps each column's order, and gives it the evenly spaced quantiles in `marks`."""
    places = (np.argsort(np.argsort(z, axis=0), axis=0) + 0.5) / len(z) * len(marks) - 0.5
    below = places.astype(int).clip(0, len(marks) - 2)
    low, high = (np.take_along_axis(marks, below + step, axis=0) for step in (0, 1))
    return low + (places - below) * (high - low)


def _shaped(z: np.ndarray, y: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Gives Gaussian columns their quantiles, and keeps their classes as far apart as they were."""
    members = one_hot(y, y.max() + 1)

    def offsets(x: np.ndarray) -> np.ndarray:
        return members.T @ (x - x.mean(axis=0)) / members.sum(axis=0)[:, None]

    moved = z.copy()
    shaped = with_marginals(z, marks)
    # A sparse or long-tailed column has much of its spread beyond the last quantile.
    fitting = shaped.var(axis=0) > _KEPT_VARIANCE * z.var(axis=0)
    for _ in range(_SHAPING_ROUNDS):
        moved += (offsets(z) - offsets(shaped))[y]
        shaped = with_marginals(moved, marks)
    return np.where(fitting, shaped, z)


def _exact_normals(rng: np.random.Generator, count: int, width: int) -> np.ndarray:
    """Draws rows whose covariance is the identity in as many leading columns as can be."""
    z = rng.normal(size=(count, width))
    exact = min(count - 1, width)
    z[:, :exact] = np.linalg.qr(np.c_[np.ones(count), z[:, :exact]])[0][:, 1:] * count**0.5
    return z


def drawn_source(
    source: Source | Summarised, moments: Moments, fill: np.ndarray, seed: int
) -> Source:
    """Draws rows in the source's class shares. Columns that it lacks hold `fill`."""
    rng = np.random.default_rng(key_for(seed, source.name, "moments"))
    counts = source.counts
    # As many rows as the site has: more would make its chance patterns look sure.
    sizes = np.ceil(counts * min(_MOST_DRAWN / counts.sum(), 1)).astype(int)
    parts = []
    for i, count in enumerate(sizes):
        factors = np.vstack([moments.own[i], moments.shared])
        z = _exact_normals(rng, count, len(factors)) @ factors
        z += rng.normal(size=z.shape) * moments.noise[i]
        parts.append(z - z.mean(axis=0) + moments.means[i])
    y = np.repeat(np.arange(len(parts), dtype=np.int32), list(map(len, parts)))
    z = np.vstack(parts)
    scaler = moments.scaler
    label = moments.label
    if moments.marks is not None:
        z[:, : len(scaler.centre)] = _shaped(z[:, : len(scaler.centre)], y, moments.marks)
    x = np.tile(fill.astype(float), (len(z), 1))
    spread = np.divide(1, scaler.factor, out=np.zeros(len(scaler.factor)), where=scaler.factor > 0)
    unscaled = np.sinh(z[:, : len(spread)] / scaler.gain + scaler.offset) * spread + scaler.centre
    x[:, slice(None) if moments.slots is None else moments.slots] = unscaled
    values = label[0] + label[1] * z[:, -1] if label else None
    return Source(source.name, x, y, source.classes, values, release=Release(1))


def rows_to_pool(source: Any, problem: Problem) -> Source:
    """Returns a source's rows if it has any and may share them, or else rows that are drawn."""
    if isinstance(source, Source) and (problem.config.auto.pooling or source.private):
        return source
    fill = problem.target.x.mean(axis=0)
    if not isinstance(source, Source):
        return drawn_source(source, source.moments, fill, problem.seed)
    moments = fit_moments(released_by_class(source.own))
    moments = dataclasses.replace(moments, slots=source.columns)
    return drawn_source(source.own, moments, fill, problem.seed)
