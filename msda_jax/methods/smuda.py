"""SMUDA (Stan and Rostami), Algorithm 1."""

from collections.abc import Sequence

from msda_jax.phases import Workspace
from msda_jax.stages.adaptation import adapt_sites, adapted_outcome
from msda_jax.stages.sites import sites_of
from msda_jax.stages.weighting import unadapted_outcome
from msda_jax.trials import Outcome, Trial


def run(trials: Sequence[Trial], workspace: Workspace) -> list[Outcome]:
    sites = sites_of(trials, workspace)
    unadapted = list(map(unadapted_outcome, trials, sites))
    return list(
        map(adapted_outcome, trials, sites, unadapted, adapt_sites(trials, sites, workspace))
    )
