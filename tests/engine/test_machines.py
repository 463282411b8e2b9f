"""Starting fast, and devices and hosts that are not here, through stand-ins."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import msda_jax
from msda_jax.core.architecture import Architecture, layer_shapes, shapes_of
from msda_jax.engine import devices, hosts, loop
from msda_jax.engine.supervised import initial_variables
from msda_jax.model.forward import batch_statistics, forward
from msda_jax.nn.network import Network
from tests import fixtures
from tests.fixtures import toy

V2 = fixtures.RELEASED / "v2-bundles"


@pytest.mark.parametrize(
    ("words", "status", "absent"),
    [
        (["predict", V2 / "run", V2 / "t.csv", "--out", "p.csv"], 0, "jax sklearn"),
        (["inspect", V2 / "a.msda"], 0, "jax sklearn"),
        (["inspect", V2 / "run"], 0, "jax sklearn"),
        (
            ["shift", "--source", V2 / "t.csv", "--target", V2 / "t.csv", "--out", "s.json"],
            0,
            "jax sklearn",
        ),
        (["adapt", "--source", "no.csv", "--target", V2 / "t.csv", "--out", "r"], 2, "jax pyarrow"),
        (["demo", "--set", "adapt.steps=0"], 2, "jax pyarrow"),
    ],
)
def test_light_commands_import_nothing_heavy(words, status, absent, tmp_path):
    code = "import sys, msda_jax.apps.cli as c; print(c.main(sys.argv[1:]), *sys.modules)"
    out = subprocess.check_output([sys.executable, "-c", code, *words], text=True, cwd=tmp_path)
    found, *modules = out.splitlines()[-1].split()
    assert (int(found), set(modules) & set(absent.split())) == (status, set())


def test_a_python_caller_gets_the_cache_and_keeps_its_settings(tmp_path):
    code = """
import jax
from tests.fixtures import toy
before = dict(jax.config.values)
toy.adapt(toy.sources(1), toy.target(), "source-only")
print(all(jax.config.values[name] == value for name, value in before.items()))
"""
    plain = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    out = subprocess.check_output(
        [sys.executable, "-c", code], env=plain | {"MSDA_CACHE": str(tmp_path)}, cwd=fixtures.ROOT
    )
    assert out.strip() == b"True"
    assert any((tmp_path / "compiled").iterdir())


@pytest.mark.parametrize("own_stats", [False, True])
def test_numpy_runs_a_network_as_flax_does(own_stats):
    shape, rng = Architecture(5, (7, 4), 3, True), np.random.default_rng(0)
    variables = initial_variables(shape, np.zeros(2, np.uint32))
    variables = jax.tree.map(lambda a: a + rng.uniform(size=a.shape).astype("f"), variables)
    x = rng.normal(size=(20, 5)).astype("f")
    expected, _ = Network(shape).apply(variables, x, batch_stats=own_stats, mutable="batch_stats")
    if own_stats:
        variables |= {"batch_stats": batch_statistics(variables, x)}
    for ours, theirs in zip(forward(variables, x), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert shapes_of(variables) == layer_shapes(shape)


@pytest.mark.parametrize(("stats", "gigabytes"), [(None, 4), ({}, 4), ({"bytes_limit": 2**34}, 8)])
def test_the_memory_budget(stats, gigabytes):
    device = SimpleNamespace(platform="gpu", memory_stats=lambda: stats)
    assert devices.memory_budget(device) == gigabytes * 2**30


@pytest.mark.parametrize("fitting", [1, 0])
def test_running_out_of_memory_halves_the_lanes_and_then_names_the_setting(fitting, monkeypatch):
    real = loop.program

    def program(job):
        def run(state, data, *rest):
            if data["key"].shape[1] > fitting:
                raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
            return real(job)(state, data, *rest)

        return run

    monkeypatch.setattr(loop, "program", program)
    if fitting:
        assert toy.adapt(toy.sources(), toy.target()).summary["accuracy"] > 0.95
    else:
        with pytest.raises(msda_jax.InputError, match=r"compute\.lanes_per_device"):
            toy.adapt(toy.sources(), toy.target())


@pytest.mark.parametrize(
    ("coordinator", "flag", "expected"),
    [
        ("host0:12", None, "[::]:12"),
        ("127.0.0.1:12", None, "127.0.0.1:12"),
        ("host0:12", "10.0.0.2", "10.0.0.2:12"),
    ],
)
def test_where_the_coordinator_listens(coordinator, flag, expected):
    assert hosts.bind_address(coordinator, flag) == expected


@pytest.mark.parametrize(("tasks", "expected"), [("2", {"local_device_ids": [0, 1, 2]}), ("6", {})])
def test_a_lone_slurm_task_takes_all_its_nodes_gpus(tasks, expected):
    job = {"SLURM_NTASKS": tasks, "SLURM_STEP_NUM_NODES": "2", "CUDA_VISIBLE_DEVICES": "4,5,7"}
    assert hosts.slurm_devices(job) == expected


def test_a_damaged_or_unwritable_compilation_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    code = """import jax
from msda_jax.engine.compilation import compilation_cache
with compilation_cache():
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    print(jax.jit(lambda x: x + 1)(1.0))"""

    def start(cache):
        monkeypatch.setenv("MSDA_CACHE", str(cache))
        assert (
            subprocess.check_output([sys.executable, "-W", "error::UserWarning", "-c", code])
            == b"2.0\n"
        )

    start(tmp_path)
    (entry,) = Path(tmp_path).glob("compiled/*lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:40])
    start(tmp_path)
    assert entry.stat().st_size > 40
    start(entry)  # A file can hold no folder.


def test_one_lane_on_eight_devices_has_one_devices_loss_and_gradient():
    code = """import dataclasses, jax, numpy as np, optax
from msda_jax.engine import loop
from msda_jax.methods.smuda.recipe import SourceFree
from tests.fixtures import toy
from tests.fixtures.toy import waves
SourceFree.optimizer = lambda *_: optax.sgd(1.0)  # So that a step is minus the gradient.
spanning, used, found = loop.devices.spanning, [], []
loop.devices.spanning = lambda *given: used.append(given) or spanning(*given)
train = loop.train
def both(jobs, workspace, label):
    if label != "Adapting":
        return train(jobs, workspace, label)
    for _ in range(2):
        found.extend(done for _, done in train(jobs, workspace, label))
        loop.devices.spanning_chunks = lambda *_: []
    return [(0, found[0])]
loop.train = both
toy.adapt([waves(0)], waves(1), config=toy.config(adapt__steps=1, source__steps=20,
                                                  signals__front_end="network"))
assert [type(given[1]) for given in used][-1] is SourceFree and len(used) == 2
for spread, alone in zip(*map(jax.tree.leaves, found), strict=True):
    np.testing.assert_allclose(spread, alone, atol=1e-4)"""
    devices = {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}

    assert subprocess.call([sys.executable, "-c", code], env=os.environ | devices) == 0
