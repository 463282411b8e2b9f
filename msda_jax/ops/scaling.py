"""Makes rows independent of each column's unit and origin. It takes NumPy's arrays or JAX's."""

from typing import Any, NamedTuple

from msda_jax.core.arrays import namespace, real_rows

_LARGEST = 1e15  # Squares must stay finite in float32.


class Scaling(NamedTuple):
    """(f((x - centre) * factor) - offset) * gain, where f is asinh for robust scaling."""

    centre: Any
    factor: Any
    offset: Any
    gain: Any


def scaled(scaling: Scaling, x: Any, kind: str) -> Any:
    """Returns [n, d] rows in float32. The origin is removed in the centre's own precision."""
    xp = namespace(x, scaling.centre)
    z = ((x - scaling.centre) * scaling.factor).clip(-_LARGEST, _LARGEST).astype(xp.float32)
    if kind == "robust":
        z = xp.arcsinh(z)
    z -= scaling.offset
    z *= scaling.gain
    return z


def fit_scaling(x: Any, kind: str, mask: Any = None, centre: Any = None) -> Scaling:
    """Fits "robust" or "standard" scaling, or "none", which only centres.

    Args:
        x: [n, d] rows. Constant columns become zero.
        mask: [n] False on padding.
        centre: [d] in place of the median.
    """
    xp = namespace(x)
    real = real_rows(mask)
    x = x if mask is None else xp.where(real, x, 0)  # A reduction would keep NaNs.
    zeros = xp.zeros(x.shape[1], xp.float32)
    if kind == "none":
        return Scaling(x.mean(axis=0, dtype=float, where=real), xp.ones(x.shape[1]), zeros, 1.0)
    if centre is None:
        count = len(x) if mask is None else mask.sum()
        centre = xp.sort(xp.where(real, x, xp.inf), axis=0)[count // 2]
    spread = (x - centre).std(axis=0, where=real)
    varies = spread > 1e-13 * abs(centre)
    factor = varies / xp.where(varies, spread, 1.0)
    z = scaled(Scaling(centre, factor, zeros, 1.0), x, kind)
    size = xp.sqrt(z.var(axis=0, where=real).mean()).astype(float)
    return Scaling(centre, factor, z.mean(axis=0, where=real), 1 / xp.where(size > 0, size, 1))


def on_known_columns(target: Scaling, source: Scaling) -> Scaling:
    """Blanks the columns that were constant at the source, of which its model learnt nothing."""
    known = source.factor > 0
    return target._replace(factor=target.factor * known, offset=target.offset * known)


def on_sphere(x: Any, mask: Any = None) -> Any:
    """Maps [n, d] rows one-to-one onto a sphere, where short rows are not everyone's neighbours."""
    xp = namespace(x)
    real = real_rows(mask)
    x = xp.where(real, x - x.mean(axis=0, where=real), 0)
    height = 0.5 * xp.sqrt((x * x).sum(axis=1, keepdims=True).mean(where=real))
    heights = xp.full((len(x), 1), xp.where(height > 0, height, 1), x.dtype)
    lifted = xp.hstack([x, heights])
    return lifted / xp.linalg.norm(lifted, axis=1, keepdims=True)
