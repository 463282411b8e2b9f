"""Judges without labels whether adaptation helped."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from msda_jax.core.problem import SAMPLE_ROWS, Target
from msda_jax.diagnostics.criteria import label_shift_penalty, moved_share, source_agreement
from msda_jax.diagnostics.graph import NeighbourGraph
from msda_jax.diagnostics.position import lies_beyond, lies_within
from msda_jax.model.ensemble import Ensemble, as_ensemble
from msda_jax.model.parts import Predictor

HEADLINES = {
    "helped": "Adaptation likely helped",
    "hurt": "Adaptation likely hurt",
    "unclear": "Cannot tell whether adaptation helped",
}
_FEWEST_CHANGES, _FEWEST_CHANGED_ROWS = 0.02, 5
_LEAST_CONSISTENCY_GAIN = 0.005
_CLEAR_AGREEMENT_GAIN = 0.04
_CLEAR_CONSISTENCY_GAIN = 0.035
_CLEAR_LOSS = -0.015
_AGREEMENT_WORTH = 0.25
_SCATTERING = 0.15
_MOST_UNEARNED = 0.1
_MOST_OVERRULED = 0.25


@dataclasses.dataclass(frozen=True)
class Verdict:
    """An `outcome` among `HEADLINES`, its `reason` in words, and the figures behind it."""

    outcome: str
    reason: str
    evidence: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Change:
    """What adaptation did. A pair is a figure before it and after it.

    Attributes:
        rows: How many target rows were compared.
        changed: The share of predictions that changed.
        moved: How far the class shares moved.
        beyond: If the target is so far from the sources that the unadapted shares mean nothing.
        penalty: The gain in consistency that it takes to justify the move.
        overruled: By how much the unadapted model prefers its own classes to the new ones, if the
            target looks like a part of the sources' own data; otherwise 0.
        smoothing_gain: The part of the gain in consistency that mixing neighbours' predictions
            brings, whether or not they are right.
    """

    rows: int
    changed: float
    moved: float
    beyond: bool
    penalty: float
    overruled: float
    consistency: tuple[float, float]
    agreement: tuple[float, float] | None
    smoothing_gain: float = 0.0

    @property
    def gains(self) -> tuple[float, float]:
        first, second = self.consistency, self.agreement or (0.0, 0.0)
        return first[1] - first[0], second[1] - second[0]

    @property
    def shows_harm(self) -> bool:
        consistency, agreement = self.gains
        frayed = max(3 * consistency, consistency + _AGREEMENT_WORTH * agreement) < _CLEAR_LOSS
        # A target of one class has no consistency to lose, but the sources split it differently.
        scattered = min(self.moved, -agreement) > _SCATTERING and not self.beyond
        unearned = self.penalty - consistency > _MOST_UNEARNED
        return frayed or scattered or unearned or self.overruled > _MOST_OVERRULED

    @property
    def shows_gain(self) -> bool:
        consistency, agreement = self.gains
        sources_converged = agreement > max(_CLEAR_AGREEMENT_GAIN, 0.4 * self.changed)
        return (
            self.changed >= max(_FEWEST_CHANGES, _FEWEST_CHANGED_ROWS / self.rows)
            and consistency >= max(self.penalty, self.smoothing_gain + _LEAST_CONSISTENCY_GAIN)
            and (sources_converged or consistency > _CLEAR_CONSISTENCY_GAIN)
        )

    def verdict(self, if_hurt: str | None) -> Verdict:
        """Without advice to give `if_hurt`, signs of harm count only as doubt."""
        hurt = self.shows_harm and if_hurt
        outcome = "hurt" if hurt else "helped" if self.shows_gain else "unclear"
        reason = (
            f"It changes {self.changed:.1%} of the predictions. Agreement between neighbouring "
            "target rows goes from {:.3f} to {:.3f}".format(*self.consistency)
        )
        if self.agreement:
            reason += ", and between the sources from {:.3f} to {:.3f}".format(*self.agreement)
        if self.overruled > _MOST_OVERRULED:
            reason += ". It overrules confident predictions on rows within the sources' range"
        if outcome != "helped" and self.penalty > _CLEAR_CONSISTENCY_GAIN:
            reason += ". It moves the class shares far, which is wrong if the target's are uneven"
        reason += f". {if_hurt}" if outcome == "hurt" else "."
        return Verdict(outcome, reason, dataclasses.asdict(self))


def paired(before: float | None, after: float | None) -> tuple[float, float] | None:
    return None if before is None or after is None else (before, after)


def compare(
    graph: NeighbourGraph,
    unadapted: Ensemble,
    before: np.ndarray,
    after: np.ndarray,
    agreement: tuple[float, float] | None,
) -> Change:
    """Compares [n, C] predictions on the graph's rows; `agreement` is that of the sources."""
    changed = float(np.mean(before.argmax(axis=1) != after.argmax(axis=1)))
    consistency = (graph.consistency(before), graph.consistency(after))
    margins = before.max(axis=1) - before[np.arange(len(after)), after.argmax(axis=1)]
    overruled = float(margins.mean()) * lies_within(graph.sample, unadapted)
    moved, beyond = moved_share(before, after), lies_beyond(graph.sample, unadapted)
    penalty = 0.0 if beyond else label_shift_penalty(before, after, agreement)
    return Change(len(before), changed, moved, beyond, penalty, overruled, consistency, agreement)


def judge(graph: NeighbourGraph, unadapted: Predictor, model: Predictor) -> Verdict:
    """Returns the verdict on a method that always returns its adapted model."""
    if model is unadapted:
        return Verdict("unclear", "This method does not adapt.")
    models = [as_ensemble(unadapted), as_ensemble(model)]
    votes = [graph.votes(m) for m in models]
    before, after = (m.combine(own) for m, own in zip(models, votes, strict=True))
    agreement = paired(*map(source_agreement, votes, (m.known for m in models)))
    advice = "The predictions are still the adapted ones: prefer --method auto or source-only."
    return compare(graph, models[0], before, after, agreement).verdict(advice)


def judge_values(target: Target, unadapted: Predictor, model: Predictor) -> Verdict:
    """Judges regressors by whether adapting halved or doubled their sources' disagreement."""
    if model is unadapted:
        return Verdict("unclear", "This method does not adapt.")
    unadapted, model = as_ensemble(unadapted), as_ensemble(model)
    if min(len(model.members), len(unadapted.members)) < 2:
        return Verdict("unclear", "A lone regressor cannot be judged without labels.")
    sample = target.sample(SAMPLE_ROWS)
    before, after = (
        float(np.concatenate(list(m.votes(sample)), axis=1).std(axis=0).mean())
        for m in (unadapted, model)
    )
    return Verdict(
        "helped" if 2 * after < before else "hurt" if after > 2 * before else "unclear",
        f"The sources' predictions differ by {before:.3g} before it, and by {after:.3g} after.",
        {"disagreement": (before, after)},
    )
