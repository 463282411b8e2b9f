"""Winograd's 3 x 3 convolution, with as few as a quarter of the multiplications.

Each tile of the image and the kernel are evaluated as polynomials at a few points, multiplied
there, and interpolated back. On a CPU that halves the time; an accelerator's library does its own.
"""

import math
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax import Array

_POINTS = (0, 1, -1, 2, -2)  # Small ones round the least. The last point is infinity.


def _transforms(tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the matrices for the input, the kernel and the output of a tile of that side."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[: tile + 1], terms, True), np.eye(terms)[-1]])

    of_input = np.linalg.inv(evaluation(tile + 2)).T
    # The kernel takes the fractions, since it is transformed only once.
    unit = np.min(abs(of_input), axis=1, where=abs(of_input) > 1e-9, initial=1, keepdims=True)
    return (of_input / unit).round(), evaluation(3) * unit, evaluation(tile).T


def tile_kernel(kernel: np.ndarray, tile: int) -> np.ndarray:
    """Turns a [3, 3, i, o] kernel into the [(tile + 2) ** 2, i, o] one for tiles of 2 or 4."""
    along = _transforms(tile)[1]
    both = np.kron(along, along).astype(np.float32)
    return np.tensordot(both, kernel.reshape(9, *kernel.shape[2:]), 1)


def convolve_tiles(x: Array, kernel: Array) -> Array:
    """Convolves [n, h, w, i] images with a `tile_kernel`, at stride 1 and padding by 1."""
    side = math.isqrt(len(kernel))
    tile = side - 2
    (count, height, width, depth) = x.shape
    of_input, _, of_output = _transforms(tile)
    down = -(-height // tile)
    across = -(-width // tile)
    x = jnp.pad(x, [(0, 0), (1, down * tile - height + 1), (1, across * tile - width + 1), (0, 0)])
    x = _mixed(of_input, (x[:, i : i + down * tile : tile] for i in range(side)), 0)
    x = _mixed(of_input, (x[:, :, :, i : i + across * tile : tile] for i in range(side)), 1)
    y = (x.reshape(side**2, -1, depth) @ kernel).reshape(side, side, count, down, across, -1)
    y = _mixed(of_output, _mixed(of_output, y, 3), 4)
    return y.reshape(count, down * tile, across * tile, -1)[:, :height, :width]


def _mixed(matrix: np.ndarray, parts: Iterable[Array], axis: int) -> Array:
    """Multiplies by a small matrix as sums, which XLA fuses with the slices around them."""
    parts = list(parts)
    rows = [sum(c * p for c, p in zip(row, parts, strict=True) if c) for row in matrix.tolist()]
    return jnp.stack(rows, axis)
