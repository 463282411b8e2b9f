"""What one source computes, as pure functions. `adapt`, `smuda` and `cmda_ot` all call these.

`config` has the settings by section. Rows are scaled and shuffled, and a `count` says how many of
them are real if padding follows.
"""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from msda_jax.core.architecture import Architecture, Variables
from msda_jax.core.arrays import namespace
from msda_jax.core.gaussians import GMM
from msda_jax.engine.supervised import Supervised, state_of
from msda_jax.engine.tasks import Task, settings_of, task_data
from msda_jax.nn.network import Network
from msda_jax.ops.class_ot import class_regularized_ot
from msda_jax.ops.gmm import fit_gmm
from msda_jax.ops.hierarchical import Matching, group_rows, match_groups
from msda_jax.ops.measures import centred, dot, squared_distances, weighted_points
from msda_jax.ops.sinkhorn import barycentric_map

PROBE = "probe"  # The turn before the first round, in which a client tries out each transport.
_PROBE_ROUNDS = 2  # It trains for as long as this many rounds.
_GRADIENT_BATCHES = 8  # FedSGD's one gradient a round is taken on so many batches at once.


def source_task(
    key: Any,
    architecture: Architecture,
    start: Variables,
    z: Any,
    y: Any,
    known: Any,
    config: Any,
    count: Any = None,
    held: Mapping[str, Any] | None = None,
) -> Task:
    """Trains a source's network on the classes that it has, which `known` marks.

    With `held_x` and `held_y` in `held`, the weights that score best on those are kept.
    """
    settings = config.source
    network = Network(architecture, settings.dropout, config.compute.matmul)
    recipe = Supervised(network, settings.batch, settings.schedule, keep_best=bool(held))
    best = {"best": start["params"], "best_score": 0.0} if held else {}
    numbers = settings_of(settings, recipe.SETTINGS)
    data = task_data(key, numbers, {"x": z, "y": y}, count, known=known, **held or {})
    return Task(recipe, settings.steps, state_of(start, **best), data)


def fit_source_gmm(
    classes: int, z: Array, y: Array, right: Array, mask: Array, least: Any, shrinkage: Any
) -> GMM:
    """Fits the GMM to the embeddings `z` of the rows that the model gets `right` (SMUDA Eq. 1).

    A Gaussian of under `least` rows would reveal them, so such a class uses its wrong rows too.
    """
    scarce = jnp.zeros(classes).at[y].add(right & mask) < least
    return fit_gmm(z, y, mask & (right | scarce[y]), num_classes=classes, shrinkage=shrinkage)


def packed_groups(z: Any, labels: Any, count: int) -> tuple[Any, Any]:
    """Returns the first rows of each of `count` labels as [count, g, d], and the [count, g] mask.

    A label of -1 is in no group.
    """
    xp = namespace(z, labels)
    size = group_rows(count)
    members = xp.pad(labels == xp.arange(count)[:, None], [(0, 0), (0, max(size - len(z), 0))])
    rows = xp.argsort(~members, axis=1, stable=True)[:, :size]
    mask = xp.take_along_axis(members, rows, 1)
    return xp.where(mask[..., None], z[xp.minimum(rows, len(z) - 1)], 0), mask


def name_clusters(
    classes: tuple[Any, Any], y: Any, clusters: tuple[Any, Any], cluster_of: Any
) -> Matching:
    """Names the target's clusters after a source's classes. Both are `packed_groups`.

    `y` and `cluster_of` label all rows, and give each group its size.
    """
    labels = np.arange(len(classes[0]))[:, None]
    sizes = [(assigned == labels).sum(axis=1) for assigned in (y, cluster_of)]
    return match_groups(*classes, *clusters, *sizes)


def transport_settings(settings: Any, epsilon: Any, eta: Any) -> dict[str, Any]:
    return {"epsilon": epsilon, "eta": eta} | settings_of(settings, ("max_iterations", "slack"))


def client_rate(architecture: Architecture, config: Any) -> Any:
    """Adam moves every weight alike, so a wider input needs a smaller step for the same effect."""
    return config.client.learning_rate / architecture.features**0.5


def client_schedule(config: Any, turn: int | str) -> tuple[int, int, str]:
    """Returns the steps, the batch and the rule of the `PROBE`, or of a round."""
    settings = config.client
    if turn == PROBE:
        return _PROBE_ROUNDS * settings.steps, settings.batch, "cosine"
    if config.federation.algorithm == "fedsgd":
        return 1, _GRADIENT_BATCHES * settings.batch, "gradient"
    return settings.steps, settings.batch, "cosine"


def client_rows(order: Any, mass: Any, count: Any, config: Any, turn: int | str) -> Any:
    """Returns the rows that a client's turn draws from, each in proportion to its `mass`, if any.

    The first `count` of `order` are the real rows, shuffled.
    """
    if mass is not None:
        xp = namespace(order, mass)
        places = xp.arange(len(order))
        mass = xp.where(places < count, mass[order], 0)
        levels = (places % count + 0.5) / count * mass.sum()
        order = order[xp.minimum(xp.searchsorted(mass.cumsum(), levels), count - 1)]
    steps, batch, _ = client_schedule(config, turn)
    return order[: steps * batch]  # No step could draw the rest.


def client_task(
    key: Any,
    architecture: Architecture,
    start: Variables,
    z: Any,
    y: Any,
    known: Any,
    config: Any,
    turn: int | str,
    count: Any = None,
) -> Task:
    """Trains a CMDA-OT client on its `client_rows`, from the shared model `start`."""
    steps, batch, rule = client_schedule(config, turn)
    network = Network(architecture, config.client.dropout, config.compute.matmul)
    numbers = settings_of(config.client, Supervised.SETTINGS)
    numbers["learning_rate"] = client_rate(architecture, config)
    data = task_data(key, numbers, {"x": z, "y": y}, count, known=known)
    return Task(Supervised(network, batch, rule), steps, state_of(start), data)


def transport_block(
    classes: int, penalty: str, relative: bool, block: dict[str, Array], settings: dict[str, Array]
) -> dict[str, Array]:
    """Moves the rows `x`, of classes `y` and weights `a`, onto the `target` rows of weights `b`."""
    x, a = weighted_points(block["x"], block["a"])
    target, b = weighted_points(block["target"], block["b"])
    # Centring each side leaves the plan as it is, and keeps the domains' offset out of the unit.
    cost = squared_distances(centred(x, a)[0], centred(target, b)[0])
    mean_cost = dot(dot(a, cost), b)
    unit = jnp.where(relative & (mean_cost > 0), mean_cost, 1.0)
    solved = class_regularized_ot(
        cost,
        block["y"],
        num_classes=classes,
        epsilon=settings["epsilon"] * unit,
        eta=settings["eta"] * unit,
        a=a,
        b=b,
        penalty=penalty,
        max_iterations=settings["max_iterations"],
        tau_a=1 / (1 + settings["slack"] * settings["epsilon"] * unit / (mean_cost + 1e-30)),
    )
    report = solved._asdict() | {"mass": solved.plan.sum(axis=1)}
    return report | {"x": barycentric_map(report.pop("plan"), target)}
