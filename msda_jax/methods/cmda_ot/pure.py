"""All of CMDA-OT as one function of arrays, from the same recipes and kernels as its phases."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from msda_jax.core.architecture import Architecture
from msda_jax.core.arrays import Tree
from msda_jax.core.config import ConfigLike
from msda_jax.core.errors import InputError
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
from msda_jax.methods.cmda_ot.averaging import fedavg_step
from msda_jax.methods.cmda_ot.clusters import validation_size
from msda_jax.model.refinement import Refinement
from msda_jax.model.smoothing import DIRECTIONS
from msda_jax.nn.network import Network, initialise
from msda_jax.nn.own_encoder import outputs
from msda_jax.nn.steps import State
from msda_jax.ops.clustering import spectral_labels
from msda_jax.ops.combine import shares
from msda_jax.ops.discriminant import em_discriminant
from msda_jax.ops.hierarchical import group_rows, match_groups
from msda_jax.ops.lapack import one_by_one
from msda_jax.sites.client import PROBE_ROUNDS
from msda_jax.sites.transport import by_mass, transport_block

_FIXED = {
    "federation.algorithm": ("fedavg",),
    "federation.send": ("default", "rows"),
    "transport.estimate_prior": (0,),
}


@in_full_precision
def cmda_ot(
    key: Array,
    sources: Sources,
    x_target: ArrayLike,
    *,
    num_classes: int,
    config: ConfigLike = None,
    target_mask: ArrayLike | None = None,
) -> Fit:
    """Labels the target's clusters, transports each source onto it, and averages their models.

    It is pure, and called as `smuda` is. Each plan is solved whole, in 32 bytes an entry.
    """
    c = traced_config(config, _FIXED)
    if not c.clusters.neighbours:
        raise InputError("On the device, clusters.neighbours must be above 0.")
    sources, x, mask, valid = flat_inputs(sources, x_target, target_mask, num_classes)
    order_key, target_key, cluster_key, start_key, probe_key, key = jax.random.split(key, 6)
    count, scaler = len(sources.x), fit_scaling(x, mask, c.scaling)
    target = scaled(scaler, jnp.where(mask[:, None], x, 0), c.scaling)
    rows = jax.vmap(real_first)(jax.random.split(order_key, count), sources.mask)
    z = scaled(scaler, jnp.take_along_axis(sources.x, rows[..., None], 1), c.scaling)
    y, sizes = jnp.take_along_axis(sources.y, rows, 1), sources.mask.sum(axis=1)
    real, known = (
        jnp.arange(y.shape[1]) < sizes[:, None],
        jax.nn.one_hot(y, num_classes).any(axis=1),
    )

    # Its shape follows the padded target, and only as many rows count as the real one would give.
    sizes_by_count = [validation_size(n, num_classes, c.clusters.share) for n in range(len(x) + 1)]
    share = target[real_first(target_key, mask)[: sizes_by_count[-1]]]
    held = jnp.arange(len(share)) < jnp.array(sizes_by_count)[mask.sum()]
    labels, matched = _pseudo_labels(c, cluster_key, share, held, Sources(z, y, real), num_classes)
    shape = Architecture(x.shape[1], c.client.widths, num_classes)
    start, train = initialise(shape, start_key), functools.partial(_train_client, c, shape)

    def score(variables: Tree, known: Array) -> Array:
        chosen = jnp.where(known, outputs(shape, variables, share)[1], -jnp.inf).argmax(axis=1)
        return jnp.sum(chosen == labels) / jnp.maximum(jnp.sum(labels >= 0), 1)

    def best_rows(key: Array, z: Array, y: Array, real: Array, known: Array) -> tuple[Array, ...]:
        x, y, converged = _options(
            c, num_classes, {"x": z, "y": y, "a": real, "target": target, "b": mask}
        )
        probe = functools.partial(train, PROBE_ROUNDS, start, key, known, real.sum())
        scores = jax.vmap(lambda x, y: score(probe(x, y), known))(x, y)
        best = scores.at[0].add(-2.0 * (c.transport.keep == "always")).argmax()
        return x[best], y[best], converged

    z, y, moved = jax.vmap(best_rows)(jax.random.split(probe_key, count), z, y, real, known)

    def one_round(model: Tree, key: Array) -> tuple[Tree, Array]:
        models = jax.vmap(functools.partial(train, 1, model))(
            jax.random.split(key, count), known, sizes, z, y
        )
        merit = {
            "accuracy": jax.vmap(score)(models, known),
            "samples": sizes,
            "equal": jnp.ones(count),
        }
        weights = shares(merit[c.federation.weighting])
        return fedavg_step().update(State(model, ()), models, weights)[0].params, weights

    model, weights = jax.lax.scan(one_round, start, jax.random.split(key, c.federation.rounds))
    p, params = (
        jax.nn.softmax(outputs(shape, model, target)[1]),
        {"scaler": scaler, "variables": model},
    )
    if c.federation.refine:
        p, params["refinement"] = one_by_one(_refined)(jnp.where(mask[:, None], x, 0), mask, p)
    converged = valid & matched & moved.all() & resolved(sources, x, mask)
    return Fit(jnp.where(valid, p, jnp.nan), weights[-1], params, converged)


def _refined(x: Array, mask: Array, p: Array) -> tuple[Array, Tree]:
    scaler = fit_scaling(x, mask, "robust")
    z = scaled(scaler, x, "robust") * mask[:, None]
    basis = jnp.linalg.svd(z, full_matrices=False)[2][:DIRECTIONS].T
    kernel, bias = em_discriminant(z @ basis, p, p.mean(axis=0, where=mask[:, None]), mask * 1.0)
    p = jax.nn.softmax(jnp.log(p + Refinement.FLOOR) + z @ basis @ kernel + bias)
    return p, {"scaler": scaler, "kernel": basis @ kernel, "bias": bias}


def _groups(x: Array, labels: Array, real: Array, count: int) -> tuple[Array, Array]:
    members = (labels == jnp.arange(count)[:, None]) & real
    rows = jnp.argsort(~members, axis=1, stable=True)[:, : group_rows(count)]
    return x[rows], jnp.take_along_axis(members, rows, 1)


def _pseudo_labels(
    c: Any, key: Array, share: Array, held: Array, sources: Sources, count: int
) -> tuple[Array, Array]:
    """Returns each row's class by the sources' vote on its cluster, or -1."""
    clusters = spectral_labels(key, share, count, c.clusters.neighbours, held)
    groups, sizes = (
        _groups(share, clusters, held, count),
        jnp.bincount(clusters, held * 1.0, length=count),
    )

    def match(x: Array, y: Array, real: Array) -> Any:
        return match_groups(
            *_groups(x, y, real, count), *groups, jnp.bincount(y, real * 1.0, length=count), sizes
        )

    found = jax.vmap(match)(*sources)
    nearness = 2.0 ** -(1 + jnp.argsort(jnp.argsort(found.distance)))  # It only breaks ties.
    ballots = jax.nn.one_hot(found.classes, count)
    votes = ballots.sum(axis=0) + (ballots * nearness[:, None, None]).max(axis=0)
    classes = jnp.where(votes.any(axis=1), votes.argmax(axis=1), -1)
    return jnp.where(held, classes[clusters], -1), found.converged.all()


def _options(c: Any, classes: int, block: dict[str, Array]) -> tuple[Array, Array, Array]:
    """Stacks a source's own rows and labels, and then those of each transport of the grid."""
    own, options = c.transport, [(block["x"], block["y"], jnp.array(True))]
    for epsilon, eta in itertools.product(own.epsilon, own.eta * (own.keep != "never")):
        numbers = {
            "epsilon": epsilon,
            "eta": eta,
            "max_iterations": own.max_iterations,
            "slack": own.slack,
        }
        done = transport_block(classes, own.penalty, own.units == "relative", block, numbers)
        rows = by_mass(done["mass"], block["a"].sum())
        options.append((done["x"][rows], block["y"][rows], done["converged"]))
    x, y, converged = map(jnp.stack, zip(*options, strict=True))
    return x, y, converged.all()


def _train_client(
    c: Any,
    shape: Architecture,
    rounds: int,
    start: Tree,
    key: Array,
    known: Array,
    count: Array,
    x: Array,
    y: Array,
) -> Tree:
    recipe = Supervised(Network(shape, c.client.dropout, c.compute.matmul), c.client.batch)
    numbers = {name: getattr(c.client, name) for name in recipe.SETTINGS}
    numbers["learning_rate"] /= shape.features**0.5
    data = {"x": x, "y": y, "known": known, "key": key, "settings": numbers, "counts": {"x": count}}
    params, carry, _ = trained(
        recipe,
        start["params"],
        {"batch_stats": start["batch_stats"]},
        data,
        rounds * c.client.steps,
    )
    return {"params": params, **carry}
