"""Short-time spectra of signals whose missing samples and padding are NaN.

These kernels take their functions from their input's array namespace, so that the same lines
build a JAX program and an ONNX graph.
"""

from typing import Any

import numpy as np

TINY = 1e-20
_WHOLENESS = 16  # A frame that lacks samples leaks power, so it counts by this power of its share.


def mean_of(x: Any) -> Any:
    """Averages the last axis without its NaN. With nothing else there, it gives NaN."""
    xp = x.__array_namespace__()
    missing = xp.isnan(x)
    total = xp.where(missing, 0.0, x).sum(axis=-1, keepdims=True)
    return total / xp.where(missing, 0.0, 1.0).sum(axis=-1, keepdims=True)


def zeroed(x: Any) -> Any:
    xp = x.__array_namespace__()
    return xp.where(xp.isnan(x), 0.0, x)


def largest(x: Any) -> Any:
    xp = x.__array_namespace__()
    return xp.where(xp.isnan(x), -np.inf, x).max(axis=-1, keepdims=True)


def standardised(x: Any) -> tuple[Any, Any, Any]:
    """Returns [..., time] samples of mean 0 and spread 1, with their own mean and spread."""
    xp = x.__array_namespace__()
    # From its peak down, a constant is exactly 0, and no unit is too small to be squared.
    top = largest(x)
    span = largest(top - x) + TINY
    z = (x - top) / span
    centre = mean_of(z)
    spread = xp.sqrt(mean_of((z - centre) * (z - centre)))
    return (z - centre) / (spread + TINY), top + centre * span, spread * span


def power_spectra(x: Any, size: int, hop: int) -> tuple[Any, Any]:
    """Returns [n, channels, frames, size // 2 + 1] powers, and the weight of each frame."""
    xp = x.__array_namespace__()
    padded = xp.concat([x, x[..., :1] * np.full(size, np.nan)], axis=-1)
    starts = xp.arange(0, x.shape[-1], hop)
    frames = xp.take(padded, starts[..., None] + np.arange(size), axis=-1)
    taper = np.hanning(size + 2)[1:-1]
    held = (xp.where(xp.isnan(frames), 0.0, 1.0) * (taper / taper.sum())).sum(axis=-1)
    # As products, which every device and runtime has.
    angles = 2 * np.pi / size * np.outer(np.arange(size), np.arange(size // 2 + 1))
    real, imaginary = (zeroed(frames) @ (taper[:, None] * f(angles)) for f in (np.cos, np.sin))
    return real * real + imaginary * imaginary, held**_WHOLENESS + TINY * held


def band_edges(size: int, count: int) -> np.ndarray:
    """Returns the first bin of each of up to `count` bands of rising width, and then the end."""
    return np.r_[0, np.unique(np.geomspace(1, size // 2 + 1, count).round().astype(int))]


def mel_filters(size: int, rate: float, count: int, width: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns [bins, count] triangles, each reaching `width` others, and their centres in Hz."""
    mels = np.log1p(np.fft.rfftfreq(size, 1 / rate) / 700)
    centres = np.linspace(0, mels[-1], count + 2)[1:-1]
    filters = np.maximum(1 - abs(mels[:, None] - centres) / (width * centres[0]), 0)
    return filters / (filters.sum(axis=0) + TINY), 700 * np.expm1(centres)


def cosine_basis(size: int, count: int) -> np.ndarray:
    """Returns the first `count` columns of the orthonormal DCT."""
    basis = np.cos(np.pi / size * np.outer(np.arange(size) + 0.5, np.arange(count)))
    return basis / np.linalg.norm(basis, axis=0)
