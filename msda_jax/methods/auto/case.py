"""One problem on its way through the rehearsal."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from msda_jax.core.problem import Problem, Target
from msda_jax.diagnostics.rehearsal import Rehearsal
from msda_jax.methods.auto.blend import Blend, Checked
from msda_jax.methods.auto.folds import Played
from msda_jax.methods.auto.portfolio import truth_of
from msda_jax.methods.protocol import Outcome
from msda_jax.nn.ensemble import Ensemble, predicted_together


class Candidate(NamedTuple):
    """A model, its [n, C] predictions on the survey, and how well its sources agree there."""

    model: Ensemble
    weights: dict[str, float]
    p: np.ndarray
    agreement: float | None


@dataclasses.dataclass(eq=False)
class Case:
    """One problem on its way through."""

    problem: Problem
    metric: str
    played: Played
    rows: str
    methods: dict[str, Candidate] = dataclasses.field(default_factory=dict)
    accounts: list[Outcome] = dataclasses.field(default_factory=list)

    def model(self, shares: Mapping[str, float]) -> Ensemble:
        members, weights = [], []
        for pooled in self.played.models:
            if total := sum(shares.get(vote.name, 0) for vote in pooled.votes):
                members.append(pooled.blended(shares))
                weights.append(total)
        for name, candidate in self.methods.items():
            if shares.get(name):
                members += candidate.model.members
                weights += list(shares[name] * candidate.model.weights)
        return Ensemble(self.problem.classes, tuple(members), np.array(weights))

    def blend(self) -> Blend:
        checked, real = None, self.played.real
        if (given := self.problem.validation) is not None:
            rows = Target(given.name, given.x)
            groups = predicted_together([self.model({name: 1}) for name in real.p], rows)
            p = dict(zip(real.p, np.concatenate(list(groups), axis=1), strict=True))
            checked = Checked(p, truth_of(given, self.problem.classes))
        return Blend(real, self.played.folds, self.metric, self.problem.config.auto, checked)

    def rehearsal(self, blend: Blend) -> Rehearsal | None:
        return blend.rehearsal(self.rows, self.played.resampled) if self.played.folds else None
