"""Classes that no source has, and classes that the target lacks."""

import functools
import warnings

import numpy as np
import onnxruntime
import pytest

import msda_jax
from msda_jax import Domain
from msda_jax.evaluate.unknown.scenes import otsu_cut
from tests.fixtures import toy
from tests.fixtures.cases import is_honest

PLAIN = {"auto.methods": ()}
NAMES = np.array(["ant", "bee", "cat", "dog", "elk", "fox"])


def blobs(name, seed, classes, rows=300, width=10, apart=4.0):
    """Class c lies `apart` along axis c, in units of the noise."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.resize(classes, rows))
    x = apart * np.eye(width)[y] + rng.normal(size=(rows, width)) + 0.2 * rng.normal(size=width)
    return Domain(name, x.astype("f"), NAMES[y])


def sources(classes=(0, 1, 2)):
    return [blobs(f"site{i}", i, classes) for i in range(3)]


def adapt(known, target, **options):
    return msda_jax.adapt(sources(known), target, **{"config": PLAIN} | options)


@functools.cache
def with_two_new():
    target = blobs("t", 9, range(5), rows=500)
    return target, adapt((0, 1, 2), target, unknown="other")


@pytest.mark.parametrize("width", [4, 10, 40])
@pytest.mark.parametrize("known", [2, 3])
def test_a_far_class_is_marked_and_counted_as_wrong(known, width):
    """A third of the target lies 5 standard deviations from the nearest class."""
    given = [blobs(f"s{i}", i, range(known), width=width, apart=2.5) for i in range(3)]
    target = blobs("t", 9, range(known), width=width, apart=2.5)
    new = np.arange(300) % 3 == 0
    x = target.x + 5 * new[:, None] * np.eye(width)[-1]
    result = msda_jax.adapt(given, Domain("t", x, np.where(new, "new", target.y)), config=PLAIN)

    assert np.mean((result.predictions.novelty > 0.5) == new) > 0.96
    assert result.summary["unknown_share"] == pytest.approx(1 / 3, abs=0.03)
    assert result.summary["estimate"]["value"] < 2 / 3
    assert is_honest(result.summary, slack=0.01)
    assert "uncovered" in result.summary["warning_kinds"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("held", [(0, 1, 2), (0, 0, 0, 0, 0, 1, 2), (0, 1)])
def test_no_other_mix_of_known_classes_is_marked(held, seed):
    target = blobs("t", 20 + seed, held)
    summary = adapt((0, 1, 2), toy.changed(target, x=target.x + seed)).summary
    assert summary["unknown_share"] < 0.01


def test_a_known_class_that_has_moved_far_is_not_marked():
    target = blobs("t", 9, range(6), rows=360, apart=8)
    x = target.x + (target.y == "fox")[:, None] * (7 * np.eye(10)[-1] - 12 * np.eye(10)[5])
    given = [blobs(f"s{i}", i, range(6), apart=8) for i in range(3)]
    assert msda_jax.adapt(given, x, config=PLAIN).summary["unknown_share"] < 0.01


def test_a_class_between_the_known_is_found_by_what_no_source_row_claims():
    target = blobs("t", 9, range(3), rows=400, apart=8)
    between = np.arange(400) < 100
    x = target.x.copy()
    x[between] = x.mean(axis=0) + np.random.default_rng(0).normal(size=(100, 10)) / 2
    # Each source has a wide part too, so distance alone tells nothing.
    wide = 1 + 2 * (np.arange(300) % 4 == 0)[:, None] * (np.arange(10) > 2)
    given = [blobs(f"s{i}", i, range(3), apart=8) for i in range(3)]
    given = [toy.changed(source, x=source.x * wide) for source in given]
    novelty = msda_jax.adapt(given, x, config=PLAIN).predictions.novelty
    assert np.mean((novelty > 0.5) == between) > 0.95


def test_unknown_rows_do_not_reach_the_method():
    target = with_two_new()[0]
    seen = []

    def run(problems, workspace):
        seen.append(problems[0].target.places)
        return msda_jax.get_method("auto")(problems, workspace)

    for presence in ("estimated", "none"):
        config = PLAIN | {"unknown.presence": presence}
        adapt((0, 1, 2), target, method=msda_jax.Method("spy", run), config=config)

    assert np.isin(target.y[seen[0]], NAMES[:3]).mean() > 0.98
    assert len(seen[0]) > 280
    assert len(seen[1]) == 500


def test_the_answer_for_unknown_rows_is_scored_and_written(tmp_path):
    target, result = with_two_new()
    predictions = result.predictions
    new = np.isin(target.y, NAMES[3:])
    right = (predictions.labels == target.y)[~new].mean()
    found = (predictions.labels == "other")[new].mean()
    predictions.save(tmp_path / "p.csv")
    first = toy.table(tmp_path / "p.csv")[int(np.argmax(predictions.labels == "other"))]

    assert min(right, found) > 0.94
    assert result.summary["scores"]["h_score"] == pytest.approx(2 / (1 / right + 1 / found))
    assert result.summary["accuracy"] == pytest.approx(0.6 * right + 0.4 * found)
    assert is_honest(result.summary)
    assert first["prediction"] == "other"
    assert "other" in first["set"].split("|")
    assert float(first["confidence"]) == pytest.approx(float(first["novelty"]), abs=1e-5)


@pytest.mark.filterwarnings("ignore:These rows have drifted")
def test_the_stored_model_and_its_onnx_file_mark_later_rows(msda, tmp_path):
    with_two_new()[1].model.save(tmp_path / "m.msda")
    later = blobs("later", 9, range(5), rows=200)
    never_seen = later.x[:20] + 12 * np.eye(10, dtype="f")[-1]
    x = np.vstack([later.x, never_seen])
    model = msda_jax.load_model(tmp_path / "m.msda")
    predictions = model.predict(x)
    assert msda("convert", tmp_path / "m.msda", "--out", tmp_path / "m.onnx")[0] == 0
    (novelty,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["novelty"], {"x": x})

    assert np.mean((predictions.labels[:200] == "other") == np.isin(later.y, NAMES[3:])) > 0.95
    assert np.mean(predictions.labels[200:] == "other") >= 0.8
    assert model.predict(x[0]).novelty[0] == pytest.approx(predictions.novelty[0], abs=1e-5)
    np.testing.assert_allclose(novelty[:, 0], predictions.novelty, atol=1e-4)


def test_suggest_offers_each_unknown_cluster_and_its_label_becomes_a_class(msda, tmp_path):
    target = blobs("t", 9, range(5), rows=500, apart=5)
    adapt((0, 1, 2), target, out=tmp_path / "run")
    msda("suggest", tmp_path / "run", "--count", 2, "--out", tmp_path / "sheet.csv")
    rows = {target.y[n - 1]: n for n in (int(r["row"]) for r in toy.table(tmp_path / "sheet.csv"))}
    assert sorted(rows) == ["dog", "elk"]

    result = adapt((0, 1, 2), target, target_labels={rows["dog"]: "dog"}, out=tmp_path / "run")
    predictions = result.predictions
    assert result.model.classes == ("ant", "bee", "cat", "dog")
    assert np.mean((predictions.labels == target.y)[target.y != "elk"]) > 0.95
    assert np.mean((predictions.novelty > 0.5) == (target.y == "elk")) > 0.95
    assert target.y[result.summary["suggested_rows"][0] - 1] == "elk"

    msda("convert", tmp_path / "run", "--out", tmp_path / "m.onnx")
    (p,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": target.x})
    np.testing.assert_allclose(p, predictions.probabilities, atol=1e-4)


def test_a_known_label_clears_its_cluster():
    target = blobs("t", 9, range(4), rows=400, apart=5)
    row = int(np.argmax(target.y == "dog")) + 1
    assert adapt((0, 1, 2), target).summary["unknown_share"] > 0.2
    assert adapt((0, 1, 2), target, target_labels={row: "cat"}).summary["unknown_share"] < 0.02


@pytest.mark.parametrize("label", ["cta", "cats", "be"])
def test_a_slip_is_no_new_class(label):
    with pytest.raises(msda_jax.InputError, match="is close to"):
        adapt((0, 1, 2), blobs("t", 9, range(3)), target_labels={1: label})


def test_bundles_with_moments_find_a_far_class_too(tmp_path):
    paths = [tmp_path / f"{source.name}.msda" for source in sources()]
    for source, path in zip(sources(), paths, strict=True):
        msda_jax.export(source, path, moments=True)
    target = blobs("t", 9, range(3))
    new = np.arange(300) % 3 == 0
    x = target.x + 8 * new[:, None] * np.eye(10)[-1]

    def novelty(rows):
        return msda_jax.adapt(paths, rows, method="source-only").predictions.novelty

    assert np.mean((novelty(x) > 0.5) == new) > 0.9
    assert np.mean(novelty(target.x) > 0.5) < 0.01


def test_otsus_cut_leaves_the_least_variance():
    values = np.random.default_rng(0).exponential(size=60)

    def within(cut):
        return sum(len(part) * part.var() for part in (values[values <= cut], values[values > cut]))

    assert within(otsu_cut(values)) == pytest.approx(min(map(within, np.sort(values)[:-1])))


@pytest.mark.parametrize("kind", ["rows", "bundles", "moments", "private"])
def test_only_the_named_classes_are_predicted(kind, tmp_path):
    given = [blobs(f"s{i}", i, range(4), rows=600, apart=1.5) for i in range(3)]
    target = blobs("t", 9, (0, 1), rows=600, apart=1.5)
    named = [toy.changed(d, features=list("abcdefghij")) for d in (*given, target)]
    *given, target = named
    if kind != "rows":
        how = {"moments": kind == "moments", "config": "quick"}
        if kind == "private":
            msda_jax.schema(toy.write(tmp_path, target), NAMES[:4], tmp_path / "schema.json")
            how = {"epsilon": 8, "schema": tmp_path / "schema.json"}
        for source in given:
            msda_jax.export(toy.write(tmp_path, source), tmp_path / f"{source.name}.msda", **how)
        given = sorted(tmp_path.glob("*.msda"))
    whole, result = (
        msda_jax.adapt(given, target, config=PLAIN, classes=classes)
        for classes in (None, ["ANT", "bee"])
    )

    assert result.model.classes == ("ant", "bee")
    assert result.summary["accuracy"] > max(whole.summary["accuracy"], 0.8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["ant", "emu"]}, "No source has the class 'emu'"),
        ({"classes": ["ant", "Ant"]}, "two classes or more"),
        ({"unknown": "Cat"}, "a name that no class has"),
        ({"unknown": " "}, "a name that no class has"),
    ],
)
def test_bad_names_are_refused(options, message):
    with pytest.raises(msda_jax.InputError, match=message):
        adapt((0, 1, 2), blobs("t", 9, range(3)), **options)


@pytest.mark.parametrize("options", [{"classes": [1, 2]}, {"unknown": "other"}])
def test_a_quantity_has_no_classes_to_name(options):
    given = [toy.amounts(name, seed) for seed, name in enumerate("ab")]
    with pytest.raises(msda_jax.InputError, match="needs"):
        msda_jax.adapt(given, toy.amounts("t", 9), **options)


def test_the_flags(msda, tmp_path):
    flags = [*toy.flags(tmp_path), "--out", tmp_path / "run", "--classes", "cat", "dog"]
    status, summary, _ = msda("adapt", *flags, "--unknown", "=what")
    answers = [row["prediction"] for row in toy.table(tmp_path / "run/predictions.csv")]

    assert status == 0
    assert "Of no known class: 33.3%" in summary
    assert answers == [name.replace("owl", "'=what") for name in toy.target().y]


def test_the_usual_open_split_of_office31(real_data):
    def part(name, target=False):
        domain = msda_jax.read_domain(real_data / f"office31-resnet50/{name}.npz")
        place = np.unique(domain.y, return_inverse=True)[1]
        return domain.subset(np.flatnonzero((place < 10) | (target & (place >= 20))))

    with warnings.catch_warnings(action="ignore"):
        result = msda_jax.adapt([part("amazon"), part("dslr")], part("webcam", True), config=PLAIN)
    assert result.summary["scores"]["h_score"] > 0.93
