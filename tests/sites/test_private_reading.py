"""A private export from the text of its file on: what one line can change, and what is spent."""

import json
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest

import msda_jax
from msda_jax import InputError, ReadOptions
from msda_jax.outputs import private_bundle
from msda_jax.storage.bundle import load_bundle
from tests.fixtures import toy
from tests.fixtures.cases import ward

HEADER = "u,seen,town,tick,label"
CELLS = {
    "u": ["1", "2.5", "1.234", '"1,234"', '"2,5"', "NA", "", "yes", "1e300", "5%", "-"],
    "seen": ["2020-03-04", "03/04/2020", "13/04/2020", "04/13/2020", "", "NA"],
    "town": ["east", "East", "west", "NA", "", "7", "1.5", "Zürich", "Total"],
    "tick": ["x", "", "NA", "no"],
    "label": ["NA", "ill", "ILL", "1", "", "other"],
}


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MSDA_LEDGER", "ledger")
    monkeypatch.setattr(private_bundle, "noisy", lambda exact, scale: exact)
    msda_jax.schema(ward(9), ["ill", "well"], "schema.json")

    def export(source, epsilon=3, **options):
        given = {"schema": "schema.json", "options": ReadOptions(**options), "overwrite": True}
        return msda_jax.export(source, "site.msda", epsilon=epsilon, **given)

    return export


def sums_of(export, lines, tmp_path):
    (tmp_path / "site.csv").write_bytes(b"\n".join([HEADER.encode(), *lines]))
    try:
        with warnings.catch_warnings(action="ignore"):
            export("site.csv")
    except InputError:
        return None
    return load_bundle(tmp_path / "site.msda").site


@pytest.fixture
def mixed_schema(export, tmp_path):
    frame = pd.DataFrame(
        {
            "u": np.arange(60) / 7,
            "seen": pd.date_range("2020-01-01", periods=60),
            "town": np.resize(["east", "west", "Zürich"], 60),
            "tick": np.resize(["x", None], 60),
        }
    )
    msda_jax.schema(frame, ["NA", "ill"], "schema.json", overwrite=True)


@pytest.mark.usefixtures("mixed_schema")
def test_no_added_line_moves_the_sums_past_their_bound(export, tmp_path):
    rng, compared = np.random.default_rng(0), 0

    def lines(count, choices):
        rows = zip(*(rng.choice(own, count) for own in choices), strict=True)
        return [
            ",".join(row).encode("cp1252" if rng.random() < 1 / 60 else "utf-8") for row in rows
        ]

    for _ in range(40):
        table = lines(30, [[own[0], *rng.choice(own, 1)] for own in CELLS.values()])
        before = sums_of(export, table, tmp_path)
        for added in lines(4 * bool(before), CELLS.values()):
            at = rng.choice([0, 15, 30])
            if after := sums_of(export, [*table[:at], added, *table[at:]], tmp_path):
                compared += 1
                assert np.linalg.norm(after.sums - before.sums) <= after.plan.sensitivity + 1e-9
    assert compared > 30


@pytest.mark.usefixtures("mixed_schema")
@pytest.mark.parametrize(
    ("towns", "added"),
    [
        (["east", "west"] * 4999 + [f"t{i}" for i in range(9998)], "1,,new,,ill"),
        (["east"] * 200, "NA,,east,,ill"),
    ],
    ids=["many levels", "NA"],
)
def test_one_line_decides_no_other_lines_reading(towns, added, export, tmp_path):
    lines = [f"{i},,{town},,{('NA', 'ill')[i % 2]}".encode() for i, town in enumerate(towns)]

    before, after = (sums_of(export, own, tmp_path) for own in (lines, [*lines, added.encode()]))

    assert before.counts.min() == len(towns) // 2
    assert np.linalg.norm(after.sums - before.sums) <= after.plan.sensitivity


