"""Cells that were read differently on each version of a library, or not at all."""

import datetime

import numpy as np
import pandas as pd
import pytest

import msda_jax
from msda_jax.core.columns import Schema
from msda_jax.data.read import read as read_any
from msda_jax.prepare.inputs import read_sources
from tests.fixtures.cases import run, three, ward


def read(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    return msda_jax.read_domain(tmp_path / "a.csv")


@pytest.mark.parametrize("kind", ["Categorical", "Enum", "String"])
def test_polars_text(kind):
    import polars as pl

    words = ["east", "west", None, "east"]
    kind = pl.Enum(["west", "east"]) if kind == "Enum" else getattr(pl, kind)
    frame = pl.DataFrame({"town": pl.Series(words, dtype=kind), "u": [1.0, 2, 3, 4]})
    labelled = frame.with_columns(label=frame["town"])

    found = msda_jax.Domain("a", frame)
    (source,) = read_sources([labelled], msda_jax.ReadOptions()).values()

    assert found.columns[0].levels == ("east", "west")
    np.testing.assert_array_equal(found.x[:, 0], [0, 1, np.nan, 0])
    assert source.y.tolist() == ["east", "west", "", "east"]


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("9999-12-31", (9999, 12, 31)),
        ("1753-01-01", (1753, 1, 1)),
        ("0001-01-01", (1, 1, 1)),
        ("2020-01-01 10:00 EST", (2020, 1, 1, 10)),
        ("2020-01-01 10:00:30 PM CEST", (2020, 1, 1, 22, 0, 30)),
        ("2020-01-01 10:00 UTC", (2020, 1, 1, 10)),
        ("2020-01-01T10:00+02:00", (2020, 1, 1, 8)),
    ],
)
def test_far_and_zoned_dates(cell, moment, tmp_path):
    found = read(tmp_path, f"day,label\n{cell},a\n{cell},b\n2021-02-03,a\n")

    days = (datetime.datetime(*moment) - datetime.datetime(1970, 1, 1)).total_seconds() / 86400
    assert (found.columns[0].kind, found.x[0, 0]) == ("date", pytest.approx(days, abs=1e-6))


def test_every_digit_of_a_float_is_kept(tmp_path):
    values = np.random.default_rng(0).normal(size=500) * 10.0 ** np.resize(range(-6, 7), 500)

    found = read(tmp_path, "u,label\n" + "".join(f"{value!r},a\n" for value in values.tolist()))

    np.testing.assert_array_equal(found.x[:, 0], values)


def test_one_column_of_text_with_entities(tmp_path):
    rng = np.random.default_rng(0)
    words = ["good", "bad", "film", "really", "plot", "was", "the", "so", "very"]
    for start in range(5):
        lines = [" ".join(rng.choice(words, 6)) for _ in range(100)]
        lines[start::5] = [f"it&#39;s {line}" for line in lines[start::5]]
        lines[70] = "a &amp; b &amp; c &amp; d"
        pd.DataFrame({"comment": lines}).to_csv(tmp_path / "a.csv", index=False)
        expected = Schema(0)

        (found,) = read_any(str(tmp_path / "a.csv"), msda_jax.ReadOptions(), expected)

        assert found.texts["comment"].tolist() == lines


def test_a_rare_word_among_a_few_codes_is_named_and_read():
    def school(seed):
        frame = ward(seed, gap=0).assign(grade=np.resize(["9", "10", "11", "12"], 200))
        frame["label"] = np.where(frame.grade.astype(int) > 10, "older", "younger")
        frame.loc[: seed % 3, "grade"] = "other"
        return frame

    result = run(three(school), school(10))

    assert result.summary["accuracy"] > 0.97
    assert "'grade' count as missing. They are 'other'" in result.notices[0].in_full
    with pytest.warns(UserWarning, match="'other'"):
        assert len(result.model.predict(school(4)).labels) == 200


@pytest.mark.parametrize("last", ["Total,6.5,", "TOTAL,,", "Grand Total,6.5,", "Sum:,6.5,"])
def test_a_row_of_totals_is_no_record(last, tmp_path):
    assert len(read(tmp_path, f"town,u,label\neast,1,a\nwest,2.5,b\neast,3,a\n{last}\n").x) == 3


def test_a_last_row_that_answers_total_is_one(tmp_path):
    assert len(read(tmp_path, "knee,u,label\npartial,1,a\npartial,2.5,b\ntotal,9,a\n").x) == 3


@pytest.mark.parametrize(
    ("words", "cause"), [("--encoding idna", "No encoding of files"), ("--cost nan", "above 0")]
)
def test_a_bad_flag_is_named(words, cause, msda, tmp_path):
    ward(0).to_csv(table := tmp_path / "a.csv")
    given = ("--source", table, "--target", table, "--out", tmp_path / "run")

    status, _, errors = msda("adapt", *given, *words.split())

    assert (status, cause in errors) == (2, True)
