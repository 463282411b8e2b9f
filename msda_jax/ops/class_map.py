"""Class-regularised transport between point sets of any size, a block at a time."""

import functools
import math
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from msda_jax.ops.class_ot import class_regularized_ot
from msda_jax.ops.guards import POSITIVE, WEIGHTS, refusing
from msda_jax.ops.measures import common_float, dot, squared_distances, weighted_points
from msda_jax.ops.sinkhorn import barycentric_map


class BlockMap(NamedTuple):
    """Where each of n points moves, and the `mass` that it sends.

    The result is exact if there is one of the `blocks`. `marginal_error` is the mean of theirs.
    """

    points: Array
    mass: Array
    converged: Array
    marginal_error: Array
    blocks: Array


@refusing(a=WEIGHTS, b=WEIGHTS, block=POSITIVE)
@functools.partial(jax.jit, static_argnames=("num_classes", "penalty", "block"))
def class_regularized_map(
    x: ArrayLike,
    labels: ArrayLike,
    y: ArrayLike,
    *,
    num_classes: int,
    epsilon: ArrayLike,
    eta: ArrayLike,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    penalty: str = "l1l2",
    block: int = 2048,
    **options: Any,
) -> BlockMap:
    """Is `class_regularized_ot` on the squared distances between points, and then its map.

    Past `block` squared pairs, both sets are dealt into blocks that are solved apart. Each has the
    whole's class shares. The other arguments are those of `class_regularized_ot`.

    Args:
        x: [n, d] points.
        labels: [n] their class indices.
        y: [m, d] points.
    """
    dtype = common_float(x, y, a, b)
    x, a = weighted_points(x, a, dtype)
    y, b = weighted_points(y, b, dtype)
    labels = jnp.asarray(labels)
    chex.assert_equal_shape([x, y], dims=1)
    chex.assert_shape(labels, (len(x),))
    origin = jax.lax.stop_gradient(dot(b, y))  # An offset would cost digits in the distances.
    count = min(math.ceil(math.sqrt(len(x) * len(y)) / block), len(x), len(y))
    rows, row_weights = _dealt(a, labels, count)
    columns, column_weights = _dealt(b, jnp.zeros(len(y), int), count)
    # A column's part of a class has fewer and larger entries in a block, and so a larger norm.
    own_eta = eta / math.sqrt(count)

    @jax.checkpoint
    def solve(part: tuple[Array, ...]) -> tuple[Array, ...]:
        rows, a, columns, b = part
        empty = a.sum() == 0
        cost = squared_distances(x[rows] - origin, y[columns] - origin)
        solved = class_regularized_ot(
            cost,
            labels[rows],
            num_classes=num_classes,
            epsilon=epsilon,
            eta=own_eta,
            a=a + empty,
            b=b + empty,
            penalty=penalty,
            **options,
        )
        mass = solved.plan.sum(axis=1) * a.sum()
        error = solved.marginal_error * a.sum()
        return barycentric_map(solved.plan, y[columns]), mass, solved.converged | empty, error

    points, mass, converged, errors = jax.lax.map(
        solve, (rows, row_weights, columns, column_weights)
    )
    places = jnp.argsort(rows.T.ravel()[: len(x)])
    points, mass = (v.swapaxes(0, 1).reshape(-1, *v.shape[2:])[places] for v in (points, mass))
    return BlockMap(points, mass, converged.all(), errors.sum(), jnp.array(count))


def _dealt(weights: Array, labels: Array, count: int) -> tuple[Array, Array]:
    """Returns [count, k] indices and weights. Classes, weights and padding are spread evenly."""
    lots = jax.random.uniform(jax.random.key(0), weights.shape)
    order = jnp.lexsort((lots, jax.lax.stop_gradient(weights), labels, weights == 0))
    lacking = (0, -len(order) % count)
    dealt = jnp.pad(order, lacking), jnp.pad(weights[order], lacking)
    return dealt[0].reshape(-1, count).T, dealt[1].reshape(-1, count).T
