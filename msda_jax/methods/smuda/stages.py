"""The target's side of SMUDA, as pure functions. `sites.stages` has the source's."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from msda_jax.core.architecture import Architecture, Variables, split
from msda_jax.core.gaussians import GMM
from msda_jax.engine.tasks import Task, settings_of, task_data
from msda_jax.methods.smuda.discrepancies import Sinkhorn, Sliced, UsersOwn
from msda_jax.methods.smuda.recipe import EXTRA_TERMS, SourceFree
from msda_jax.nn.network import Network
from msda_jax.nn.steps import State


def align_task(
    keys: tuple[Any, Any],
    architecture: Architecture,
    variables: Variables,
    gmm: GMM,
    prior: Any,
    rows: Mapping[str, Any],
    discrepancy: Sliced | Sinkhorn | UsersOwn,
    config: Any,
    count: Any = None,
) -> Task:
    """Moves a source's encoder so that it embeds the target as the `gmm` (SMUDA Eq. 4).

    Args:
        keys: One for the steps, and one for the GMM's samples.
        prior: [C] the class shares to aim for.
        rows: The target's as `x`, scaled and shuffled, and any others that `SourceFree` reads.
        count: How many of them are real, if padding follows.
    """
    step_key, sample_key = keys
    settings = config.adapt
    numbers = settings_of(settings, SourceFree.SETTINGS)
    regression = "anchor" in rows
    if not regression and architecture.encoder and architecture.encoder.ours:
        numbers["consistency"] = config.raw.consistency
    weights = [numbers[name] for name in EXTRA_TERMS]
    recipe = SourceFree(
        Network(architecture, matmul_dtype=config.compute.matmul),
        settings.batch,
        settings.samples,
        discrepancy,
        settings.double_softmax,
        extras=not regression and any(isinstance(w, jax.Array) or w for w in weights),
        source_use=settings.source_use,
        anchored=regression,
    )
    encoder, frozen = split(variables)
    state = State(encoder, None, {"centroids": np.zeros(gmm.mean.shape, np.float32)})
    derive = {"key": sample_key, "gmm": gmm}
    data = task_data(step_key, numbers, rows, count, frozen=frozen, prior=prior, derive=derive)
    return Task(recipe, settings.steps, state, data)
