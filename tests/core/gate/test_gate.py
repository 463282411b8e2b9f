"""No row, and no rare value, can be read from anything that is stored or sent."""

import dataclasses
import re
import warnings

import numpy as np
import onnx
import pandas as pd
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper
from sklearn.metrics import roc_auc_score

import membership
import msda_jax
from msda_jax.core.release import Release
from msda_jax.methods.auto.learners import Effort, KernelFitter, Labelled, fit_forest
from msda_jax.model.correction import Correction
from msda_jax.model.ensemble import networks_in
from msda_jax.outputs import private_bundle
from msda_jax.storage import trees
from tests import fixtures
from tests.fixtures import toy


def site(seed=0, rows=151, rare=False, shift=0.0):
    rng, ill = np.random.default_rng(seed), np.arange(rows) % 2
    frame = pd.DataFrame(
        rng.normal(size=(rows, 6)) + 1.2 * ill[:, None] + shift, columns=list("uvwxyz")
    ).round(3)
    frame["income"], frame["blood"] = (
        rng.lognormal(10, 1, rows).round(),
        rng.choice(list("AAAB"), rows),
    )
    frame["transplant"], frame["dose"], frame["label"] = "no", 0.0, np.where(ill, "ill", "well")
    frame.loc[7, "blood"] = "A"
    if rare:
        frame.loc[7, ["transplant", "dose"]] = ["yes", 37.25]
    return frame


def exported(frame, folder, **options):
    frame.to_csv(folder / "site.csv", index=False)
    with warnings.catch_warnings(action="ignore"):
        msda_jax.export(folder / "site.csv", folder / "site.msda", config="quick", **options)
    return (folder / "site.msda").read_bytes()


def largest_income_times(factor):
    return lambda f: f.assign(income=f.income.where(f.income < f.income.max(), factor * f.income))


@pytest.mark.parametrize(
    "change",
    [
        lambda f: site(rare=True),
        largest_income_times(10),
        largest_income_times(1e5),
        lambda f: f.assign(blood=f.blood.where(f.index != 7, "Bombay")),
        lambda f: f.assign(dose=f.dose.where(f.index > 3, f.index + 1)),
    ],
)
@pytest.mark.parametrize("moments", [False, True])
def test_a_rare_value_leaves_no_trace_in_a_bundle(change, moments, tmp_path):
    assert exported(change(site()), tmp_path, moments=moments) == exported(
        site(), tmp_path, moments=moments
    )


def test_nor_does_the_largest_label(tmp_path):
    line = site().assign(label=lambda f: f.u * 3 + f.v)
    grown = line.assign(label=line.label.where(line.label < line.label.max(), 1e3))
    assert exported(grown, tmp_path) == exported(line, tmp_path)


@pytest.mark.parametrize("method", ["smuda", "source-only"])
@pytest.mark.parametrize(("least", "readable"), [(5, False), (1, True)])
def test_batch_statistics_give_no_row_back(method, least, readable):
    def domain(name, seed):
        frame = site(seed)
        rare = 37.25 * (frame.index == 7) if least > 1 or seed < 2 else 0
        return msda_jax.Domain(name, np.c_[frame[list("uvw")], rare], frame.label)

    source, target = domain("a", 0), domain("t", 1)
    config = toy.config(gmm__min_rows=least)
    (member,) = toy.adapt([source], target, method, config=config).model.ensemble.members
    patient = member.scaler((target if method == "smuda" else source).x)[7]
    assert np.allclose(membership.read_back(member, 3, 151)[:3], patient[:3], atol=0.02) == readable


