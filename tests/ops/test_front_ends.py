import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import fft, signal, stats

from msda_jax.core.columns import FRONT_ENDS, SIGNAL, FrontEnd, Raster
from msda_jax.ops import spectra
from msda_jax.ops.front_ends import features

FRONT = FrontEnd(("statistics",), ("a", "b"), 50.0, 32)
X = np.random.default_rng(0).gamma(2, size=(3, 2, 160)).astype("f")


def named(x, front=FRONT):
    values, names = features(jnp.asarray(x), front)
    return dict(zip(names, np.asarray(values).T, strict=True))


def test_statistics_match_scipy():
    got = named(X)
    a = X[:, 0]

    np.testing.assert_allclose(got["a mean"], a.mean(axis=1), rtol=1e-5)
    np.testing.assert_allclose(got["a spread"], np.log(a.std(axis=1)), atol=1e-5)
    np.testing.assert_allclose(got["a skew"], stats.skew(a, axis=1), atol=1e-4)
    np.testing.assert_allclose(got["a kurtosis"], np.log(stats.kurtosis(a, 1, False)), atol=1e-4)
    np.testing.assert_allclose(got["a with b"], [np.corrcoef(x)[0, 1] for x in X], atol=1e-5)


def test_spectra_match_scipy():
    power, weights = spectra.power_spectra(jnp.asarray(X), 32, 16)
    taper = signal.windows.hann(34)[1:-1]
    frames = np.lib.stride_tricks.sliding_window_view(X, 32, axis=-1)[:, :, ::16]

    np.testing.assert_allclose(power[:, :, :9], abs(fft.rfft(frames * taper)) ** 2, 1e-3, 1e-3)
    np.testing.assert_allclose(weights[0, 0], [1] * 9 + [0], atol=1e-4)
    np.testing.assert_allclose(
        spectra.cosine_basis(9, 4), fft.dct(np.eye(9), norm="ortho")[:, :4], atol=1e-9
    )


def test_a_tones_power_is_named_by_its_channel_and_band():
    time = np.arange(200) / 50
    got = named(np.sin(2 * np.pi * np.array([[[11.0], [2.0]]]) * time))

    for channel, pitch in (("a", 11), ("b", 2)):
        band = max((n for n in got if n.startswith(f"{channel} power")), key=lambda n: got[n][0])
        low, high = map(float, band.split()[2].split("-"))
        assert low <= pitch <= high


@pytest.mark.parametrize("kind", FRONT_ENDS)
def test_padding_and_the_unit_are_inert_under_jit(kind):
    front = FRONT._replace(kinds=(kind,))
    program = jax.jit(lambda x: features(x, front)[0])
    scaled = np.array(["mean" in name or "spread" in name for name in features(X, front)[1]])
    padded = np.pad(X, [(0, 0), (0, 0), (0, 97)], constant_values=np.nan)

    np.testing.assert_allclose(program(padded), program(X), atol=2e-3)
    np.testing.assert_allclose(program(1e-12 * X)[:, ~scaled], program(X)[:, ~scaled], atol=2e-3)
    assert np.isfinite(program(np.full_like(X, 9.81))).all()


def test_the_networks_rows_are_cropped_or_repeated_and_never_stretched():
    x = np.array([[[0, 1, 2, np.nan]], [[0, 1, 2, 3]]])
    front = FrontEnd((), ("a",), None, 1)

    assert features(x, front, Raster(SIGNAL, (5, 1)))[0].tolist() == [
        [0, 1, 2, 0, 1],
        [0, 1, 2, 3, 0],
    ]
    assert features(x, front._replace(frame=2), Raster(SIGNAL, (1, 1)))[0].tolist() == [[0.5]] * 2
