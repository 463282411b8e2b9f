"""Widens or withholds the estimate for a target that is beyond anything rehearsed."""

import dataclasses
import math

import numpy as np

from msda_jax.diagnostics.estimate import Estimator, weighted_quantiles
from msda_jax.diagnostics.rehearsal import Rehearsal

_OTHER_VALUES = (
    "the target seems to hold other cases than the sources, and in regression nothing then shows "
    "how far its site is offset."
)
_DECILES = np.array([-1.64, -1.04, -0.67, -0.39, -0.13, 0.13, 0.39, 0.67, 1.04, 1.64])


def allowing_for_novelty(estimator: Estimator, p: np.ndarray, rehearsal: Rehearsal) -> Estimator:
    """The folds played one reading of the target. Under each other one, the predictions `p` are
    wrong at least as far as their mean is from that reading's, and the range reaches down to that.
    """
    if rehearsal.resampled and p.shape[1] == 1:
        return dataclasses.replace(estimator, withheld=estimator.withheld or _OTHER_VALUES)
    if not rehearsal.readings:
        return estimator
    chances, means = map(np.array, zip(*rehearsal.readings, strict=True))
    found = estimator(p)
    if p.shape[1] == 1:
        errors = found.value * np.exp(estimator.spread * _DECILES)
        losses = np.log(np.hypot(errors, np.r_[0, means[:, 0] - p.mean()][:, None]))
        end = math.log(found.high)
    else:
        shares = np.bincount(p.argmax(axis=1), minlength=p.shape[1]) / len(p)
        ceilings = np.r_[1, np.minimum(means, shares).sum(axis=1)]
        losses = -np.minimum(found.value + estimator.spread * _DECILES, ceilings[:, None])
        end = -found.low
    weights = np.repeat(np.r_[max(1 - chances.sum(), 0), chances], len(_DECILES))
    beyond = float(weighted_quantiles(losses.ravel(), weights, 0.89)) - end
    return dataclasses.replace(estimator, downside=beyond if beyond > 0 else None)
