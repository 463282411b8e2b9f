"""Class-regularised optimal transport.

At the optimum, log P = f + g - (C + eta * slope(P)) / epsilon, where slope is the penalty's
gradient. The solver alternates a few Sinkhorn steps, which find f and g, with a damped step of its
estimate of the slope. It stores log P itself, so the entries that carry mass keep their precision
however large C / epsilon is. It starts at a high temperature and halves it down to epsilon.
"""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from msda_jax.ops.measures import common_float, dot, marginal_error, normalized_weights
from msda_jax.ops.sinkhorn import Transport

PENALTIES = ("l1l2", "lpl1")
_SINKHORN_STEPS = 8
_OVERSHOOT = 0.75
_MAX_OVERSHOOT = 0.3
_START_COST = 16.0  # The mean reduced cost over the first temperature, at most.
_START_ETA = {"l1l2": 4.0, "lpl1": 1.0}  # The same for eta. LpL1 has the steeper slope.
_MOST_COOLING = 256.0  # The first temperature over the cheap pairs' mean cost, at most.
_FORBIDDEN = 1e30
_COOL_BELOW = 0.03  # The error at which a temperature counts as solved.
_LPL1_OFFSET = 1e-3  # Keeps the square root's slope finite, as in Courty et al. (2017).
_LPL1_REACH = 16.0  # The most that one step moves log P, so that the kernel cannot underflow.
_TINY = 1e-30


class _State(NamedTuple):
    log_plan: Array  # [n, m]
    slope: Array  # [n, m] estimate of the penalty's gradient.
    heat: Array  # The temperature over epsilon, at least 1.
    error: Array
    rounds: Array


@functools.partial(jax.jit, static_argnames=("num_classes", "penalty"))
def class_regularized_ot(
    cost: ArrayLike,
    labels: ArrayLike,
    *,
    num_classes: int,
    epsilon: ArrayLike,
    eta: ArrayLike,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    penalty: str = "l1l2",
    tolerance: ArrayLike = 1e-3,
    max_iterations: ArrayLike = 3000,
) -> Transport:
    """Minimises <P, C> + epsilon * sum(P log P) + eta * penalty(P) under both marginals.

    The plan is a constant to autodiff, so the gradient of `sum(plan * cost)` is that of the
    minimum. A plan that has not converged is flagged, and rounded onto the marginals.

    Args:
        cost: [n, m] costs. A huge or infinite one forbids its pair.
        labels: [n] class indices of the rows, from 0 to `num_classes` - 1.
        num_classes: The number of classes.
        epsilon: The entropy weight, in the units of `cost`; positive.
        eta: The penalty weight, in the units of `cost`; zero or more.
        a: [n] row weights, normalised here. A zero marks padding, whose cost may be anything.
        b: [m] column weights.
        penalty: Summed over the part of each column that one class holds: "l1l2" takes its
            Euclidean norm, "lpl1" the square root of its mass (not convex: a local minimum).
            "lpl1" takes about ten times the rounds, and can run out of them near
            eta = 100 * epsilon.
        tolerance: Bounds the L1 marginal error, and the mass-weighted error of log P in the
            optimality condition to ten times as much.
        max_iterations: The most rounds to run.
    """
    if penalty not in PENALTIES:
        raise ValueError(f"penalty must be one of {PENALTIES}, not {penalty!r}")
    cost, labels = jnp.asarray(cost, common_float(cost, a, b, epsilon, eta)), jnp.asarray(labels)
    chex.assert_rank([cost, labels], [2, 1])
    chex.assert_equal_shape_prefix([cost, labels], 1)
    chex.assert_type(labels, int)
    a = normalized_weights(a, cost.shape[0]).astype(cost.dtype)
    b = normalized_weights(b, cost.shape[1]).astype(cost.dtype)
    epsilon, eta = jnp.asarray(epsilon, cost.dtype), jnp.asarray(eta, cost.dtype)
    cost, a, b, epsilon, eta = jax.lax.stop_gradient((cost, a, b, epsilon, eta))
    known = (labels >= 0) & (labels < num_classes)
    valid = jnp.all(known | (a == 0)) & (epsilon > 0) & (eta >= 0) & (a.min() >= 0) & (b.min() >= 0)
    labels = jnp.where(known, labels, 0)

    def class_sums(values: Array) -> Array:
        return jax.ops.segment_sum(values, labels, num_classes, mode="promise_in_bounds")

    def iterate(state: _State) -> _State:
        kernel = jnp.exp(state.log_plan)
        u, v, mass_error = _scale(kernel, a, b)
        ratio = eta / (epsilon * state.heat)
        plan = u[:, None] * kernel * v
        if penalty == "l1l2":
            slope = plan * jax.lax.rsqrt(class_sums(plan * plan) + _TINY)[labels]
            # An entry's curvature is about ratio * slope: damp each by its own, at mid-step.
            step = (slope - state.slope) / (1 + 0.3 * ratio * (slope + state.slope))
        else:
            slope = 0.5 * jax.lax.rsqrt(class_sums(plan) + _LPL1_OFFSET)[labels]
            # The penalty is concave: a step taken before the marginals settle sets off a cycle.
            reach = jnp.where(mass_error < tolerance / 2, _LPL1_REACH / ratio, 0.0)
            step = jnp.clip(slope - state.slope, -reach, reach)
        residual = ratio * jnp.sum(plan * jnp.abs(slope - state.slope))
        error = jnp.maximum(mass_error, residual / 10)

        heat = jnp.where(error < _COOL_BELOW, jnp.maximum(state.heat / 2, 1.0), state.heat)
        # The final round leaves the plan as measured.
        solved = (state.heat == 1) & (error < tolerance)
        log_plan = state.log_plan + _log(u)[:, None] + _log(v) - jnp.where(solved, 0, ratio) * step
        log_plan = log_plan * (state.heat / heat)
        error = jnp.where(state.heat > 1, error + 1, error)
        return _State(log_plan, state.slope + step, heat, error, state.rounds + 1)

    def unsolved(state: _State) -> Array:
        return valid & (state.error >= tolerance) & (state.rounds < max_iterations)

    start = _start(cost, a, b, epsilon, eta / _START_ETA[penalty])
    end = jax.lax.while_loop(unsolved, iterate, start)
    converged = valid & (end.error < tolerance)
    plan = jnp.exp(end.log_plan)
    plan = plan * (b / jnp.maximum(plan.sum(axis=0), _TINY))
    error = marginal_error(plan, a, b)
    plan = jax.lax.cond(converged, lambda: plan, lambda: _round_to_marginals(plan, a, b))
    return Transport(plan, converged & jnp.isfinite(error), error, end.rounds)


