"""A write that fails, or is aimed at the wrong file, loses nothing."""

import errno
import itertools
import os
import subprocess
import sys
from pathlib import Path

import fsspec
import numpy as np
import pytest

import msda_jax
from msda_jax.storage import checkpoints
from tests.fixtures import toy

FILES = ("model.msda", "predictions.csv", "results.json", "report.html")


def contents(run):
    return {name: (run / name).read_bytes() for name in FILES}


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_each_write_fails_in_turn(code, msda, tmp_path, monkeypatch):
    run = tmp_path / "run"
    words = ["adapt", *toy.flags(tmp_path, 1), "--method", "source-only", "--out", run]
    assert msda(*words)[0] == 0
    before, opened, saver = contents(run), Path.open, checkpoints._orbax()
    save = saver.save

    def failing(real, error):
        def write(path, *arguments, **options):
            writes = real is save or "w" in str(arguments[:1]) + options.get("mode", "")
            if writes and run in Path(path).parents and next(count) == turn:
                raise error
            return real(path, *arguments, **options)

        return write

    monkeypatch.setattr(Path, "open", failing(opened, OSError(code, os.strerror(code))))
    monkeypatch.setattr(
        saver, "save", failing(save, ValueError(f"Failed: {os.strerror(code)} [trace]"))
    )
    for turn in itertools.count():
        count = itertools.count()
        status, _, errors = msda(*words, "--seed", turn + 1)
        if status == 0:
            break
        assert status == 2
        assert str(run) in errors.splitlines()[-1]
        assert os.strerror(code) in errors.splitlines()[-1]
        assert contents(run) == before
        assert not list(run.glob("*tmp*"))
    assert turn == 9
    monkeypatch.undo()
    assert msda(*words, "--seed", 4)[0] == 0
    assert toy.results(run)["seed"] == 4


@pytest.mark.parametrize("litter", [".DS_Store", "Thumbs.db"])
def test_a_folder_that_looks_empty_and_a_numpy_seed(litter, tmp_path):
    (tmp_path / litter).touch()
    toy.adapt(toy.sources(1), toy.target(), "source-only", out=tmp_path, seed=np.int64(0))
    assert toy.results(tmp_path)["seed"] == 0


def test_no_command_overwrites_a_runs_files(msda, tmp_path):
    run, table = tmp_path / "run", toy.write(tmp_path, toy.target())
    toy.adapt(toy.sources(1), toy.target(), "source-only", out=run).model.save(tmp_path / "m.msda")
    before = contents(run)
    for words in (
        ["export", table, "--out", run / "model.msda"],
        ["export", table, "--out", tmp_path / "m.msda"],
        ["predict", run, table, "--out", run / "predictions.csv"],
        ["shift", "--source", table, "--target", table, "--out", run / "results.json"],
    ):
        status, _, errors = msda(*words)
        assert (status, "Choose another name" in errors) == (2, True)
    assert contents(run) == before


def test_inputs_and_runs_live_in_an_object_store(msda, tmp_path):
    files, bucket = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    for domain in (*toy.sources(2), toy.target()):
        files.put(str(toy.write(tmp_path, domain)), f"{bucket}/{domain.name}.csv")
    assert (
        msda("export", f"{bucket}/site1.csv", "--config", "quick", "--out", f"{bucket}/site1.msda")[
            0
        ]
        == 0
    )
    words = [
        "adapt",
        "--source",
        f"{bucket}/site0.csv",
        f"{bucket}/site1.msda",
        "--target",
        f"{bucket}/target.csv",
    ]
    words += ["--method", "smuda", "--config", "quick", "--out"]
    assert f"{bucket}/run/report.html" in msda(*words, f"{bucket}/run")[1]
    assert "Phases: 0 computed" in msda(*words, f"{bucket}/run")[1]
    msda_jax.export(toy.sources(2)[1], bundle := tmp_path / "site1.msda", config="quick")
    expected = toy.adapt([*toy.sources(1), bundle], toy.target()).predictions.probabilities
    np.testing.assert_array_equal(toy.probabilities(f"{bucket}/run"), expected)
    assert (
        msda("predict", f"{bucket}/run", f"{bucket}/target.csv", "--out", f"{bucket}/p.csv")[0] == 0
    )
    assert files.cat(f"{bucket}/p.csv") == files.cat(f"{bucket}/run/predictions.csv")
    assert "not an msda run" in msda(*words, bucket)[2]
    assert (
        "no such file"
        in msda("predict", f"{bucket}/run", f"{bucket}/no.csv", "--out", tmp_path / "p.csv")[2]
    )


def test_a_real_failure_to_write_is_one_line(tmp_path):
    words = ["adapt", *map(str, toy.flags(tmp_path, 2)), "--set", "auto.methods=()", "--out", "run"]
    limited = ["sh", "-c", 'ulimit -f 8; exec "$@"', "sh", sys.executable, "-B", "-m", "msda_jax"]

    done = subprocess.run([*limited, *words], capture_output=True, text=True, cwd=tmp_path)

    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "checkpoints" in done.stderr
    assert os.strerror(errno.EFBIG) in done.stderr
