"""Turns any evidence about the candidates into their shares in the model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from msda_jax.evaluate.metrics import points
from msda_jax.evaluate.rehearsal import Rehearsal
from msda_jax.evaluate.verdict import Verdict
from msda_jax.methods.auto.fold import Candidate

_NEGLIGIBLE_SHARE = 0.01


class Choice(NamedTuple):
    """The candidates' [K] shares in the adapted blend, and in the unadapted one.

    If there are labelled target rows, `lead` is the first's on those, and `belief` their say.
    """

    shares: np.ndarray
    baseline: np.ndarray
    lead: float = 0.0
    belief: float = 0.0


class Assessment(NamedTuple):
    """Whether to adapt, and what to tell the user."""

    adapts: bool
    verdict: Verdict
    rehearsal: Rehearsal | None = None


class Blend:
    """A softmax of scores in points, of which `scale` raise a candidate's log odds by one."""

    def __init__(self, candidates: Sequence[Candidate], temperature: float) -> None:
        self.names = [c.name for c in candidates]
        self.scale = 100 * temperature
        self.adapts = np.array([c.adapts for c in candidates])

    def shares(self, scores: np.ndarray, admitted: np.ndarray | bool = True) -> np.ndarray:
        shares = softmax(np.where(admitted, scores / self.scale, -np.inf))
        shares[shares < min(_NEGLIGIBLE_SHARE, shares.max())] = 0
        return shares / shares.sum()

    def choose(self, scores: np.ndarray) -> Choice:
        return Choice(self.shares(scores), self.shares(scores, ~self.adapts))

    def choose_with_labels(
        self, scores: np.ndarray, metric: str, p: np.ndarray, truth: np.ndarray, belief: float
    ) -> Choice:
        """`p` holds each candidate's predictions for rows whose labels are `truth`."""
        labelled = np.array([points(metric, outputs, truth) for outputs in p])
        choice = self.choose((1 - belief) * scores + belief * labelled)
        after, before = (
            points(metric, np.tensordot(w, p, 1), truth) for w in (choice.shares, choice.baseline)
        )
        return choice._replace(lead=after - before, belief=belief)
