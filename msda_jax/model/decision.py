"""The last part of a model: from its outputs to a class and a set, or to an interval."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import by_weight
from msda_jax.core.config import check_coverage, check_operating_point
from msda_jax.core.errors import InputError
from msda_jax.core.labels import class_indices, label_name
from msda_jax.core.problem import Target
from msda_jax.core.records import stored

DEFAULT_COVERAGE = 0.9
_RISK_GROUPS = 200


@dataclasses.dataclass(frozen=True)
class DecisionOptions:
    """What the user asks of the decision. `adapt` describes each. Making one checks it."""

    coverage: float = DEFAULT_COVERAGE
    positive: Any = None
    recall: float | None = None
    cost: float | None = None
    prevalence: float | None = None
    unknown: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "coverage", check_coverage(self.coverage))
        check_operating_point(self.recall, self.cost, self.prevalence)
        for field in ("positive", "unknown"):
            if (name := getattr(self, field)) is not None:
                object.__setattr__(self, field, label_name(name))

    @property
    def needs_a_class(self) -> bool:
        asked = (self.positive, self.recall, self.cost, self.prevalence)
        return any(value is not None for value in asked)


def nonconformity(p: np.ndarray) -> np.ndarray:
    """Returns [n, C] each class's score. The predicted one is always in the set."""
    return np.where(p == p.max(axis=1, keepdims=True), 0.0, 1.0 - p)


def scores_of(p: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return abs(p[:, 0] - truth) if p.shape[1] == 1 else nonconformity(p)[np.arange(len(p)), truth]


@stored("OperatingPoint", "positive risks recall cost prevalence")
@dataclasses.dataclass(frozen=True, eq=False)
class OperatingPoint:
    """When to flag a row as the class `positive`. It needs no target label.

    Attributes:
        risks: The target's probabilities of that class, rising, as means of equal groups of rows.
        recall: The share of that class to find, if one is asked for.
        cost: Or how many false alarms a miss is worth.
        prevalence: That class's known share of the target.
    """

    positive: int
    risks: np.ndarray
    recall: float | None = None
    cost: float | None = None
    prevalence: float | None = None

    def asking(
        self, recall: float | None, cost: float | None, prevalence: float | None
    ) -> "OperatingPoint":
        """What is not given stays as it is."""
        aim = (self.recall, self.cost) if recall is None and cost is None else (recall, cost)
        return OperatingPoint(self.positive, self.risks, *aim, prevalence or self.prevalence)

    @functools.cached_property
    def factor(self) -> float:
        """That on the class's odds, with which its mean probability is the prevalence."""
        if self.prevalence is None:
            return 1.0
        factors = np.exp(np.linspace(-20, 20, 4001))
        means = _with_odds(self.risks.clip(1e-7, 1 - 1e-7), factors[:, None]).mean(axis=1)
        return float(np.interp(self.prevalence, means, factors))

    def adjusted(self, p: np.ndarray) -> np.ndarray:
        if self.prevalence is None:
            return p
        moved = p * np.where(np.arange(p.shape[1]) == self.positive, self.factor, 1)
        return (moved / moved.sum(axis=1, keepdims=True)).astype(p.dtype)

    @property
    def threshold(self) -> float | None:
        """Each target row counts for the class as much as its probability says."""
        if self.recall is None:
            return None if self.cost is None else 1 / (1 + self.cost)
        risks = _with_odds(self.risks, self.factor) + 1e-12
        missed = (np.cumsum(risks) - risks / 2) / risks.sum()
        return float(np.interp(1 - self.recall, np.r_[0, missed], np.r_[0, risks])) * (1 - 1e-6)


def _with_odds(risks: np.ndarray, factor: Any) -> np.ndarray:
    return risks * factor / (risks * factor + 1 - risks)


def operating_point(p: np.ndarray, positive: int, target: Target) -> OperatingPoint:
    risks = target.release.blurred(p[:, positive], target.units)
    risks = np.sort(risks[by_weight(target.weights, len(p))])
    groups = np.array_split(risks, int(np.clip(len(p) // target.release.k, 1, _RISK_GROUPS)))
    return OperatingPoint(positive, np.array([run.mean() for run in groups]))


@stored("Decision", "cutoffs coverage", optional="weights point unknown")
@dataclasses.dataclass(frozen=True, eq=False)
class Decision:
    """Picks the class whose probability, times its entry in `weights`, is highest.

    If the operating `point` has a threshold, that decides for or against its class first.
    `cutoffs` holds the nonconformity score's quantiles at evenly spaced levels, with a column for
    each class or one for all. Under shift, the `coverage` is an estimate. If `unknown` is given, it
    is the answer for a row that looks to be of no known class.
    """

    cutoffs: np.ndarray | None = None
    coverage: float = DEFAULT_COVERAGE
    weights: np.ndarray | None = None
    point: OperatingPoint | None = None
    unknown: str | None = None

    def choices(self, p: np.ndarray) -> np.ndarray:
        """`p` has been adjusted to any prevalence."""
        scores = p * (1.0 if self.weights is None else self.weights)
        if self.point and (threshold := self.point.threshold) is not None:
            scores[:, self.point.positive] = np.where(
                p[:, self.point.positive] >= threshold, np.inf, -1
            )
        return scores.argmax(axis=1)

    def sets(self, p: np.ndarray) -> np.ndarray | None:
        if (cutoff := self.cutoff) is None:
            return None
        return (nonconformity(p) <= cutoff) | (self.choices(p)[:, None] == np.arange(p.shape[1]))

    def intervals(self, values: np.ndarray) -> np.ndarray | None:
        return None if (cutoff := self.cutoff) is None else values + cutoff * np.r_[-1, 1]

    @property
    def cutoff(self) -> np.ndarray | None:
        if self.cutoffs is None:
            return None
        return self.cutoffs[math.ceil(self.coverage * (len(self.cutoffs) - 1) - 1e-9)]


def unknown_answer(name: Any, classes: Sequence[str]) -> str | None:
    if name is None:
        return None
    if not classes:
        raise InputError("--unknown needs classes.")
    if not (answer := label_name(name)) or class_indices([answer], classes)[0] >= 0:
        raise InputError(f"--unknown needs a name that no class has, not {name!r}.")
    return answer
