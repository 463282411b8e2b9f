"""Tables with gaps and categories, from reading to prediction."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import msda_jax
from msda_jax.methods import METHODS
from msda_jax.model.filling import fit_imputer
from tests.fixtures import toy


def clinics():
    return [toy.clinic(name, seed) for seed, name in enumerate("abt")]


def run(frames, method="source-only", **options):
    whole = pd.concat(frames)
    return toy.adapt(whole, "t", method, domain_column="site", **options)


def write(folder, frames):
    for frame in frames:
        frame.drop(columns="site").to_csv(folder / f"{frame.site.iloc[0]}.csv", index=False)
    return [folder / f"{frame.site.iloc[0]}.csv" for frame in frames]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_a_mixed_table(method, msda, tmp_path):
    frames = clinics()
    frames[0].loc[:2, "label"] = None
    *sources, target = write(tmp_path, [frames[0], frames[1].drop(columns="pulse"), frames[2]])
    words = ["--source", *sources, "--target", target, "--config", "quick", "--method", method]
    status, out, errors = msda("adapt", *words, "--out", tmp_path / "run")
    assert status == 0, errors
    results, gaps = (
        toy.results(tmp_path / "run"),
        pd.concat(frames).dropna(subset="label").age.isna(),
    )
    assert results["accuracy"] > 0.95
    assert results["columns"]["filled"] == {"age": gaps.sum()}
    assert "Columns: 2 numeric; 'pain' one-hot; 'smoker' as 0 or 1; 'patient' left out" in out
    for warning in ("a: left out 3 rows", "lacks the column 'pulse'", "or empty: 'patient'"):
        assert warning in out
    assert msda("predict", tmp_path / "run", target, "--out", tmp_path / "new.csv")[0] == 0
    assert toy.table(tmp_path / "new.csv") == toy.table(tmp_path / "run/predictions.csv")


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.Table.from_pandas, pd.DataFrame.convert_dtypes]
)
def test_frames_of_any_library_equal_files(convert, tmp_path):
    whole = convert(pd.concat(clinics(), ignore_index=True).rename(columns={"label": "ill"}))
    found = toy.adapt(whole, target="t", domain_column="site", label_column="ill")
    *sources, target = write(tmp_path, clinics())
    expected = toy.adapt(sources, target).predictions.probabilities
    np.testing.assert_array_equal(found.predictions.probabilities, expected)
    np.testing.assert_array_equal(found.model.predict(whole).probabilities[240:], expected)


def test_each_site_may_spell_values_its_own_way(tmp_path):
    first, second, target = clinics()
    first["pain"], first["smoker"] = (
        first.pain.str.title(),
        first.smoker.map({"yes": "TRUE", "no": "FALSE"}),
    )
    second["pain"], second["smoker"] = second.pain + " ", (second.smoker == "yes").astype(int)
    *sources, target = write(tmp_path, [first, second, target])
    found = toy.adapt(sources, target, "source-only").predictions.probabilities
    np.testing.assert_array_equal(found, run(clinics()).predictions.probabilities)


def test_coded_categories_equal_named_ones():
    coded = [f.assign(pain=f.pain.map({"absent": 2, "dull": 30, "sharp": 4})) for f in clinics()]
    result = run(coded, options=msda_jax.ReadOptions(categorical="pain"))
    assert result.summary["columns"]["kinds"]["pain"] == "category"
    assert result.summary["accuracy"] == 1
    with pytest.raises(msda_jax.InputError, match="no column 'pian'"):
        run(coded, options=msda_jax.ReadOptions(categorical="pian"))


def test_a_row_with_a_new_category_and_gaps_is_predicted_alike_in_any_company():
    model, rows = run(clinics()).model, clinics()[2].head(9)
    rows.loc[0, ["pain", "pulse", "smoker"]] = ["burning", np.nan, None]
    together = model.predict(rows).probabilities
    np.testing.assert_allclose(model.predict(rows.head(1)).probabilities, together[:1], atol=1e-6)
    with pytest.warns(UserWarning, match="lacks the column 'age'"):
        assert (
            model.predict(rows.drop(columns="age")).labels[1:].tolist() == rows.label[1:].tolist()
        )
    with pytest.raises(msda_jax.InputError, match="row 1, column 'pulse': 'fast' is not a number"):
        model.predict(rows.assign(pulse="fast"))


@pytest.mark.parametrize("method", ["source-only", "auto"])
def test_gaps_that_follow_the_label_at_one_site_are_no_signal(method):
    first, second, target = (f.drop(columns="pain") for f in clinics())
    for frame in (first, second):
        frame["level"] = np.where(frame.label == "ill", np.nan, frame.age * 0 + 1 + frame.pulse % 1)
        frame["pulse"] += 30 * (frame.label == "ill")
    target["pulse"] += 30 * (target.label == "ill")
    assert run([first, second, target.assign(level=np.nan)], method).summary["accuracy"] > 0.95


def test_bundles_encode_alike_and_keep_a_rare_value_to_themselves(msda, tmp_path):
    first, second, target = clinics()
    first.loc[[1, 3], "pain"] = "zebra-bite"
    second["pain"] = second.pain.replace("dull", "aching")
    *sources, target = write(tmp_path, [first, second.drop(columns="smoker"), target])
    for source in sources:
        msda_jax.export(source, source.with_suffix(".msda"), config="quick")
    stored = (tmp_path / "a.msda").read_bytes()
    assert b"sharp" in stored
    assert b"zebra" not in stored
    assert b"p0-1" not in stored
    # Once two rows are enough, nothing is rare, and a bundle is what its rows would train.
    config = toy.config(gmm__min_rows=2)
    bundles = [source.with_suffix(".msda") for source in sources]
    for source, bundle in zip(sources, bundles, strict=True):
        msda_jax.export(source, bundle, config=config, overwrite=True)
    found, expected = (toy.adapt(given, target, config=config) for given in (bundles, sources))
    np.testing.assert_allclose(*(r.predictions.probabilities for r in (found, expected)), atol=1e-5)
    assert "format version 4" in msda("inspect", tmp_path / "a.msda")[1]


def test_a_sweep_takes_a_frame():
    rows = msda_jax.sweep(
        pd.concat(clinics()), domain_column="site", methods="smuda", config="quick"
    )
    assert [(row["target"], row["accuracy"] > 0.95) for row in rows] == [(n, True) for n in "abt"]


@pytest.mark.parametrize("method", ["auto", "smuda", "cmda-ot", "source-only"])
@pytest.mark.parametrize("where", [slice(0, 3), slice(3, 4)])
def test_a_row_of_999999_is_named_and_harmless(method, where):
    domains = [*toy.sources(), toy.target()]
    for domain in domains[where]:
        domain.x[7] = 999_999
    result = toy.adapt(domains[:3], domains[3], method)
    assert np.mean(np.delete(result.predictions.labels == domains[3].y, 7)) > 0.98
    assert any("row 8, column 'a': 999999" in notice.in_full for notice in result.notices)


def test_gaps_are_filled_near_their_conditional_mean():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 3)) @ rng.normal(size=(3, 20)) + 0.1 * rng.normal(size=(500, 20))
    gaps = rng.random(x.shape) < 0.15
    holed = np.where(gaps, np.nan, x)
    found = fit_imputer(holed, np.zeros(20))(holed)
    np.testing.assert_array_equal(found[~gaps], x[~gaps])
    assert np.std((found - x)[gaps]) < 0.25 * x.std()


@pytest.mark.parametrize("typed", ["sharp.", "\uff53harp"])
def test_a_typed_variant_is_the_same_category_and_class(typed):
    frames = [frame.replace({"label": {"ill": "sharp"}}) for frame in clinics()]
    clean = run(frames)
    frames[1:] = [frame.replace("sharp", typed) for frame in frames[1:]]
    messy = run(frames)
    np.testing.assert_allclose(messy.predictions.probabilities, clean.predictions.probabilities)
    assert messy.summary["accuracy"] == clean.summary["accuracy"]


@pytest.mark.parametrize("rule", ["-,,-", "---,---,---"])
def test_a_row_of_dashes_is_no_row(rule, tmp_path):
    (tmp_path / "a.csv").write_text(f"age,pain,label\n{rule}\n40,dull,+\n50,dull,-\n{rule}\n")
    domain = msda_jax.read_domain(tmp_path / "a.csv")
    assert (domain.x[:, 0].tolist(), domain.y.tolist()) == ([40, 50], ["+", "-"])
