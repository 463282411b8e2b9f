"""All of SMUDA as one function of arrays, from the same recipes and kernels as its phases."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from msda_jax.core.architecture import Architecture
from msda_jax.core.arrays import Tree
from msda_jax.core.config import ConfigLike
from msda_jax.core.gaussians import GMM
from msda_jax.core.problem import Discrepancy
from msda_jax.core.voting import are_confident
from msda_jax.engine.pure import (
    Fit,
    Sources,
    fit_scaling,
    flat_inputs,
    in_full_precision,
    real_first,
    resolved,
    scaled,
    traced_config,
    trained,
)
from msda_jax.engine.supervised import Supervised
from msda_jax.methods.smuda.discrepancies import chosen_discrepancy
from msda_jax.methods.smuda.recipe import EXTRA_TERMS, SourceFree
from msda_jax.nn.network import Network, initialise
from msda_jax.nn.own_encoder import outputs, own_statistics
from msda_jax.ops.class_shares import class_shares
from msda_jax.ops.combine import combine_predictions, shares
from msda_jax.ops.gmm import fit_gmm, sample_each_class

_FIXED = {
    "source.holdout": (0,),
    "adapt.source_use": ("none",),
    "ensemble.weighting": ("confidence", "uniform"),
}
_SAMPLE_ROWS = 2048
_UNKNOWN = -1e4  # The bias of a class that a source lacks.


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
    c = traced_config(config, _FIXED)
    sources, x, mask, valid = flat_inputs(sources, x_target, target_mask, num_classes)
    shape = Architecture(x.shape[1], c.network.widths, num_classes, c.network.weight_norm)
    source_keys, target_keys = jax.random.split(key, (2, len(sources.x)))
    start, gmm, known = jax.vmap(functools.partial(_train_source, c, shape))(source_keys, *sources)

    def predicted(member: Tree) -> Array:
        z = scaled(member["scaler"], jnp.where(mask[:, None], x, 0), c.scaling)
        return jax.nn.softmax(outputs(shape, member["variables"], z)[1])

    votes, weights = jax.vmap(predicted)(start), jnp.ones(len(known))
    if c.ensemble.weighting == "confidence":
        mean = combine_predictions(votes, known, weights)
        weights = jnp.sum(are_confident(mean, votes, known, c.ensemble.threshold) & mask, axis=1)
    align = functools.partial(
        _align, c, shape, chosen_discrepancy(c.adapt, discrepancy, shape.embedding), x, mask
    )
    adapted, converged = jax.vmap(align)(target_keys, start, gmm, known)
    p = combine_predictions(jax.vmap(predicted)(adapted), known, weights := shares(weights))
    converged = valid & converged.all() & resolved(sources, x, mask)
    return Fit(jnp.where(valid, p, jnp.nan), weights, adapted, converged)


def _sample(z: Array, count: Array) -> Array:
    """Takes the same real rows, however much padding follows them."""
    return z[jnp.arange(_SAMPLE_ROWS) % jnp.maximum(count, 1)]


def _calibrated(shape: Architecture, params: Tree, stats: Tree, z: Array) -> Tree:
    variables = {"params": params, "batch_stats": stats}
    return variables | {"batch_stats": own_statistics(shape, variables, z)}


def _train_source(
    c: Any, shape: Architecture, key: Array, x: Array, y: Array, mask: Array
) -> tuple[Tree, GMM, Array]:
    order_key, start_key, key = jax.random.split(key, 3)
    scaler, rows, count = fit_scaling(x, mask, c.scaling), real_first(order_key, mask), mask.sum()
    z, y, real = scaled(scaler, x[rows], c.scaling), y[rows], jnp.arange(len(y)) < count
    known, start = jnp.zeros(shape.classes, bool).at[y].set(True), initialise(shape, start_key)
    recipe = Supervised(
        Network(shape, c.source.dropout, c.compute.matmul), c.source.batch, c.source.schedule
    )
    numbers = {name: getattr(c.source, name) for name in recipe.SETTINGS}
    data = {"x": z, "y": y, "known": known, "key": key, "settings": numbers, "counts": {"x": count}}
    params, carry, _ = trained(recipe, start.pop("params"), start, data, c.source.steps)
    params["head"]["bias"] = jnp.where(known, params["head"]["bias"], _UNKNOWN)
    variables = _calibrated(shape, params, carry["batch_stats"], _sample(z, count))
    embeddings, logits = outputs(shape, variables, z)
    right = real & (logits.argmax(axis=1) == y)
    scarce = jnp.zeros(shape.classes).at[y].add(right) < c.gmm.min_rows
    gmm = fit_gmm(
        embeddings,
        y,
        right | (real & scarce[y]),
        num_classes=shape.classes,
        shrinkage=c.gmm.shrinkage,
    )
    return {"scaler": scaler, "variables": variables}, gmm, known


def _align(
    c: Any,
    shape: Architecture,
    discrepancy: Any,
    x: Array,
    mask: Array,
    key: Array,
    member: Tree,
    gmm: GMM,
    known: Array,
) -> tuple[Tree, Array]:
    order_key, sample_key, key = jax.random.split(key, 3)
    scaler, encoder, stats = (
        member["scaler"],
        dict(member["variables"]["params"]),
        member["variables"]["batch_stats"],
    )
    if c.adapt.rescale and c.scaling != "none":
        used, scaler = scaler["factor"] > 0, fit_scaling(x, mask, c.scaling)
        scaler |= {name: scaler[name] * used for name in ("factor", "offset")}
    z = scaled(scaler, x[real_first(order_key, mask)], c.scaling)
    sample = _sample(z, mask.sum())
    p = jax.nn.softmax(outputs(shape, _calibrated(shape, encoder, stats, sample), sample)[1])
    head, numbers = (
        encoder.pop("head"),
        {name: getattr(c.adapt, name) for name in SourceFree.SETTINGS},
    )
    data = {
        "x": z,
        "samples": sample_each_class(sample_key, gmm, c.adapt.samples),
        "frozen": {"head": head, "stats": stats},
        "prior": class_shares(p, c.adapt.class_shares, known),
        "key": key,
        "settings": numbers,
        "counts": {"x": mask.sum()},
    }
    extras = any(isinstance(numbers[name], jax.Array) or numbers[name] for name in EXTRA_TERMS)
    recipe = SourceFree(
        Network(shape, 0.0, c.compute.matmul),
        c.adapt.batch,
        discrepancy,
        c.adapt.double_softmax,
        extras,
    )
    carry = {"centroids": jnp.zeros((shape.classes, shape.embedding))}
    encoder, _, terms = trained(recipe, encoder, carry, data, c.adapt.steps)
    variables = _calibrated(shape, encoder | {"head": head}, stats, sample)
    return {"scaler": scaler, "variables": variables}, ~jnp.any(terms.get("unconverged", 0.0))
