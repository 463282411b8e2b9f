"""A file is known under any name, a run by its rows and labels, and a kill leaves a whole run."""

import itertools
import os
import shutil
import signal
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest

import msda_jax
from msda_jax.files import switch
from tests import fixtures
from tests.fixtures import toy
from tests.fixtures.cases import ward

ADAPT = ("adapt", "--source", "a.csv", "b.csv", "--target", "t.csv", "--set", "auto.methods=()")
FILES = ("model.msda", "predictions.csv", "results.json", "report.html")


def contents(run="run"):
    return [Path(run, name).read_bytes() for name in FILES]


@pytest.fixture(autouse=True)
def tables(msda, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("a", "b", "t", "new")):
        frame = ward(seed, 100, gap=4)
        frame.assign(other=np.where(frame.v > 0, "ill", "well")).to_csv(f"{name}.csv", index=False)
    assert msda(*ADAPT, "--out", "run")[0] == 0


@pytest.mark.parametrize("as_url", ["data", "out", "both"])
def test_an_input_is_known_by_its_url(as_url, msda, tmp_path):
    url, before = f"file://{tmp_path}/./new.csv", Path("new.csv").read_bytes()
    data, out = (url if as_url in (own, "both") else "new.csv" for own in ("data", "out"))

    assert "is an input" in msda("predict", "run", data, "--out", out, "--overwrite")[2]
    with pytest.raises(msda_jax.InputError, match="is an input"):
        msda_jax.load_model("run").predict(data).save(out, overwrite=True)
    assert Path("new.csv").read_bytes() == before


def test_so_are_a_runs_own_file_and_an_object_in_a_store(msda, tmp_path):
    own = f"file://{tmp_path}/run/predictions.csv"
    assert "run's own file" in msda("predict", "run", "new.csv", "--out", own, "--overwrite")[2]
    fsspec.filesystem("memory").put("new.csv", url := f"memory://{tmp_path.name}/new.csv")
    with pytest.raises(msda_jax.InputError, match="is an input"):
        msda_jax.load_model("run").predict(url).save(url.replace("//", "///"), overwrite=True)


@pytest.mark.parametrize("name", ["new.csv", "10:30.csv"])
def test_a_model_of_one_table_predicts_for_a_url(name, tmp_path):
    frames = [ward(seed, gap=4).assign(site=site) for seed, site in enumerate("abt")]
    given = {"domain_column": "site", "config": {"auto.methods": ()}}
    model = msda_jax.adapt(pd.concat(frames), "t", **given).model
    pd.concat(frames[1:]).to_csv(name, index=False)

    by_url, by_path = (model.predict(own) for own in (f"file://{tmp_path}/{name}", name))

    assert len(by_url.labels) == 400
    np.testing.assert_array_equal(by_url.probabilities, by_path.probabilities)


def test_other_labels_or_other_rows_need_overwrite(msda):
    before = contents()

    assert "other labels" in msda(*ADAPT, "--out", "run", "--label-column", "other")[2]
    shutil.copy("t.csv", "kept.csv")
    shutil.copy("new.csv", "t.csv")
    assert "another target" in msda(*ADAPT, "--out", "run")[2]
    assert contents() == before
    shutil.copy("kept.csv", "t.csv")
    assert msda(*ADAPT, "--out", "run", "--drop-column", "w")[0] == 0
    assert msda(*ADAPT, "--out", "run", "--label-column", "other", "--overwrite")[0] == 0


def test_a_run_of_format_3_knows_its_labels_too(msda):
    old = fixtures.RELEASED / "v3"
    shutil.copytree(old / "smuda", "old")
    for name in "ab":
        frame = pd.read_csv(old / f"data/blobs_{name}.csv").rename(columns={"label": "pet"})
        frame.to_csv(f"{name}.csv", index=False)
    pd.read_csv(old / "data/blobs_t.csv").drop(columns="label").to_csv("t.csv", index=False)

    assert "other labels" in msda(*ADAPT, "--out", "old", "--label-column", "pet")[2]


def test_a_smaller_sweep_needs_overwrite(msda):
    sweep = ("sweep", *ADAPT[1:], "--out", "sweep")
    grid = ("--grid", "auto.temperature=0.02,0.1")
    assert msda(*sweep, "--seeds", "0-1", *grid)[0] == 0

    for smaller in (("--seeds", "0", *grid), ("--seeds", "0-1")):
        assert "2 line(s) of sweep.csv" in msda(*sweep, *smaller)[2]
    assert msda(*sweep, "--seeds", "0-2", *grid)[0] == 0
    assert len(toy.table("sweep/sweep.csv")) == 6


def killed_at(turn, paths):
    """Replaces the files in a child, which is killed before its `turn`-th rename."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] != 0
    replace, count = os.replace, itertools.count()

    def dying(*arguments):
        if next(count) == turn:
            os.kill(os.getpid(), signal.SIGKILL)
        replace(*arguments)

    os.replace = dying
    try:
        with switch.replacing_all(paths, lambda _: None) as fresh:
            for path, data in zip(fresh, contents("second"), strict=True):
                path.write_bytes(data)
    finally:
        os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_any_rename_leaves_all_the_old_files_or_all_the_new(msda):
    assert msda(*ADAPT, "--out", "second", "--seed", 1)[0] == 0
    old, new, seen = contents(), contents("second"), []
    for turn in itertools.count():
        run = shutil.copytree("run", Path(f"run{turn}"))
        if not killed_at(turn, [run / name for name in FILES]):
            break
        seen.append([old, new].index(contents(run)))
        switch.settle(run)
        assert contents(run) == [old, new][seen[-1]]
        assert not any((run / name).is_symlink() for name in FILES)

    assert seen == sorted(seen)
    assert set(seen) == {0, 1}


def test_a_mix_is_refused_where_there_are_no_links(msda, monkeypatch):
    old = Path("run/results.json").read_bytes()
    monkeypatch.setattr(Path, "symlink_to", lambda *_, **__: (_ for _ in ()).throw(OSError()))
    assert msda(*ADAPT, "--out", "run", "--seed", 1)[0] == 0
    Path("run/results.json").write_bytes(old)

    assert "stopped while writing" in msda("predict", "run", "new.csv", "--out", "p.csv")[2]
    assert msda(*ADAPT, "--out", "run", "--seed", 1)[0] == 0
    assert msda("predict", "run", "new.csv", "--out", "p.csv")[0] == 0
