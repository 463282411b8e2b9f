import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from msda_jax import InputError, ReadOptions, read_domain
from msda_jax.data import limits
from tests.fixtures import toy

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
        ("a,b,label\n1,2,x\n1,2,3,x\n3,4,y\n", "row 3 has more columns"),
        ("a,a,label\n1,2,x\n3,4,y\n", "2 columns named 'a'"),
        ("a,b,label\n1,2,x\n\n3,4,y\n5,Bo,y\n", "row 5, column 'b': 'Bo'.*--drop-column"),
        ("w;age;label\n1.200;3;x\n950;4;y\n2.050;5;x\n", "row 2, column 'w'.*thousands.*--decimal"),
        ("a,on,label\n1,01/02/2024,x\n2,03/04/2024,y\n", "row 2, column 'on'.*day first"),
        ('a,b,label\n1,2,"x\n3,4,y\n5,6,y\n', "row 2.*quotes"),
        ("0,1,2\n1,0,1\n2,2,0\n", "header or data"),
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


@pytest.mark.parametrize(("decimal", "first"), [("comma", 1200), ("point", 1.2)])
def test_the_decimal_flag_settles_a_doubtful_point(tmp_path, decimal, first):
    (path := tmp_path / "site.csv").write_text("w;age;label\n1.200;3;x\n950;4;y\n")
    assert read_domain(path, ReadOptions(decimal=decimal)).x[:, 0].tolist() == [first, 950]


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zip"])
def test_a_packed_table(tmp_path, monkeypatch, suffix):
    pd.DataFrame(ROWS, columns=HEADER).to_csv(path := tmp_path / f"site.csv{suffix}", index=False)
    assert_clean(found := read_domain(path))
    assert found.name == "site"
    monkeypatch.setitem(limits.LIMITS, "bytes", len(text()) - 1)
    with pytest.raises(InputError, match="bytes is over the limit"):
        read_domain(path)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("word", ["é", "Ñandú", "Größe", "œuf à"])
def test_a_few_accented_letters(tmp_path, word, encoding):
    rows = [HEADER, *ROWS * 20, [*ROWS[0][:-1], word]]
    (path := tmp_path / "site.csv").write_bytes(text(rows).encode(encoding))
    assert read_domain(path).y[-1] == word


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("width", [2, 6])
def test_a_frames_numbered_header_is_no_row(tmp_path, index, width):
    frame = pd.DataFrame(CLEAN.x[:, :width]).join(pd.Series(np.arange(90) % 3, name=width))
    frame.to_csv(tmp_path / "site.csv", index=index)
    np.testing.assert_array_equal(read_domain(tmp_path / "site.csv").x, CLEAN.x[:, :width])


@pytest.mark.parametrize("index", [pd.RangeIndex(90), pd.Index(np.arange(90) ** 2)])
def test_a_named_index_is_an_id(tmp_path, index):
    pd.DataFrame(ROWS, index.rename("patient"), HEADER).to_parquet(tmp_path / "site.parquet")
    assert_clean(found := read_domain(tmp_path / "site.parquet"))
    assert found.ids["patient"].tolist() == list(map(str, index))


@pytest.mark.parametrize("gap", ["", "NA", "NaN", "?", "null", "#N/A", " "])
def test_a_missing_number_in_any_spelling(tmp_path, gap):
    rows = [[gap, gap, gap, *ROWS[0][3:]], *ROWS[1:]]
    (path := tmp_path / "site.csv").write_text(text([HEADER, *rows]))
    found = read_domain(path).x
    assert np.argwhere(np.isnan(found)).tolist() == [[0, 0], [0, 1], [0, 2]]
    np.testing.assert_array_equal(found[1:], CLEAN.x[1:])


def test_na_and_none_can_be_values(tmp_path):
    (path := tmp_path / "site.csv").write_text(
        "a,zone,pain,label\n1,NA,None,NA\nNA,EU,mild,K\n3,EU,mild,CA\n"
    )
    found = read_domain(path)
    assert found.y.tolist() == ["NA", "K", "CA"]
    assert [column.levels for column in found.columns] == [(), ("EU", "NA"), ("mild", "None")]
    assert np.isnan(found.x).sum() == 1
    path.write_text("a,pain,label\n1,NA,NA\nNA,mild,ill\n3,bad,well\n")  # As R writes gaps.
    found = read_domain(path)
    assert (found.y[0], np.isnan(found.x).sum()) == ("", 2)


@pytest.mark.parametrize(
    "style", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%d %b %Y", "%B %d, %Y"]
)
def test_dates_become_days(tmp_path, style):
    dates = pd.to_datetime(["2024-02-01", "2024-12-31", None])
    frame = pd.DataFrame({"on": dates.strftime(style), "a": 0.5, "label": "x"})
    frame.to_csv(tmp_path / "site.csv", index=False)
    np.testing.assert_array_equal(
        read_domain(tmp_path / "site.csv").x[:, 0], [19754, 20088, np.nan]
    )


def test_numbers_with_signs_and_units(tmp_path):
    path = tmp_path / "site.csv"
    path.write_text('a,b,label\n"$1,200.50",5%,x\n(3.5),12.5 %,y\n2.5-,1%,y\n')
    assert read_domain(path).x.tolist() == [[1200.5, 0.05], [-3.5, 0.125], [-2.5, 0.01]]
