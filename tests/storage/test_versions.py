"""What each released format version stored must keep opening. Never regenerate these files."""

import shutil
from pathlib import Path

import numpy as np

import msda_jax
from tests import toy

V1 = Path(__file__).parent / "v1"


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
