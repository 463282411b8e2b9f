"""Evidence from a rehearsal: each candidate's record on the folds, put to the target's test."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import one_hot
from msda_jax.core.problem import CLASSIFICATION, REGRESSION
from msda_jax.evaluate.metrics import MATERIAL, metric_for, points
from msda_jax.evaluate.rehearsal import FAR, NOTABLE, FoldResult, Rehearsal
from msda_jax.evaluate.verdict import KEPT, Verdict, outcome_of
from msda_jax.methods.auto.blend import Assessment, Blend, Choice
from msda_jax.methods.auto.fold import Candidate
from msda_jax.methods.auto.hypotheses import Hypotheses, labels_of
from msda_jax.methods.auto.rehearsing import LEAST_FOLDS, Folds

_CAUTION = 0.3  # Standard deviations of a candidate's gain over the folds.
_AVERSION = 2.0  # A point that is lost off the rehearsed track counts for so many.


class FoldScores:
    """Scores the candidates. Its lists hold the folds, and then the real target."""

    worth = 30

    def __init__(self, folds: Folds, candidates: Sequence[Candidate], metric: str) -> None:
        self.real = folds.real
        self.folds = folds.folds
        self.rows = folds.rows
        self.every_fold = [*self.folds, self.real]
        self.metric = metric
        self.settings = self.real.problem.config.auto
        self.blend = Blend(candidates, self.settings.temperature)
        self.names = self.blend.names
        self.scores = np.zeros(len(candidates))
        if len(self.folds) < LEAST_FOLDS:
            return
        self.nearest = {name: self._nearest_candidate(name) for name in self.names}
        self.p = [
            np.array([t.p.get(n, t.p[self.nearest[n]]) for n in self.names])
            for t in self.every_fold
        ]
        self.points = self._table(
            [{n: points(metric, p, fold.truth) for n, p in fold.p.items()} for fold in self.folds]
        )
        gains = self.points - self.points[:, :1]
        self.merit = gains.mean(axis=0) - _CAUTION * gains.std(axis=0, ddof=1)
        merit = self.merit + self._by_consistency()
        by_merit = self.blend.shares(merit)
        able = self._able()
        each = zip(self.every_fold, self.p, strict=True)
        self.hypotheses = [
            Hypotheses(t, candidates, p, by_merit, self.folds, able) for t, p in each
        ]
        real = self.hypotheses[-1]
        self.losses = np.array([real.losses(p) for p in self.p[-1]]) @ real.doubt
        self.trust = 1 - real.doubt.sum()
        self.scores = self.trust * merit - _AVERSION * self.losses + self.blend.scale * real.fit

    def _able(self) -> np.ndarray:
        """Marks the candidates that could be right where the target is not as rehearsed.

        Beside a convolution, flat ones may have no skill at all, and would then only add doubt.
        """
        if not getattr(self.real.problem.encoder, "raster", None):
            return np.ones(len(self.names), bool)
        answers = [one_hot(fold.truth, len(fold.classes)) for fold in self.folds]
        guesses = zip((0 * y + y.mean(axis=0) for y in answers), self.folds, strict=True)
        chance = np.mean([points(self.metric, guess, fold.truth) for guess, fold in guesses])
        skill = self.points.mean(axis=0) - chance
        return skill >= min(skill.max(), skill.max() / 2)

    def _nearest_candidate(self, name: str) -> str:
        """A whole method plays only some folds. On the rest, the nearest candidate stands in."""
        always = [n for n in self.names if all(n in fold.p for fold in self.folds)]
        if name in always:
            return name
        return min(always, key=lambda n: np.sum((self.real.p[n] - self.real.p[name]) ** 2))

    def _table(self, rows: Sequence[dict[str, float]]) -> np.ndarray:
        """Returns [folds, candidates]. A gap takes the nearest one's value, plus its lead."""
        values = np.array([[row.get(name, np.nan) for name in self.names] for row in rows])
        nearest = np.array([[row[self.nearest[name]] for name in self.names] for row in rows])
        lead = np.ma.masked_invalid(values - nearest)[: len(self.folds)].mean(axis=0).filled(0)
        return np.where(np.isnan(values), nearest + lead, values)

    def _by_consistency(self) -> np.ndarray:
        """Credits a rise in neighbour consistency, as far as points followed that in the folds."""
        table = self._table([fold.consistencies() for fold in self.every_fold])
        x, y = (values - values.mean(axis=1, keepdims=True) for values in (table[:-1], self.points))
        slope = np.clip(np.sum(x * y) / (np.sum(x * x) + 1e-9), 0, 1)
        # Clustering raises consistency whether or not it is right, so only half is believed.
        return slope / 2 * (table[-1] - table[:-1].mean(axis=0))

    def _blended(self, on_folds: np.ndarray, on_target: np.ndarray) -> list[np.ndarray]:
        shares = [*[on_folds] * len(self.folds), on_target]
        return [np.tensordot(blend, p, 1) for blend, p in zip(shares, self.p, strict=True)]

    def assess(self, choice: Choice) -> Assessment:
        if len(self.folds) < LEAST_FOLDS:
            reason = f"Too few sound sources are left to rehearse. {KEPT}"
            return Assessment(False, Verdict("unclear", reason))
        # What the target changes in the blend would be wrong for the folds.
        rehearsed = self.blend.choose(self.merit)
        before = self._blended(rehearsed.baseline, choice.baseline)
        after = self._blended(rehearsed.shares, choice.shares)
        real = self.hypotheses[-1]
        lead = choice.shares - choice.baseline
        other_mix = _excess([weighed.other_mix for weighed in self.hypotheses])
        # The folds vouch for no gain on a class mix that they did not have.
        gains = self.trust * (1 - other_mix.sum()) * self.points @ lead - self.losses @ lead
        gains += choice.belief * (choice.lead - gains)
        changed = _changed(before[-1], after[-1])
        # Near a perfect score, a small gain is a large share of the errors.
        room = min((100 - self.points.max(axis=1).mean()) / 25, 1) if self.real.classes else 1
        adapts = outcome_of(gains.mean(), NOTABLE * room, changed > 0) == "helped"
        kept = after if adapts else before
        dissent = [
            weighed.losses(p) @ weighed.belief
            for weighed, p in zip(self.hypotheses, kept, strict=True)
        ]
        # Clustering makes a model sure of itself anywhere, so the unadapted one's doubt counts too.
        unsure = [1 - p.max(axis=1).mean() if self.real.classes else 0 for p in before]
        distance = float(real.belief @ real.surprises.offset)
        # An offset site with another mix could lie anywhere.
        adrift = other_mix[real.assumes == "offset"].sum()
        each = zip(self.folds, before, after, strict=False)
        rehearsal = Rehearsal(
            metric_for(CLASSIFICATION if self.real.classes else REGRESSION, self.settings.metric),
            tuple(FoldResult(f.problem.target, f.truth, b, a, f.keys) for f, b, a in each),
            float(gains.mean()),
            float(gains.std(ddof=1)) / math.sqrt(len(gains)),
            changed,
            self.rows,
            adapts,
            dissent=float(_excess(dissent) / 100 + _excess(unsure) / 2),
            unexplained=max(real.unexplained, adrift, MATERIAL * (distance > FAR)),
            other_mix=float(other_mix.sum()),
            distance=distance,
            deciding_rows=real.deciding_rows(),
        )
        return Assessment(adapts, rehearsal.verdict(), rehearsal)


def _excess(values: Sequence[Any]) -> Any:
    """Returns by how much the target's value is above the folds'."""
    return np.maximum(values[-1] - np.mean(values[:-1], axis=0), 0)


def _changed(before: np.ndarray, after: np.ndarray) -> float:
    if before.shape[1] == 1:
        return min(1.0, float(np.mean(abs(after - before)) / (before.std() + 1e-30)))
    return float(np.mean(labels_of(before) != labels_of(after)))
