import contextlib
import multiprocessing
import os
import random
import shutil
import signal
import socket
import time

import numpy as np

from msda_jax.apps.cli import main
from tests.fixtures import toy


def with_devices(count):
    return {"env": os.environ | {"JAX_NUM_CPU_DEVICES": str(count), "JAX_PLATFORMS": "cpu"}}


def two_hosts(*words):
    link = ["--coordinator", toy.free_address(), "--num-hosts", 2]
    return [toy.start(*words, *link, "--host-id", i, **with_devices(2)) for i in range(2)]


def assert_matches_one_device(run, method, tolerance=1e-5, **overrides):
    alone = toy.adapt(toy.sources(), toy.target(), method, config=toy.config(**overrides))
    np.testing.assert_allclose(
        toy.probabilities(run), alone.predictions.probabilities, atol=tolerance
    )


def wait_for(run, pattern, process):
    while process.poll() is None:
        with contextlib.suppress(FileNotFoundError):
            if any(run.glob(pattern)):
                return
        time.sleep(0.02)


def test_four_devices_match_one(tmp_path):
    words = ["adapt", *toy.flags(tmp_path), "--method", "smuda", "--out", tmp_path / "run"]
    toy.finish(toy.start(*words, **with_devices(4)))
    assert_matches_one_device(tmp_path / "run", "smuda")


def test_two_hosts_match_one_device_in_cmda_ot(tmp_path):
    hosts = two_hosts(
        "adapt", *toy.flags(tmp_path), "--method", "cmda-ot", "--out", tmp_path / "run"
    )
    assert ["Accuracy" in toy.finish(host) for host in hosts] == [True, False]
    assert_matches_one_device(tmp_path / "run", "cmda-ot")


def test_killing_a_host_ends_the_other_and_the_rerun_matches_one_device(tmp_path):
    run = tmp_path / "run"
    settings = ["--set", "adapt.steps=600", "--set", "compute.checkpoint_every=200"]
    words = ["adapt", *toy.flags(tmp_path), *settings, "--method", "smuda", "--out", run]
    writer, other = two_hosts(*words)
    try:
        wait_for(run, "checkpoints/sources/*/adapt.partial-*", writer)
        other.kill()
        writer.communicate(timeout=30)
    finally:
        writer.kill()
        other.communicate()
    assert writer.returncode != 0
    for host in two_hosts(*words):
        toy.finish(host)
    assert toy.results(run)["phases"] == {"computed": 3, "reused": 6}
    # Hosts round a little differently, and 600 steps amplify that.
    assert_matches_one_device(run, "smuda", tolerance=2e-3, adapt__steps=600)


def test_kill_9_at_random_moments_loses_nothing(msda, tmp_path):
    def finished():
        phases = run.glob("checkpoints/sources/*/*")
        return {path: path.stat().st_mtime_ns for path in phases if "." not in path.name}

    run, rng, kept = tmp_path / "run", random.Random(0), {}
    settings = ["--set", "source.steps=200", "--set", "compute.checkpoint_every=20"]
    words = ["adapt", *toy.flags(tmp_path), *settings, "--method", "smuda", "--out", run]
    # Forking a process that has done the imports saves most of each start.
    starter = multiprocessing.get_context("forkserver")
    starter.set_forkserver_preload(
        ["msda_jax.api.adapt", "msda_jax.methods.smuda", "orbax.checkpoint"]
    )
    for _ in range(10):
        process = starter.Process(target=main, args=[list(map(str, words))])
        process.start()
        # Counting from the first write puts each kill among the saves, at any machine's speed.
        before = set(run.glob("checkpoints/sources/*/*"))
        while process.is_alive() and set(run.glob("checkpoints/sources/*/*")) == before:
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.6))
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        assert kept.items() <= finished().items()
        kept = finished()
    assert msda(*words)[0] == 0
    assert kept.items() <= finished().items()
    assert_matches_one_device(run, "smuda", source__steps=200)


def test_each_host_of_a_sweep_holds_and_writes_only_its_own_lanes(msda, tmp_path):
    words = ["sweep", *toy.flags(tmp_path), "--method", "smuda", "--seeds", "0-1", "--out"]
    link = ["--coordinator", toy.free_address(), "--num-hosts", 2]
    hosts = [
        toy.start(*words, tmp_path / f"disk{i}", *link, "--host-id", i, **with_devices(2))
        for i in (0, 1)
    ]
    assert socket.gethostname() in "".join(map(toy.finish, hosts))
    assert [len(list(tmp_path.glob(f"disk{i}/checkpoints/sources/*/adapt-*"))) for i in (0, 1)] == [
        3,
        3,
    ]
    shutil.copytree(
        tmp_path / "disk1/checkpoints", tmp_path / "disk0/checkpoints", dirs_exist_ok=True
    )

    def table():
        return [row | {"seconds": None} for row in toy.table(tmp_path / "disk0/sweep.csv")]

    spread = table()
    status, _, progress = msda(*words, tmp_path / "disk0")
    assert (status, "Training" in progress, "Warning" in progress) == (0, False, False)
    assert table() == spread
    assert [row["seed"] for row in spread] == ["0", "1"]
