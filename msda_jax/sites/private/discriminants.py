"""Linear discriminants of the target's features, from a belief about its class means."""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from msda_jax.model.learners import Linear
from msda_jax.ops.discriminant import bias_towards
from msda_jax.sites.private.reading import Axes, Belief, between_classes

_RIDGE = 0.3  # Times the mean variance.
_EM_STEPS = 12
_MOST_EM_SHARE = 0.85
_EVEN_NOISE = 0.3  # The noise, over the signal, at which the target has as much say as the sites.
_PAIRS = 12


def whitening(axes: Axes) -> np.ndarray:
    return np.sqrt(axes.variances + _RIDGE * axes.variances.mean())


def discriminant(belief: Belief, axes: Axes, steps: int = _EM_STEPS) -> Linear:
    """Refines the class means on the target's rows, by so many `steps` of EM."""
    unit = whitening(axes)
    shares = belief.shares
    z = axes.scores / unit
    start = (belief.offsets - shares @ belief.offsets) / unit
    # EM finds clusters. Where classes overlap and are well measured, those are something else.
    noise, signal = (shares @ sizes.sum(axis=1) for sizes in (belief.noise / unit**2, start**2))
    share = max(noise / (noise + _EVEN_NOISE * signal), between_classes(start, shares)[1].max())
    share = min(share, _MOST_EM_SHARE)
    offsets = start
    for _ in range(steps + 1):
        directions, explained = between_classes(offsets, shares)
        weights = offsets + offsets @ directions.T * (explained / (1 - explained)) @ directions
        bias = np.log(shares) - np.sum(weights * offsets, axis=1) / 2
        logits = z @ weights.T + bias
        balance = bias_towards(logits, shares, 3, np.ones(len(z)))
        p = softmax(logits + balance, axis=1)
        means = p.T @ z / (p.sum(axis=0)[:, None] + 1e-3)
        offsets = (1 - share) * start + share * (means - shares @ means)
    kernel = axes.directions @ (weights / unit).T
    return Linear(kernel, bias + balance - axes.centre @ kernel)


def plausible(belief: Belief, key: np.ndarray) -> Iterator[Belief]:
    """Draws what the target's classes could be like, in opposite pairs."""
    rng = np.random.default_rng(key)
    for _ in range(_PAIRS):
        step = rng.normal(0, np.sqrt(belief.noise + belief.spread))
        tilt = rng.normal(0, belief.share_spread**0.5, len(belief.shares))
        for sign in (1, -1):
            shares = softmax(np.log(belief.shares) + sign * tilt)
            yield belief._replace(offsets=belief.offsets + sign * step, shares=shares)
