"""The default method: fits many candidates, and blends those that the evidence favours.

| Step | Code |
| --- | --- |
| The table of candidates | `candidates`, each fitted in a `fold` |
| Those that pool rows | `pooling`, with `normalisation` and `learners` |
| Those that start from networks | `networks` |
| Leaving out a mislabelled source | `screening` |
| Evidence from a rehearsal | `rehearsing`, `fold_scores` |
| Whether the target bears a candidate out | `hypotheses` |
| Evidence without a rehearsal | `label_free` |
| Labelled rows, and the shares | `blend` |
| All of those in turn | `selection` |
| Private bundles | `private` |
"""

from collections.abc import Sequence

from msda_jax.core.problem import TASKS, Problem
from msda_jax.engine.compilation import Warmup
from msda_jax.engine.phases import Workspace
from msda_jax.evaluate.outcome import Outcome
from msda_jax.methods.auto.candidates import asked_methods
from msda_jax.methods.auto.networks import run_methods
from msda_jax.methods.auto.private import outcome_of_sums, sums_alone
from msda_jax.methods.auto.selection import Selection
from msda_jax.methods.protocol import Method
from msda_jax.methods.registry import get_method


def selections(problems: Sequence[Problem], workspace: Workspace) -> list[Selection]:
    """Enters every candidate that is worth its time."""
    started = [Selection(problem, workspace) for problem in problems]
    entries = [entry for selection in started for entry in selection.later_entries(workspace)]
    run_methods(entries, workspace)
    for fold, candidate in entries:
        fold.enter([candidate])
    return started


def run(problems: Sequence[Problem], workspace: Workspace) -> list[Outcome]:
    played = iter(selections([p for p in problems if not _needs_no_selection(p)], workspace))
    return [
        outcome_of_sums(p) if _needs_no_selection(p) else next(played).outcome() for p in problems
    ]


def _needs_no_selection(problem: Problem) -> bool:
    users_parts = (problem.validation, problem.encoder, problem.discrepancy)
    asked = problem.candidates or asked_methods(problem) or problem.config.auto.evidence != "best"
    return sums_alone(problem) and not asked and all(part is None for part in users_parts)


def ahead(problem: Problem, workspace: Workspace) -> list[Warmup]:
    """Only for methods that were asked for: the default ones may turn out not to join."""
    methods = dict.fromkeys(map(get_method, (*asked_methods(problem), *problem.candidates)))
    return [task for method in methods if method.ahead for task in method.ahead(problem, workspace)]


METHOD = Method(
    "auto",
    run,
    uses=("validation", "encoder", "discrepancy", "candidates"),
    tasks=TASKS,
    ahead=ahead,
)
