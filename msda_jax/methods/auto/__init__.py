"""The default method: runs many candidates, and blends those that do best.

| Step | Code |
| --- | --- |
| The candidates | `portfolio`, of `frames`, `training` and `refinements` |
| Leaving out a mislabelled source | `trust` |
| Each source in the target's role | `folds` |
| The weights, and the gain to expect | `blend` |
| SMUDA and the `discriminant` as candidates | `whole_methods` |
| All of those in turn | `rehearsed`, `case` |
| With one source, or bundles without moments | `label_free` |
"""

import dataclasses
import itertools
from collections.abc import Sequence

from msda_jax.core.errors import InputError
from msda_jax.core.problem import TASKS, Problem
from msda_jax.diagnostics.metrics import metric_for
from msda_jax.engine.phases import Workspace
from msda_jax.methods.auto.rehearsed import can_rehearse, run_rehearsed
from msda_jax.methods.protocol import Method, Outcome

_WEAKER = " This is from label-free scores, which are weaker evidence than a rehearsal."


def run(problems: Sequence[Problem], workspace: Workspace) -> list[Outcome]:
    rehearses = list(map(_rehearses, problems))
    rehearsed = iter(run_rehearsed(list(itertools.compress(problems, rehearses)), workspace))
    others = [problem for problem, does in zip(problems, rehearses, strict=True) if not does]
    guessed = map(_marked_weaker, _label_free(others, workspace) if others else ())
    return [next(rehearsed if does else guessed) for does in rehearses]


def _label_free(problems: Sequence[Problem], workspace: Workspace) -> list[Outcome]:
    from msda_jax.methods.auto import label_free  # It needs JAX, and a rehearsal may not.

    return label_free.run(problems, workspace)


def _rehearses(problem: Problem) -> bool:
    evidence, able = problem.config.auto.evidence, can_rehearse(problem)
    metric_for(problem.task, problem.config.auto.metric)
    if evidence == "rehearsal" and not able:
        raise InputError(
            "A rehearsal needs two sources or more in one feature space, each with rows or "
            "exported with --moments."
        )
    return able and evidence != "label-free"


def _marked_weaker(outcome: Outcome) -> Outcome:
    verdict = outcome.verdict and dataclasses.replace(
        outcome.verdict, reason=outcome.verdict.reason + _WEAKER
    )
    return dataclasses.replace(outcome, verdict=verdict)


METHOD = Method("auto", run, uses=("validation", "encoder", "discrepancy"), tasks=TASKS)
