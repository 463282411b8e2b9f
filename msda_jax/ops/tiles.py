"""Reductions over all pairs of two point sets, a tile at a time and over any devices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

AXIS = "rows"
_CPU_TILE = (512, 512)  # It stays in the cache.
_ACCELERATOR_TILE = (4096, 8192)


def in_line(mesh: Mesh) -> Mesh:
    """Returns the same devices along one axis, whose layouts the compiler is left to choose."""
    return Mesh(mesh.devices.ravel(), (AXIS,))


def over_tiles(
    reduce: Callable[[Any, Any, Array], Array],
    combine: Callable[..., Array],
    rows: Any,
    columns: Any,
    mesh: Mesh | None = None,
) -> Array:
    """Returns [n, ...] a reduction over all columns for each row. Its gradient stores no tile.

    Args:
        reduce: Maps some of the `rows` and of the `columns`, and a mask of the real ones among
            those, to a result for each row.
        combine: Joins those results along `axis=0`.
        rows, columns: Trees of arrays, each with n or m entries.
        mesh: Each of its devices keeps its share of both, and fetches one tile's columns at a time.
    """
    n, m = (len(jax.tree.leaves(side)[0]) for side in (rows, columns))
    devices = mesh.size if mesh else 1
    height, width = _CPU_TILE if jax.default_backend() == "cpu" else _ACCELERATOR_TILE

    def placed(x: Array, *axes: str | None) -> Array:
        if mesh is None:
            return x
        return jax.lax.with_sharding_constraint(x, jax.NamedSharding(in_line(mesh), jax.P(*axes)))

    def dealt(x: Array, most: int, filler: Any = None) -> Array:
        """Each piece takes a part of every device's rows, so no row moves."""
        pieces = -(-len(x) // most)
        each = -(-len(x) // (pieces * devices))
        # Not every cost is defined at zero. An edge pad's gradient would be whole on every device.
        filler = jax.lax.stop_gradient(x[0]) if filler is None else filler
        more = jnp.broadcast_to(filler, (devices * pieces * each - len(x), *x.shape[1:]))
        x = jnp.concatenate([x, more]).reshape(devices, pieces, each, *x.shape[1:])
        return placed(x.swapaxes(0, 1).reshape(pieces, -1, *x.shape[3:]), None, AXIS)

    strips = jax.tree.map(lambda x: dealt(x, height * devices), rows)
    blocks = jax.tree.map(lambda x: dealt(x, width), columns)
    real = dealt(jnp.ones(m, bool), width, False)

    @jax.checkpoint
    def over_strip(strip: Any) -> Array:
        @jax.checkpoint
        def over_tile(block: Any) -> Array:
            return placed(reduce(strip, *jax.tree.map(placed, block)), AXIS)

        return combine(jax.lax.map(over_tile, (blocks, real)), axis=0)

    found = jax.lax.map(over_strip, strips)
    found = found.reshape(len(found), devices, -1, *found.shape[2:]).swapaxes(0, 1)
    return placed(found.reshape(-1, *found.shape[3:]), AXIS)[:n]
