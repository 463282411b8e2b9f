"""Random changes to pictures and signals that leave their class as it is."""

import jax
import jax.numpy as jnp
from jax import Array

from msda_jax.core.columns import IMAGE, Raster


def augmented(key: Array, x: Array, raster: Raster) -> Array:
    """Changes each of [n, d] flat rows in its own way."""
    change = _picture if raster.kind == IMAGE else _signal
    rows = x.reshape(-1, *raster.shape)
    # One draw for all, since each separate draw is slow to compile.
    return jax.vmap(change)(
        jax.random.uniform(key, (len(x), 80 + raster.shape[-1]), minval=-1), rows
    ).reshape(x.shape)


def _resampling(
    size: int, given: int, zoom: Array | float, shift: Array | float, blur: Array | float
) -> Array:
    places = ((jnp.arange(size) + 0.5) / size - 0.5) / zoom + 0.5 + shift
    gaps = (places * given - 0.5).clip(0, given - 1)[:, None] - jnp.arange(given)
    weights = (1 - jnp.abs(gaps) / blur).clip(0)
    return weights / weights.sum(axis=1, keepdims=True)


def _picture(u: Array, x: Array) -> Array:
    """Moves, zooms and blurs it. Half of them also get other colours, on a smooth background."""
    height, width, _ = x.shape
    zoom = jnp.exp(0.38 * u[0] + 0.12 * u[1:3])
    blur = 1 + 2 * u[3].clip(0)
    down, across = (
        _resampling(n, n, zoom[i], 0.08 * u[4 + i], blur) for i, n in enumerate((height, width))
    )
    x = jnp.einsum("ih,jw,hwc->ijc", down, across, x).clip(0) ** jnp.exp(0.5 * u[6])
    spread = [_resampling(n, 4, 1.0, 0.0, 1.0) for n in (height, width)]
    ground = (
        0.5
        + 0.35 * u[7:10]
        + 0.15 * u[10]
        + 0.3 * u[11] * jnp.einsum("ih,jw,hwc->ijc", *spread, u[16:64].reshape(4, 4, 3))
    )
    other = jnp.abs(ground.clip(0, 1) - x)
    other = (other - other.min()) / (jnp.ptp(other) + 1e-6)
    return jnp.where(u[12] > 0, other, x)


def _signal(u: Array, x: Array) -> Array:
    """Moves and stretches it in time, and changes its gain, as a whole and by channel."""
    places = (jnp.arange(len(x)) * jnp.exp(0.1 * u[0]) + 0.25 * len(x) * u[1]).round().astype(int)
    level = x.mean(axis=0)
    return level + (x[places % len(x)] - level) * jnp.exp(0.3 * u[2] + 0.3 * u[80:])
