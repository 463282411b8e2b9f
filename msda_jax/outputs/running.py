"""Runs a method on prepared problems."""

import dataclasses
from collections.abc import Sequence

from msda_jax.core.errors import InputError
from msda_jax.core.notices import Cause
from msda_jax.engine.phases import Workspace
from msda_jax.evaluate.outcome import Outcome
from msda_jax.evaluate.verdict import Verdict
from msda_jax.methods.protocol import Method
from msda_jax.prepare.setup import Setup


def run_method(method: Method, setups: Sequence[Setup], workspace: Workspace) -> list[Outcome]:
    """Runs a method, and keeps from its outcomes what would give rows away."""
    outcomes = method([setup.known_problem for setup in setups], workspace)
    for i, setup in enumerate(setups):
        problem = setup.problem
        outcome = outcomes[i]
        notices = list(outcome.warnings)
        for source in problem.sources:
            notices += [cause(source=source.name) for cause in getattr(source, "cautions", ())]
        notices += [cause() for cause in workspace.store.cautions]
        if outcome.verdict and setup.withheld and setup.seen is None:
            unclear = Verdict("unclear", f"The rehearsal may not hold: {setup.withheld}")
            outcome = dataclasses.replace(outcome, verdict=unclear)
        if problem.target.too_few:
            notices.append(Cause.TOO_FEW_ROWS(least=problem.target.release.least))
            outcome = dataclasses.replace(outcome, model=outcome.unadapted)
        if len({name for _, leaf in outcome.model.leaves() for name in leaf.classes}) == 1:
            raise InputError(
                f"{method.name} learns from each source alone, and only one class has "
                "gmm.min_rows rows in any. Use auto, which pools them."
            )
        outcomes[i] = dataclasses.replace(outcome, warnings=notices)
    return outcomes
