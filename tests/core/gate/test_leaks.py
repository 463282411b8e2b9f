"""Tasks that once gave a row away under the default settings."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import msda_jax
from msda_jax.data import rasters
from msda_jax.storage.bundle import load_bundle
from tests import fixtures
from tests.fixtures.cases import line, run, three, ward

FILES = ("model.msda", "results.json", "report.html")


def stored(path):
    arrays = safetensors.numpy.load_file(path).values()
    return np.concatenate([own.ravel() for own in arrays], dtype=float)


def test_a_heavy_row_is_not_the_median(tmp_path):
    sources = [own.assign(count=1) for own in three(ward)]
    sources[0].loc[5, "count"] = 1000
    cells = sources[0].loc[5, list("uvw")].to_numpy(float)

    run(sources, ward(9), weight_column="count", out=tmp_path / "run")
    rows = pd.concat([*sources, ward(9).assign(count=1)])
    estimator = msda_jax.MSDAClassifier(overrides={"auto.methods": ()})
    ids = np.repeat([0, 1, 2, -1], 200)
    estimator.fit(rows[list("uvw")], rows.label, ids, sample_weight=rows["count"])
    estimator.save(tmp_path / "saved.msda")

    for path in (tmp_path / "run/model.msda", tmp_path / "saved.msda"):
        assert abs(stored(path)[:, None] - cells).min() > 1e-7


@pytest.mark.parametrize("ones", [4, 7])
def test_an_odd_picture_in_a_small_class_is_in_no_moment(ones, tmp_path):
    rng = np.random.default_rng(0)
    one, five, *others = rng.random((42, 16, 16)) > 0.7
    x = np.array([*[one] * ones, five, *others]) * 200 + rng.integers(50, size=(ones + 41, 16, 16))
    pictures = msda_jax.Domain("a", x.astype("B"), ["one"] * (ones + 1) + ["other"] * 40)

    msda_jax.export(pictures, tmp_path / "a.msda", moments=True, config="quick")

    moments = load_bundle(tmp_path / "a.msda").site.moments
    odd = moments.scaler(rasters.resized(pictures, rasters.PICTURE).x)[ones]
    mean = moments.means[0]
    for guess in (mean, *(mean + 2 * moments.own[0]), *(mean - 2 * moments.own[0])):
        assert np.corrcoef(guess, odd)[0, 1] < 0.2


@pytest.mark.parametrize("method", ["auto", "smuda", "cmda-ot"])
def test_a_class_of_one_row_is_named_only_in_the_terminal(method, tmp_path):
    sources = three(ward, gap=3)
    sources[0].loc[5, "label"] = "huntington"

    config = msda_jax.load_config("quick", {"auto.methods": ()})
    result = run(sources, ward(9, gap=3), method=method, config=config, out=tmp_path)

    assert result.model.classes == ("ill", "well")
    assert "huntington" in " ".join(notice.in_full for notice in result.notices)
    assert not [name for name in FILES if b"huntington" in (tmp_path / name).read_bytes()]


def test_a_class_that_is_small_in_each_source_is_kept_by_pooling():
    sources = three(ward, gap=6, ill=[1] + [0] * 66)
    target = ward(9, gap=6, ill=[1] + [0] * 19)

    assert run(sources, target).summary["scores"]["recall"] >= 0.8
    with pytest.raises(msda_jax.InputError, match="Use auto, which pools them"):
        run(sources, target, method="source-only", config="quick")
    with pytest.raises(msda_jax.InputError, match="under 5 rows of 'ill'"):
        run(sources[:1], target)


def test_each_domain_is_summarised_under_its_own_groups():
    def visits(seed, count):
        frame = ward(seed, 200 // count)
        frame = frame.assign(patient=[f"{seed}-{i}" for i in frame.index])
        return frame.loc[frame.index.repeat(count)]

    sources = three(visits, count=8)

    shift = run(sources, visits(9, 1), group_column="patient").summary["shift"]

    for column in shift["columns"]:
        shown = [
            own[key] for own in column["sources"].values() for key in ("low", "median", "high")
        ]
        cells = pd.concat(sources)[column["name"]].to_numpy()
        assert abs(cells[:, None] - shown).min() > 1e-9


def test_merged_group_cells_are_refused():
    frame = ward(0).assign(patient=[f"p{i}" if i % 8 == 0 else None for i in range(200)])
    with pytest.raises(msda_jax.InputError, match="row 2: its group is empty"):
        run([frame, frame], ward(9), group_column="patient")


def test_a_level_of_one_row_cannot_be_had_by_subtraction():
    target = ward(9, 150).assign(sex=["f"] * 75 + ["m"] * 74 + ["x"])
    sources = [own.assign(sex=np.resize(["f", "f", "m"], 200)) for own in three(ward)]

    levels = run(sources, target, subgroup="sex").summary["subgroups"]["sex"]

    assert [(own["level"], own["rows"]) for own in levels] == [("f", 75), ("m and rarer", 75)]


def test_a_level_with_one_label_shows_no_score():
    target = ward(9, 150).assign(sex=["f", "m"] * 75)
    target.loc[(target.sex == "m") & (target.index > 1), "label"] = None
    sources = [own.assign(sex=np.resize(["f", "f", "m"], 200)) for own in three(ward)]

    levels = run(sources, target, subgroup="sex").summary["subgroups"]["sex"]

    assert [own["scores"] for own in levels] == [None, None]


def test_no_cut_off_is_a_far_rows_residual():
    sources = three(line)
    sources[0].loc[5, "label"] += 40

    assert run(sources, line(9)).model.decision.cutoffs.max() < 20


def test_no_cut_off_is_a_target_rows_probability():
    result = run(three(ward), ward(9, 150))

    p, cutoffs = result.predictions.probabilities.ravel(), result.model.decision.cutoffs.ravel()
    assert np.sum(abs(p[:, None] - cutoffs).min(axis=1) < 1e-7) == 0


def test_the_report_lists_no_row(tmp_path):
    result = run(three(ward), ward(9), out=tmp_path)

    page, unsure = (tmp_path / "report.html").read_text(), result.predictions.confidence.argmin()
    assert "Runner-up" not in page
    assert not re.search(rf"<tr><td>{unsure + 1}\s*<td>", page)
    assert "prediction" not in json.loads((tmp_path / "results.json").read_text())


def test_inspect_names_the_files_of_format_3_that_may_hold_rows(msda, tmp_path):
    old = shutil.copytree(fixtures.RELEASED / "v3", tmp_path / "v3")

    assert "Adapt again" in msda("inspect", old / "auto/model.msda")[1]
    assert "Export it again" in msda("inspect", old / "moments.msda")[1]
    assert "Warning" not in msda("inspect", old / "private.msda")[1]
    warning = msda("inspect", old / "auto")[1].partition("Warning: made by")[2]
    assert all(name in warning for name in (*FILES, "ONNX"))


def test_too_few_groups_for_a_regression_are_refused_and_never_give_zeros():
    sources = [line(seed).assign(patient=np.arange(200) // 100 + 2 * seed) for seed in range(3)]

    assert run(sources, line(9), group_column="patient").summary["rmse"] < 0.5
    with pytest.raises(msda_jax.InputError, match="The sources: a model of 4 group"):
        run(sources[:2], line(9), group_column="patient")
    with pytest.raises(msda_jax.InputError, match="a: a model of 2 group"):
        run(sources, line(9), group_column="patient", method="source-only")
