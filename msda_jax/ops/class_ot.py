"""Class-regularised optimal transport.

At the optimum, log P = f + g - C / epsilon - pull(P), where the pull is the penalty's gradient
times eta / epsilon. The solver alternates a few Sinkhorn steps, which find f and g, with a damped
heavy-ball step towards the pull that is due. It stores log P itself, so the entries that carry mass
keep their precision however large C / epsilon is. It starts at a high temperature and halves it to
epsilon.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from msda_jax.ops.implicit import LPL1_OFFSET, Inputs, differentiable
from msda_jax.ops.measures import common_float, dot, marginal_error, normalized_weights
from msda_jax.ops.sinkhorn import Transport

PENALTIES = ("l1l2", "lpl1")
_SINKHORN_STEPS = 8
_OVERSHOOT = 0.75
_MAX_OVERSHOOT = 0.3
_DAMPING = 0.25
_MOMENTUM = 0.4
_START_COST = 16.0  # The mean reduced cost over the first temperature, at most.
_START_ETA = {"l1l2": 4.0, "lpl1": 1.0}  # The same for eta. LpL1 has the steeper slope.
_MOST_COOLING = 256.0  # The first temperature over the cheap pairs' mean cost, at most.
_FORBIDDEN = 1e30
_COOL_BELOW = 0.03  # The error at which a temperature counts as solved.
_LPL1_REACH = 16.0  # The most that one step moves log P, so that the kernel cannot underflow.
_MOST_GAIN = 30.0
_TINY = 1e-30


class _State(NamedTuple):
    log_plan: Array  # [n, m]
    memory: Array  # The pull that log P holds so far, in the penalty's own form.
    step: Array  # The pull's last change: [n, m], or a scalar if the penalty has no use for it.
    heat: Array  # The temperature over epsilon, at least 1.
    error: Array
    rounds: Array
    potentials: tuple[Array, Array]  # The f and g that log P holds.


class _Scaled(NamedTuple):
    """The plan u[i] * kernel[i, j] * v[j]. It is never formed, since each pass waits on memory."""

    u: Array
    kernel: Array
    v: Array
    labels: Array
    classes: int

    def class_sums(self, power: int) -> Array:
        parts = (self.u[:, None] * self.kernel) ** power
        sums = jax.ops.segment_sum(parts, self.labels, self.classes, mode="promise_in_bounds")
        return sums * self.v**power

    def by_row(self, by_class: Array) -> Array:
        return by_class.at[self.labels].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def rescaled(self, logs: Array) -> Array:
        return logs + _log(self.u)[:, None] + _log(self.v)


# What to take from log P, the next memory, and the mass-weighted gap between due and held pulls.
_Step = tuple[Array, Array, Callable[[], Array]]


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
    tau_a: ArrayLike = 1.0,
    tau_b: ArrayLike = 1.0,
) -> Transport:
    """Minimises <P, C> + epsilon * sum(P log P - P) + eta * penalty(P) under both marginals.

    The plan is differentiated implicitly, in every argument that it depends on. A balanced
    plan that has not converged is flagged, and rounded onto the marginals.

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
        tau_a: Below 1, the rows' marginal is only drawn towards `a`: as in OTT, by a KL penalty of
            weight epsilon * tau_a / (1 - tau_a).
        tau_b: The same for the columns.
    """
    if penalty not in PENALTIES:
        raise ValueError(f"penalty must be one of {PENALTIES}, not {penalty!r}")
    cost = jnp.asarray(cost, common_float(cost, a, b, epsilon, eta))
    labels = jnp.asarray(labels)
    chex.assert_rank([cost, labels], [2, 1])
    chex.assert_equal_shape_prefix([cost, labels], 1)
    chex.assert_type(labels, int)
    a = normalized_weights(a, cost.shape[0]).astype(cost.dtype)
    b = normalized_weights(b, cost.shape[1]).astype(cost.dtype)
    inputs = Inputs(cost, a, b, *(jnp.asarray(v, cost.dtype) for v in (epsilon, eta, tau_a, tau_b)))
    cost, a, b, epsilon, eta, *taus = jax.lax.stop_gradient(inputs)
    known = (labels >= 0) & (labels < num_classes)
    valid = jnp.all(known | (a == 0)) & (epsilon > 0) & (eta >= 0) & (a.min() >= 0) & (b.min() >= 0)
    valid &= (jnp.minimum(*taus) > 0) & (jnp.maximum(*taus) <= 1)
    labels = jnp.where(known, labels, 0)

    def wanted(potentials: tuple[Array, Array]) -> list[Array]:
        """The marginals that the potentials call for: `a` and `b`, if those are fixed."""
        sides = zip((a, b), potentials, taus, strict=True)
        return [w * jnp.exp(jnp.minimum(f * (1 - 1 / tau), _MOST_GAIN)) for w, f, tau in sides]

    def iterate(state: _State) -> _State:
        # The branch keeps XLA from computing the exponential again for each use.
        kernel = jax.lax.cond(valid, jnp.exp, jnp.zeros_like, state.log_plan)
        u, v, mass_error = _scale(kernel, *wanted(state.potentials), *taus)
        plan = _Scaled(u, kernel, v, labels, num_classes)
        ratio = eta / (epsilon * state.heat)
        if penalty == "l1l2":
            step, memory, residual = _l1l2_step(plan, ratio, state)
        else:
            step, memory, residual = _lpl1_step(plan, ratio, state, mass_error < tolerance / 2)
        # The residual takes a pass over the plan, and decides nothing until the marginals are met.
        met = mass_error < jnp.where(state.heat > 1, _COOL_BELOW, tolerance)
        error = jnp.maximum(mass_error, jax.lax.cond(met, residual, lambda: mass_error) / 10)

        heat = jnp.where(error < _COOL_BELOW, jnp.maximum(state.heat / 2, 1.0), state.heat)
        # The final round leaves the plan as measured.
        step = jnp.where((state.heat == 1) & (error < tolerance), 0, step)
        log_plan = plan.rescaled(state.log_plan) - step
        cooling = state.heat / heat
        error = jnp.where(state.heat > 1, error + 1, error)
        f, g = (
            (old + _log(potential)) * cooling
            for old, potential in zip(state.potentials, (u, v), strict=True)
        )
        step = step if penalty == "l1l2" else state.step
        return _State(
            log_plan * cooling, memory * cooling, step, heat, error, state.rounds + 1, (f, g)
        )

    def unsolved(state: _State) -> Array:
        return valid & (state.error >= tolerance) & (state.rounds < max_iterations)

    start = _start(cost, a, b, epsilon, eta / _START_ETA[penalty])
    if penalty == "lpl1":
        pull = jnp.zeros((num_classes, len(b)), cost.dtype)
        start = start._replace(memory=pull, step=pull[0, 0])
    end = jax.lax.while_loop(unsolved, iterate, start)
    converged = valid & (end.error < tolerance)
    plan = jnp.exp(end.log_plan)
    (rows, columns) = wanted(end.potentials)
    plan = plan * (columns / jnp.maximum(plan.sum(axis=0), _TINY))
    error = marginal_error(plan, rows, columns)
    loose = jnp.minimum(*taus) < 1
    plan = jax.lax.cond(converged | loose, lambda: plan, lambda: _round_to_marginals(plan, a, b))
    plan = differentiable(penalty, num_classes, plan, labels, inputs)
    return Transport(plan, converged & jnp.isfinite(error), error, end.rounds)


def _l1l2_step(plan: _Scaled, ratio: Array, state: _State) -> _Step:
    """The memory is log P as it would be with no pull, which saves a pass over the steps."""
    by_class = ratio * plan.v * jax.lax.rsqrt(plan.class_sums(power=2) + _TINY)

    def pulls() -> tuple[Array, Array]:
        held = state.memory - state.log_plan  # NaN for a forbidden pair.
        return plan.u[:, None] * plan.kernel * plan.by_row(by_class), jnp.where(held > 0, held, 0)

    def residual() -> Array:
        return dot(dot(plan.u, plan.kernel * jnp.abs(jnp.subtract(*pulls()))), plan.v)

    due, held = pulls()
    # An entry's curvature is about its pull: damp each by its own, at mid-step. Where the marginals
    # pin an entry, that is far too cautious, and momentum makes up for it.
    damping = _DAMPING * (due + held)
    step = (due - held + _MOMENTUM * damping * state.step) / (1 + damping)
    return step, plan.rescaled(state.memory), residual


def _lpl1_step(plan: _Scaled, ratio: Array, state: _State, settled: Array) -> _Step:
    """The memory is the [classes, m] pull, which all rows of a class share."""
    mass = plan.class_sums(power=1)
    gap = ratio / 2 * jax.lax.rsqrt(mass + LPL1_OFFSET) - state.memory
    # The penalty is concave: a step taken before the marginals settle sets off a cycle.
    step = jnp.where(settled, jnp.clip(gap, -_LPL1_REACH, _LPL1_REACH), 0.0)
    return plan.by_row(step), state.memory + step, lambda: jnp.sum(mass * jnp.abs(gap))


def _start(cost: Array, a: Array, b: Array, epsilon: ArrayLike, least_temperature: Array) -> _State:
    real = (a[:, None] > 0) & (b > 0)
    # With a zero in every row and column, none of them underflows as a whole.
    least = []
    for axis in (1, 0):
        cost = jnp.where(real, cost, jnp.inf)
        least.append(cost.min(axis=axis))
        cost = cost - jnp.expand_dims(least[-1], axis)
    # Cooling magnifies rounding, so forbidden pairs must not set the first temperature.
    mass = jnp.where(real, a[:, None] * b, 0.0)
    means = [jnp.asarray(_FORBIDDEN, cost.dtype)]
    for _ in range(3):
        below = real & (cost <= means[-1])
        means.append(jnp.sum(mass * cost, where=below) / jnp.sum(mass, where=below))
    hottest = _MOST_COOLING * jnp.maximum(means[-1], epsilon)
    temperature = jnp.maximum(jnp.fmin(means[1] / _START_COST, hottest), least_temperature)
    heat = jnp.maximum(temperature / epsilon, 1.0)
    heat = heat.astype(cost.dtype)
    log_plan = jnp.where(real, -cost / (heat * epsilon), -jnp.inf).astype(cost.dtype)
    error = jnp.array(jnp.inf, cost.dtype)
    f, g = (jnp.where(jnp.isfinite(bound), bound, 0) / (heat * epsilon) for bound in least)
    return _State(log_plan, log_plan, jnp.zeros_like(log_plan), heat, error, jnp.array(0), (f, g))


def _log(scaling: Array) -> Array:
    return jnp.log(jnp.maximum(scaling, _TINY))


def _scale(
    kernel: Array, a: Array, b: Array, tau_a: Array, tau_b: Array
) -> tuple[Array, Array, Array]:
    """Runs over-relaxed Sinkhorn steps. Returns the scalings and their L1 marginal error."""

    def rescale(scaling: Array, sums: Array, wanted: Array, tau: Array) -> Array:
        exact = tau * _log(wanted / jnp.maximum(sums, _TINY))
        # Overshooting speeds up the flow between clusters, but is safe only over short steps.
        step = jnp.clip(exact - _log(scaling), -_MAX_OVERSHOOT, _MAX_OVERSHOOT)
        return jnp.where(wanted > 0, jnp.exp(exact + _OVERSHOOT * step), 0)

    def error(scaling: Array, sums: Array, wanted: Array, tau: Array) -> Array:
        return jnp.abs(scaling * sums - wanted * jnp.exp(_log(scaling) * (1 - 1 / tau))).sum(
            where=wanted > 0
        )

    u = jnp.ones_like(a)
    v = jnp.ones_like(b)
    for _ in range(_SINKHORN_STEPS):
        u = rescale(u, dot(kernel, v), a, tau_a)
        column_sums = dot(u, kernel)
        v = rescale(v, column_sums, b, tau_b)
    return u, v, error(u, dot(kernel, v), a, tau_a) + error(v, column_sums, b, tau_b)


def _round_to_marginals(plan: Array, a: Array, b: Array) -> Array:
    """Takes mass off the rows that hold too much and spreads it over those that lack it."""
    plan = plan * jnp.minimum(a / jnp.maximum(plan.sum(axis=1), _TINY), 1.0)[:, None]
    row_lack = jnp.maximum(a - plan.sum(axis=1), 0.0)
    column_lack = jnp.maximum(b - plan.sum(axis=0), 0.0)
    return plan + jnp.outer(row_lack, column_lack) / jnp.maximum(column_lack.sum(), _TINY)