def _start(cost: Array, a: Array, b: Array, epsilon: ArrayLike, least_temperature: Array) -> _State:
    real = (a[:, None] > 0) & (b > 0)
    # With a zero in every row and column, none of them underflows as a whole.
    for axis in (1, 0):
        cost = jnp.where(real, cost, jnp.inf)
        cost = cost - cost.min(axis=axis, keepdims=True)
    # Cooling magnifies rounding, so forbidden pairs must not set the first temperature.
    mass, means = jnp.where(real, a[:, None] * b, 0.0), [jnp.asarray(_FORBIDDEN, cost.dtype)]
    for _ in range(3):
        below = real & (cost <= means[-1])
        means.append(jnp.sum(mass * cost, where=below) / jnp.sum(mass, where=below))
    hottest = _MOST_COOLING * jnp.maximum(means[-1], epsilon)
    temperature = jnp.maximum(jnp.fmin(means[1] / _START_COST, hottest), least_temperature)
    heat = jnp.maximum(temperature / epsilon, 1.0)
    heat = heat.astype(cost.dtype)
    log_plan = jnp.where(real, -cost / (heat * epsilon), -jnp.inf).astype(cost.dtype)
    error = jnp.array(jnp.inf, cost.dtype)
    return _State(log_plan, jnp.zeros_like(cost), heat, error, jnp.array(0))


def _log(scaling: Array) -> Array:
    return jnp.log(jnp.maximum(scaling, _TINY))


def _scale(kernel: Array, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Runs over-relaxed Sinkhorn steps. Returns the scalings and their L1 marginal error."""

    def rescale(scaling: Array, sums: Array, wanted: Array) -> Array:
        exact = wanted / jnp.maximum(sums, _TINY)
        # Overshooting speeds up the flow between clusters, but is safe only over short steps.
        step = jnp.clip(_log(exact) - _log(scaling), -_MAX_OVERSHOOT, _MAX_OVERSHOOT)
        return exact * jnp.exp(_OVERSHOOT * step)

    u, v = jnp.ones_like(a), jnp.ones_like(b)
    for _ in range(_SINKHORN_STEPS):
        u = rescale(u, dot(kernel, v), a)
        column_sums = dot(u, kernel)
        v = rescale(v, column_sums, b)
    return u, v, jnp.abs(u * dot(kernel, v) - a).sum() + jnp.abs(v * column_sums - b).sum()


def _round_to_marginals(plan: Array, a: Array, b: Array) -> Array:
    """Takes mass off the rows that hold too much and spreads it over those that lack it."""
    plan = plan * jnp.minimum(a / jnp.maximum(plan.sum(axis=1), _TINY), 1.0)[:, None]
    row_lack = jnp.maximum(a - plan.sum(axis=1), 0.0)
    column_lack = jnp.maximum(b - plan.sum(axis=0), 0.0)
    return plan + jnp.outer(row_lack, column_lack) / jnp.maximum(column_lack.sum(), _TINY)
