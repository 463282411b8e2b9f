"""Entropic optimal transport on ott-jax, made safe for padding and far-off points.

OTT takes seconds to import, so each function imports it when first traced.
"""

import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from msda_jax.ops.measures import centred, marginal_error, squared_distances, weighted_points

_WEIGHT_FLOOR = 1e-9  # OTT's gradients through a plan are wrong where a weight is exactly zero.
_CHECK_EVERY = 10


class Transport(NamedTuple):
    """An [n, m] plan, whether its solver met the tolerance, and the solver's L1 marginal error."""

    plan: Array
    converged: Array
    marginal_error: Array
    iterations: Array


class Divergence(NamedTuple):
    """A Sinkhorn divergence, and whether all three of its transport problems converged."""

    value: Array
    converged: Array


class _Problem(NamedTuple):
    x: Array
    y: Array
    a: Array
    b: Array
    epsilon: Array
    mean_gap: Array


def _problem(
    x: ArrayLike,
    y: ArrayLike,
    a: ArrayLike | None,
    b: ArrayLike | None,
    epsilon: ArrayLike | None,
    relative_epsilon: ArrayLike,
) -> _Problem:
    # Moving either set leaves a squared-distance plan as it is, so each gets its own centre.
    (x, a), (y, b) = weighted_points(x, a), weighted_points(y, b)
    chex.assert_equal_shape([x, y], dims=1)
    (x, x_mean), (y, y_mean) = centred(x, a), centred(y, b)
    if epsilon is None:
        mean_cost = jax.lax.stop_gradient(a @ jnp.sum(x * x, axis=1) + b @ jnp.sum(y * y, axis=1))
        epsilon = relative_epsilon * jnp.where(mean_cost > 0, mean_cost, 1.0)
    a, b = jnp.maximum(a, _WEIGHT_FLOOR), jnp.maximum(b, _WEIGHT_FLOOR)
    return _Problem(x, y, a, b, jnp.asarray(epsilon, x.dtype), jnp.sum((x_mean - y_mean) ** 2))


def _stopping_rule(tolerance: float, max_iterations: int) -> dict[str, Any]:
    return {
        "threshold": tolerance,
        "max_iterations": max_iterations,
        "inner_iterations": min(_CHECK_EVERY, max_iterations),
    }


@functools.partial(jax.jit, static_argnames=("tolerance", "max_iterations"))
def sinkhorn(
    x: ArrayLike,
    y: ArrayLike,
    *,
    epsilon: ArrayLike | None = None,
    relative_epsilon: ArrayLike = 0.05,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    tolerance: float = 1e-4,
    max_iterations: int = 2000,
) -> Transport:
    """Returns the entropic plan for the squared distance (CMDA-OT Eq. 5).

    Args:
        x: [n, d] points.
        y: [m, d] points.
        epsilon: The entropy weight, in units of squared distance.
        relative_epsilon: Used without `epsilon`: a share of the mean cost between the centred sets.
        a: [n] weights of `x`, normalised here. A zero marks padding and gives a zero row.
        b: [m] weights of `y`.
        tolerance: The L1 marginal error at which to stop.
        max_iterations: When to give up and report `converged=False`.
    """
    from ott.geometry.geometry import Geometry
    from ott.solvers import linear

    p = _problem(x, y, a, b, epsilon, relative_epsilon)
    geometry = Geometry(squared_distances(p.x, p.y) / p.epsilon, epsilon=1.0)
    solution = linear.solve(geometry, p.a, p.b, **_stopping_rule(tolerance, max_iterations))
    plan = jnp.where((p.a[:, None] > _WEIGHT_FLOOR) & (p.b > _WEIGHT_FLOOR), solution.matrix, 0.0)
    error = marginal_error(plan, p.a, p.b)
    # OTT watches one marginal; rounding can spoil the other at a tiny epsilon.
    converged = jnp.asarray(solution.converged) & (error < 2 * tolerance)
    return Transport(plan, converged, error, jnp.asarray(solution.n_iters))


@functools.partial(jax.jit, static_argnames=("tolerance", "max_iterations"))
def sinkhorn_divergence(
    x: ArrayLike,
    y: ArrayLike,
    *,
    epsilon: ArrayLike | None = None,
    relative_epsilon: ArrayLike = 0.05,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    tolerance: float = 1e-3,
    max_iterations: int = 2000,
) -> Divergence:
    """Returns OT(x, y) - OT(x, x) / 2 - OT(y, y) / 2. The arguments are those of `sinkhorn`."""
    from ott.geometry.geometry import Geometry
    from ott.tools import sinkhorn_divergence as ott_divergence

    p = _problem(x, y, a, b, epsilon, relative_epsilon)
    pairs = [(p.x, p.y), (p.x, p.x), (p.y, p.y)]
    value, solution = ott_divergence.sinkhorn_divergence(
        Geometry,
        cost_matrix=[squared_distances(*pair) / p.epsilon for pair in pairs],
        epsilon=1.0,
        a=p.a,
        b=p.b,
        solve_kwargs=_stopping_rule(tolerance, max_iterations),
    )
    return Divergence(p.epsilon * value + p.mean_gap, jnp.all(jnp.array(solution.converged)))


@jax.jit
def barycentric_map(plan: ArrayLike, y: ArrayLike) -> Array:
    """Moves each row of an [n, m] plan to its weighted mean of the [m, d] points `y`.

    A row without mass moves to the mean of all the transported mass.
    """
    plan = jnp.asarray(plan)
    chex.assert_rank(plan, 2)
    y, mean = centred(*weighted_points(y, plan.sum(axis=0)))
    mass = plan.sum(axis=1, keepdims=True)
    return mean + jnp.matmul(plan, y, precision="highest") / jnp.where(mass > 0, mass, 1.0)
