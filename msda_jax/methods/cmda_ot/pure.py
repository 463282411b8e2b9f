"""All of CMDA-OT as one function of arrays: a `vmap` of each stage, and a scan of the rounds."""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from msda_jax.core.architecture import Architecture, Variables
from msda_jax.core.arrays import Tree
from msda_jax.core.config import ConfigLike
from msda_jax.core.errors import InputError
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
from msda_jax.methods.cmda_ot.averaging import fedavg_step
from msda_jax.methods.cmda_ot.stages import (
    accuracy,
    chosen_option,
    round_merit,
    validation_size,
    vote,
)
from msda_jax.model.forward import forward
from msda_jax.model.smoothing import DIRECTIONS
from msda_jax.nn.steps import State
from msda_jax.ops.clustering import device_solvers, spectral_labels
from msda_jax.ops.discriminant import FLOOR, em_discriminant
from msda_jax.ops.hierarchical import Matching
from msda_jax.ops.lapack import one_by_one
from msda_jax.ops.probabilities import probabilities_of, shares
from msda_jax.ops.scaling import fit_scaling, on_sphere, scaled
from msda_jax.sites.stages import (
    PROBE,
    client_rows,
    client_task,
    name_clusters,
    packed_groups,
    transport_block,
    transport_settings,
)

_FIXED = {
    "federation.algorithm": ("fedavg",),
    "federation.send": ("default", "rows"),
    "transport.estimate_prior": (0,),
}


class Keys(NamedTuple):
    """For the validation share, for the shared start, and for each source's probe and rounds.

    `probe` is [S], and `rounds` is [R, S].
    """

    clusters: Array
    start: Array
    probe: Array
    rounds: Array


class Stages(NamedTuple):
    """What each stage gives.

    Attributes:
        labels: The validation share's pseudo-labels, with -1 for none.
        scores: [S, options] of a model of each source's own rows, and of each of its transports.
        weights: [R, S] in each round.
    """

    labels: Array
    scores: Array
    weights: Array
    params: Tree
    probabilities: Array
    converged: Array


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
    settings = traced_config(config, _FIXED)
    if not settings.clusters.neighbours:
        raise InputError("On the device, clusters.neighbours must be above 0.")
    sources, x, mask, valid = flat_inputs(sources, x_target, target_mask, num_classes)
    cluster_key, start_key, key = jax.random.split(key, 3)
    turns = jax.random.split(key, (1 + settings.federation.rounds, len(sources.x)))
    keys = Keys(cluster_key, start_key, turns[0], turns[1:])
    stages = run_stages(keys, sources, x, mask, num_classes, settings)
    converged = valid & stages.converged & resolved(sources, x, mask)
    probabilities = jnp.where(valid, stages.probabilities, jnp.nan)
    return Fit(probabilities, stages.weights[-1], stages.params, converged)


def run_stages(
    keys: Keys, sources: Sources, x: Array, mask: Array, classes: int, config: Any
) -> Stages:
    scaling = fit_scaling(x, config.scaling, mask)
    target = scaled(scaling, x, config.scaling)
    sources = sources._replace(x=scaled(scaling, sources.x, config.scaling))
    known = jax.nn.one_hot(sources.y, classes).any(axis=1, where=sources.mask[..., None])
    share, labels, matched = _pseudo_labels(keys, sources, target, mask, classes, config)
    shape = Architecture(x.shape[1], config.client.widths, classes)
    start = initial_variables(shape, keys.start)
    train = functools.partial(_train_client, config, shape)

    def predicted(variables: Variables, z: Array) -> Array:
        _, logits = forward(variables, z)
        return probabilities_of(logits)

    def score(variables: Variables, known: Array) -> Array:
        return accuracy(predicted(variables, share), labels, known)

    def probe(key: Array, source: Sources, known: Array) -> tuple[Any, ...]:
        rows, masses, converged = _options(source, target, mask, classes, config)
        models = jax.vmap(functools.partial(train, PROBE, start, key, source, known))(rows, masses)
        scores = jax.vmap(score, (0, None))(models, known)
        chosen = chosen_option(scores, config.transport.keep)
        return rows[chosen], masses[chosen], scores, converged

    rows, masses, probe_scores, moved = jax.vmap(probe)(keys.probe, sources, known)

    def one_round(model: Variables, keys: Array) -> tuple[Variables, Array]:
        models = jax.vmap(functools.partial(train, 1, model))(keys, sources, known, rows, masses)
        scores = jax.vmap(score)(models, known)
        weights = shares(round_merit(config.federation.weighting, scores, sources.mask.sum(axis=1)))
        state, _ = fedavg_step().update(State(model, ()), models, weights)
        return state.params, weights

    model, weights = jax.lax.scan(one_round, start, keys.rounds)
    p = predicted(model, target)
    params = {"scaler": scaling._asdict(), "variables": model}
    if config.federation.refine:
        p, params["refinement"] = one_by_one(_refined)(x, mask, p)
    return Stages(labels, probe_scores, weights, params, p, matched & moved.all())


