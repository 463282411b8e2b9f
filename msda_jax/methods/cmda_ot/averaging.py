"""The server's half of a round: each client's weight, and FedAvg (CMDA-OT Eq. 6)."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import chex
import jax
import numpy as np
import optax
from jax import Array

from msda_jax.core.architecture import Variables
from msda_jax.core.arrays import Tree
from msda_jax.core.problem import Source
from msda_jax.methods.cmda_ot.stages import round_merit
from msda_jax.methods.cmda_ot.validation import Validation
from msda_jax.model.scaling import label_scale
from msda_jax.nn.steps import Info, State, Step
from msda_jax.ops.combine import fedavg
from msda_jax.ops.probabilities import shares
from msda_jax.sites.stages import client_rate

Answers = dict[str, dict[str, Any]]


class Client(NamedTuple):
    """All that the target's side knows of a source at the start."""

    classes: tuple[str, ...]
    rows: int
    label: tuple[float, float] | None = None


def fedavg_step(optimizer: optax.GradientTransformation | None = None) -> Step:
    """Ends a federated round (CMDA-OT Eq. 6).

    `update(state, clients, weights)` takes the clients' parameters, stacked on a first axis as a
    vmapped `supervised_step` leaves them, and their [K] weights. `info.loss` is the squared
    distance from the shared parameters to the clients' weighted mean.

    Args:
        optimizer: None moves to that mean. Otherwise the gap to it is this optimiser's gradient,
            as in FedSGD.
    """

    def init(params: Tree) -> State:
        return State(params, () if optimizer is None else optimizer.init(params))

    def update(state: State, clients: Tree, weights: Array) -> tuple[State, Info]:
        chex.assert_tree_shape_prefix(clients, (len(weights),))
        models = [jax.tree.map(operator.itemgetter(k), clients) for k in range(len(weights))]
        mean = fedavg(models, weights)
        gap = optax.tree.sub(state.params, mean)
        info = Info(optax.tree.norm(gap, squared=True), {})
        if optimizer is None:
            return state._replace(params=mean), info
        updates, moments = optimizer.update(gap, state.moments, state.params)
        return State(optax.apply_updates(state.params, updates), moments), info

    return Step(init, update)


def average_round(
    validation: Validation, clients: Mapping[str, Client], trained: Answers, state: dict[str, Any]
) -> dict[str, Any]:
    """Combines one round's models, and returns the model that each client starts from next."""
    message = validation.message
    settings = message.config.federation
    names = list(trained)
    models = [trained[name]["variables"] for name in names]
    start = state["models"][names[0]]
    proposals = models
    moments = None
    rate = (
        client_rate(message.architecture, message.config)
        if settings.algorithm == "fedsgd"
        else None
    )
    if rate:
        proposals = [_averaged(rate, start, [m], [1], state["moments"]).model for m in models]
    scores = [
        validation.score(m, clients[n].classes) for n, m in zip(names, proposals, strict=True)
    ]
    rows = np.array([clients[name].rows for name in names])
    merit = round_merit(settings.weighting, np.array(scores), rows)

    if settings.algorithm == "peer-to-peer":
        rings = [
            sorted({(i + step) % len(names) for step in (-1, 0, 1)}) for i in range(len(names))
        ]
        following = [_averaged(None, start, [models[j] for j in r], merit[r]).model for r in rings]
    else:
        mean, moments = _averaged(rate, start, models, merit, state["moments"])
        following = [mean] * len(names)
    return {
        "models": dict(zip(names, jax.device_get(following), strict=True)),
        "moments": jax.device_get(moments),
        "weights": dict(zip(names, shares(merit).tolist(), strict=True)),
        "scores": dict(zip(names, scores, strict=True)),
        "losses": {name: trained[name]["loss"] for name in names},
        "all_zero": not merit.any(),
    }


class _Averaged(NamedTuple):
    model: Variables
    moments: list[Any] | None


def _averaged(
    rate: float | None,
    start: Variables,
    models: Sequence[Variables],
    merit: Any,
    moments: Any = None,
) -> _Averaged:
    """With a `rate` it is FedSGD, in which a client sends `start` less its gradient."""
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *models)
    return _server_update(rate, start, stacked, np.asarray(merit, np.float32), moments)


@jax.jit
def _server_update(
    rate: float | None, start: Variables, clients: Variables, merit: Array, moments: Any
) -> _Averaged:
    plain = fedavg_step()
    state, _ = plain.update(plain.init(start), clients, merit)
    mean = state.params
    if rate is None:
        return _Averaged(mean, None)
    step = fedavg_step(optax.adam(rate))
    state = step.init(start["params"])
    if moments:
        state = state._replace(
            moments=jax.tree.unflatten(jax.tree.structure(state.moments), moments)
        )
    state, _ = step.update(state, clients["params"], merit)
    return _Averaged({**mean, "params": state.params}, jax.tree.leaves(state.moments))


def client_of(source: Source) -> Client:
    label = None if source.values is None else label_scale(source.values)
    return Client(source.classes, len(source.x), label)


def shared_label(clients: Iterable[Client]) -> tuple[float, float] | None:
    """Returns the centre and spread of all the clients' labels together, in regression."""
    if not (facts := [(client.rows, *client.label) for client in clients if client.label]):
        return None
    rows, centres, spreads = np.array(facts).T
    centre = np.average(centres, weights=rows)
    return float(centre), float(
        np.average(spreads**2 + (centres - centre) ** 2, weights=rows) ** 0.5
    )
