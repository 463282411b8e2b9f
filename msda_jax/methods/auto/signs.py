"""Evidence without a rehearsal: how well each candidate fits the target's own structure."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from msda_jax.diagnostics.criteria import label_shift_penalty
from msda_jax.diagnostics.position import lies_beyond
from msda_jax.diagnostics.verdict import Verdict, compare, judge_values, paired
from msda_jax.methods.auto.blend import (
    POINTS_PER_TEMPERATURE,
    Assessment,
    Blend,
    Choice,
    Scores,
    mixed,
    smooth,
)
from msda_jax.methods.auto.networks import aligned_agreement
from msda_jax.methods.auto.trial import Candidate, Trial

_AGREEMENT_WORTH = 0.1
_KEPT = "The unadapted model was kept."
_WEAKER = " This is from label-free scores, which are weaker evidence than a rehearsal."


class Signs:
    """Scores neighbour consistency, the sources' agreement, and the move in class shares."""

    worth = 5

    def __init__(self, real: Trial, candidates: Sequence[Candidate]) -> None:
        self.real, self.settings = real, real.problem.config.auto
        self.start: Any = real.fitted["unadapted"].model
        self.blend = Blend(candidates, self.settings.temperature * POINTS_PER_TEMPERATURE)
        self.agreement = paired(real.fitted["unadapted"].agreement, aligned_agreement(real))
        self.beyond = lies_beyond(real.graph.sample, self.start)
        score = self._of_classes if real.classes else self._of_values
        found = POINTS_PER_TEMPERATURE * np.array([score(c.name) for c in candidates])
        self.scores = Scores(found, found)

    def _of_classes(self, name: str) -> float:
        real, p = self.real, self.real.p[name]
        penalty = 0 if self.beyond else label_shift_penalty(real.p["unadapted"], p, self.agreement)
        agreement = real.fitted[name].agreement or 0
        return real.graph.consistency(p) + _AGREEMENT_WORTH * agreement - penalty

    def _of_values(self, name: str) -> float:
        return 0.0 if name == "unadapted" else 1 if self._judged(name).outcome == "helped" else -1

    def _judged(self, name: str) -> Verdict:
        return judge_values(self.real.problem.target, self.start, self.real.fitted[name].model)

    def assess(self, choice: Choice) -> Assessment:
        labels, rivals = choice.labels, [name for name in self.real.p if name != "unadapted"]
        vouched = bool(labels and labels.points(choice.shares) > labels.points(choice.baseline))
        if self.real.problem.target.too_few:
            return Assessment(False, 0.0, Verdict("unclear", _KEPT))
        if self.real.classes:
            found = self._assess_classes(choice, vouched)
        else:
            verdict = self._judged(max(rivals, key=choice.shares.__getitem__, default="unadapted"))
            adapts = vouched or (verdict.outcome == "helped" and not labels)
            reason = verdict.reason + f" {_KEPT}" * (not adapts)
            found = Assessment(adapts, 0.0, dataclasses.replace(verdict, reason=reason))
        weaker = dataclasses.replace(found.verdict, reason=found.verdict.reason + _WEAKER)
        return found._replace(verdict=weaker)

    def _assess_classes(self, choice: Choice, vouched: bool) -> Assessment:
        real, smoothing = self.real, self.settings.smoothing
        compared = functools.partial(compare, real.graph, self.start, real.p["unadapted"])
        adapted = mixed(real.p, self.blend.shares(self.scores.informed, adapts=True))
        if (change := compared(adapted, self.agreement)).shows_harm and not vouched:
            return Assessment(False, 0.0, change.verdict(_KEPT))
        p = mixed(real.p, choice.shares)
        smoothed = smooth(real, p, smoothing)[0]
        gain = real.graph.consistency(smoothed) - real.graph.consistency(p)
        change = dataclasses.replace(compared(smoothed, self.agreement), smoothing_gain=gain)
        leads = max(choice.shares, key=choice.shares.__getitem__) == "unadapted"
        if leads and not vouched and change.consistency[1] < change.consistency[0]:
            return Assessment(False, 0.0, change.verdict(_KEPT))
        return Assessment(True, smoothing, change.verdict(None))
