"""Files of format 3 must keep opening. Never regenerate them."""

import shutil

import pandas as pd
import pytest

from msda_jax.storage.chunks import Chunks
from tests import fixtures
from tests.fixtures import toy
from tests.fixtures.released import cases_v3

STORED = fixtures.RELEASED / "v3"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "v3"))


@pytest.mark.parametrize("name", cases_v3.RUNS)
def test_a_run_predicts_as_it_did(name, msda):
    status, _, errors = msda("predict", name, cases_v3.target_of(name), "--out", "now.csv")

    assert status == 0, errors
    then = pd.read_csv(f"{name}/predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), then, atol=1e-4)
    assert "Verdict" in msda("inspect", name)[1]


def test_a_finished_run_resumes_without_training(msda):
    assert msda("adapt", *cases_v3.RUNS["smuda"], "--out", "smuda")[0] == 0
    assert toy.results("smuda")["phases"]["computed"] == 0


def test_a_sweep_resumes_without_training(msda, monkeypatch):
    then = pd.read_csv("sweep/sweep.csv")
    monkeypatch.setattr(Chunks, "save", lambda *_: pytest.fail("A lane was trained again."))

    assert msda(*cases_v3.SWEEP)[0] == 0
    pd.testing.assert_series_equal(pd.read_csv("sweep/sweep.csv").score, then.score)


def test_the_bundles_and_the_schema_still_serve(msda):
    assert "epsilon 8" in msda("inspect", "private.msda")[1]
    assert msda("adapt", *cases_v3.RUNS["bundles"], "--out", "again")[0] == 0
    assert toy.results("again")["accuracy"] >= toy.results("bundles")["accuracy"] - 0.1
    assert msda(*cases_v3.SITES[1][:-1], "other.msda")[0] == 0
