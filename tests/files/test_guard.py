"""No command loses a user's file, or puts a label or a prediction on another row."""

import functools
import os
from pathlib import Path

import pandas as pd
import pytest

import msda_jax
from msda_jax import InputError
from msda_jax.files.remote import mirrored
from tests.fixtures.cases import ward

ADAPT = ("adapt", "--source", "a.csv", "b.csv", "--set", "auto.methods=()", "--out", "run")


def contents():
    return {p: p.read_bytes() for p in Path().rglob("*") if p.is_file() and p.suffix != ".lock"}


@pytest.fixture
def adapt(msda, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("a", "b", "t", "other")):
        ward(seed, 150, gap=4).to_csv(f"{name}.csv", index=False)
    adapt = functools.partial(msda, *ADAPT)
    assert adapt("--target", "t.csv")[0] == 0
    return adapt


@pytest.mark.parametrize(
    "words",
    [
        "predict run t.csv --out t.csv",
        "predict run t.csv --out t.csv --overwrite",
        "predict run t.csv --out ./run/../t.csv --overwrite",
        "predict run t.csv --out a.csv",
        "suggest run --out a.csv",
        "export a.csv --out b.csv",
        "convert run --out a.csv",
        "transform --source a.csv b.csv --target t.csv --out .",
        "transform --source a.csv b.csv --target t.csv --out . --overwrite",
        "adapt --source a.csv b.csv --target other.csv --out run",
        "sweep --source a.csv b.csv --target t.csv --target other.csv --out new",
        "predict run t.csv --sheet x --sheet y --out new.csv",
    ],
)
def test_a_command_that_would_lose_a_file_is_refused(adapt, msda, words):
    before = contents()

    status, _, error = msda(*words.split())

    assert status == 2
    assert "Traceback" not in error
    assert contents() == before


def test_a_domain_of_a_file_protects_the_whole_file(adapt, msda):
    pd.concat([ward(5).assign(site="bath"), ward(6).assign(site="york")]).to_csv("all.csv")
    words = "predict run all.csv:bath --domain-column site --out all.csv --overwrite"

    assert "is an input" in msda(*words.split())[2]


def test_only_our_own_unchanged_file_for_the_same_job_is_replaced(adapt, msda):
    def predict(data, *more):
        return msda("predict", "run", data, "--out", "p.csv", *more)

    assert predict("t.csv")[0] == predict("t.csv")[0] == 0
    assert "another job" in predict("other.csv")[2]
    Path("p.csv").write_text("my notes")
    assert "has been changed" in predict("t.csv")[2]
    assert predict("t.csv", "--overwrite")[0] == 0


def test_python_has_the_same_guard(adapt):
    model = msda_jax.load_model("run")

    for save in (model.save, model.predict("t.csv").save):
        with pytest.raises(InputError, match="--overwrite"):
            save("a.csv")
    model.save("a.csv", overwrite=True)
    assert msda_jax.load_model("a.csv").classes == model.classes


@pytest.mark.parametrize("more", [(), ("--overwrite",)])
def test_labels_typed_into_the_predictions_survive(adapt, more):
    typed = pd.read_csv("run/predictions.csv").assign(label=pd.read_csv("t.csv").label[:20])
    typed.to_csv("run/predictions.csv", index=False)

    assert adapt("--target", "t.csv", "--target-labels", "run/predictions.csv", *more)[0] == 2
    assert pd.read_csv("run/predictions.csv").label.count() == 20


@pytest.mark.parametrize(
    "edit", [lambda t: t.sort_values("v"), lambda t: pd.concat([ward(7, 2, gap=4), t])]
)
def test_labels_find_their_rows_after_the_target_is_edited(adapt, msda, edit):
    msda("suggest", "run", "--out", "sheet.csv")
    sheet, target = pd.read_csv("sheet.csv"), pd.read_csv("t.csv")
    sheet.assign(label=target.label[sheet.row - 1].to_numpy()).to_csv("sheet.csv", index=False)
    (edited := edit(target)).to_csv("t.csv", index=False)

    summary = msda_jax.adapt(["a.csv", "b.csv"], "t.csv", target_labels="sheet.csv").summary

    labelled = edited.u.iloc[[row - 1 for row in summary["target_labels"]]]
    assert sorted(labelled) == sorted(target.u[sheet.row - 1])


@pytest.mark.parametrize("name", ["gap.csv", "gap.xlsx"])
def test_each_prediction_names_its_row_in_spite_of_an_empty_one(adapt, msda, name):
    table = pd.read_csv("t.csv")
    table.loc[10] = None
    (table.to_csv if name.endswith("csv") else table.to_excel)(name, index=False)

    msda("predict", "run", name, "--out", "p.csv")

    found = pd.read_csv("p.csv")
    assert list(found.row) == [row for row in range(1, 151) if row != 11]
    assert (found.prediction == table.label[found.row - 1].to_numpy()).mean() > 0.93


@pytest.mark.parametrize("held", ["model.msda", "predictions.csv", "report.html", "results.json"])
def test_a_file_that_is_held_open_leaves_the_whole_old_run(adapt, monkeypatch, held):
    before, replace = {p: v for p, v in contents().items() if len(p.parts) == 2}, os.replace

    def refusing(old, new):
        if held in (Path(old).name, Path(new).name):
            raise PermissionError(13, "in use", str(new))
        replace(old, new)

    monkeypatch.setattr(os, "replace", refusing)

    assert adapt("--target", "t.csv", "--seed", 1)[0] != 0
    assert all(p.read_bytes() == data for p, data in before.items() if p.name != "msda-run.json")


def test_two_commands_cannot_share_a_remote_run(adapt, msda):
    words, statuses = (*ADAPT[:-1], "memory://bucket/locked", "--target", "t.csv"), []

    with mirrored("memory://bucket/locked"):
        statuses.append(msda(*words))

    assert "another msda command" in statuses[0][2]
    assert msda(*words)[0] == 0
