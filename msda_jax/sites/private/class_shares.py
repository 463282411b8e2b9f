"""Whether a target of two classes has other shares than the sites, which ranks cannot show.

The sums give the gap between the classes. With that gap, each share implies a shape for the
target's scores: two even humps, say, or one with a small tail. A column may also just be skewed,
or the gap smaller than at the sites, so those explanations compete.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from msda_jax.model.learners import Linear
from msda_jax.sites.private.discriminants import whitening
from msda_jax.sites.private.reading import Axes, Belief, axes_of
from msda_jax.sites.private.statistics import Plan

_MOVES = np.arange(-3.5, 3.6, 0.5)  # Of the log odds.
_GAPS = {1.15: 0.25, 1.0: 0.4, 0.8: 0.2, 0.6: 0.1, 0.3: 0.05}  # Over the sites', and their priors.
_SKEWS = np.linspace(-0.9, 0.9, 13)
_USUAL_SKEW = 0.25
_FEW_VALUES = 10
_WORTH_IN_ROWS = 200  # No real class is Gaussian, which more rows than this would hold against it.
_MOST_EXPLAINED = 0.95
_LARGEST_GAP = 4.0


class Gaussians(NamedTuple):
    """Models of two Gaussian classes, if the second's share is as at the sites, lower or higher.

    Attributes:
        probabilities: Of those three.
        smooth: How far the scores come from columns of many values. Others make humps of their own.
    """

    models: list[Linear]
    probabilities: np.ndarray
    smooth: float


def fit_gaussians(belief: Belief, axes: Axes, plan: Plan, z: np.ndarray) -> Gaussians:
    """`z` holds the target's rows, scaled but not ranked, in the columns that `axes` span."""
    gaps = _gaps(belief, axes, plan)
    spread = z.std(axis=0) + 1e-9
    standard = axes_of(z / spread)
    unit = whitening(standard)

    fits = []
    models = []
    moves = [move for move in _MOVES if abs(move) > 1 or not move]
    for move, (factor, prior) in itertools.product(moves, _GAPS.items()):
        share = expit(logit(belief.shares[1]) + move)
        both = share * (1 - share)
        gap = factor * gaps / np.sqrt(1 + both * (factor * gaps) ** 2) @ standard.directions
        direction = gap / unit**2
        scores = standard.scores @ direction
        size = scores.std() + 1e-12
        explained = min(both * (gap @ direction / size) ** 2, _MOST_EXPLAINED)
        # In units of the scores' spread: the classes' variance, and the distance between them.
        variance = 1 - explained
        distance = (explained / both) ** 0.5
        fit = _log_likelihood(scores / size, share, distance, variance)
        fits.append(fit + np.log(prior) + _log_prior(move, belief.share_spread))
        kernel = standard.directions @ direction * distance / variance / size
        bias = logit(share) - (0.5 - share) * distance**2 / variance - standard.centre @ kernel
        models.append(Linear(np.c_[0 * kernel, kernel / spread], np.array([0, bias])))
    sides = np.repeat(np.sign(moves), len(_GAPS)) == np.array([[0], [-1], [1]])
    best = [models[np.where(side, fits, -np.inf).argmax()] for side in sides]
    many = np.count_nonzero(np.diff(np.sort(z, axis=0), axis=0), axis=0) >= _FEW_VALUES
    parts = [np.var(z[:, columns] @ best[0].kernel[columns, 1]) for columns in (many, ~many)]
    return Gaussians(best, sides @ softmax(fits), parts[0] / (sum(parts) + 1e-12))


def _gaps(belief: Belief, axes: Axes, plan: Plan) -> np.ndarray:
    """Returns each column's gap between two Gaussian classes whose rank scores would differ so."""
    share = belief.shares[1]
    spread = np.sqrt(axes.directions**2 @ axes.variances) + 1e-9
    observed = axes.directions @ (belief.offsets[1] - belief.offsets[0]) / spread
    gaps = np.linspace(-_LARGEST_GAP, _LARGEST_GAP, 41)[:, None]
    cells = np.linspace(-9, 9, 361)
    first, second = (np.exp(-((cells - centre) ** 2) / 2) for centre in (0 * gaps, gaps))
    first, second = (density / density.sum(axis=1, keepdims=True) for density in (first, second))
    mass = (1 - share) * first + share * second
    scores = np.clip((2 * np.cumsum(mass, axis=1) - mass - 1) / plan.ramp, -1, 1)
    implied = np.sum((second - first) * scores, axis=1) / np.sqrt(np.sum(mass * scores**2, axis=1))
    return np.interp(observed, implied, gaps[:, 0])


def _log_prior(move: float, share_spread: float) -> float:
    """A step's share of a Cauchy distribution. The sites' own shares have all that lies near."""
    scale = (0.25 + 2 * share_spread) ** 0.5
    low, high = (move - 0.25, move + 0.25) if move else (-1.25, 1.25)
    return float(np.log(np.arctan(high / scale) - np.arctan(low / scale)))


def _log_likelihood(scores: np.ndarray, share: float, distance: float, variance: float) -> float:
    """That of two Gaussians, seen through any usual skew (sinh-arcsinh)."""
    bent = np.arcsinh(scores) + _SKEWS[:, None]
    values = np.sinh(bent)
    slopes = np.cosh(bent) / np.hypot(1, scores)
    size = values.std(axis=1, keepdims=True) + 1e-12
    values = (values - values.mean(axis=1, keepdims=True)) / size + share * distance
    each = np.logaddexp(
        np.log(1 - share) - values**2 / (2 * variance),
        np.log(share) - (values - distance) ** 2 / (2 * variance),
    )
    means = np.mean(each + np.log(slopes / size), axis=1) - np.log(variance) / 2
    return float(logsumexp(min(len(scores), _WORTH_IN_ROWS) * means - abs(_SKEWS) / _USUAL_SKEW))
