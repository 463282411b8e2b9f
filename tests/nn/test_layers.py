import flax.linen as nn
import jax
import numpy as np
import pytest

from msda_jax.nn.layers import NormElu


@pytest.mark.parametrize("batch_stats", [True, False])
def test_norm_and_elu_match_flax_and_autodiff(batch_stats):
    rng = np.random.default_rng(0)
    x, g = rng.normal(1, 2, size=(2, 9, 4)).astype("f")
    scale, bias, mean, var = rng.uniform(0.5, 2, size=(4, 4)).astype("f")
    stats = {"batch_stats": {"mean": mean, "var": var}}

    def ours(params, x):
        variables = {"params": params} | stats
        return NormElu().apply(variables, x, batch_stats=batch_stats, mutable="batch_stats")

    def plain(params, x):
        norm = nn.BatchNorm(not batch_stats, momentum=0.9)
        y, after = norm.apply({"params": params} | stats, x, mutable="batch_stats")
        return nn.elu(y), after

    found = []
    for layer in (ours, plain):
        y, back, after = jax.vjp(layer, {"scale": scale, "bias": bias - 1}, x, has_aux=True)
        found.append(jax.tree.leaves((y, back(g), after)))
    for own, expected in zip(*found, strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-5)
