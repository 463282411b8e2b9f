"""What each released format version stored must keep opening. Never regenerate these files."""

import shutil

import numpy as np
import pandas as pd
import pytest

import msda_jax
from msda_jax.engine.phases import Slot
from msda_jax.storage.checkpoints import Checkpoints
from tests import fixtures
from tests.fixtures import toy

V1 = fixtures.RELEASED / "v1-bundles"


def test_a_version_1_run_predicts_as_it_did_and_resumes(msda, tmp_path):
    run = shutil.copytree(V1 / "run", tmp_path / "run")
    assert msda("predict", run, V1 / "target.csv", "--out", tmp_path / "new.csv")[0] == 0
    then, now = toy.table(run / "predictions.csv"), toy.table(tmp_path / "new.csv")
    assert [row["prediction"] for row in now] == [row["prediction"] for row in then]
    confidences = ([float(row["confidence"]) for row in rows] for rows in (now, then))
    np.testing.assert_allclose(*confidences, atol=1e-4)
    assert "Verdict" in msda("inspect", run)[1]
    resumed = toy.adapt([V1 / "site0.msda"], V1 / "target.csv", "auto", out=run)
    assert resumed.summary["phases"] == {"computed": 0, "reused": 1}


def test_a_version_1_bundle_classifies():
    result = msda_jax.adapt([V1 / "site0.msda"], V1 / "target.csv", method="source-only")
    assert result.summary["accuracy"] > 0.95


V2 = fixtures.RELEASED / "v2-bundles"


def test_a_version_2_run_predicts_as_it_did_and_resumes(msda, tmp_path):
    run = shutil.copytree(V2 / "run", tmp_path / "run")
    assert "a model, format version 2" in msda("inspect", run / "model.msda")[1]
    assert msda("predict", run, V2 / "t.csv", "--out", tmp_path / "new.csv")[0] == 0
    then, now = (pd.read_csv(path) for path in (run / "predictions.csv", tmp_path / "new.csv"))
    pd.testing.assert_frame_equal(now.drop(columns="row"), then, atol=1e-4)
    config = toy.results(run)["config"]
    resumed = msda_jax.adapt(
        [V2 / "a.msda", V2 / "b.msda"],
        V2 / "t.csv",
        config=config,
        out=run,
        target_labels={1: "well", 2: "ill"},
    )
    assert resumed.predictions.labels.tolist() == then.prediction.tolist()
    # Filled gaps round differently on each processor, so the phase is opened by its own name.
    (phase,) = (V2 / "run/checkpoints/shared").iterdir()
    kept = Checkpoints(V2 / "run").load(Slot(None, *phase.name.split("-")))
    assert kept["stages"][0]["source"] is None
    assert kept["models"][1](np.zeros((1, 6))).sum() == pytest.approx(1)


def test_a_version_2_regressor_and_its_bundle():
    found = msda_jax.load_model(V2 / "regressor.msda").predict(np.eye(6)[:2])
    np.testing.assert_allclose(found.labels, np.load(V2 / "regressor.npy"), rtol=1e-5)
    assert toy.adapt([V2 / "amounts.msda"], toy.amounts("t", 9), "source-only").summary["rmse"] < 20
