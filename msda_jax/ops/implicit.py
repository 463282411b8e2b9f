"""The derivative of a class-regularised plan, from its optimality conditions.

With L = log P, those are L + (C + eta * slope(P)) / epsilon = f + g, and marginals of
a * exp(-k f) and b * exp(-k g), where k = 1 / tau - 1. Within one class's part of a column, their
Jacobian in L is diagonal plus rank one. So L is eliminated in closed form, and conjugate gradients
solve for f and g. No round of the solver is stored.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

LPL1_OFFSET = 1e-3  # Keeps the square root's slope finite, as in Courty et al. (2017).
_TINY = 1e-30


class Inputs(NamedTuple):
    cost: Array
    a: Array
    b: Array
    epsilon: Array
    eta: Array
    tau_a: Array
    tau_b: Array


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def differentiable(penalty: str, classes: int, plan: Array, labels: Array, inputs: Inputs) -> Array:
    """Returns the solved `plan`, as a function of `inputs`."""
    return plan


@differentiable.defjvp
def _tangent(penalty: str, classes: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (_, labels, given) = primals
    change = tangents[2]
    plan = differentiable(penalty, classes, *primals)
    ratio = given.eta / given.epsilon
    count = len(labels)

    def in_class(values: Array) -> Array:
        return jax.ops.segment_sum(values, labels, classes)[labels]

    if penalty == "l1l2":
        slope = plan * jax.lax.rsqrt(in_class(plan**2) + _TINY)
        diagonal = 1 + ratio * slope
        left = ratio * slope
        right = slope**2
    else:
        slope = jax.lax.rsqrt(in_class(plan) + LPL1_OFFSET) / 2
        diagonal = jnp.ones_like(plan)
        left = 2 * ratio * slope**3
        right = plan

    def moved(z: Array) -> Array:
        """The plan's response to a change `z` in its exponent, by Sherman and Morrison."""
        shared = in_class(right * z / diagonal) / (1 - in_class(right * left / diagonal))
        return plan * (z + left * shared) / diagonal

    def marginals(values: Array) -> Array:
        return jnp.concatenate([values.sum(axis=1), values.sum(axis=0)])

    def looseness(varied: Inputs) -> Array:
        return jnp.concatenate(
            [
                jnp.full(len(w), 1 / tau - 1)
                for w, tau in ((varied.a, varied.tau_a), (varied.b, varied.tau_b))
            ]
        )

    mass = marginals(plan)
    loose = looseness(given)
    real = mass > _TINY

    def conditions(varied: Inputs) -> tuple[Array, Array]:
        exponent = (jnp.where(plan > 0, varied.cost, 0) + varied.eta * slope) / varied.epsilon
        weights, fixed = (jnp.where(real, jnp.concatenate([w.a, w.b]), 1) for w in (varied, given))
        potentials = jnp.log(fixed / jnp.where(real, mass, 1)) / jnp.where(
            loose > 0, loose, jnp.inf
        )
        return exponent, mass * (jnp.log(weights) - looseness(varied) * potentials)

    push, wanted = jax.jvp(conditions, (given,), (change,))[1]
    # With both marginals fixed, f + c and g - c solve it for any c. This term picks one.
    gauge = jnp.where(jnp.arange(len(mass)) < count, mass, -mass) * (loose.max() == 0)
    scale = jnp.where(real, mass, 1) ** -0.5

    def spread(step: Array) -> Array:
        return step[:count, None] + step[count:]

    def system(unit: Array) -> Array:
        step = scale * unit
        product = (
            marginals(moved(spread(step))) + loose * mass * step + gauge * jnp.sum(gauge * step)
        )
        return scale * product + ~real * unit

    def solve(matvec: Any, given: Array) -> Array:
        return jax.scipy.sparse.linalg.cg(matvec, given, tol=jnp.finfo(plan.dtype).eps ** 0.75)[0]

    unit = jax.lax.custom_linear_solve(
        system, scale * (wanted + marginals(moved(push))), solve, symmetric=True
    )
    return plan, moved(spread(scale * unit) - push)
