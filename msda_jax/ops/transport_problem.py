"""Two weighted point sets, made safe for padding and far-off points, as OTT's geometries.

OTT takes seconds to import, so it is imported when a kernel is first traced.
"""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from msda_jax.ops.guards import POSITIVE, TAU, WEIGHTS
from msda_jax.ops.measures import centred, common_float, dot, squared_distances, weighted_points
from msda_jax.ops.tiles import over_tiles

RULES = {"epsilon": POSITIVE, "relative_epsilon": POSITIVE, "a": WEIGHTS, "b": WEIGHTS}
RULES |= {"tau_a": TAU, "tau_b": TAU}
WEIGHT_FLOOR = 1e-9  # OTT's gradients through a plan are wrong where a weight is exactly zero.
MOST_DENSE = 2**20  # Pairs. Beyond this, tiles are faster too.
_PADDING_COST = 1e3


class Measure(NamedTuple):
    """[n, d] points and [n] weights. `origin` has been taken from the points."""

    points: Array
    weights: Array
    origin: Array


class TransportProblem(NamedTuple):
    """`mean_gap` is what moving both sets to their own centres has taken from the mean cost."""

    x: Measure
    y: Measure
    epsilon: Array
    mean_gap: Array
    mean_cost: Array
    valid: Array
    cost_fn: Any
    taus: tuple[float, float]
    mesh: Mesh | None

    def _sides(self, x: Measure, y: Measure) -> list[tuple[Array, Array]]:
        """A loose marginal would let padding take mass, unless it costs too much."""
        return [
            (side.points, (_PADDING_COST * (tau < 1) * (side.weights <= WEIGHT_FLOOR)))
            for side, tau in zip((x, y), self.taus, strict=True)
        ]

    def dense(self, x: Measure, y: Measure) -> Any:
        """Costs are in units of epsilon."""
        from ott.geometry.geometry import Geometry

        (_, row_toll), (_, column_toll) = self._sides(x, y)
        cost = _costs(self.cost_fn, x.points, y.points) / self.epsilon
        return Geometry(cost + (row_toll[:, None] + column_toll), epsilon=1.0)

    def tiled(self, x: Measure, y: Measure) -> Any:
        from msda_jax.ops.tiled_geometry import Side, TiledGeometry

        first, second = (Side(*side) for side in self._sides(x, y))
        return TiledGeometry(first, second, self.epsilon, self.cost_fn, self.mesh)

    def geometry(self, x: Measure, y: Measure) -> Any:
        small = self.mesh is None and len(x.points) * len(y.points) <= MOST_DENSE
        return self.dense(x, y) if small else self.tiled(x, y)


def _costs(cost_fn: Any, x: Array, y: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        return cost_fn.all_pairs(x, y) if cost_fn else squared_distances(x, y)


def transport_problem(
    x: ArrayLike,
    y: ArrayLike,
    a: ArrayLike | None,
    b: ArrayLike | None,
    epsilon: ArrayLike | None,
    relative_epsilon: ArrayLike,
    cost_fn: Any,
    taus: tuple[float, float],
    mesh: Mesh | None = None,
) -> TransportProblem:
    dtype = common_float(x, y, a, b, epsilon)
    x, a = weighted_points(x, a, dtype)
    y, b = weighted_points(y, b, dtype)
    chex.assert_equal_shape([x, y], dims=1)
    if cost_fn is None and taus == (1, 1):
        # Moving either set leaves such a plan as it is, so each gets its own centre.
        x, x_origin = centred(x, a)
        y, y_origin = centred(y, b)
        mean_cost = dot(a, jnp.sum(x * x, axis=1)) + dot(b, jnp.sum(y * y, axis=1))
    else:
        x_origin = y_origin = jax.lax.stop_gradient(dot(b, y)) * (cost_fn is None)
        # Not every cost is defined at zero, so padding sits on a real point.
        x, y = (jnp.where(w[:, None] > 0, z, z[w.argmax()]) - y_origin for z, w in ((x, a), (y, b)))

        def mean_costs(rows: Array, columns: Any, real: Array) -> Array:
            return dot(_costs(cost_fn, rows, columns[0]), columns[1] * real)

        mean_cost = jnp.abs(dot(a, over_tiles(mean_costs, jnp.sum, x, (y, b), mesh)))
    mean_gap = jnp.sum((x_origin - y_origin) ** 2)
    if epsilon is None:
        epsilon = relative_epsilon * jnp.where(mean_cost > 0, mean_cost, 1.0)
    epsilon = jnp.asarray(epsilon, dtype)
    valid = (epsilon > 0) & jnp.isfinite(epsilon + mean_cost + mean_gap)
    first = Measure(x, jnp.maximum(a, WEIGHT_FLOOR), x_origin)
    second = Measure(y, jnp.maximum(b, WEIGHT_FLOOR), y_origin)
    return TransportProblem(first, second, epsilon, mean_gap, mean_cost, valid, cost_fn, taus, mesh)
