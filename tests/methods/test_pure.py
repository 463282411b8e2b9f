"""Whole adaptations as functions of arrays."""

import functools
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import msda_jax
from msda_jax.core.release import Release
from msda_jax.model.scaling import fit_scaler
from msda_jax.ops.scaling import fit_scaling, scaled
from tests.fixtures import toy

METHODS = {"smuda": "adapt.entropy", "cmda_ot": "transport.eta"}
DOMAINS = [
    *toy.sources(2, shift=2, spread=1),
    toy.domain("few", 7, classes=("cat", "owl"), shift=2, spread=1),
]
TARGET = toy.target(shift=2, spread=1)
SOURCES = msda_jax.stack_sources([(d.x, np.searchsorted(toy.CLASSES, d.y)) for d in DOMAINS])


@pytest.mark.parametrize("name", METHODS)
def test_seeds_settings_and_data_under_one_vmap(name):
    def run(key, number, sources, x):
        config, mask = {"preset": "quick", METHODS[name]: number}, np.arange(100) < 90
        return getattr(msda_jax, name)(
            key, sources, x, num_classes=3, config=config, target_mask=mask
        )

    junk, x = np.array([0, np.nan, 0, 0, 0, 0]), np.tile(np.resize(TARGET.x, (100, 6)), (6, 1, 1))
    x[:, 90:], x[5, 0, 0] = junk[:, None, None], np.nan
    padded = np.where(SOURCES.mask[..., None], SOURCES.x, junk[:, None, None, None])
    keys = jax.random.split(jax.random.key(0), 6)[np.array([0, 0, 0, 1, 2, 3])]
    numbers, axes = (
        np.array([0.05, 0.05, 1, 0.05, 0.05, 0.05]),
        (0, 0, msda_jax.Sources(0, None, None), 0),
    )

    fit = jax.jit(jax.vmap(run, axes))(keys, numbers, SOURCES._replace(x=padded), x)

    p = np.asarray(fit.probabilities)[:, :90]
    np.testing.assert_allclose(p[0], p[1], atol=1e-4)
    assert abs(p[0] - p[2]).max() > 1e-3 < abs(p[0] - p[3]).max()
    assert np.isnan(p[5]).all()
    assert fit.converged.tolist() == [True] * 5 + [False]
    np.testing.assert_allclose(fit.weights[:5].sum(axis=1), 1, atol=1e-5)
    whole = toy.adapt(DOMAINS, TARGET, name.replace("_", "-")).summary
    accuracy = np.mean(np.array(toy.CLASSES)[p[[0, 3, 4]].argmax(axis=2)] == TARGET.y)
    assert accuracy == pytest.approx(whole["accuracy"], abs=0.04)
    assert accuracy > whole["unadapted_accuracy"]


def test_both_run_under_pmap():
    code = """import jax, msda_jax
from tests.methods.test_pure import SOURCES, TARGET
for method in (msda_jax.smuda, msda_jax.cmda_ot):
    run = jax.pmap(lambda key: method(key, SOURCES, TARGET.x, num_classes=3, config="quick"))
    p = run(jax.random.split(jax.random.key(0), 8)).probabilities
    assert len(p.devices()) == 8 and (p.argmax(axis=2) == jax.numpy.arange(90) % 3).mean() > 0.9"""
    devices = {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}

    assert subprocess.call([sys.executable, "-c", code], env=os.environ | devices) == 0


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("adapt.steps", jax.numpy.array(3), "cannot be traced"),
        ("source.holdout", 0.2, "must be 0"),
        ("adapt.entropi", jax.numpy.array(0.1), "Did you mean"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(key, value, message):
    with pytest.raises(msda_jax.InputError, match=message):
        msda_jax.smuda(jax.random.key(0), SOURCES, TARGET.x, num_classes=3, config={key: value})


@pytest.mark.parametrize("matmul", ["float32", "tensorfloat32"])
def test_float32_asks_an_accelerator_for_all_its_bits(matmul):
    def run(key):
        config = {"preset": "quick", "compute.matmul": matmul}
        return msda_jax.smuda(key, SOURCES, TARGET.x, num_classes=3, config=config)

    lines = jax.jit(run).lower(jax.random.key(0)).as_text().splitlines()

    assert all("HIGHEST" in line for line in lines if "dot_general" in line) == (
        matmul == "float32"
    )


@pytest.mark.parametrize("name", ["smuda", "cmda_ot"])
def test_no_factorisation_is_batched_on_a_cpu(name):
    """A batched one can hang under pmap."""
    if jax.default_backend() != "cpu":
        pytest.skip("only a CPU calls LAPACK")
    x, y = np.zeros((30, 4), "f"), np.arange(30) % 3
    sources = msda_jax.stack_sources([(x, y), (x, y)])

    def run(key, x):
        return getattr(msda_jax, name)(key, sources, x, num_classes=3, config="quick").probabilities

    keys = jax.random.split(jax.random.key(0), 5)
    text = jax.jit(jax.vmap(run)).lower(keys, np.stack([x] * 5)).as_text()

    calls = [line for line in text.splitlines() if "custom_call @lapack" in line]
    assert calls
    assert all('num_batch_dims = "0"' in line for line in calls)


@pytest.mark.parametrize("kind", ["robust", "standard", "none"])
def test_the_device_scales_as_the_host_does_without_its_gate(kind):
    x = np.random.default_rng(0).lognormal(size=(41, 5)) * [1, 100, 0.01, 0, 1] + 3
    padded, mask = np.vstack([x, np.full((7, 5), np.nan)]).astype("f"), np.arange(48) < 41
    found = scaled(fit_scaling(jax.numpy.asarray(padded), kind, mask), x.astype("f"), kind)
    np.testing.assert_allclose(found, fit_scaler(x, kind, Release(1))(x), atol=1e-3)


@pytest.mark.parametrize("function", [msda_jax.smuda, msda_jax.cmda_ot])
def test_padding_changes_nothing_and_a_far_origin_is_not_converged(function):
    def fitted(padding=0, origin=0.0):
        pairs = [(d.x + origin, np.unique(d.y, return_inverse=True)[1]) for d in toy.sources(2)]
        x, y, mask = msda_jax.stack_sources(pairs)
        more = [(0, 0), (0, padding)]
        sources = msda_jax.Sources(np.pad(x, [*more, (0, 0)]), np.pad(y, more), np.pad(mask, more))
        target = np.pad(toy.target(spread=2).x + origin, more[::-1])
        given = {"config": "quick", "target_mask": np.arange(90 + padding) < 90, "num_classes": 3}
        return jax.jit(functools.partial(function, **given))(jax.random.key(0), sources, target)

    plain, padded = fitted(), fitted(padding=150)

    assert (bool(plain.converged), bool(padded.converged)) == (True, True)
    np.testing.assert_allclose(padded.probabilities[:90], plain.probabilities, atol=5e-3)
    with pytest.warns(UserWarning, match="float32 flattens"):
        assert not fitted(origin=1.7e9).converged
    assert not fitted(origin=1e7).converged


def test_cmda_ot_cannot_choose_its_neighbours_on_the_device():
    sources = msda_jax.stack_sources([(np.eye(4), np.arange(4) % 2)])
    with pytest.raises(msda_jax.InputError, match=r"clusters\.neighbours"):
        config = {"clusters.neighbours": 0}
        msda_jax.cmda_ot(jax.random.key(0), sources, np.eye(4), num_classes=2, config=config)
