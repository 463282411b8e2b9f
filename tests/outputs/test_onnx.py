import numpy as np
import onnxruntime
import pytest

import msda_jax
from tests import fixtures
from tests.fixtures import toy
from tests.fixtures.cases import line, run, three, ward


@pytest.fixture
def converted(msda, tmp_path):
    def convert(model):
        model.save(tmp_path / "model.msda")
        status, _, errors = msda(
            "convert", tmp_path / "model.msda", "--to", "onnx", "--out", tmp_path / "m.onnx"
        )
        assert status == 0, errors
        return onnxruntime.InferenceSession(tmp_path / "m.onnx")

    return convert


def assert_alike(session, model, x):
    found, x = model.predict(x.astype("f")), x.astype("f")
    expected = found.probabilities if model.classes else found.labels[:, None]
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, atol=1e-4, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:These rows have drifted")
@pytest.mark.parametrize("method", ["auto", "smuda", "cmda-ot"])
def test_every_part_of_a_classifier(method, converted):
    sources = [*toy.sources(shift=3, spread=1.5), toy.domain("few", 7, classes=("owl", "cat"))]
    target = toy.target(shift=3, spread=1.5)
    config = toy.config(auto__temperature=1)  # So that every candidate has a share.
    model = toy.adapt(
        sources, target, method, config=config, target_labels={1: "dog", 5: "owl"}
    ).model
    x = toy.domain("new", 50, shift=3, spread=2).x
    x[::7, 2], x[3, 0] = np.nan, 1e4
    assert_alike(converted(model), model, x)


def test_a_regressor(converted):
    sources, target = [toy.amounts(n, s) for s, n in enumerate("abc")], toy.amounts("t", 9)
    config = toy.config(auto__temperature=10)
    model = toy.adapt(sources, target, "auto", config=config, target_labels={1: 510.5}).model
    assert_alike(converted(model), model, target.x)


@pytest.mark.parametrize("name", ["auto", "decision", "estimator.msda"])
def test_a_version_1_model_with_its_smoother(name, converted):
    released = fixtures.RELEASED / "v1"
    model = msda_jax.load_model(released / name)
    assert_alike(converted(model), model, msda_jax.read_domain(released / "data/target.csv").x)


def test_a_mixed_table_takes_one_input_a_column(converted):
    a, b, target = (toy.clinic(n, s).drop(columns="site") for s, n in enumerate("abt"))
    model = toy.adapt([a, b], target, "auto").model
    target.loc[:3, "pain"] = ["SHARP", "new", "", "dull "]
    session = converted(model)
    cells = target.assign(smoker=target.smoker == "yes")
    feed = {
        own.name: cells[[own.name]].to_numpy(object if "string" in own.type else "f")
        for own in session.get_inputs()
    }
    assert list(feed) == ["age", "pulse", "smoker", "pain"]
    np.testing.assert_allclose(
        session.run(None, feed)[0], model.predict(target).probabilities, atol=1e-4
    )


def test_time_stamps_and_odd_spellings_read_as_in_predict(converted):
    def table(seed):
        frame, sex = ward(seed, gap=2), np.resize(["male", "female", "not  said"], 200)
        return frame.assign(
            u=1_700_000_000 + 10 * frame.u, sex=np.where(frame.label == "ill", "male", sex)
        )

    model, rows = run(three(table), table(9)).model, table(9)
    rows.loc[:5, "sex"] = ["mAle ", " FEMALE.", "Not said", "males", "NA", "?"]
    session, kinds = converted(model), {"string": object, "float": "f", "double": "d"}

    feed = {i.name: rows[[i.name]].to_numpy(kinds[i.type[7:-1]]) for i in session.get_inputs()}

    np.testing.assert_allclose(
        session.run(None, feed)[0], model.predict(rows).probabilities, atol=1e-4
    )


@pytest.mark.parametrize(
    ("classes", "asked"),
    [
        (2, {}),
        (2, {"prevalence": 0.2, "positive": "ill"}),
        (3, {}),
        (3, {"positive": "ill", "recall": 0.9}),
    ],
)
def test_the_file_carries_the_whole_decision(classes, asked, msda, tmp_path):
    def site(seed):
        frame = ward(seed, 600, gap=1.5, ill=np.arange(12) == 0)
        return frame.assign(label=frame.label.mask((frame.v > 1) & (classes > 2), "other"))

    config = {"auto.methods": (), "auto.metric": "balanced-accuracy"}
    found = run(three(site), site(9), config=config, out=tmp_path / "run", **asked).predictions
    assert msda("convert", tmp_path / "run", "--sets", "--out", tmp_path / "m.onnx")[0] == 0
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    values = session.run(None, {"x": site(9)[list("uvw")].to_numpy("f")})
    outputs = {own.name: value for own, value in zip(session.get_outputs(), values, strict=True)}

    assert np.mean(found.labels != np.array(found.classes)[found.probabilities.argmax(1)]) > 0.1
    if classes == 2:
        np.testing.assert_array_equal(outputs["flagged"][:, 0], found.labels == "ill")
    else:
        np.testing.assert_array_equal(outputs["prediction"][:, 0], found.labels)
    np.testing.assert_array_equal(outputs["set"], found.sets)


def test_the_file_carries_the_interval(msda, tmp_path):
    found = run(three(line), line(9), out=tmp_path / "run").predictions
    assert msda("convert", tmp_path / "run", "--sets", "--out", tmp_path / "m.onnx")[0] == 0
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")

    (bounds,) = session.run(["interval"], {"x": line(9)[list("uvw")].to_numpy("f")})

    np.testing.assert_allclose(bounds, found.intervals, atol=1e-3)
