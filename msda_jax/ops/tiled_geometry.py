"""A geometry for OTT's solvers that never holds its cost matrix."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh
from ott.geometry.geometry import Geometry

from msda_jax.ops.measures import dot
from msda_jax.ops.tiles import over_tiles

_NOTHING = -1e30


class Side(NamedTuple):
    """[n, d] points, and [n] a cost that each adds to all its pairs."""

    points: Array
    toll: Array


@jax.tree_util.register_pytree_node_class
class TiledGeometry(Geometry):
    """Costs are divided by `scale`, so OTT's own epsilon is 1. It serves log-domain solvers."""

    def __init__(
        self, x: Side, y: Side, scale: Array, cost_fn: Any = None, mesh: Mesh | None = None
    ) -> None:
        super().__init__(epsilon=1.0)
        self.x = x
        self.y = y
        self.scale = scale
        self.cost_fn = cost_fn
        self.mesh = mesh

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.x.points), len(self.y.points)

    @property
    def dtype(self) -> Any:
        return self.x.points.dtype

    @property
    def is_symmetric(self) -> bool:
        return False

    def _reduced(self, reduce: Any, combine: Any, f: Array, g: Array, axis: int, more: Any) -> Any:
        """Reduces f + g - C along `axis`. `more` has an entry for each point along it."""
        sides = [(self.x.points, f - self.x.toll), (self.y.points, g - self.y.toll)]
        kept, summed = sides if axis else sides[::-1]
        if self.cost_fn is None:  # Then a tile is one product, and the norms join the potentials.
            kept, summed = (
                (z * jnp.sqrt(2 / self.scale), h - jnp.sum(z * z, axis=1) / self.scale)
                for z, h in (kept, summed)
            )

        def tile(rows: Any, columns: Any, real: Array) -> Array:
            (x, row_terms), ((y, column_terms), values) = rows, columns
            if self.cost_fn is None:
                gains = dot(x, y.T)
            else:
                cost = self.cost_fn.all_pairs(x, y) if axis else self.cost_fn.all_pairs(y, x).T
                gains = -cost / self.scale
            return reduce(gains + jnp.where(real, column_terms, _NOTHING), row_terms, values)

        return over_tiles(tile, combine, kept, (summed, more), self.mesh)

    def apply_lse_kernel(
        self, f: Array, g: Array, eps: Any, vec: Any = None, axis: int = 0
    ) -> tuple[Array, Array]:
        def softmax(logits: Array, row_terms: Array, _: None) -> Array:
            return jax.nn.logsumexp(logits / eps, axis=1) + row_terms / eps

        # As in OTT, the result leaves out the potential of the side that is kept.
        f, g = (jnp.zeros_like(f), g) if axis else (f, jnp.zeros_like(g))
        total = eps * self._reduced(softmax, jax.nn.logsumexp, f, g, axis, None)
        if vec is None:
            return total, jnp.ones(1, total.dtype)
        f, g = (-total, g) if axis else (f, -total)
        mean = self.carried(f, g, vec, axis, eps)
        return total + eps * jnp.log(jnp.abs(mean)), jnp.sign(mean)

    def marginal_from_potentials(self, f: Array, g: Array, axis: int = 0) -> Array:
        def mass(logits: Array, row_terms: Array, _: None) -> Array:
            return jnp.exp(logits + row_terms[:, None]).sum(axis=1)

        return self._reduced(mass, jnp.sum, f, g, axis, None)

    def carried(self, f: Array, g: Array, values: Array, axis: int, eps: Any = 1.0) -> Array:
        """Returns the product of the plan with `values`, one or a row for each point on `axis`."""

        def product(logits: Array, row_terms: Array, block: Array) -> Array:
            return dot(jnp.exp((logits + row_terms[:, None]) / eps), block)

        return self._reduced(product, jnp.sum, f, g, axis, values)

    def tree_flatten(self) -> Any:
        return (self.x, self.y, self.scale, self.cost_fn), self.mesh

    @classmethod
    def tree_unflatten(cls, mesh: Any, children: Any) -> "TiledGeometry":
        x, y, scale, cost_fn = children
        return cls(x, y, scale, cost_fn, mesh)
