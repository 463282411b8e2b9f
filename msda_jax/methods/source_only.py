"""SMUDA's source models and weights, with no adaptation."""

from collections.abc import Sequence

from msda_jax.core.problem import TASKS, Problem
from msda_jax.core.settings import FEDERATED
from msda_jax.engine.phases import Workspace
from msda_jax.evaluate.outcome import Outcome
from msda_jax.methods.protocol import Method
from msda_jax.methods.weighting import unadapted_outcomes
from msda_jax.sites.training import sites_of


def run(problems: Sequence[Problem], workspace: Workspace) -> list[Outcome]:
    return unadapted_outcomes(problems, sites_of(problems, workspace), workspace.layout)


METHOD = Method(
    "source-only", run, uses=("encoder",), tasks=TASKS, ignores=(*FEDERATED, "adapt", "decision")
)
