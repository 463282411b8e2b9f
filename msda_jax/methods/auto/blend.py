"""Turns any evidence about the candidates into their shares in the model."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import softmax

from msda_jax.diagnostics.metrics import points
from msda_jax.diagnostics.rehearsal import Rehearsal
from msda_jax.diagnostics.verdict import Verdict
from msda_jax.methods.auto.trial import Candidate, Trial
from msda_jax.model.parts import applied
from msda_jax.model.smoothing import Smoother

POINTS_PER_TEMPERATURE = 75  # So the default of `auto.temperature`, 0.02, is 1.5 points.
_METHOD_PRIOR = 3  # Whole methods are the least like the rest, so they add the most to a blend.
_NEGLIGIBLE_SHARE = 0.01

Shares = dict[str, float]


class Scores(NamedTuple):
    """Each candidate's points to expect, up to a constant: with the target in view, and without."""

    informed: np.ndarray
    blind: np.ndarray


class Labels(NamedTuple):
    """Each candidate's predictions for labelled target rows, and how far to believe those rows."""

    p: Mapping[str, np.ndarray]
    truth: np.ndarray
    metric: str
    belief: float

    def points(self, shares: Mapping[str, float]) -> float:
        return points(self.metric, mixed(self.p, shares), self.truth)

    def joined(self, scores: Scores) -> Scores:
        found = np.array([self.points({name: 1}) for name in self.p])
        return Scores(*((1 - self.belief) * own + self.belief * found for own in scores))


class Choice(NamedTuple):
    """The adapted blend, the unadapted one, and any labelled rows that had a say in them."""

    shares: Shares
    baseline: Shares
    labels: Labels | None = None


class Assessment(NamedTuple):
    """Whether to adapt, with how much smoothing, and what to tell the user."""

    adapts: bool
    smoothing: float
    verdict: Verdict
    rehearsal: Rehearsal | None = None


@dataclasses.dataclass(frozen=True)
class Blend:
    """A softmax of scores, at a `temperature` in points."""

    candidates: Sequence[Candidate]
    temperature: float

    def choose(self, scores: Scores, labels: Labels | None = None) -> Choice:
        informed, blind = labels.joined(scores) if labels else scores
        return Choice(self.shares(informed), self.shares(blind, adapts=False), labels)

    def shares(self, scores: np.ndarray, adapts: bool | None = None) -> Shares:
        """`adapts` admits only the candidates that do, or only those that do not."""
        sizes = Counter(c.family for c in self.candidates)
        prior = [
            (_METHOD_PRIOR if c.family == "method" else 1) / sizes[c.family]
            for c in self.candidates
        ]
        admitted = [adapts in (None, c.adapts) for c in self.candidates]
        shares = softmax(np.where(admitted, scores / self.temperature + np.log(prior), -np.inf))
        shares[shares < min(_NEGLIGIBLE_SHARE, shares.max())] = 0
        names = [c.name for c in self.candidates]
        return dict(zip(names, (shares / shares.sum()).tolist(), strict=True))


class Evidence(Protocol):
    """What a rehearsal, or signs in the target itself, say of the candidates.

    `worth` is how many labelled target rows that counts for.
    """

    worth: int
    blend: Blend
    scores: Scores

    def assess(self, choice: Choice) -> Assessment: ...


def mixed(p: Mapping[str, np.ndarray], shares: Mapping[str, float]) -> np.ndarray:
    return np.sum([share * p[name] for name, share in shares.items() if share], axis=0)


def smooth(trial: Trial, p: np.ndarray, smoothing: float) -> tuple[np.ndarray, Smoother | None]:
    """Mixes each prediction with its neighbours', as far as those tend to share a class."""
    if not smoothing or (strength := smoothing * trial.graph.consistency(p)) <= 0:
        return p, None
    smoother = trial.graph.smoother(p, strength)
    return applied([smoother] if smoother else [], p, trial.graph.sample), smoother
