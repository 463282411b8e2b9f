import jax
import numpy as np
import pytest

from msda_jax.nn.backbones.convolution import convolve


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
