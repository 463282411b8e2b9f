"""CMDA-OT: class-regularised transport at each source, then federated averaging."""

from collections.abc import Sequence

from msda_jax.phases import Workspace
from msda_jax.stages.federation import federate
from msda_jax.trials import Outcome, Trial


def run(trials: Sequence[Trial], workspace: Workspace) -> list[Outcome]:
    return federate(trials, workspace)
