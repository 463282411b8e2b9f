"""What every method promises."""

import functools

import numpy as np
import pytest

import msda_jax
from msda_jax.methods import METHODS
from tests.fixtures import toy

pytestmark = pytest.mark.parametrize("method", METHODS)


@functools.cache
def plain(method):
    return toy.adapt(toy.sources(), toy.target(), method)


def with_all(method, change):
    return toy.adapt([change(source) for source in toy.sources()], change(toy.target()), method)


def test_learns_an_easy_task(method):
    result = plain(method)
    assert np.mean(result.predictions.labels == toy.target().y) == result.summary["accuracy"] > 0.95
    assert sum(result.weights.values()) == pytest.approx(1, abs=1e-5)
    assert list(result.weights) == ["site0", "site1", "site2"]
    np.testing.assert_allclose(result.predictions.probabilities.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(("factor", "offset"), [(1000, 0), (1, 10_000), (1e-6, 0)])
def test_units_and_origin_do_not_matter(method, factor, offset):
    result = with_all(method, lambda d: toy.changed(d, x=d.x * factor + offset))
    np.testing.assert_array_equal(result.predictions.labels, plain(method).predictions.labels)


@pytest.mark.parametrize("names", [(-1, 0, 1), (10, 2, 1), ("z", "y", "x")])
def test_the_spelling_of_labels_does_not_matter(method, names):
    spelling = dict(zip(toy.CLASSES, names, strict=True))

    def respell(data):
        y = np.array([spelling[label] for label in data.y])
        return toy.changed(data, y=y * 1.0 if data.name == "site1" and y.dtype.kind == "i" else y)

    found, expected = with_all(method, respell).predictions, plain(method).predictions
    assert found.labels.tolist() == [str(spelling[label]) for label in expected.labels]
    np.testing.assert_array_equal(found.confidence, expected.confidence)


def test_classes_match_by_name_and_a_missing_class_gets_no_vote_against_it(method):
    lists = {"a": ("cat", "dog"), "b": ("dog", "cat"), "c": ("dog",)}
    sources = [toy.domain(name, i, classes=own) for i, (name, own) in enumerate(lists.items())]
    result = toy.adapt(sources, toy.target(classes=("cat", "dog")), method)
    assert result.summary["accuracy"] > 0.95
    assert result.summary["sources"]["c"]["missing_classes"] == ["cat"]
    assert result.predictions.confidence[result.predictions.labels == "cat"].mean() > 0.75


@pytest.mark.parametrize("labels", [None, np.random.default_rng(0).permutation(toy.target().y)])
def test_target_labels_change_nothing(method, labels):
    result = toy.adapt(toy.sources(), toy.changed(toy.target(), y=labels), method)
    np.testing.assert_equal(toy.parameters(result), toy.parameters(plain(method)))
    assert result.weights == plain(method).weights
    assert result.summary["verdict"] == plain(method).summary["verdict"]
    np.testing.assert_equal(
        result.predictions.probabilities, plain(method).predictions.probabilities
    )


def test_the_order_of_sources_does_not_matter(method):
    found = toy.adapt(toy.sources()[::-1], toy.target(), method).predictions
    np.testing.assert_array_equal(found.probabilities, plain(method).predictions.probabilities)


def test_one_source_with_a_constant_column(method):
    source, target = (
        toy.changed(d, x=np.c_[d.x[:, :5], np.full(90, 7.0)])
        for d in (*toy.sources(1), toy.target())
    )
    assert toy.adapt([source], target, method).summary["accuracy"] > 0.9


def test_a_saved_model_predicts_alike_even_on_one_row(method, tmp_path):
    plain(method).model.save(tmp_path / "model.msda")
    model, expected = msda_jax.load_model(tmp_path / "model.msda"), plain(method).predictions
    np.testing.assert_array_equal(model.predict(toy.target()).probabilities, expected.probabilities)
    one = model.predict(toy.target().x[5]).probabilities
    np.testing.assert_allclose(one, expected.probabilities[5:6], atol=1e-6)


def test_a_second_run_reuses_every_phase(method, tmp_path):
    first, second = (toy.adapt(toy.sources(2), toy.target(), method, out=tmp_path) for _ in "ab")
    assert first.summary["phases"]["computed"] > 0
    assert second.summary["phases"]["computed"] == 0
    np.testing.assert_array_equal(first.predictions.probabilities, second.predictions.probabilities)
    assert "site1" in (tmp_path / "report.html").read_text()


def test_the_public_check_passes(method):
    assert msda_jax.check_method(method) is None
