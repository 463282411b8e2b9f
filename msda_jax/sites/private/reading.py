"""What the target makes of noisy class sums. Its own rows supply the covariance."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from msda_jax.core.arrays import positions
from msda_jax.core.fingerprints import key_for
from msda_jax.core.problem import SAMPLE_ROWS, Source, Target
from msda_jax.core.release import Release
from msda_jax.sites.moments import LEVELS, with_marginals
from msda_jax.sites.private.statistics import PrivateSite, features

_MOST_EXPLAINED = 0.9  # Of the variance along any direction, by the classes.
_LEAST_SIGNAL = 0.02
_SIGNAL_POWER = 1.5
_USUAL_SHARE_SPREAD = 0.1
_LEAST_DRAWN = 400
_MOST_DRAWN = 1200
_MOST_DIRECTIONS = 512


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


class Belief(NamedTuple):
    """What the sites' sums say of the target's classes.

    Attributes:
        offsets: [C, r] each class's mean along the axes, with the noise filtered out.
        noise, spread: Their variance from the noise that is left, and from site to site.
        shares: [C] the classes' shares.
        share_spread: The variance of a share's logarithm from site to site.
    """

    offsets: np.ndarray
    noise: np.ndarray
    spread: np.ndarray
    shares: np.ndarray
    share_spread: float


def _centred_sums(site: PrivateSite, classes: Sequence[str], axes: Axes) -> np.ndarray:
    """Returns [C, r + 1]: the class sums less the site's own mean, and the counts."""
    plan = site.plan
    sums = site.sums[:, :-1]
    # Rank scores add up to zero, so their total is all noise, of which each class has as much.
    shares = site.counts[:, None] / site.counts.sum()
    sums = sums - np.where(plan.ranked & ~plan.coded, 1 / len(sums), shares) * sums.sum(axis=0)
    table = np.zeros((len(classes), len(axes.variances) + 1))
    counts = site.sums[:, -1] / plan.count_scale
    table[positions(site.classes, classes)] = np.c_[sums @ axes.directions, counts]
    return table


def _means(sums: np.ndarray, counts: np.ndarray, noise: Any, axes: Axes) -> tuple[Any, Any]:
    """Returns class means, and their variance from the noise and from the rows' own luck."""
    classes = counts.shape[-1]
    counts = counts[..., None]
    return sums / counts, (noise / counts) ** 2 * (1 - 1 / classes) + axes.variances / counts


def belief_of(sites: Sequence[PrivateSite], classes: Sequence[str], axes: Axes) -> Belief:
    each = np.array([_centred_sums(site, classes, axes) for site in sites])
    noises = np.array([site.noise for site in sites])
    count_scale = sites[0].plan.count_scale
    noise = np.linalg.norm(noises)
    counts = each[..., -1].sum(axis=0)
    # Counts that differ by no more than their noise are taken to be equal.
    doubt = noise / count_scale
    counts += (counts.mean() - counts) * min(doubt**2 / (counts.var(ddof=1) + 1e-12), 1)
    counts = np.maximum(counts, 1 + doubt / 2)
    shares = counts / counts.sum()
    offsets, errors = _means(each[..., :-1].sum(axis=0), counts, noise, axes)
    offsets -= shares @ offsets

    # A Wiener filter: classes are taken to differ most where the rows do.
    shape = axes.variances**_SIGNAL_POWER
    sizes = (offsets**2 - errors) @ shape / (shape @ shape)
    if len(classes) > 2:
        sizes = (sizes + np.average(sizes, weights=shares**2)) / 2
    signal = np.maximum(sizes, _LEAST_SIGNAL * axes.variances.sum() / shape.sum())[:, None] * shape
    kept = signal / (signal + errors)
    offsets = offsets * kept
    size, share_spread = _between_sites(each, noises, count_scale, shares, axes)
    return Belief(offsets - shares @ offsets, errors * kept, size * shape, shares, share_spread)


def _between_sites(
    each: np.ndarray, noises: np.ndarray, count_scale: float, shares: np.ndarray, axes: Axes
) -> tuple[float, float]:
    """Returns how far a new site's class means and shares should differ, beyond all noise."""
    (sites, classes, _) = each.shape
    shape = axes.variances**_SIGNAL_POWER
    if sites == 1:
        return 0.0, _USUAL_SHARE_SPREAD
    doubts = noises[:, None] / count_scale
    counts = np.maximum(each[..., -1], 1 + doubts)
    means, errors = _means(each[..., :-1], counts, noises[:, None, None], axes)
    weights = 1 / errors.mean(axis=2, keepdims=True)
    weights /= weights.sum(axis=0)
    squares = (means - np.sum(weights * means, axis=0)) ** 2
    excess = np.sum(weights * (squares - (1 - weights) * errors), axis=0)
    size = shares @ excess @ shape / (shape @ shape) / (shares @ (1 - np.sum(weights**2, 0)[:, 0]))

    logs = np.log(counts) - np.log(counts).mean(axis=1, keepdims=True)
    luck = np.mean((doubts**2 + counts) / counts**2)
    share_spread = logs.var(axis=0, ddof=1).mean() * classes / (classes - 1) - luck
    return max(size, 0) * (1 + 1 / sites), max(share_spread, 0) * (1 + 1 / sites)


def between_classes(offsets: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the directions in which whitened classes differ, and the variance that is theirs."""
    _, singular, directions = np.linalg.svd(np.sqrt(shares)[:, None] * offsets, full_matrices=False)
    return directions, np.minimum(singular**2, _MOST_EXPLAINED)


def stand_ins(sites: Sequence[PrivateSite], target: Target, seed: int) -> list[Source]:
    """Draws rows that lie as the target's do, in classes that differ as each site's do."""
    rows = target.sample(SAMPLE_ROWS).x
    shared = {}
    drawn = []
    for site in sites:
        assert site.slots is not None
        site_rows = np.nan_to_num(rows[:, site.slots])
        if (columns := (site.slots.tobytes(), site.ramp)) not in shared:
            shared[columns] = axes_of(features(site_rows, site.plan))
        axes = shared[columns]
        belief = belief_of([site], site.classes, axes)
        offsets = belief.offsets
        shares = belief.shares
        rng = np.random.default_rng(key_for(seed, site.name, "private"))
        unit = np.sqrt(axes.variances)
        y = np.repeat(
            np.arange(len(shares), dtype=np.int32),
            np.ceil(shares * np.clip(site.counts.sum(), _LEAST_DRAWN, _MOST_DRAWN)).astype(int),
        )
        (directions, explained) = between_classes(offsets / unit, shares)
        z = rng.normal(size=(len(y), len(unit)))
        z -= np.array([z[y == c].mean(axis=0) for c in range(len(shares))])[y]
        z -= z @ directions.T * (1 - np.sqrt(1 - explained)) @ directions
        x = np.tile(np.nan_to_num(rows).mean(axis=0), (len(y), 1))
        marks = np.nan_to_num(target.release.quantiles(site_rows, LEVELS))
        x[:, site.slots] = with_marginals((z * unit + offsets[y]) @ axes.directions.T, marks)
        drawn.append(Source(site.name, x, y, site.classes, release=Release(1), private=site))
    return drawn
