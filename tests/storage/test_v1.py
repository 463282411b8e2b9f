"""What commit 0a21629 stored must keep opening. Never regenerate these files."""

import shutil

import huggingface_hub.constants
import numpy as np
import pytest

import msda_jax
from msda_jax.core.release import Release
from tests import fixtures
from tests.fixtures import toy
from tests.fixtures.released import cases

V1 = fixtures.RELEASED / "v1"
EXPECTED = dict(np.load(V1 / "probabilities.npz"))


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(V1, tmp_path / "v1"))
    cases.install_backbone(tmp_path / "hub")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


def assert_predicts_as_stored(name, tolerance=1e-5):
    found = msda_jax.load_model(name).predict(cases.PREDICTED.get(name, "data/target.csv"))
    np.testing.assert_allclose(found.probabilities, EXPECTED[name], atol=tolerance)
    return found


@pytest.mark.parametrize("name", cases.RUNS)
def test_a_run_opens_with_the_same_probabilities(name, msda):
    found = assert_predicts_as_stored(name, 1e-3 if name == "images" else 1e-5)
    then = toy.table(f"{name}/predictions.csv")
    assert found.labels.tolist() == [row["prediction"] for row in then]
    assert list(found.ids) == list(then[0])[:-2]
    for column, values in found.ids.items():
        assert values.tolist() == [row[column] for row in then]
    assert "Verdict" in msda("inspect", name)[1]
    assert "a model, format version 1" in msda("inspect", f"{name}/model.msda")[1]


@pytest.mark.parametrize("name", ["auto", "cmda-ot", "images"])
def test_a_run_whose_work_has_changed_runs_again(name, msda):
    accuracy = toy.results(name)["accuracy"]
    status, _, errors = msda("adapt", *cases.RUNS[name], "--out", name)
    assert status == 0, errors
    assert toy.results(name)["accuracy"] > accuracy - 0.05


@pytest.mark.parametrize("name", [n for n in cases.RUNS if n not in ("auto", "cmda-ot", "images")])
def test_a_finished_run_resumes_without_training(name, msda):
    phases = toy.results(name)["phases"]["computed"]
    status, _, errors = msda("adapt", *cases.RUNS[name], "--out", name)
    assert status == 0, errors
    assert toy.results(name)["phases"] == {"computed": 0, "reused": phases}
    assert_predicts_as_stored(name, 1e-4)
    assert "ungated_phases" in toy.results(name)["warning_kinds"]


def test_an_interrupted_run_goes_on_from_its_last_save(msda, monkeypatch):
    # Version 1 had no gate, and centred on the exact median.
    monkeypatch.setattr(Release, "rows", lambda self, x, *_, **__: x)
    monkeypatch.setattr(
        Release, "quantiles", lambda self, x, levels: np.quantile(x, levels, axis=0)
    )
    status, _, progress = msda("adapt", *cases.UNFINISHED, "--out", "unfinished")
    assert status == 0
    assert "20/20" in progress
    assert_predicts_as_stored("unfinished", 0.002)


@pytest.mark.parametrize(
    ("bundle", "target"), [("site0.msda", "data/target.csv"), ("photos.msda", "data/photos/t")]
)
def test_a_bundle_holds_the_model_that_its_source_trains(bundle, target, msda):
    run = "source-only" if bundle == "site0.msda" else "images"
    result = msda_jax.adapt([bundle], target, method="source-only")
    (member,) = result.model.ensemble.members
    stored = msda_jax.load_model(run).ensemble.members[0]
    np.testing.assert_array_equal(
        *(m.variables["params"]["head"]["kernel"] for m in (member, stored))
    )
    assert "a bundle, format version 1" in msda("inspect", bundle)[1]


def test_an_estimator_keeps_its_labels_and_parameters():
    estimator = msda_jax.MSDAClassifier.load("estimator.msda")
    found = estimator.predict_proba(msda_jax.read_domain("data/target.csv").x)
    np.testing.assert_allclose(found, EXPECTED["estimator"], atol=1e-5)
    assert estimator.classes_.tolist() == [-1, 2, 10]
    assert (estimator.method, estimator.seed) == ("auto", 3)
    assert msda_jax.load_config(None, estimator.overrides).network.widths == (8, 4)
