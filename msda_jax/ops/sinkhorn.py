"""Entropic optimal transport on ott-jax: as a plan, or as a map that needs none."""

import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from msda_jax.ops.guards import refusing
from msda_jax.ops.measures import centred, common_float, dot, marginal_error, weighted_points
from msda_jax.ops.transport_problem import (
    RULES,
    WEIGHT_FLOOR,
    TransportProblem,
    transport_problem,
)

STATIC = ("tolerance", "max_iterations", "tau_a", "tau_b")
_CHECK_EVERY = 10
_CHECK_TILES_EVERY = 4


class Transport(NamedTuple):
    """An [n, m] plan, whether its solver met the tolerance, and the solver's L1 marginal error."""

    plan: Array
    converged: Array
    marginal_error: Array
    iterations: Array


class TransportMap(NamedTuple):
    """Where each of n points moves, and the potentials of its plan exp((f + g - C) / epsilon).

    Attributes:
        points: [n, d] as `barycentric_map` gives them.
        f: [n] in the units of the cost, with the weights' logarithms in them. Padding has -inf.
        g: [m].
    """

    points: Array
    f: Array
    g: Array
    epsilon: Array
    converged: Array
    marginal_error: Array
    iterations: Array


def _solved(p: TransportProblem, geometry: Any, tolerance: float, most: int, every: int) -> Any:
    from ott.solvers import linear

    with jax.default_matmul_precision("highest"):
        return linear.solve(
            geometry,
            p.x.weights,
            p.y.weights,
            *p.taus,
            threshold=tolerance,
            max_iterations=most,
            inner_iterations=min(every, most),
        )


def wanted_marginal(weights: Array, potential: Array, tau: float) -> Array:
    return weights * jnp.exp(potential * (1 - 1 / tau)) if tau < 1 else weights


def _wanted(p: TransportProblem, solution: Any) -> tuple[Array, Array]:
    return (
        wanted_marginal(p.x.weights, solution.f, p.taus[0]),
        wanted_marginal(p.y.weights, solution.g, p.taus[1]),
    )


@refusing(**RULES)
@functools.partial(jax.jit, static_argnames=STATIC)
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
    cost_fn: Any = None,
    tau_a: float = 1.0,
    tau_b: float = 1.0,
) -> Transport:
    """Returns the entropic plan (CMDA-OT Eq. 5).

    Args:
        x: [n, d] points.
        y: [m, d] points.
        epsilon: The entropy weight, in the units of the cost.
        relative_epsilon: Used without `epsilon`: a share of the mean cost. With the default cost
            and both marginals, that is between the centred sets.
        a: [n] weights of `x`, normalised here. A zero marks padding and gives a zero row.
        b: [m] weights of `y`.
        tolerance: The L1 marginal error at which to stop.
        max_iterations: When to give up and report `converged=False`.
        cost_fn: An `ott.geometry.costs.CostFn`; by default the squared distance.
        tau_a: Below 1, the rows' marginal is only drawn towards `a`: as in OTT, by a KL penalty of
            weight epsilon * tau_a / (1 - tau_a).
        tau_b: The same for the columns.
    """
    p = transport_problem(x, y, a, b, epsilon, relative_epsilon, cost_fn, (tau_a, tau_b))
    solution = _solved(p, p.dense(p.x, p.y), tolerance, max_iterations, _CHECK_EVERY)
    real = (p.x.weights[:, None] > WEIGHT_FLOOR) & (p.y.weights > WEIGHT_FLOOR)
    plan = jnp.where(real, solution.matrix, 0.0)
    error = marginal_error(plan, *_wanted(p, solution))
    # OTT watches one marginal; rounding can spoil the other at a tiny epsilon.
    converged = jnp.asarray(solution.converged) & (error < 2 * tolerance) & p.valid
    return Transport(plan, converged, error, jnp.asarray(solution.n_iters))


@refusing(**RULES)
@functools.partial(jax.jit, static_argnames=(*STATIC, "mesh"))
def sinkhorn_map(
    x: ArrayLike,
    y: ArrayLike,
    *,
    epsilon: ArrayLike | None = None,
    relative_epsilon: ArrayLike = 0.05,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    tolerance: float = 1e-3,
    max_iterations: int = 2000,
    cost_fn: Any = None,
    tau_a: float = 1.0,
    tau_b: float = 1.0,
    mesh: Mesh | None = None,
) -> TransportMap:
    """Returns the potentials and the barycentric map, in memory that grows with n + m.

    The arguments are those of `sinkhorn`. The rows are split over the devices of any `mesh`.
    """
    p = transport_problem(x, y, a, b, epsilon, relative_epsilon, cost_fn, (tau_a, tau_b), mesh)
    geometry = p.tiled(p.x, p.y)
    solution = _solved(p, geometry, tolerance, max_iterations, _CHECK_TILES_EVERY)
    real_x, real_y = (side.weights > WEIGHT_FLOOR for side in (p.x, p.y))
    f = jnp.where(real_x, solution.f, -jnp.inf)
    g = jnp.where(real_y, solution.g, -jnp.inf)
    with jax.default_matmul_precision("highest"):
        sums = geometry.carried(f, g, jnp.c_[p.y.points, real_y], axis=1)
        received = geometry.marginal_from_potentials(f, g, axis=0)
    sent = sums[:, -1:]
    mean = sums[:, :-1].sum(axis=0) / sent.sum()
    points = jnp.where(sent > 0, sums[:, :-1] / jnp.where(sent > 0, sent, 1), mean) + p.y.origin
    rows, columns = _wanted(p, solution)
    error = jnp.sum(abs(sent[:, 0] - rows), where=real_x)
    error += jnp.sum(abs(received - columns), where=real_y)
    converged = jnp.asarray(solution.converged) & (error < 2 * tolerance) & p.valid
    # Centring took from the cost a term for each row and one for each column.
    offset = p.x.origin - p.y.origin
    f = p.epsilon * solution.f + 2 * dot(p.x.points, offset) + p.mean_gap
    g = p.epsilon * solution.g - 2 * dot(p.y.points, offset)
    f, g = jnp.where(real_x, f, -jnp.inf), jnp.where(real_y, g, -jnp.inf)
    return TransportMap(points, f, g, p.epsilon, converged, error, jnp.asarray(solution.n_iters))


@jax.jit
def barycentric_map(plan: ArrayLike, y: ArrayLike) -> Array:
    """Moves each row of an [n, m] plan to its weighted mean of the [m, d] points `y`.

    A row without mass moves to the mean of all the transported mass.
    """
    plan = jnp.asarray(plan, common_float(plan, y))
    chex.assert_rank(plan, 2)
    y, mean = centred(*weighted_points(y, plan.sum(axis=0), plan.dtype))
    mass = plan.sum(axis=1, keepdims=True)
    return mean + jnp.matmul(plan, y, precision="highest") / jnp.where(mass > 0, mass, 1.0)
