"""Judges without labels, and without a rehearsal, whether adaptation helped."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from msda_jax.core.problem import SAMPLE_ROWS, Target
from msda_jax.evaluate.class_mix import explained_by_mix
from msda_jax.evaluate.criteria import source_agreement
from msda_jax.evaluate.graph import NeighbourGraph
from msda_jax.model.ensemble import as_ensemble
from msda_jax.model.parts import Outputs, Predictor

HEADLINES = {
    "helped": "Adaptation likely helped",
    "hurt": "Adaptation likely hurt",
    "unclear": "Cannot tell whether adaptation helped",
}
KEPT = "The unadapted model was kept."
_CLEAR_GAIN = 0.03


@dataclasses.dataclass(frozen=True)
class Verdict:
    """An `outcome` among `HEADLINES`, its `reason` in words, and the figures behind it."""

    outcome: str
    reason: str
    evidence: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def outcome_of(gain: float, margin: float, possible: bool = True) -> str:
    """The one test of a gain: it is clear beyond its `margin`, if a change was `possible`."""
    if not possible or abs(gain) <= margin:
        return "unclear"
    return "helped" if gain > 0 else "hurt"


@dataclasses.dataclass(frozen=True)
class Change:
    """What adaptation did. A pair is a figure before it and after it.

    Attributes:
        changed: The share of predictions that changed.
        penalty: How far the class shares moved, as far as the target's own mix explains its shift.
            Aligning domains evens the shares out, which is then wrong.
    """

    changed: float
    penalty: float
    consistency: tuple[float, float]
    agreement: tuple[float, float] | None

    @property
    def gain(self) -> float:
        consistency, agreement = np.diff([self.consistency, self.agreement or (0, 0)])[:, 0]
        return float(consistency + agreement - self.penalty)

    def verdict(self, if_hurt: str) -> Verdict:
        outcome = outcome_of(self.gain, _CLEAR_GAIN, 2 * self.changed > _CLEAR_GAIN)
        reason = (
            f"It changes {self.changed:.1%} of the predictions. Agreement between neighbouring "
            "target rows goes from {:.3f} to {:.3f}".format(*self.consistency)
        )
        if self.agreement:
            reason += ", and between the sources from {:.3f} to {:.3f}".format(*self.agreement)
        if outcome != "helped" and self.penalty > _CLEAR_GAIN:
            reason += ". It evens out class shares that seem truly uneven in the target"
        reason += f". {if_hurt}".rstrip() if outcome == "hurt" else "."
        return Verdict(outcome, reason, dataclasses.asdict(self))


def compare(
    graph: NeighbourGraph,
    by_mix: float,
    before: np.ndarray,
    after: np.ndarray,
    agreement: tuple[float | None, float | None],
) -> Change:
    """Compares [n, C] predictions on the graph's rows; `agreement` is that of the sources."""
    first, second = agreement
    classes = before.shape[1]
    old, new = (np.bincount(p.argmax(axis=1), minlength=classes) / len(p) for p in (before, after))
    # Consistency is in units of what guessing leaves, which is least for two classes.
    moved = float(abs(new - old).sum()) / 2 / (1 - 1 / classes)
    return Change(
        float(np.mean(before.argmax(axis=1) != after.argmax(axis=1))),
        moved / 2 * by_mix,
        (graph.consistency(before), graph.consistency(after)),
        None if first is None or second is None else (first, second),
    )


def judge(
    graph: NeighbourGraph, unadapted: Predictor, model: Predictor, known: Outputs | None = None
) -> Verdict:
    """Returns the verdict on a method that always returns its adapted model."""
    models = [as_ensemble(unadapted), as_ensemble(model)]
    votes = [graph.votes(m, known) for m in models]
    before, after = (m.combine(its_votes) for m, its_votes in zip(models, votes, strict=True))
    first, second = map(source_agreement, votes, (m.known for m in models))
    advice = "The predictions are still the adapted ones: prefer --method auto or source-only."
    by_mix = explained_by_mix(graph.sample, unadapted)
    return compare(graph, by_mix, before, after, (first, second)).verdict(advice)


def judge_values(
    target: Target, unadapted: Predictor, model: Predictor, known: Outputs | None = None
) -> Verdict:
    """Judges regressors by whether adapting halved or doubled their sources' disagreement."""
    unadapted = as_ensemble(unadapted)
    model = as_ensemble(model)
    if min(len(model.members), len(unadapted.members)) < 2:
        return Verdict("unclear", "A lone regressor cannot be judged without labels.")
    sample = target.sample(SAMPLE_ROWS)
    before, after = (
        float(np.concatenate(list(m.votes(sample, known)), axis=1).std(axis=0).mean())
        for m in (unadapted, model)
    )
    return Verdict(
        outcome_of(before - after, margin=min(before, after)),
        f"The sources' predictions differ by {before:.3g} before it, and by {after:.3g} after.",
        {"disagreement": (before, after)},
    )
