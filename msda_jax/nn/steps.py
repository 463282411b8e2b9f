"""Training steps as pure (init, update) pairs. They own no loop, device or file."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from msda_jax.core.arrays import Tree

Metrics = dict[str, Array]
Apply = Callable[..., Any]


class State(NamedTuple):
    """The trained `params`, the optimiser's `moments`, and an untrained `carry`."""

    params: Tree
    moments: Tree
    carry: Tree = None


class Info(NamedTuple):
    """One update's `loss`, and its `terms` before weighting."""

    loss: Array
    terms: Metrics


class Step(NamedTuple):
    """`init(params)` returns a `State`, and `update(state, ...)` the next one with an `Info`."""

    init: Callable[..., State]
    update: Callable[..., tuple[State, Info]]


def descent_step(loss: Callable[..., Any], optimizer: optax.GradientTransformation) -> Step:
    """Descends any loss.

    Args:
        loss: `(params, carry, *arguments of update) -> (scalar, (carry, terms))`.
        optimizer: Any Optax optimiser that needs only gradients and parameters.
    """

    def init(params: Tree, carry: Tree = None) -> State:
        return State(params, optimizer.init(params), carry)

    def update(state: State, *arguments: Any) -> tuple[State, Info]:
        gradient = jax.value_and_grad(loss, has_aux=True)
        (value, (carry, terms)), grads = gradient(state.params, state.carry, *arguments)
        updates, moments = optimizer.update(grads, state.moments, state.params)
        return State(optax.apply_updates(state.params, updates), moments, carry), Info(value, terms)

    return Step(init, update)


def cross_entropy(logits: Array, y: Array, known: Array, smoothing: Array | float) -> Array:
    """Returns the mean smoothed cross-entropy over the classes that are `known`.

    A client without a class thus leaves its score alone and does not learn to suppress it.
    """
    log_p = jnp.where(known, jax.nn.log_softmax(jnp.where(known, logits, -1e9)), 0.0)
    y = jax.nn.one_hot(y, len(known)) if y.ndim == 1 else y
    wanted = (1 - smoothing) * y + smoothing * known / known.sum()
    return -jnp.sum(wanted * log_p, axis=1).mean()


def supervised_step(
    apply: Apply,
    optimizer: optax.GradientTransformation,
    *,
    label_smoothing: ArrayLike = 0.0,
    has_carry: bool = False,
) -> Step:
    """Trains on labelled rows: SMUDA's source phase, and a CMDA-OT client.

    `update(state, x, y)` takes [n, d] rows, and [n] class indices or [n, C] probabilities. A fourth
    argument may give a [C] mask of the classes that this source has. If `y` holds [n] floats it is
    a regression, with one logit and a squared error.

    Args:
        apply: `(params, x) -> ([n, k] embeddings, [n, C] logits)`.
        optimizer: Any Optax optimiser.
        label_smoothing: The share of each label that is spread over all classes.
        has_carry: Whether `apply` is `(params, carry, x) -> (outputs, carry)`, as batch norm
            needs. Start it with `init(params, carry)`.
    """

    def loss(params: Tree, carry: Tree, x: Array, y: Array, known: Array | None = None) -> Any:
        (_, logits), carry = apply(params, carry, x) if has_carry else (apply(params, x), carry)
        chex.assert_shape(logits, (len(y), None))
        if y.ndim == 1 and jnp.issubdtype(y.dtype, jnp.floating):
            chex.assert_shape(logits, (None, 1))
            value = jnp.mean((logits[:, 0] - y) ** 2)
            return value, (carry, {"squared_error": value})
        known = jnp.ones(logits.shape[1], bool) if known is None else known
        value = cross_entropy(logits, y, known, jnp.asarray(label_smoothing))
        return value, (carry, {"cross_entropy": value})

    return descent_step(loss, optimizer)


def weighted_sum(terms: Metrics, weights: Mapping[str, Any]) -> Any:
    """Adds up a loss's terms. One that has no weight counts once."""
    return sum(weights.get(name, 1) * value for name, value in terms.items())
