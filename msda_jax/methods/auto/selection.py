"""Is the target's site offset, or does the target hold other cases than the sources?

Both move its mean, and a normalisation of its own would erase either. Only other cases also change
its spread and shape along the directions that tell the label. So each source is reweighted to hold
such cases, and the target is compared with the sources as they are and as reweighted.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from msda_jax.core.arrays import sample_rows
from msda_jax.methods.auto.portfolio import Pool
from msda_jax.model.learners import Linear

# The signs are the offset along those directions, the share of the spread that lies there, the
# whole spread, and the shape. This is how much each differs between sites even where no two sources
# show it, and its variance over one row.
_USUAL, _SAMPLING = (0.2, 0.15, 0.2, 0.3), (1, 2, 1, 12)
# Log odds, fitted to the tuning half of experiments/spoilt.py: the prior, the worth of each sign,
# and that of a selection's distance from the sources' own cases. A near one hardly matters.
_PRIOR_LOG_ODDS, _WORTH, _DISTANCE_WORTH = -5.5, (1.15, 1.2, 3.0, 1.2), 6.5
_TAILS = 4
_SPANS = ((0, 0.25), (0, 0.5), (0.25, 0.75), (0.5, 1), (0.75, 1))
_LEADING_CLASSES = 10
_ROWS = 1500


class Selection(NamedTuple):
    """Cases in other class `shares`; in regression, those in a `span` of the labels' ranks."""

    shares: np.ndarray | None = None
    span: tuple[float, float] = (0, 1)

    def weights(self, y: np.ndarray) -> np.ndarray:
        """Returns each row's chance of being picked."""
        if self.shares is None:
            rank = (np.argsort(np.argsort(y, kind="stable")) + 0.5) / len(y)
            return 1.0 * ((self.span[0] <= rank) & (rank <= self.span[1]))
        wanted = (self.shares / np.maximum(np.bincount(y, minlength=len(self.shares)), 1))[y]
        # Rather than shrink a fold to its rarest class, take a little less of that.
        return np.minimum(wanted / (np.quantile(wanted[wanted > 0], 0.5) if wanted.any() else 1), 1)


class _Axes:
    """The directions that tell the label in a pool's sources, and those sources' spread."""

    def __init__(self, pool: Pool) -> None:
        linear = pool.learner("centred", "linear")
        assert isinstance(linear, Linear)
        kernel = linear.kernel
        if kernel.shape[1] > 1:
            kernel = (kernel - kernel.mean(axis=1, keepdims=True))[:, kernel.shape[1] == 2 :]
        self.kernel = kernel.astype("f")
        rows = [
            part.z[:_ROWS] for part in map(pool.portfolio.whole["plain"].__getitem__, pool.among)
        ]
        scores = [z @ self.kernel for z in rows]
        self.centre = np.mean([u.mean(axis=0) for u in scores], axis=0)
        self.variance = np.mean([u.var(axis=0) for u in scores], axis=0) + 1e-12
        self.total = np.mean([z.var(axis=0).sum() for z in rows]) + 1e-12

    def scores(self, z: np.ndarray) -> np.ndarray:
        return (z @ self.kernel - self.centre) / np.sqrt(self.variance)

    def signs(self, z: np.ndarray, u: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        weights = (weights / weights.sum()).astype("f")
        offset = weights @ u
        variance = weights @ (u - offset) ** 2 + 1e-3
        total = weights @ np.einsum("ij,ij->i", z, z) - np.sum((weights @ z) ** 2)
        unit, spread = ((u - offset) / np.sqrt(variance)).clip(-3, 3), np.log(variance)
        total = np.log([max(total / self.total, 1e-3)])
        return [offset, spread - total, total, np.r_[weights @ unit**3, weights @ unit**4]]


def weigh_selections(
    whole: Pool, folds: Mapping[int, Pool], x: np.ndarray, p: np.ndarray
) -> tuple[np.ndarray, list[Selection]]:
    """Returns ways in which the rows `x` may be other cases, after the probability of each.

    Args:
        folds: For each source that plays the target, the pool of the others.
        p: The rows' unadapted predictions.
    """
    selections = _selections(p)
    odds = _along_axes(whole, folds, x, selections) + _distances(whole, selections)
    odds = np.nan_to_num(odds, nan=-np.inf) - math.log(len(odds)) + _PRIOR_LOG_ODDS
    return softmax(np.r_[0, odds])[1:], selections


def _along_axes(
    whole: Pool, folds: Mapping[int, Pool], x: np.ndarray, selections: Sequence[Selection]
) -> np.ndarray:
    """Returns each selection's log odds, from how the folds look with it and without."""
    portfolio, axes = whole.portfolio, _Axes(whole)
    z = portfolio.spaces["plain"].common(x)
    found, signs = axes.signs(z, axes.scores(z), np.ones(len(z))), []
    for i, pool in folds.items():
        own, part = _Axes(pool), portfolio.whole["plain"][i]
        z, y = (array[sample_rows(len(part.y), _ROWS)] for array in part[:2])
        u, each = own.scores(z), (s.weights(y) for s in (Selection(), *selections))
        signs.append([own.signs(z, u, w) if w.sum() > 2 else [] for w in each])
    odds = np.full(len(selections), np.nan)
    for h in range(len(selections)):
        if pairs := [(own[0], own[h + 1]) for own in signs if own[0] and own[h + 1]]:
            odds[h] = sum(
                worth * _log_odds(found[k], np.array([[a[k], b[k]] for a, b in pairs]), k, len(x))
                for k, worth in enumerate(_WORTH)
            )
    return odds


def _distances(whole: Pool, selections: Sequence[Selection]) -> np.ndarray:
    found = [0.5 if s.shares is None else abs(s.shares - whole.prior).sum() / 2 for s in selections]
    return _DISTANCE_WORTH * np.minimum(found, 0.5)


def _selections(p: np.ndarray) -> list[Selection]:
    if p.shape[1] == 1:
        return [Selection(span=span) for span in _SPANS]
    shares = np.bincount(p.argmax(axis=1), minlength=p.shape[1]) / len(p)
    # Errors spread some rows over classes that are not there.
    sharpened = np.where(shares > shares.max() / 4, shares, shares**2)
    single = np.eye(len(shares))[np.argsort(-shares)[:_LEADING_CLASSES]]
    return [Selection(own / own.sum()) for own in (shares, sharpened, *single)]


def _log_odds(found: np.ndarray, folds: np.ndarray, kind: int, rows: int) -> float:
    """Compares a sign with those of [folds, 2, d], along the line from one reading to the other."""
    line = np.mean(folds[:, 1] - folds[:, 0], axis=0)
    line /= np.linalg.norm(line) + 1e-12
    along, count = folds @ line, len(folds)
    usual = (_USUAL[kind] ** 2 + _SAMPLING[kind] / rows) * (1 + line.sum() ** 2) / 2
    variance = along.var(axis=0).mean() * (count + 1) / max(count - 1, 1) + usual
    fit = -(_TAILS + 1) / 2 * np.log1p((found @ line - along.mean(axis=0)) ** 2 / variance / _TAILS)
    return float(fit[1] - fit[0])