def _pseudo_labels(
    keys: Keys, sources: Sources, target: Array, mask: Array, classes: int, config: Any
) -> tuple[Array, Array, Array]:
    """Returns the validation share, its classes by the sources' vote, and if that converged."""
    # Its shape follows the padded target, and only as many rows count as the real one would give.
    sizes = [validation_size(n, classes, config.clusters.share) for n in range(len(target) + 1)]
    share = target[real_first(keys.clusters, mask)[: sizes[-1]]]
    held = jnp.arange(len(share)) < jnp.array(sizes)[mask.sum()]
    solvers = device_solvers(keys.clusters, held)
    points = on_sphere(share, held)
    cluster_of = spectral_labels(points, held, classes, config.clusters.neighbours, solvers)
    cluster_of = jnp.where(held, cluster_of, -1)
    clusters = packed_groups(share, cluster_of, classes)

    def match(key: Array, source: Sources) -> Matching:
        order = real_first(key, source.mask)
        y = jnp.where(jnp.arange(len(order)) < source.mask.sum(), source.y[order], -1)
        return name_clusters(packed_groups(source.x[order], y, classes), y, clusters, cluster_of)

    matchings = jax.vmap(match)(keys.probe, sources)
    winners = vote(matchings.classes, matchings.distance, classes)
    return share, jnp.where(held, winners[cluster_of], -1), matchings.converged.all()


def _options(
    source: Sources, target: Array, mask: Array, classes: int, config: Any
) -> tuple[Array, Array, Array]:
    """Stacks a source's own rows and their masses, and then those of each transport of the grid."""
    settings = config.transport
    block = {"x": source.x, "y": source.y, "a": source.mask, "target": target, "b": mask}
    relative = settings.units == "relative"
    options = [(source.x, 1.0 * source.mask, jnp.array(True))]
    grid = () if settings.keep == "never" else itertools.product(settings.epsilon, settings.eta)
    for epsilon, eta in grid:
        numbers = transport_settings(settings, epsilon, eta)
        moved = transport_block(classes, settings.penalty, relative, block, numbers)
        options.append((moved["x"], moved["mass"], moved["converged"]))
    rows, masses, converged = map(jnp.stack, zip(*options, strict=True))
    return rows, masses, converged.all()


def _train_client(
    config: Any,
    shape: Architecture,
    turn: int | str,
    start: Variables,
    key: Array,
    source: Sources,
    known: Array,
    x: Array,
    mass: Array,
) -> Variables:
    count = source.mask.sum()
    rows = client_rows(real_first(key, source.mask), mass, count, config, turn)
    count = jnp.minimum(count, len(rows))
    task = client_task(key, shape, start, x[rows], source.y[rows], known, config, turn, count)
    return variables_of(run_task(task))


def _refined(x: Array, mask: Array, p: Array) -> tuple[Array, Tree]:
    scaling = fit_scaling(x, "robust", mask)
    z = scaled(scaling, x, "robust") * mask[:, None]
    _, _, directions = jnp.linalg.svd(z, full_matrices=False)
    basis = directions[:DIRECTIONS].T
    predicted_shares = p.mean(axis=0, where=mask[:, None])
    kernel, bias = em_discriminant(z @ basis, p, predicted_shares, 1.0 * mask)
    kernel = basis @ kernel
    p = probabilities_of(jnp.log(p + FLOOR) + z @ kernel + bias)
    return p, {"scaler": scaling._asdict(), "kernel": kernel, "bias": bias}
