"""The Sinkhorn divergence, on a dense or a tiled geometry.

It has its own loop around OTT's kernels, in which no pass is spent on measuring the error. The
gradient is that of the dual objective at the potentials, so no iteration is stored.
"""

import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from msda_jax.ops.guards import refusing
from msda_jax.ops.sinkhorn import STATIC, wanted_marginal
from msda_jax.ops.transport_problem import RULES, Measure, TransportProblem, transport_problem

_OVERSHOOT = 0.7
_MOST_OVERSHOOT = 0.3  # Overshooting is safe only over short steps.
_SLOW = 0.5  # Overshooting begins once an iteration leaves this share of the error.


class Divergence(NamedTuple):
    """A Sinkhorn divergence, and whether all three of its transport problems converged."""

    value: Array
    converged: Array


class _State(NamedTuple):
    """The `error` and the total `mass` are those of `f` and `g`. `ahead` is the next g."""

    f: Array
    g: Array
    ahead: Array
    error: Array
    mass: Array
    overshoot: Array
    turns: Array


def _solve(
    geometry: Any,
    x: Measure,
    y: Measure,
    taus: tuple[float, float],
    symmetric: bool,
    start: Array,
    tolerance: float,
    most: int,
) -> _State:
    def updated(other: Array, axis: int) -> tuple[Array, Any]:
        """Returns a side's best potential, and a function that gives any one's error and mass."""
        weights, tau = (x.weights, taus[0]) if axis else (y.weights, taus[1])
        f, g = (0 * weights, other) if axis else (other, 0 * weights)
        sums = geometry.apply_lse_kernel(f, g, 1.0, axis=axis)[0]

        def measured(potential: Array) -> tuple[Array, Array]:
            marginal = jnp.exp(potential + sums)
            return abs(marginal - wanted_marginal(weights, potential, tau)).sum(), marginal.sum()

        return tau * (jnp.log(weights) - sums), measured

    def beyond(old: Array, best: Array, overshoot: Array) -> Array:
        return best + overshoot * jnp.clip(best - old, -_MOST_OVERSHOOT, _MOST_OVERSHOOT)

    def alternate(state: _State) -> _State:
        g = state.ahead
        best, rows = updated(g, 1)
        f = beyond(state.f, best, state.overshoot)
        best, columns = updated(f, 0)
        error, mass = columns(g)
        error += rows(f)[0]
        overshoot = jnp.where(error > _SLOW * state.error, _OVERSHOOT, state.overshoot)
        return _State(f, g, beyond(g, best, overshoot), error, mass, overshoot, state.turns + 1)

    def average(state: _State) -> _State:
        """One potential serves both sides, so an iteration is one pass."""
        f = state.ahead
        best, measured = updated(f, 1)
        error, mass = measured(f)
        return _State(f, f, (f + best) / 2, error, mass, state.overshoot, state.turns + 1)

    def unsolved(state: _State) -> Array:
        return (state.error >= tolerance) & (state.turns < most)

    zero = jnp.zeros((), start.dtype)
    first = _State(
        jnp.zeros_like(x.weights), start, start, zero + jnp.inf, zero, zero, jnp.array(0)
    )
    return jax.lax.while_loop(unsolved, average if symmetric else alternate, first)


def _dual(weights: Array, potential: Array, tau: float) -> Array:
    """One side's part of the dual objective, as OTT defines it."""
    relative = potential - jnp.log(weights)
    if tau == 1:
        return jnp.sum(weights * relative)
    rho = tau / (1 - tau)
    return -rho * jnp.sum(weights * jnp.expm1(-relative / rho))


@jax.custom_jvp
def _as_known(value: Array, computed: Array) -> Array:
    """Takes only the derivative from `computed`, so that its pass over the pairs is never run."""
    return value


_as_known.defjvp(lambda primals, tangents: (primals[0], tangents[1]))


def _term(
    p: TransportProblem, x: Measure, y: Measure, start: Array, tolerance: float, most: int
) -> tuple[Array, Array, Array]:
    """Returns one problem's cost in units of epsilon, if it converged, and its next start."""
    geometry = p.geometry(x, y)
    symmetric = x is y and p.taus[0] == p.taus[1]
    cold = jnp.log(y.weights) / (1 + symmetric)
    # Made afresh, since a derivative rule may change a cost's value, as OTT's norms do at zero.
    epsilon, cost_fn, *sides = jax.lax.stop_gradient((p.epsilon, p.cost_fn, x, y))
    fixed = p._replace(epsilon=epsilon, cost_fn=cost_fn).geometry(*sides)
    first = jax.lax.stop_gradient(cold + start)
    end = _solve(fixed, sides[0], sides[1], p.taus, symmetric, first, tolerance, most)
    mass = _as_known(end.mass, geometry.marginal_from_potentials(end.f, end.g).sum())
    cost = _dual(x.weights, end.f, p.taus[0]) + _dual(y.weights, end.g, p.taus[1])
    cost += x.weights.sum() * y.weights.sum() - mass
    return cost, end.error < tolerance, end.g - cold


@refusing(**RULES)
@functools.partial(jax.jit, static_argnames=(*STATIC, "mesh"))
def warm_divergence(
    start: ArrayLike | None,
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
) -> tuple[Divergence, Array]:
    """Is `sinkhorn_divergence` for points that move little between calls.

    Beside it, it returns the `start` for the next call: [n + 2 m] potentials. The first call takes
    None or zeros. Rows must keep their order.
    """
    p = transport_problem(x, y, a, b, epsilon, relative_epsilon, cost_fn, (tau_a, tau_b), mesh)
    n, m = len(p.x.points), len(p.y.points)
    start = jnp.asarray(jnp.zeros(n + 2 * m) if start is None else start, p.epsilon.dtype)
    chex.assert_shape(start, (n + 2 * m,))
    pairs = zip((p.x, p.x, p.y), (p.y, p.x, p.y), jnp.split(start, [m, m + n]), strict=True)
    with jax.default_matmul_precision("highest"):
        terms = [_term(p, *pair, tolerance, max_iterations) for pair in pairs]
    (across, *within), solved, ends = zip(*terms, strict=True)
    value = jnp.maximum(across - sum(within) / 2, 0)
    value = jnp.where(p.mean_cost > 0, p.epsilon * value, 0) + p.mean_gap
    rounding = 4 * jnp.finfo(value.dtype).eps * p.epsilon
    resolved = (rounding <= 1e-3 * (p.mean_cost + p.mean_gap)) | (p.mean_cost == 0)
    converged = jnp.all(jnp.array(solved)) & jnp.isfinite(value) & resolved & p.valid
    return Divergence(value, converged), jax.lax.stop_gradient(jnp.concatenate(ends))


@refusing(**RULES)
@functools.partial(jax.jit, static_argnames=(*STATIC, "mesh"))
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
    mesh: Mesh | None = None,
) -> Divergence:
    """Returns OT(x, y) - OT(x, x) / 2 - OT(y, y) / 2. The arguments are those of `sinkhorn`.

    Past a million pairs, or with a `mesh` of devices to split the rows over, it holds no matrix.
    An epsilon thousands of times the mean cost drowns the value in rounding, and is flagged.
    """
    return warm_divergence(
        None,
        x,
        y,
        epsilon=epsilon,
        relative_epsilon=relative_epsilon,
        a=a,
        b=b,
        tolerance=tolerance,
        max_iterations=max_iterations,
        cost_fn=cost_fn,
        tau_a=tau_a,
        tau_b=tau_b,
        mesh=mesh,
    )[0]
