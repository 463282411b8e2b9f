"""A differentiable row sort that avoids XLA's slow CPU argsort."""

import jax
import jax.numpy as jnp
from jax import Array

_MAX_INDEX_BITS = 16
_MAX_INVERSION = 1e-3  # As a share of a row's interquartile range.
_FEWEST_ROWS = 48  # Fewer are not vectorised.
_MOST_ROWS = 128  # More outgrow the cache.
_MOST_NETWORK_VALUES = 2**14  # Beyond this, its many passes wait on memory.


def sort_rows(values: Array) -> tuple[Array, Array]:
    """Sorts each row of [p, n] `values`, and returns them with their [p, n] order."""
    keys = jax.lax.stop_gradient(values)
    if values.dtype == jnp.float32 and values.shape[1] <= 2**_MAX_INDEX_BITS:
        order = jax.lax.platform_dependent(keys, cpu=_packed_order, default=_exact_order)
    else:
        order = _exact_order(keys)
    return _take(values, order), order


@jax.custom_jvp
def sorted_rows(values: Array) -> Array:
    """The first result of `sort_rows`. Unless it is differentiated, no order need be found."""
    if values.dtype != jnp.float32:
        return jnp.sort(values, axis=1)
    return jax.lax.platform_dependent(values, cpu=_sorted_bits, default=jnp.sort)


sorted_rows.defjvp(lambda primals, tangents: jax.jvp(lambda v: sort_rows(v)[0], primals, tangents))


def _sorted_bits(values: Array) -> Array:
    """Floats are in the order of their bits, once those of the negative ones are flipped."""

    def flipped(bits: Array) -> Array:
        return bits ^ ((bits >> 31) & (2**31 - 1))

    return flipped(_sorted(flipped(values.view(jnp.int32)))).view(jnp.float32)


def _take(values: Array, order: Array) -> Array:
    def take_row(row: Array, indices: Array) -> Array:
        return row.at[indices].get(
            unique_indices=True, mode="promise_in_bounds", wrap_negative_indices=False
        )

    return jax.vmap(take_row)(values, order)


def _exact_order(values: Array) -> Array:
    return jnp.argsort(values, axis=1).astype(jnp.int32)


def _packed_order(values: Array) -> Array:
    """Sorts one integer per value: its quantised size in the high bits, its index in the low."""
    count = values.shape[1]
    index_bits = max(count - 1, 1).bit_length()
    levels = 2 ** min(32 - index_bits, 24) - 1
    low = values.min(axis=1, keepdims=True)
    high = values.max(axis=1, keepdims=True)
    share = (values - low) / jnp.where(high > low, high - low, 1.0)
    level = jnp.clip(share * levels, 0, levels).astype(jnp.uint32)
    packed = (level << index_bits) | jnp.arange(count, dtype=jnp.uint32)
    order = (_sorted(packed) & (2**index_bits - 1)).astype(jnp.int32)

    # Values within one level may swap, which matters only if an outlier made the levels coarse.
    ranked = _take(values, order)
    spread = ranked[:, 3 * count // 4, None] - ranked[:, count // 4, None]
    too_coarse = jnp.any(ranked[:, :-1] - ranked[:, 1:] > _MAX_INVERSION * jnp.abs(spread))

    def repair(state: tuple[Array, Array]) -> tuple[Array, Array]:
        # Reading the loop's state stops XLA from hoisting the slow sort out of it.
        return jnp.array(False), _take(state[1], _exact_order(_take(values, state[1])))

    # Under vmap a `cond` would always run both branches; a loop of at most one pass does not.
    return jax.lax.while_loop(lambda state: state[0], repair, (too_coarse, order))[1]


def _sorted(keys: Array) -> Array:
    """Sorts each row of [p, n] keys. With many rows, a network sorts them side by side."""
    rows, count = keys.shape
    if rows < _FEWEST_ROWS or not 1 < count <= _MOST_NETWORK_VALUES:
        return jax.lax.sort(keys, is_stable=False)
    blocks = -(-rows // _MOST_ROWS)
    width = -(-rows // (8 * blocks)) * 8
    split = jnp.pad(keys, [(0, blocks * width - rows), (0, 0)]).reshape(blocks, width, count)
    # Each block is transposed by itself, while it is in the cache.
    return jax.lax.map(lambda block: _bitonic(block.T).T, split).reshape(-1, count)[:rows]


def _bitonic(keys: Array) -> Array:
    """Sorts the columns of [n, p] keys. Every exchange points one way, so n may be any size."""
    places = jnp.arange(len(keys), dtype=jnp.int32)
    flips = [
        2**bit if bit < level else 2 ** (level + 1) - 1
        for level in range((len(keys) - 1).bit_length())
        for bit in range(level, -1, -1)
    ]

    def exchange(keys: Array, flip: Array) -> Array:
        partners = jnp.where(places ^ flip < len(keys), places ^ flip, places)
        other = keys.at[partners].get(mode="promise_in_bounds", wrap_negative_indices=False)
        first = (places < partners)[:, None]
        return jnp.where(first, jnp.minimum(keys, other), jnp.maximum(keys, other))

    pairs = jnp.array([0] * (len(flips) % 2) + flips, jnp.int32).reshape(-1, 2)

    def twice(state: tuple[Array, Array]) -> tuple[Array, Array]:
        # Two a turn pass the keys back without a copy. A branch, always taken, keeps XLA from
        # fusing the two, and from sharing so short a task between threads.
        turn, keys = state
        for flip in pairs[turn]:
            keys = jax.lax.cond(flip >= 0, exchange, lambda k, _: jnp.zeros_like(k), keys, flip)
        return turn + 1, keys

    # Under `grad`, JAX would lift a scan's masks out of the loop, and store one for each turn.
    return jax.lax.while_loop(lambda state: state[0] < len(pairs), twice, (jnp.int32(0), keys))[1]
