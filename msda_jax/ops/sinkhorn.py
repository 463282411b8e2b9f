"""Entropic optimal transport on ott-jax, made safe for padding and far-off points.

OTT takes seconds to import, so each function imports it when first traced.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from msda_jax.ops.guards import POSITIVE, TAU, WEIGHTS, refusing
from msda_jax.ops.measures import (
    centred,
    common_float,
    dot,
    marginal_error,
    squared_distances,
    weighted_points,
)

_WEIGHT_FLOOR = 1e-9  # OTT's gradients through a plan are wrong where a weight is exactly zero.
_CHECK_EVERY = 10
_PADDING_COST = 1e3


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
    mean_cost: Array
    valid: Array
    cost: Callable[[Array, Array], Array]


def _problem(
    x: ArrayLike,
    y: ArrayLike,
    a: ArrayLike | None,
    b: ArrayLike | None,
    epsilon: ArrayLike | None,
    relative_epsilon: ArrayLike,
    cost_fn: Any,
    balanced: bool,
) -> _Problem:
    dtype = common_float(x, y, a, b, epsilon)
    (x, a) = weighted_points(x, a, dtype)
    (y, b) = weighted_points(y, b, dtype)
    chex.assert_equal_shape([x, y], dims=1)
    cost = cost_fn.all_pairs if cost_fn else squared_distances
    mean_gap = jnp.zeros((), dtype)
    if cost_fn is None and balanced:
        # Moving either set leaves such a plan as it is, so each gets its own centre.
        (x, x_mean) = centred(x, a)
        (y, y_mean) = centred(y, b)
        mean_cost = dot(a, jnp.sum(x * x, axis=1)) + dot(b, jnp.sum(y * y, axis=1))
        mean_gap = jnp.sum((x_mean - y_mean) ** 2)
    else:
        origin = 0 if cost_fn else jax.lax.stop_gradient(dot(b, y))
        # Not every cost is defined at zero, so padding sits on a real point.
        x, y = (jnp.where(w[:, None] > 0, z, z[w.argmax()]) - origin for z, w in ((x, a), (y, b)))
        with jax.default_matmul_precision("highest"):
            mean_cost = jnp.abs(a @ cost(x, y) @ b)
    if epsilon is None:
        epsilon = relative_epsilon * jnp.where(mean_cost > 0, mean_cost, 1.0)
    epsilon = jnp.asarray(epsilon, dtype)
    valid = (epsilon > 0) & jnp.isfinite(epsilon + mean_cost + mean_gap)
    a = jnp.maximum(a, _WEIGHT_FLOOR)
    b = jnp.maximum(b, _WEIGHT_FLOOR)
    return _Problem(x, y, a, b, epsilon, mean_gap, mean_cost, valid, cost)


def _scaled_cost(
    p: _Problem, x: Array, a: Array, y: Array, b: Array, taus: tuple[float, float]
) -> Array:
    """A loose marginal would let padding take mass, unless it costs too much."""
    padding = (taus[0] < 1) * (a[:, None] <= _WEIGHT_FLOOR) + (taus[1] < 1) * (b <= _WEIGHT_FLOOR)
    with jax.default_matmul_precision("highest"):
        return p.cost(x, y) / p.epsilon + _PADDING_COST * padding


def _options(tolerance: float, max_iterations: int, tau_a: float, tau_b: float) -> dict[str, Any]:
    return {
        "tau_a": tau_a,
        "tau_b": tau_b,
        "threshold": tolerance,
        "max_iterations": max_iterations,
        "inner_iterations": min(_CHECK_EVERY, max_iterations),
    }


@refusing(epsilon=POSITIVE, relative_epsilon=POSITIVE, a=WEIGHTS, b=WEIGHTS, tau_a=TAU, tau_b=TAU)
@functools.partial(jax.jit, static_argnames=("tolerance", "max_iterations", "tau_a", "tau_b"))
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
    from ott.geometry.geometry import Geometry
    from ott.solvers import linear

    p = _problem(x, y, a, b, epsilon, relative_epsilon, cost_fn, tau_a == tau_b == 1)
    geometry = Geometry(_scaled_cost(p, p.x, p.a, p.y, p.b, (tau_a, tau_b)), epsilon=1.0)
    with jax.default_matmul_precision("highest"):
        solution: Any = linear.solve(
            geometry, p.a, p.b, **_options(tolerance, max_iterations, tau_a, tau_b)
        )
    plan = jnp.where((p.a[:, None] > _WEIGHT_FLOOR) & (p.b > _WEIGHT_FLOOR), solution.matrix, 0.0)
    potentials = zip((p.a, p.b), (solution.f, solution.g), (tau_a, tau_b), strict=True)
    error = marginal_error(
        plan, *(w * jnp.exp(f * (1 - 1 / tau)) if tau < 1 else w for w, f, tau in potentials)
    )
    # OTT watches one marginal; rounding can spoil the other at a tiny epsilon.
    converged = jnp.asarray(solution.converged) & (error < 2 * tolerance) & p.valid
    return Transport(plan, converged, error, jnp.asarray(solution.n_iters))


@refusing(epsilon=POSITIVE, relative_epsilon=POSITIVE, a=WEIGHTS, b=WEIGHTS, tau_a=TAU, tau_b=TAU)
@functools.partial(jax.jit, static_argnames=("tolerance", "max_iterations", "tau_a", "tau_b"))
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
    cost_fn: Any = None,
    tau_a: float = 1.0,
    tau_b: float = 1.0,
) -> Divergence:
    """Returns OT(x, y) - OT(x, x) / 2 - OT(y, y) / 2. The arguments are those of `sinkhorn`.

    An epsilon thousands of times the mean cost drowns the value in rounding, and is flagged.
    """
    from ott.geometry.geometry import Geometry
    from ott.tools import sinkhorn_divergence as ott_divergence

    p = _problem(x, y, a, b, epsilon, relative_epsilon, cost_fn, tau_a == tau_b == 1)
    x_own = (p.x, p.a)
    y_own = (p.y, p.b)
    pairs = [(*x_own, *y_own), (*x_own, *x_own), (*y_own, *y_own)]
    with jax.default_matmul_precision("highest"):
        value, solution = ott_divergence.sinkhorn_divergence(
            Geometry,
            cost_matrix=[_scaled_cost(p, *pair, (tau_a, tau_b)) for pair in pairs],
            epsilon=1.0,
            a=p.a,
            b=p.b,
            solve_kwargs=_options(tolerance, max_iterations, tau_a, tau_b),
        )
    value = jnp.where(p.mean_cost > 0, p.epsilon * jnp.maximum(value, 0), 0) + p.mean_gap
    rounding = 4 * jnp.finfo(value.dtype).eps * p.epsilon
    resolved = (rounding <= 1e-3 * (p.mean_cost + p.mean_gap)) | (p.mean_cost == 0)
    converged = jnp.all(jnp.array(solution.converged)) & jnp.isfinite(value)
    return Divergence(value, converged & resolved & p.valid)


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
