"""A program that follows the released docs."""

import jax
import numpy as np
import pytest

import msda_jax
from tests import fixtures
from tests.fixtures import toy

PHOTOS = fixtures.PHOTOS
BACKBONE = str(fixtures.BACKBONES / "basic")
SUMMARY = {
    *("format_version", "method", "seed", "target", "classes", "weights", "accuracy", "verdict"),
    *("unadapted_accuracy", "warnings", "sources", "scores", "curves", "config", "phases"),
}
SWEEP_ROW = {
    *("method", "seed", "target", "accuracy", "unadapted_accuracy", "mean_confidence", "verdict"),
    *("weights", "source_accuracy", "candidates", "candidate_accuracy", "evidence", "warnings"),
}


def test_the_kernels():
    key, x, y = jax.random.key(0), np.array([[0.0], [1]]), np.array([[30.0], [31]])
    assert msda_jax.sliced_wasserstein(key, x, y, num_projections=3) == pytest.approx(900)
    assert msda_jax.sinkhorn_divergence(x, y, epsilon=1.0).value == pytest.approx(900)
    cost = (x - x.T) ** 2
    for solved in (
        msda_jax.sinkhorn(x, y, epsilon=1.0),
        msda_jax.class_regularized_ot(cost, np.arange(2), num_classes=2, epsilon=1.0, eta=0.0),
    ):
        plan, converged, marginal_error, iterations = solved
        assert (bool(converged), marginal_error < 1e-3, iterations > 0) == (True,) * 3
        assert plan[0, 0] == pytest.approx(0.365529, abs=1e-3)
    np.testing.assert_allclose(msda_jax.barycentric_map(np.eye(2), y), y)
    gmm = msda_jax.GMM(*msda_jax.fit_gmm(np.r_[x, y], np.array([0, 0, 1, 1]), num_classes=2))
    points, classes = msda_jax.sample_gmm(key, gmm, 50)
    np.testing.assert_array_equal(points[:, 0] > 15, classes)
    assert msda_jax.fedavg([np.array([1.0]), np.array([3.0])], np.array([1, 3])) == 2.5


def test_the_python_interface(tmp_path):
    options = msda_jax.ReadOptions(label_column="label", drop_columns=("f",), decimal="point")
    first, second, target = (toy.write(tmp_path, d) for d in (*toy.sources(2), toy.target()))
    config = msda_jax.load_config("quick", {"auto.temperature": 0.03})
    bundle, run = tmp_path / "a.msda", tmp_path / "run"
    msda_jax.export(first, bundle, config=config, seed=1, small="keep", options=options)
    domain = msda_jax.read_domain(second, options)
    assert (domain.name, domain.x.shape, domain.features) == ("site1", (99, 5), tuple("abcde"))

    result = msda_jax.adapt([bundle, domain], target, config=config, out=run, options=options)
    assert set(result.summary) >= SUMMARY | {"candidates"}
    assert set(result.summary["verdict"]) >= {"outcome", "reason", "evidence"}
    assert list(result.weights) == ["a", "site1"]
    found = msda_jax.load_model(run).predict(target)
    assert found.classes == result.model.classes == toy.CLASSES
    np.testing.assert_array_equal(found.labels, result.predictions.labels)
    np.testing.assert_array_equal(found.confidence, found.probabilities.max(axis=1))
    assert result.unadapted.predict(target).probabilities.shape == (90, 3)
    assert set(result.model.embeddings(target)) >= {"a", "site1"}

    pairs = {d.name: (d.x, d.y) for d in toy.sources(2)}
    (row,) = msda_jax.sweep(pairs, toy.target(), grid={"adapt.entropy": [0.1]}, config="quick")
    assert set(row) >= SWEEP_ROW | {"adapt.entropy"}
    assert all({"score", "share"} <= set(facts) for facts in row["candidates"].values())
    estimator = msda_jax.MSDAClassifier("smuda", "quick").fit(pairs, target=toy.target().x)
    assert estimator.score(toy.target().x, toy.target().y) > 0.95
    pictures = msda_jax.embed_images(PHOTOS / "t", msda_jax.ReadOptions(backbone=BACKBONE))
    assert isinstance(pictures, msda_jax.Domain)
    assert len(pictures.x) == len(pictures.y) == len(pictures.ids["path"]) == 10
    with pytest.raises(msda_jax.InputError):
        msda_jax.adapt([first], target, method="none")


def test_the_commands(msda, tmp_path):
    def run(*words):
        status, out, errors = msda(*words)
        assert status == 0, errors
        return out

    flags, target = toy.flags(tmp_path, 2), tmp_path / "target.csv"
    reading = ["--label-column", "label", "--id-column", "a", "--drop-column", "b"]
    reading += ["--decimal", "point", "--sheet", "unused", "--image-root", tmp_path]
    settings = ["--set", "client.steps=10", "--seed", 1]
    given = ["--method", "cmda-ot", "--validation", target, "--out", tmp_path / "run"]
    assert "Accuracy" in run("adapt", *flags, *reading, *settings, *given)
    run("predict", tmp_path / "run", target, *reading, "--out", tmp_path / "new.csv")
    assert list(toy.table(tmp_path / "new.csv")[0])[:3] == ["a", "prediction", "confidence"]
    grid = ["--method", "source-only", "--seeds", "0,1", "--grid", "ensemble.threshold=0.5,0.6"]
    run("sweep", *flags, *grid, "--out", tmp_path / "sweep")
    assert len(toy.table(tmp_path / "sweep/sweep.csv")) == 4
    small = ["--small-classes", "drop", "--config", "quick"]
    run("export", target, *small, "--out", tmp_path / "t.msda")
    assert "checksum valid" in run("inspect", tmp_path / "t.msda")
    run("embed", PHOTOS / "t", "--backbone", BACKBONE, "--out", tmp_path / "t.npz")
    assert set(np.load(tmp_path / "t.npz")) >= {"x", "y", "path", "backbone"}
    assert "a.pub" in run("keygen", "--server", "127.0.0.1", "--site", "a", "--out", tmp_path / "k")
