"""Evidence without a rehearsal: how well each candidate fits the target's own structure."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from msda_jax.evaluate.class_mix import explained_by_mix
from msda_jax.evaluate.verdict import KEPT, Change, Verdict, compare, judge_values
from msda_jax.methods.auto.blend import Assessment, Blend, Choice
from msda_jax.methods.auto.fold import UNADAPTED, Candidate, Fold
from msda_jax.methods.auto.networks import aligned_agreement

_WEAKER = "This is from label-free scores, which are weaker evidence than a rehearsal."


class LabelFreeCriteria:
    """Scores each candidate as the verdict on a whole method would."""

    worth = 5

    def __init__(self, real: Fold, candidates: Sequence[Candidate]) -> None:
        self.real = real
        self.start = real.fitted[UNADAPTED]
        self.by_mix = explained_by_mix(real.graph.sample, self.start.model) if real.classes else 0
        self.blend = Blend(candidates, real.problem.config.auto.temperature)
        self.scores = 100 * np.array([self._gain(c.name) for c in candidates])

    def _gain(self, name: str) -> float:
        if self.real.classes:
            return self._change(self.real.p[name], self.real.fitted[name].agreement).gain
        return 0.0 if name == UNADAPTED else 1 if self._judged(name).outcome == "helped" else -1

    def _change(self, p: np.ndarray, agreement: float | None) -> Change:
        both = self.start.agreement, agreement
        return compare(self.real.graph, self.by_mix, self.real.p[UNADAPTED], p, both)

    def _judged(self, name: str) -> Verdict:
        return judge_values(self.real.sample, self.start.model, self.real.fitted[name].model)

    def assess(self, choice: Choice) -> Assessment:
        real = self.real
        blend = self.blend
        if not blend.adapts.any():
            return Assessment(False, Verdict("unclear", KEPT))
        if real.classes:
            p = [real.p[name] for name in blend.names]
            adapted = np.tensordot(blend.shares(self.scores, blend.adapts), p, 1)
            verdict = self._change(adapted, aligned_agreement(real)).verdict("")
        else:
            verdict = self._judged(blend.names[np.where(blend.adapts, choice.shares, -1).argmax()])
        adapts = verdict.outcome == "helped"
        if choice.lead and adapts != (choice.lead > 0):
            verdict = Verdict("unclear", f"{verdict.reason} The labelled rows say otherwise.")
            adapts = not adapts
        reason = " ".join([verdict.reason, *[KEPT] * (not adapts), _WEAKER])
        return Assessment(adapts, dataclasses.replace(verdict, reason=reason))