def test_a_blank_group_is_refused_before_anything_is_spent(export, tmp_path):
    patients = np.where(np.arange(200) < 181, np.arange(200) // 2, None)
    ward(0).assign(patient=patients).to_csv("a.csv", index=False)

    with pytest.raises(InputError, match="row 183: its group is empty"):
        export("a.csv", group_column="patient")
    assert not (tmp_path / "ledger").exists()


def test_a_misspelt_class_is_refused_before_anything_is_spent(export, tmp_path):
    ward(0).replace("ill", "sick").to_csv("a.csv", index=False)

    with pytest.raises(InputError, match=r"'sick', which the schema lacks, and no row of 'ill'"):
        export("a.csv")
    assert not (tmp_path / "ledger").exists()
    ward(0).assign(label=np.resize(["ill", "well", "sick", "well"], 200)).to_csv("a.csv")
    with pytest.warns(UserWarning, match="50 row.*label that the schema lacks.*'sick'"):
        export("a.csv")


def test_the_ledger_knows_the_same_rows_under_any_name(export, tmp_path):
    ward(0).assign(wave=["early"] * 10 + ["late"] * 190).to_csv("hospital.csv", index=False)
    shutil.copy("hospital.csv", "renamed.csv")
    pd.read_csv("hospital.csv").head(7).drop(columns="wave").to_excel("few.xlsx", index=False)
    ward(1).to_csv("strangers.csv", index=False)

    counts = [export("hospital.csv", drop_columns="wave").exports]
    (tmp_path / "ledger").write_text(f"\n{(tmp_path / 'ledger').read_text()}\n ")
    counts.append(export("hospital.csv:early", domain_column="wave").exports)
    counts.append((third := export("renamed.csv", drop_columns="wave")).exports)
    counts += [export(name).exports for name in ("few.xlsx", "strangers.csv")]

    assert counts == [1, 2, 3, 4, 1]
    assert 5 < third.epsilon < 9


def test_a_ledger_of_version_1_still_counts(export, tmp_path):
    ward(0).to_csv("a.csv", index=False)
    entry = {"source": "early", "origin": f"{tmp_path / 'a.csv'}:early", "on": "2026-01-01"}
    (tmp_path / "ledger").write_text(
        json.dumps(entry | {"epsilon": 3, "delta": 1e-5, "unit": "row"})
    )

    assert [export("a.csv").exports for _ in range(2)] == [2, 3]


@pytest.mark.parametrize(("at_sites", "at_target"), [(2, 20), (10, 10)])
def test_a_rare_class_is_found_and_the_range_is_honest(at_sites, at_target, export, monkeypatch):
    rng, runs = np.random.default_rng(0), []
    monkeypatch.setattr(private_bundle, "noisy", lambda exact, scale: rng.normal(exact, scale))
    for draw in range(8):
        for i in range(3):
            ward(10 * draw + i, gap=3, ill=np.arange(at_sites) == 0).to_csv("a.csv", index=False)
            export("a.csv")
            shutil.copy("site.msda", f"{i}.msda")
        target = ward(99 + draw, 400, gap=3, ill=np.arange(at_target) == 0)
        sources = [f"{i}.msda" for i in range(3)]
        result = msda_jax.adapt(sources, target, positive="ill")
        estimate, accuracy = result.predictions.estimate, result.summary["accuracy"]
        recall = result.model.predict(target, recall=0.9).scores["recall"]
        runs.append((accuracy, estimate.low <= accuracy <= estimate.high, recall))

    accuracy, honest, recall = np.array(runs).T
    assert np.median(accuracy) > 0.92
    assert honest.sum() >= 7
    assert recall.min() >= 0.8


@pytest.mark.parametrize("held", [["cat"] * 18 + ["dog", "owl"], ["cat", "dog"], toy.CLASSES])
def test_among_three_classes_another_mix_widens_the_range(held, export):
    target = toy.target(classes=held, rows=300)
    msda_jax.schema(target, toy.CLASSES, "schema.json", overwrite=True)
    for source in toy.sources(rows=300):
        export(source)
        shutil.copy("site.msda", f"{source.name}.msda")

    summary = msda_jax.adapt([f"site{i}.msda" for i in range(3)], target).summary

    assert summary["estimate"]["low"] <= summary["accuracy"]
    assert (summary["estimate"]["low"] > 0.85) == (held == toy.CLASSES)
