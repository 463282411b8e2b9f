"""Files of format 4 must keep opening. Never regenerate them."""

import shutil

import pandas as pd
import pytest

from tests import fixtures
from tests.fixtures import toy
from tests.fixtures.released import cases_v3, record_v4

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(fixtures.RELEASED / "v3/data", tmp_path / "data")
    monkeypatch.chdir(shutil.copytree(fixtures.RELEASED / "v4", tmp_path, dirs_exist_ok=True))


@pytest.mark.parametrize("name", record_v4.RUNS)
def test_a_run_predicts_as_it_did(name, msda):
    assert msda("predict", name, cases_v3.target_of(name), "--out", "now.csv")[0] == 0

    then = pd.read_csv(f"{name}/predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), then, atol=1e-4)
    assert "earlier release" not in msda("inspect", name)[1]


def test_a_finished_run_resumes_without_training(msda):
    assert msda("adapt", *cases_v3.RUNS["smuda"], "--out", "smuda")[0] == 0
    assert toy.results("smuda")["phases"]["computed"] == 0


def test_the_bundles_and_the_ledger_still_serve(msda, monkeypatch):
    monkeypatch.setenv("MSDA_LEDGER", "ledger.jsonl")
    assert msda("adapt", *cases_v3.RUNS["bundles"], "--out", "again")[0] == 0
    assert toy.results("again")["accuracy"] >= toy.results("bundles")["accuracy"] - 0.1

    shutil.copy("data/blobs_a.csv", "renamed.csv")
    words = ["renamed.csv", "--epsilon", 1, "--schema", "schema.json", "--out", "more.msda"]
    assert "Spent in 2 export(s)" in msda("export", *words)[1]
