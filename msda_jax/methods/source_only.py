"""SMUDA's source models and weights, with no adaptation."""

from collections.abc import Sequence

from msda_jax.phases import Workspace
from msda_jax.stages.sites import sites_of
from msda_jax.stages.weighting import unadapted_outcome
from msda_jax.trials import Outcome, Trial


def run(trials: Sequence[Trial], workspace: Workspace) -> list[Outcome]:
    return list(map(unadapted_outcome, trials, sites_of(trials, workspace)))
