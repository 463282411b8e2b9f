import jax
import numpy as np
import pytest
from scipy.signal import correlate

from msda_jax.nn.backbones.convolution import convolve
from msda_jax.nn.backbones.winograd import convolve_tiles, tile_kernel


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (7, 2)])
def test_value_and_gradients_match_autodiff(size, stride):
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(2, 8, 9, 3)), rng.normal(size=(size, size, 3, 4))

    def plain(x, kernel):
        padding, layout = [(size // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, layout)

    expected, expected_back = jax.vjp(plain, x, kernel)
    found, back = jax.vjp(lambda x, kernel: convolve(x, kernel, stride), x, kernel)
    g = rng.normal(size=found.shape).astype("f")
    for ours, theirs in zip((found, *back(g)), (expected, *expected_back(g)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("tile", [2, 4])
@pytest.mark.parametrize("shape", [(1, 1), (8, 8), (7, 13)])
def test_tiles_give_scipys_correlation(tile, shape):
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(2, *shape, 3)), rng.normal(size=(3, 3, 3, 4)).astype("f")
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    expected = [correlate(padded, kernel[None, ..., o], "valid") for o in range(4)]
    found = jax.jit(convolve_tiles)(x, tile_kernel(kernel, tile))
    np.testing.assert_allclose(found, np.concatenate(expected, axis=3), atol=1e-4)
