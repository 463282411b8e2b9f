"""Smooths a model's outputs over time, since what a recording shows lasts for a while."""

import dataclasses

import numpy as np

from msda_jax.core.records import stored
from msda_jax.model.refinement import Temperature


@stored("Persistence", "duration prior inverse")
@dataclasses.dataclass(frozen=True, eq=False)
class Persistence:
    """A class lasts about `duration` windows, and the next is drawn afresh from the `prior`.

    No class is likelier after one than after another, so no protocol's order is learnt. The result
    has the temperature `inverse`. A quantity has no prior, and is averaged with fading weights.
    """

    duration: float
    prior: np.ndarray | None = None
    inverse: float = 1.0

    def __call__(self, p: np.ndarray, times: np.ndarray | None) -> np.ndarray:
        """`times` rise, in units of a window's length. Without them, rows are left as they are."""
        if times is None:
            return p
        steps = np.diff(times)
        stays = np.exp(-steps / self.duration)
        # Windows that overlap repeat each other's evidence.
        worth = np.minimum(np.r_[1, steps], np.r_[steps, 1]).clip(1e-3, 1)[:, None]
        if self.prior is None:
            sums = _both_ways(np.c_[p * worth, worth], stays)
            return (sums[:, :1] / sums[:, 1:]).astype(p.dtype)
        evidence = ((p + 1e-3) / self.prior) ** worth
        before = _filtered(evidence, stays, self.prior)
        after = _filtered(evidence[::-1], stays[::-1], self.prior)[::-1]
        posterior = before * evidence * after / self.prior
        posterior /= posterior.sum(axis=1, keepdims=True)
        return Temperature(self.inverse)(posterior.astype(p.dtype))


def _filtered(evidence: np.ndarray, stays: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Returns each window's class probabilities, given only the earlier windows."""
    beliefs = np.tile(prior.astype(float), (len(evidence), 1))
    for i, stay in enumerate(stays.tolist()):
        belief = beliefs[i] * evidence[i]
        beliefs[i + 1] += stay * (belief / belief.sum() - prior)
    return beliefs


def _both_ways(values: np.ndarray, stays: np.ndarray) -> np.ndarray:
    forward = values.astype(float)
    backward = values.astype(float)
    for i in range(len(stays)):
        forward[i + 1] += stays[i] * forward[i]
        backward[-i - 2] += stays[-i - 1] * backward[-i - 1]
    return forward + backward - values
