"""From a risk to a decision: thresholds, groups, weights, reasons and subgroups."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import msda_jax
from msda_jax import InputError
from msda_jax.core.arrays import split_groups
from msda_jax.evaluate.contributions import contributions
from msda_jax.model.learners import Linear
from msda_jax.model.parts import Pipeline
from tests.fixtures import toy
from tests.fixtures.cases import line, run, three, ward


def unit(seed, rows=1200, share=0.15):
    rng = np.random.default_rng(seed + 99)
    return ward(seed, rows, 1.3, ill=rng.random(rows) < share).assign(
        sex=rng.choice(["F", "M"], rows)
    )


TARGET = unit(9, 3000)
ILL = (TARGET.label == "ill").to_numpy()


@pytest.fixture(scope="module")
def flagging(tmp_path_factory):
    out = tmp_path_factory.mktemp("flagging")
    return run(three(unit), TARGET, recall=0.8, subgroup="sex", out=out), out


def test_a_recall_is_met_without_labels_and_moves_no_probability(flagging):
    (result, out), plain = flagging, run(three(unit), TARGET.drop(columns="label"))
    expected = result.summary["estimates"]["recall"]

    assert np.mean(result.predictions.labels[ILL] == "ill") == pytest.approx(0.8, abs=0.05)
    assert expected["low"] < 0.8 < expected["high"]
    np.testing.assert_array_equal(result.predictions.probabilities, plain.predictions.probabilities)
    assert (plain.model.predict(TARGET, recall=0.8).labels == result.predictions.labels).all()
    page = (out / "report.html").read_text()
    assert "it flags about" in page
    assert "Flagging more rows" in page


def test_a_cost_sets_bayes_threshold(flagging):
    found = msda_jax.load_model(flagging[1]).predict(TARGET, cost=9)

    np.testing.assert_array_equal(found.labels == "ill", found.probabilities[:, 0] >= 0.1)


def test_a_known_prevalence_mends_the_probabilities_and_onnx_has_both(msda, tmp_path):
    rare = unit(9, 3000, 0.03)
    plain, known = (
        run(three(unit, share=0.3), rare, cost=10, out=tmp_path, prevalence=p) for p in (None, 0.03)
    )

    before, after = (r.predictions.probabilities[:, 0] for r in (plain, known))
    assert after.mean() == pytest.approx(0.03, abs=0.002)
    assert (
        np.mean((after - (rare.label == "ill")) ** 2)
        < 0.03 * 0.97
        < np.mean((before - (rare.label == "ill")) ** 2)
    )
    np.testing.assert_allclose(
        plain.model.predict(rare, prevalence=0.03).probabilities[:, 0], after, atol=1e-6
    )
    msda("convert", tmp_path, "--out", tmp_path / "m.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "m.onnx")
    p, flagged = session.run(
        None, {n: rare[[n]].to_numpy(object if n == "sex" else "f") for n in [*"uvw", "sex"]}
    )
    assert np.median(abs(p[:, 0] - after)) < 1e-5
    assert np.mean(flagged[:, 0] == (known.predictions.labels == "ill")) > 0.998


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"recall": 80}, "between 0 and 1"),
        ({"recall": 0.8, "cost": 3}, "not both"),
        ({"recall": 0.8}, "--positive"),
        ({"positive": "fox"}, "No source has the class 'fox'"),
        ({"subgroup": "a"}, "over 30 values"),
        ({"subgroup": "z"}, "no column 'z'"),
        ({"group_column": "z"}, "no column 'z'"),
    ],
)
def test_a_wish_that_cannot_be_met_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        msda_jax.adapt(toy.sources(), toy.target(), **given)


def patients(seed, repeats=1):
    frame = ward(seed, 150).assign(patient=1000 * seed + np.arange(150))
    return frame.loc[frame.index.repeat(repeats)]


def test_repeated_rows_of_a_patient_count_once(msda, tmp_path):
    once, tenfold = (
        run(
            three(patients, repeats=n),
            patients(9, n),
            group_column="patient",
            out=tmp_path / str(n),
        )
        for n in (1, 10)
    )

    for name in ("accuracy", "auc"):
        widths = [
            r.summary["estimates"][name]["high"] - r.summary["estimates"][name]["low"]
            for r in (once, tenfold)
        ]
        assert widths[1] == pytest.approx(widths[0], rel=0.2)
    msda("suggest", tmp_path / "10", "--count", 120, "--out", tmp_path / "sheet.csv")
    assert pd.read_csv(tmp_path / "sheet.csv").patient.nunique() == 120
    assert list(pd.read_csv(tmp_path / "10/predictions.csv").patient) == list(
        patients(9, 10).patient
    )


def test_the_gate_counts_patients(tmp_path):
    frame = patients(0, 10).assign(ward=lambda f: np.where(f.patient < 2, "isolation", "general"))
    frame.to_csv(path := tmp_path / "site.csv", index=False)

    msda_jax.export(
        path,
        tmp_path / "a.msda",
        config="quick",
        options=msda_jax.ReadOptions(group_column="patient"),
    )

    from msda_jax.storage.bundle import load_bundle

    assert load_bundle(tmp_path / "a.msda").schema.kinds[-1].levels == ("general",)


def test_no_group_lies_on_both_sides_of_a_split():
    groups = np.random.default_rng(0).integers(40, size=300)

    first, second = split_groups(np.array([1]), groups, 0.25)

    assert (len(set(groups[first])), len(set(groups[second])), len(first) + len(second)) == (
        10,
        30,
        300,
    )


@pytest.mark.parametrize("name", ["patient", "stay"])
def test_a_repeating_id_is_no_feature_and_the_flag_is_named(name):
    *sources, target = (patients(seed, 6).rename(columns={"patient": name}) for seed in range(3))

    summary = run(sources, target).summary

    assert summary["columns"]["kinds"] == {name: "unused"}
    assert "--group-column" in " ".join(summary["warnings"])


def test_a_weight_of_two_is_a_repeated_row():
    weighted = [
        frame.assign(count=1 + (frame.label == "ill") * (frame.v > 0)) for frame in three(ward)
    ]
    repeated = [f.loc[f.index.repeat(f["count"])].drop(columns="count") for f in weighted]
    fits = []
    for sources, given in (
        (weighted, {"weight_column": "count"}),
        (repeated, {}),
        (three(ward), {}),
    ):
        method = msda_jax.get_method("auto")
        only = dataclasses.replace(
            method,
            run=lambda *own, m=method: [
                dataclasses.replace(o, model=o.alternatives["plain linear"], rehearsal=None)
                for o in m.run(*own)
            ],
        )
        fits.append(run(sources, ward(9), method=only, **given).predictions.probabilities)

    np.testing.assert_allclose(fits[0], fits[1], atol=1e-4)
    assert abs(fits[0] - fits[2]).max() > 0.05


def test_weights_reach_the_scores_and_the_estimators():
    weights = np.random.default_rng(0).uniform(0, 3, 200)
    result = run(three(ward), ward(9).assign(n=weights), weight_column="n")
    ill, p = ward(9).label == "ill", result.predictions.probabilities[:, 0]

    assert result.summary["scores"]["auc"] == pytest.approx(
        roc_auc_score(ill, p, sample_weight=weights)
    )
    assert result.summary["accuracy"] == pytest.approx(
        np.average((p > 0.5) == ill, weights=weights)
    )
    frame, own = pd.concat([*three(ward), ward(9)]), msda_jax.MSDAClassifier("source-only", "quick")
    own.fit(
        frame[list("uvw")],
        frame.label,
        np.repeat([0, 1, 2, -1], 200),
        sample_weight=1 + 19 * (frame.label == "ill"),
    )
    assert np.mean(own.predict(frame[list("uvw")]) == "ill") > 0.9
    with pytest.raises(InputError, match="row 2: a weight must be"):
        run(three(ward), ward(9).assign(n=[1, -1] * 100), weight_column="n")


def test_a_linear_models_contributions_match_the_closed_form():
    kernel, x = np.array([[3.0], [-2], [0.5]]), line(9)[list("uvw")]
    model = dataclasses.replace(
        run(three(line), line(9)).model, predictor=Pipeline("", (), (Linear(kernel, np.ones(1)),))
    )

    np.testing.assert_allclose(
        model.explain(x).contributions, (x - model.baseline) * kernel[:, 0], atol=1e-5
    )
    np.testing.assert_allclose(model.baseline, x.mean(), atol=0.02)


def test_a_product_is_shared_evenly_between_its_columns():
    found = contributions(
        lambda z, _: z[:, 0] * z[:, 2] + z[:, 1], np.array([[2.0, 5, 3]]), np.zeros(3), np.arange(3)
    )

    assert found.tolist() == [[3, 5, 3]]


def test_explain_adds_up_in_the_users_columns(flagging, msda, tmp_path):
    TARGET[:50].to_csv(tmp_path / "new.csv", index=False)

    msda("explain", flagging[1], tmp_path / "new.csv", "--out", tmp_path / "why.csv")

    found = pd.read_csv(tmp_path / "why.csv")
    np.testing.assert_allclose(
        found.base + found[[*"uvw", "sex"]].sum(axis=1),
        flagging[0].predictions.probabilities[:50, 0],
        atol=1e-5,
    )
    assert flagging[0].summary["importance"][0]["name"] == "u"


def test_a_column_that_is_relied_on_and_has_shifted_is_marked():
    ranked = run(three(ward), ward(9, offset=2)).summary["importance"]

    assert (ranked[0]["name"], ranked[0]["shifted"]) == ("u", True)
    assert not ranked[1]["shifted"]


def test_each_subgroup_has_its_rate_and_its_scores(flagging):
    result, women = flagging[0], (TARGET.sex == "F").to_numpy()
    first, _ = result.summary["subgroups"]["sex"]
    p = result.predictions.probabilities[women, 0]

    assert (first["level"], first["rows"], first["mean"]) == (
        "F",
        women.sum(),
        pytest.approx(p.mean()),
    )
    assert first["scores"]["auc"] == pytest.approx(roc_auc_score(ILL[women], p))
    assert first["estimates"]["auc"]["value"] == pytest.approx(first["scores"]["auc"], abs=0.05)
