"""All of SMUDA as one function of arrays: a `vmap` of each stage, with a scan between."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from msda_jax.core.architecture import Architecture, Variables, with_params
from msda_jax.core.arrays import Tree
from msda_jax.core.config import ConfigLike
from msda_jax.core.gaussians import GMM
from msda_jax.core.problem import SAMPLE_ROWS, Discrepancy
from msda_jax.core.voting import confident_rows, source_merit
from msda_jax.engine.pure import (
    Fit,
    Sources,
    flat_inputs,
    in_full_precision,
    real_first,
    resolved,
    traced_config,
)
from msda_jax.engine.supervised import initial_variables, variables_of
from msda_jax.engine.tasks import run_task
from msda_jax.methods.smuda.discrepancies import chosen_discrepancy
from msda_jax.methods.smuda.stages import align_task
from msda_jax.model.forward import batch_statistics, forward
from msda_jax.model.member import CALIBRATION_ROWS
from msda_jax.ops.class_shares import class_shares
from msda_jax.ops.combine import combine_predictions
from msda_jax.ops.probabilities import probabilities_of, shares
from msda_jax.ops.scaling import Scaling, fit_scaling, on_known_columns, scaled
from msda_jax.sites.stages import fit_source_gmm, source_task

_FIXED = {
    "source.holdout": (0,),
    "adapt.source_use": ("none",),
    "ensemble.weighting": ("confidence", "uniform"),
}
_UNKNOWN = -1e4  # The bias of a class that a source lacks.


class Keys(NamedTuple):
    """Each source's keys: for its first weights, its training, its GMM's samples, its alignment."""

    start: Array
    train: Array
    samples: Array
    align: Array


class Stages(NamedTuple):
    """What each stage gives for each source. A network is its `scaler` and its `variables`."""

    trained: Tree
    gmm: GMM
    weights: Array
    adapted: Tree
    probabilities: Array
    converged: Array


@in_full_precision
def smuda(
    key: Array,
    sources: Sources,
    x_target: ArrayLike,
    *,
    num_classes: int,
    config: ConfigLike = None,
    target_mask: ArrayLike | None = None,
    discrepancy: Discrepancy | None = None,
) -> Fit:
    """Trains a network on each source, aligns each with the target, and weights them.

    It is pure, so it runs under `jit`, `vmap` and `pmap`. Its `params` pass no privacy gate.

    Args:
        key: Decides all that is random.
        sources: What `stack_sources` returns.
        x_target: [m, ...] rows.
        num_classes: C.
        config: As for `adapt`. In a dict, rates and loss weights may be traced; sizes may not.
        target_mask: [m] False on padding.
        discrepancy: A loss `(key, x, y) -> scalar`, in place of `adapt.discrepancy`.
    """
    settings = traced_config(config, _FIXED)
    sources, x, mask, valid = flat_inputs(sources, x_target, target_mask, num_classes)
    keys = Keys(*jax.random.split(key, (len(Keys._fields), len(sources.x))))
    stages = run_stages(keys, sources, x, mask, num_classes, settings, discrepancy)
    converged = valid & stages.converged & resolved(sources, x, mask)
    probabilities = jnp.where(valid, stages.probabilities, jnp.nan)
    return Fit(probabilities, stages.weights, stages.adapted, converged)


def run_stages(
    keys: Keys,
    sources: Sources,
    x: Array,
    mask: Array,
    classes: int,
    config: Any,
    discrepancy: Discrepancy | None = None,
) -> Stages:
    shape = Architecture(x.shape[1], config.network.widths, classes, config.network.weight_norm)
    loss = chosen_discrepancy(config.adapt, discrepancy, shape.embedding)

    def predicted(network: Tree) -> Array:
        z = scaled(Scaling(**network["scaler"]), x, config.scaling)
        _, logits = forward(network["variables"], z)
        return probabilities_of(logits)

    trained, gmm, known = jax.vmap(functools.partial(_train_source, config, shape))(keys, sources)
    votes = jax.vmap(predicted)(trained)
    mean = combine_predictions(votes, known, jnp.ones(len(known)))
    confident = confident_rows(mean, votes, known, config.ensemble.threshold, mask)
    weights = shares(source_merit(config.ensemble.weighting, confident))
    align = functools.partial(_align, config, shape, loss, x, mask)
    adapted, converged = jax.vmap(align)(keys, trained, gmm, known)
    probabilities = combine_predictions(jax.vmap(predicted)(adapted), known, weights)
    return Stages(trained, gmm, weights, adapted, probabilities, converged.all())


def _calibrated(variables: Variables, z: Array, real: Array) -> Variables:
    first = slice(CALIBRATION_ROWS)
    return variables | {"batch_stats": batch_statistics(variables, z[first], real[first])}


def _train_source(
    config: Any, shape: Architecture, keys: Keys, source: Sources
) -> tuple[Tree, GMM, Array]:
    scaling = fit_scaling(source.x, config.scaling, source.mask)
    order = real_first(keys.train, source.mask)
    z = scaled(scaling, source.x[order], config.scaling)
    y = source.y[order]
    count = source.mask.sum()
    real = jnp.arange(len(y)) < count
    known = jnp.zeros(shape.classes, bool).at[y].set(True)

    start = initial_variables(shape, keys.start)
    task = source_task(keys.train, shape, start, z, y, known, config, count)
    variables = variables_of(run_task(task))
    head = variables["params"]["head"]
    head["bias"] = jnp.where(known, head["bias"], _UNKNOWN)
    variables = _calibrated(variables, z, real)

    embeddings, logits = forward(variables, z)
    right = logits.argmax(axis=1) == y
    least = config.gmm.min_rows
    shrinkage = config.gmm.shrinkage
    gmm = fit_source_gmm(shape.classes, embeddings, y, right, real, least, shrinkage)
    return {"scaler": scaling._asdict(), "variables": variables}, gmm, known


def _align(
    config: Any,
    shape: Architecture,
    loss: Any,
    x: Array,
    mask: Array,
    keys: Keys,
    network: Tree,
    gmm: GMM,
    known: Array,
) -> tuple[Tree, Array]:
    scaling = Scaling(**network["scaler"])
    if config.adapt.rescale and config.scaling != "none":
        scaling = on_known_columns(fit_scaling(x, config.scaling, mask), scaling)
    z = scaled(scaling, x[real_first(keys.align, mask)], config.scaling)
    count = mask.sum()
    real = jnp.arange(len(z)) < count

    variables = network["variables"]
    _, logits = forward(_calibrated(variables, z, real), z[:SAMPLE_ROWS])
    p = probabilities_of(logits)
    prior = class_shares(p, config.adapt.class_shares, known, real[:SAMPLE_ROWS])

    own_keys = (keys.align, keys.samples)
    task = align_task(own_keys, shape, variables, gmm, prior, {"x": z}, loss, config, count)
    aligned = run_task(task)
    variables = _calibrated(with_params(variables, aligned.params), z, real)
    converged = ~jnp.any(aligned.curves.get("unconverged", 0.0))
    return {"scaler": scaling._asdict(), "variables": variables}, converged
