"""What a method gives back, and the verdict on it."""

import dataclasses
from typing import Any

from msda_jax.core.events import Curves
from msda_jax.core.notices import Notice
from msda_jax.core.problem import Given, Problem
from msda_jax.evaluate.graph import graph_of
from msda_jax.evaluate.rehearsal import Rehearsal
from msda_jax.evaluate.verdict import KEPT, Verdict, judge, judge_values
from msda_jax.model.parts import Outputs, Predictor


@dataclasses.dataclass(frozen=True, eq=False)
class Outcome:
    """A method's model, the unadapted model to compare it with, and an account of the work.

    Attributes:
        model: The adapted model.
        unadapted: The model that it is judged against.
        weights: Each source's share in the model.
        sources: JSON facts about each source.
        details: JSON facts about the whole.
        warnings: Shown to the user.
        curves: Each loss term over training, under a title for the lane.
        alternatives: Models that the method weighed, to be scored if the target has labels.
        verdict: The method's own; by default the two models are compared without labels.
        rehearsal: How the method did with sources in the target's role, if it tried that.
        reach: With no rehearsal, if known: the standard deviation of the accuracy around the
            model's confidence, and how much further below that it may lie.
    """

    model: Predictor
    unadapted: Predictor
    weights: dict[str, float]
    sources: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    details: dict[str, Any] = dataclasses.field(default_factory=dict)
    warnings: list[Notice | str] = dataclasses.field(default_factory=list)
    curves: dict[str, Curves] = dataclasses.field(default_factory=dict)
    alternatives: dict[str, Predictor] = dataclasses.field(default_factory=dict)
    verdict: Verdict | None = None
    rehearsal: Rehearsal | None = None
    reach: tuple[float, float] | None = None


def verdict_of(
    problem: Problem, outcome: Outcome, given: Given | None = None, known: Outputs | None = None
) -> Verdict:
    """`known` may hold the networks' outputs for the target's sample."""
    if verdict := outcome.verdict:
        kept = KEPT if given is None else f"{KEPT[:-1]}, and then corrected with the given labels."
        return dataclasses.replace(verdict, reason=verdict.reason.replace(KEPT, kept))
    if outcome.model is outcome.unadapted:
        return Verdict("unclear", "This method does not adapt.")
    if outcome.model.classes:
        return judge(graph_of(problem.target), outcome.unadapted, outcome.model, known)
    return judge_values(problem.target, outcome.unadapted, outcome.model, known)
