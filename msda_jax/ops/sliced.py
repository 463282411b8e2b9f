"""The sliced Wasserstein distance."""

import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from msda_jax.ops.guards import WEIGHTS, refusing, require
from msda_jax.ops.measures import centred, common_float, dot, weighted_points
from msda_jax.ops.sorting import sort_rows, sorted_rows
from msda_jax.ops.tiles import AXIS, in_line


@refusing(a=WEIGHTS, b=WEIGHTS)
@functools.partial(jax.jit, static_argnames=("num_projections", "p", "mesh"))
def sliced_wasserstein(
    key: Array,
    x: ArrayLike,
    y: ArrayLike,
    *,
    num_projections: int = 200,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    projections: ArrayLike | None = None,
    p: float = 2,
    mesh: Mesh | None = None,
) -> Array:
    """Returns the sliced p-Wasserstein distance to the power p (SMUDA Eq. 2).

    Args:
        key: Draws the directions.
        x: [n, d] points.
        y: [m, d] points.
        num_projections: How many random directions to average over.
        a: [n] weights of `x`, normalised here. A zero marks padding.
        b: [m] weights of `y`.
        projections: [k, d] unit directions, to use in place of random ones.
        p: The cost's power, at least 1.
        mesh: Devices to split the directions over. Each holds all the points.
    """
    require("p", p, (lambda v: 1 <= v < np.inf, "a number of at least 1"))

    def cost(gap: Array) -> Array:
        return gap**2 if p == 2 else jnp.abs(gap) ** p

    uniform = a is None and b is None
    dtype = common_float(x, y, a, b, projections)
    (x, a) = weighted_points(x, a, dtype)
    (y, b) = weighted_points(y, b, dtype)
    chex.assert_equal_shape([x, y], dims=1)
    chex.assert_scalar_positive(num_projections)
    if projections is None:
        drawn = jax.random.normal(key, (num_projections, x.shape[1]), x.dtype)
        projections = drawn / jnp.linalg.norm(drawn, axis=1, keepdims=True)
    directions = jnp.asarray(projections)
    chex.assert_shape(directions, (None, x.shape[1]))

    # A shared offset changes nothing but would cost digits in the projections.
    origin = jax.lax.stop_gradient(centred(y, b)[1])
    sides = (x - origin, y - origin, None if uniform else (a, b))
    costs = functools.partial(_line_costs, cost)
    if mesh is None:
        return costs(directions, sides).mean()
    split = jax.shard_map(
        costs,
        mesh=in_line(mesh),
        in_specs=(jax.P(AXIS), jax.P()),
        out_specs=jax.P(AXIS),
        check_vma=False,
    )
    padded = jnp.pad(directions, [(0, -len(directions) % mesh.size), (0, 0)], "edge")
    return split(padded, sides)[: len(directions)].mean()


def _line_costs(cost: Callable[[Array], Array], directions: Array, sides: Any) -> Array:
    """Returns the cost along each direction. `sides` has x, y, and their weights if they differ."""
    x, y, weights = sides
    x_lines, y_lines = (dot(directions, points.T) for points in (x, y))
    if weights:
        a, b = weights
        (x_sorted, x_order) = sort_rows(x_lines)
        (y_sorted, y_order) = sort_rows(y_lines)
        return jax.vmap(functools.partial(_weighted_cost, cost))(
            x_sorted, a[x_order], y_sorted, b[y_order]
        )
    x_sorted = sorted_rows(x_lines)
    y_sorted = sorted_rows(y_lines)
    if len(x) == len(y):
        return jnp.mean(cost(x_sorted - y_sorted), axis=1)
    i, j, mass = _uniform_coupling(len(x), len(y))
    return jnp.sum(mass.astype(x.dtype) * cost(x_sorted[:, i] - y_sorted[:, j]), axis=1)


def _uniform_coupling(n: int, m: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs the ranks of two uniform samples; the pairs depend on the counts alone."""
    edges = np.union1d(np.arange(n + 1) * m, np.arange(m + 1) * n)
    return edges[:-1] // m, edges[:-1] // n, np.diff(edges) / (n * m)


def _weighted_cost(cost: Callable[[Array], Array], x: Array, a: Array, y: Array, b: Array) -> Array:
    """Integrates the cost of the gap between the quantile functions of two sorted samples."""
    x_levels = jnp.cumsum(a)
    y_levels = jnp.cumsum(b)
    x_levels = x_levels / x_levels[-1]
    y_levels = y_levels / y_levels[-1]
    levels = jnp.sort(jnp.concatenate([x_levels, y_levels]))

    def quantiles(values: Array, weights: Array, own_levels: Array) -> Array:
        # Rounding in the sums can leave a sliver of mass on padding: give it to a real point.
        real = weights > 0
        last_real = jax.lax.cummax(jnp.where(real, jnp.arange(len(values)), jnp.argmax(real)))
        return values[last_real[jnp.minimum(jnp.searchsorted(own_levels, levels), len(values) - 1)]]

    gap = quantiles(x, a, x_levels) - quantiles(y, b, y_levels)
    return jnp.sum(jnp.diff(levels, prepend=0.0) * cost(gap))
