"""A convolution whose gradients are fast inside a `lax.scan` on a CPU.

Autodiff writes them as convolutions in other layouts, which XLA runs as plain nested loops when
they are in a scan. Here they keep the forward layout.
"""

import functools

import jax
from jax import Array

_convolve = functools.partial(
    jax.lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC")
)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(x: Array, kernel: Array, stride: int) -> Array:
    """Convolves [n, h, w, i] images with an odd, square [k, k, i, o] kernel, padding by k // 2."""
    return _convolve(x, kernel, (stride, stride), [(len(kernel) // 2,) * 2] * 2)


def _forward(x: Array, kernel: Array, stride: int) -> tuple[Array, tuple[Array, Array]]:
    return convolve(x, kernel, stride), (x, kernel)


def _gradients(stride: int, inputs: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    half = len(kernel) // 2
    dilation = (stride, stride)
    skipped = [(size - 1) % stride for size in x.shape[1:3]]  # Pixels past the last centre.
    mirrored = kernel[::-1, ::-1].swapaxes(2, 3)
    of_x = _convolve(g, mirrored, (1, 1), [(half, half + n) for n in skipped], dilation)
    of_kernel = _convolve(
        x.swapaxes(0, 3),
        g.transpose(1, 2, 0, 3),
        (1, 1),
        [(half, half - n) for n in skipped],
        rhs_dilation=dilation,
    )
    return of_x, of_kernel.transpose(1, 2, 0, 3)


convolve.defvjp(_forward, _gradients)
