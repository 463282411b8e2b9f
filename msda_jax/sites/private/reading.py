"""What the target makes of noisy class sums. Its own rows supply the covariance."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from msda_jax.core.arrays import positions
from msda_jax.core.fingerprints import key_for
from msda_jax.core.problem import SAMPLE_ROWS, Source, Target
from msda_jax.core.release import Release
from msda_jax.sites.moments import LEVELS, with_marginals
from msda_jax.sites.private.statistics import PrivateSite, features

_RIDGE = 0.3  # Times the mean variance.
_MOST_EXPLAINED = 0.9  # Of the variance along any direction, by the classes.
_LEAST_SIGNAL = 0.02
_EM_STEPS, _EM_SHARE = 12, 0.85
_LEAST_DRAWN, _MOST_DRAWN, _MOST_DIRECTIONS = 400, 1200, 512


@dataclasses.dataclass(frozen=True)
class Axes:
    """Rows of features: their `centre`, principal `directions`, `variances` and `scores`."""

    centre: np.ndarray
    directions: np.ndarray
    variances: np.ndarray
    scores: np.ndarray


def axes_of(z: np.ndarray) -> Axes:
    from sklearn.utils.extmath import randomized_svd

    centred = z - z.mean(axis=0)
    _, singular, directions = randomized_svd(
        centred, min(*z.shape, _MOST_DIRECTIONS), n_iter=2, random_state=0
    )
    kept = singular >= 1e-6 * singular[0]
    return Axes(
        z.mean(axis=0),
        directions[kept].T,
        singular[kept] ** 2 / len(z) + 1e-12,
        centred @ directions[kept].T,
    )


def class_offsets(
    sites: Sequence[PrivateSite], classes: Sequence[str], axes: Axes
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each class's mean along the axes, with the noise filtered out, and its share."""
    sums, counts = np.zeros((len(classes), len(axes.variances))), np.zeros(len(classes))
    for site in sites:
        own, shares = site.sums[:, :-1] @ axes.directions, site.counts / site.counts.sum()
        at = positions(site.classes, classes)
        sums[at] += own - np.outer(shares, own.sum(axis=0))  # Each site is centred by itself.
        counts[at] += site.sums[:, -1] / site.plan.count_scale
    noise, spread = np.hypot.reduce([0, *(site.noise for site in sites)]), axes.variances
    doubt = noise / sites[0].plan.count_scale
    # Counts that differ by no more than their noise are taken to be equal.
    counts += (counts.mean() - counts) * min(doubt**2 / (counts.var(ddof=1) + 1e-12), 1)
    counts = np.maximum(counts, 1 + doubt / 2)
    shares, offsets, errors = (
        counts / counts.sum(),
        sums / counts[:, None],
        (noise / counts[:, None]) ** 2,
    )
    offsets -= shares @ offsets
    # A Wiener filter: classes are taken to differ most where the rows do.
    signal = (
        np.maximum((offsets**2 - errors) @ spread / (spread @ spread), _LEAST_SIGNAL)[:, None]
        * spread
    )
    return offsets * signal / (signal + errors), shares


def _between(offsets: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the directions in which whitened classes differ, and the variance that is theirs."""
    _, singular, directions = np.linalg.svd(np.sqrt(shares)[:, None] * offsets, full_matrices=False)
    return directions, np.minimum(singular**2, _MOST_EXPLAINED)


def discriminant(
    sites: Sequence[PrivateSite], classes: Sequence[str], axes: Axes
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the kernel and bias of a linear discriminant of features, refined by EM."""
    (start, shares), unit = (
        class_offsets(sites, classes, axes),
        np.sqrt(axes.variances + _RIDGE * axes.variances.mean()),
    )
    z, offsets = axes.scores / unit, start / unit
    for _ in range(_EM_STEPS + 1):
        directions, explained = _between(offsets, shares)
        weights = offsets + offsets @ directions.T * (explained / (1 - explained)) @ directions
        bias = np.log(shares) - np.sum(weights * offsets, axis=1) / 2
        p = softmax(z @ weights.T + bias, axis=1)
        found = p.T @ z / (p.sum(axis=0)[:, None] + 1e-3)
        offsets = (1 - _EM_SHARE) * start / unit + _EM_SHARE * (found - shares @ found)
    kernel = axes.directions @ (weights / unit).T
    return kernel, bias - axes.centre @ kernel


def stand_ins(sites: Sequence[PrivateSite], target: Target, seed: int) -> list[Source]:
    """Draws rows that lie as the target's do, in classes that differ as each site's do."""
    rows, shared, found = target.sample(SAMPLE_ROWS).x, {}, []
    for site in sites:
        assert site.slots is not None
        own = np.nan_to_num(rows[:, site.slots])
        if (columns := site.slots.tobytes()) not in shared:
            shared[columns] = axes_of(features(own, site.plan))
        (offsets, shares), axes = (
            class_offsets([site], site.classes, shared[columns]),
            shared[columns],
        )
        rng, unit = (
            np.random.default_rng(key_for(seed, site.name, "private")),
            np.sqrt(axes.variances),
        )
        y = np.repeat(
            np.arange(len(shares), dtype=np.int32),
            np.ceil(shares * np.clip(site.counts.sum(), _LEAST_DRAWN, _MOST_DRAWN)).astype(int),
        )
        (directions, explained), z = (
            _between(offsets / unit, shares),
            rng.normal(size=(len(y), len(unit))),
        )
        z -= z @ directions.T * (1 - np.sqrt(1 - explained)) @ directions
        x = np.tile(np.nan_to_num(rows).mean(axis=0), (len(y), 1))
        marks = np.nan_to_num(target.release.quantiles(own, LEVELS))
        x[:, site.slots] = with_marginals((z * unit + offsets[y]) @ axes.directions.T, marks)
        found.append(Source(site.name, x, y, site.classes, release=Release(1), private=site))
    return found