def test_a_row_that_a_sum_of_columns_sets_apart_is_replaced():
    x = np.random.default_rng(0).normal(size=(151, 5))
    x = np.c_[x, np.eye(3)[np.arange(151) % 3]]
    x[7, 5:] = 0  # Its category has no name.
    np.testing.assert_allclose(Release().rows(x)[7, :5], np.delete(x, 7, 0).mean(0)[:5], atol=0.05)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run with 20 labels, a category that one row has and an outlier."""
    folder = tmp_path_factory.mktemp("private")
    frames = {name: site(i, 130 + 9 * i, shift=i) for i, name in enumerate("abc")}
    frames["t"] = target = site(9, 120, rare=True, shift=3).assign(
        key=[f"id{i}x" for i in range(120)]
    )
    target.loc[3, "blood"], target.loc[5, "u"], target.loc[60, "label"] = (
        "Bombay",
        987654.0,
        "zombie",
    )
    for name, frame in frames.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    result = msda_jax.adapt(
        [folder / f"{name}.csv" for name in "abc"],
        folder / "t.csv",
        config=toy.config(auto__temperature=1, auto__methods="smuda decision"),
        options=msda_jax.ReadOptions(id_column="key"),
        target_labels={i + 1: target.label[i] for i in range(20)},
        out=folder / "run",
    )
    return folder / "run", frames, result


def test_no_array_has_an_entry_for_each_row(run, msda, tmp_path):
    folder, frames, result = run
    assert any(isinstance(part, Correction) for part in result.model.parts)
    assert msda("convert", folder, "--out", tmp_path / "m.onnx")[0] == 0
    arrays = list(safetensors.numpy.load_file(folder / "model.msda").values())
    arrays += map(numpy_helper.to_array, onnx.load(tmp_path / "m.onnx").graph.initializer)
    counts = {20, *map(len, frames.values()), sum(len(frames[name]) for name in "abc")}
    assert not [a.shape for a in arrays if a.ndim > 1 and len(a) in counts]
    again = msda_jax.load_model(folder).predict(folder.parent / "t.csv")
    np.testing.assert_array_equal(again.probabilities, result.predictions.probabilities)


def test_no_stored_quantile_is_a_cell(run):
    folder, frames, result = run
    scalers = [leaf.scaler for leaf in networks_in(result.model.predictor)]
    centres = np.array([part.centre for part in (result.model.reading.imputer, *scalers)])
    shift = {c["name"]: c for c in toy.results(folder)["shift"]["columns"]}
    for j, name in enumerate([*"uvwxyz", "income"]):
        cells = pd.concat(frames.values())[name].to_numpy()
        each = [shift[name]["target"], *shift[name]["sources"].values()]
        stored = [*centres[:, j], *(own[k] for own in each for k in ("low", "median", "high"))]
        assert abs(cells[:, None] - stored).min() > 1e-7
        assert shift[name]["target"]["median"] == pytest.approx(
            frames["t"][name].median(), rel=0.05
        )


def test_rare_values_are_counted_in_files_and_named_in_the_terminal(run):
    folder, _, result = run
    for name in ("results.json", "report.html", "model.msda"):
        stored = (folder / name).read_bytes()
        assert not re.findall(rb"Bombay|987654|37\.25\b|zombie|id\d+x", stored)
    (blood,) = [c for c in toy.results(folder)["shift"]["columns"] if c["name"] == "blood"]
    assert blood["rare_new_categories"] == 1
    assert "row 7, column 'u': 987654" in " ".join(n.in_full for n in result.notices)


def test_every_leaf_and_landmark_rests_on_several_rows():
    z = np.random.default_rng(0).normal(size=(103, 4)).astype("f")
    part = Labelled(z, (z[:, 0] > 0) * 1, np.ones(103))
    forest = fit_forest([part], 2, Effort(999, 999, 1), 0, Release())
    numbered = dataclasses.replace(forest, values=np.arange(len(forest.values))[:, None])
    assert np.unique(numbered(z), return_counts=True)[1].min() >= 5
    assert len(KernelFitter([part], 2, Release()).landmarks) == 103 // 5


@pytest.mark.parametrize("method", ["auto", "smuda", "decision"])
def test_a_target_of_three_rows_is_in_no_array(method):
    def arrays(rows):
        result = toy.adapt(toy.sources(), toy.target().subset(np.array(rows)), method)
        assert "too_few_rows" in result.summary["warning_kinds"]
        found = trees.split(vars(result.model)).arrays.values()
        return [a for a in found if 6 in a.shape]

    np.testing.assert_equal(arrays([0, 1, 2]), arrays([3, 4, 5]))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(21, 200), st.integers(1, 4))
def test_the_gate_hides_any_few_extremes_and_keeps_its_groups_apart(seed, rows, few):
    rng = np.random.default_rng(seed)
    x = np.c_[rng.normal(size=rows), rng.poisson(2, rows), rng.lognormal(size=rows)]
    grown = x.copy()
    grown[np.argsort(x[:, 0])[-few:], 0] *= 10
    np.testing.assert_array_equal(Release().censored(grown), Release().censored(x))
    groups = Release().groups(x, 30)
    assert min(map(len, groups)) >= 5
    assert sorted(np.concatenate(groups)) == list(range(rows))


def membership_auc(domain, folder, config):
    half = np.random.default_rng(0).permutation(len(domain.x)) % 2 == 0
    msda_jax.export(
        domain.subset(np.flatnonzero(half)), folder / "s.msda", config=config, small="keep"
    )
    found = toy.adapt([folder / "s.msda"], domain, "source-only").predictions
    return roc_auc_score(half, found.probabilities[domain.y[:, None] == np.array(found.classes)])


def test_wide_rows_are_not_learnt_by_heart(tmp_path):
    rng, y = np.random.default_rng(0), np.arange(300) % 3
    wide = msda_jax.Domain(
        "a", rng.normal(size=(300, 200)) + 0.15 * rng.normal(size=(3, 200))[y], y
    )
    assert membership_auc(wide, tmp_path, None) < 0.65


@pytest.mark.parametrize(
    "name", ["office-caltech10-surf", "office31-resnet50", "suite/sentiment_sentences"]
)
def test_membership_on_real_data(name, real_data, tmp_path, monkeypatch):
    domain = msda_jax.read_domain(next((real_data / name).glob("amazon*")))
    assert membership_auc(domain, tmp_path, None) <= 0.65

    rng = np.random.default_rng(0)  # The real noise cannot be seeded, and a test must repeat.
    monkeypatch.setattr(private_bundle, "noisy", lambda exact, scale: rng.normal(exact, scale))
    draws = pd.DataFrame([membership.private_rows(domain)[0] for _ in range(3)])
    assert draws["adapted model"].mean() <= 0.56


def test_inspect_says_what_an_older_file_holds(msda, run):
    old = fixtures.RELEASED / "v2"
    assert "holds 30 target rows" in msda("inspect", old / "auto/model.msda")[1]
    assert "holds 30 target rows" in msda("inspect", old / "auto")[1]
    assert "Export it again" in msda("inspect", old / "mixed_a.msda")[1]
    assert "earlier release" not in msda("inspect", run[0])[1]
