import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from msda_jax import InputError, ReadOptions, read_domain
from msda_jax.data import limits
from tests import toy

CLEAN = toy.target()
HEADER = [*CLEAN.features, "label"]
ROWS = [[*x, y] for x, y in zip(CLEAN.x.tolist(), CLEAN.y, strict=True)]


def text(rows=(HEADER, *ROWS), **dialect):
    csv.writer(buffer := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows(rows)
    return buffer.getvalue()


def assert_clean(found):
    np.testing.assert_allclose(found.x, CLEAN.x)
    assert found.y.tolist() == CLEAN.y.tolist()


SAVED = {
    "tabs": text(delimiter="\t").encode(),
    "decimal commas": text(delimiter=";").replace(".", ",").encode(),
    "byte order mark and CRLF": text(lineterminator="\r\n").encode("utf-8-sig"),
    "UTF-16": text(delimiter="\t").encode("utf-16"),
    "title": ("Mesures d'été, 2024\n\n" + text()).encode("cp1252"),
    "empty rows": text([HEADER, [], *ROWS[:9], [""] * 7, *ROWS[9:], []]).encode(),
    "quoted": text(quoting=csv.QUOTE_ALL).encode(),
    "spaces": text().replace(",", ", ").encode(),
    "upper-case header": text([[name.upper() for name in HEADER], *ROWS]).encode(),
    "no header": text(ROWS).encode(),
    "label first": text([[row[-1], *row[:-1]] for row in (HEADER, *ROWS)]).encode(),
    "row index": pd.DataFrame(ROWS, columns=HEADER).to_csv().encode(),
}


@pytest.mark.parametrize("variant", SAVED)
def test_csv_as_users_save_it(tmp_path, variant):
    (path := tmp_path / "site.csv").write_bytes(SAVED[variant])
    assert_clean(read_domain(path))


@pytest.mark.parametrize("above", [[], [["Site report"], []]])
def test_workbook(tmp_path, above):
    book = openpyxl.Workbook()
    for row in (*above, HEADER, *ROWS[:5], [], *ROWS[5:]):
        book.active.append(row)
    book.save(path := tmp_path / "site.xlsx")
    assert_clean(read_domain(path))
    book.copy_worksheet(book.active)
    book.save(path)
    with pytest.raises(InputError, match="--sheet"):
        read_domain(path)
    assert_clean(read_domain(path, ReadOptions(sheet="Sheet")))


def test_parquet(tmp_path):
    pd.DataFrame(ROWS, columns=HEADER).to_parquet(tmp_path / "site.parquet")
    assert_clean(read_domain(tmp_path / "site.parquet"))


def test_columns_match_by_name(tmp_path):
    first, second = toy.sources(2)
    flipped = toy.changed(second, x=second.x[:, ::-1], features=second.features[::-1])
    found = toy.adapt([toy.write(tmp_path, d) for d in (first, flipped)], CLEAN).predictions
    expected = toy.adapt([first, second], CLEAN).predictions
    np.testing.assert_array_equal(found.probabilities, expected.probabilities)
    with pytest.raises(InputError, match="lacks the column 'f' and has the extra column 'g'"):
        toy.adapt([first, second], toy.changed(CLEAN, features=tuple("abcdeg")))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b,label\n", "no rows"),
        ("a,b,label\n1,2,x\n1,2,3,x\n3,4,y\n", "row 3 has 4 columns"),
        ("a,a,label\n1,2,x\n3,4,y\n", "2 columns named 'a'"),
        ("a,who,label\n1,Ann,x\n3,Bo,y\n", "row 2, column 'who'.*--drop-column"),
        ("a;b;label\n1,234;2;x\n3,456;4;y\n", "--decimal"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    (path := tmp_path / "site.csv").write_text(content)
    with pytest.raises(InputError, match=f"site.csv.*{message}"):
        read_domain(path)


@pytest.mark.parametrize(("what", "limit"), [("rows", 50), ("columns", 5), ("classes", 2)])
def test_limits(tmp_path, monkeypatch, what, limit):
    path = toy.write(tmp_path, CLEAN)
    monkeypatch.setitem(limits.LIMITS, what, limit)
    with pytest.raises(InputError, match=f"{what} is over the limit of {limit}"):
        toy.adapt([path], path)
