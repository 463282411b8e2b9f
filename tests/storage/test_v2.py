"""What commit c9ebbf6 stored must keep opening. Never regenerate these files."""

import shutil

import huggingface_hub.constants
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import msda_jax
from tests import fixtures
from tests.fixtures import toy
from tests.fixtures.released import cases, cases_v2

HERE = fixtures.RELEASED
EXPECTED = dict(np.load(HERE / "v2/expected.npz"))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(HERE / "v1/data", tmp_path / "v1/data")
    monkeypatch.chdir(shutil.copytree(HERE / "v2", tmp_path / "v2"))
    cases.install_backbone(tmp_path / "hub")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


def assert_as_stored(path, name, columns=None, tolerance=1e-5):
    then, now = pd.read_csv(HERE / "v2" / name / "predictions.csv"), pd.read_csv(path)
    columns = [c for c in then if columns is None or c.startswith(columns)]
    pd.testing.assert_frame_equal(now[columns], then[columns], atol=tolerance)


@pytest.mark.parametrize("name", cases_v2.RUNS)
def test_a_run_predicts_as_it_did_and_after_saving_again(name, msda):
    msda_jax.load_model(name).save("again.msda")
    for model in (name, "again.msda"):
        status, _, errors = msda(
            "predict", model, cases_v2.target_of(name), "--out", f"{model}.csv"
        )
        assert status == 0, errors
        assert_as_stored(f"{model}.csv", name, tolerance=1e-3 if name == "tuned" else 1e-5)
    assert "Verdict" in msda("inspect", name)[1]
    assert "a model, format version 2" in msda("inspect", f"{name}/model.msda")[1]


@pytest.mark.parametrize("name", ["auto", "label-free", "wide", "regression"])
def test_a_run_converts_to_onnx(name, msda):
    assert msda("convert", name, "--out", "m.onnx")[0] == 0
    x = msda_jax.read_domain(cases_v2.target_of(name)).x.astype("f")
    found = onnxruntime.InferenceSession("m.onnx").run(None, {"x": x})[0]
    then = pd.read_csv(f"{name}/predictions.csv")
    expected = then[["prediction"]] if name == "regression" else then.filter(regex="^p_")
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("name", ["smuda", "decision"])
def test_a_finished_run_resumes_without_training(name, msda):
    phases = toy.results(name)["phases"]["computed"]
    status, _, errors = msda("adapt", *cases_v2.RUNS[name], "--out", name)
    assert status == 0, errors
    assert toy.results(name)["phases"] == {"computed": 0, "reused": phases}
    assert_as_stored(f"{name}/predictions.csv", name, "p", 1e-4)


@pytest.mark.parametrize("name", ["bundles", "mixed"])
def test_a_run_of_mixed_tables_runs_again(name, msda):
    status, _, errors = msda("adapt", *cases_v2.RUNS[name], "--out", name)
    assert status == 0, errors
    assert toy.results(name)["accuracy"] > 0.9


def test_bundles_with_moments_are_rehearsed_on():
    options = msda_jax.ReadOptions(id_column="id")
    summary = toy.adapt(
        ["mixed_a.msda", "mixed_b.msda"], "data/mixed_t.csv", "auto", options=options
    ).summary
    assert summary["rehearsal"]["rows"] == "sampled"
    assert summary["accuracy"] > 0.9


def test_a_regression_bundle():
    found = msda_jax.adapt(["line_a.msda"], "data/line_a.csv", method="source-only")
    np.testing.assert_allclose(found.predictions.labels, EXPECTED["line"], rtol=1e-5)


def test_a_model_and_a_bundle_of_a_users_encoder():
    encoder, target = cases_v2.Tiny(), "data/blobs_t.csv"
    found = msda_jax.load_model("encoder.msda", encoder=encoder).predict(target)
    np.testing.assert_allclose(found.probabilities, EXPECTED["encoder"], atol=1e-5)
    assert toy.adapt(["encoder_a.msda"], target, encoder=encoder).weights == {"encoder_a": 1}


def test_an_estimator():
    estimator = msda_jax.MSDAClassifier.load("estimator.msda")
    found = estimator.predict_proba(msda_jax.read_domain("data/blobs_t.csv").x)
    np.testing.assert_allclose(found, EXPECTED["estimator"], atol=1e-5)
    assert estimator.classes_.tolist() == [-1, 2, 10]
