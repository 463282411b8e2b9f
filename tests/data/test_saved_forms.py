"""Tables as Excel, R and pandas save them, and in formats other than CSV."""

import datetime
import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

import msda_jax
from msda_jax import InputError, ReadOptions, read_domain
from tests.fixtures.cases import run, three, ward

ROWS = 90


def table(seed=0):
    rng, frame = np.random.default_rng(seed), ward(seed, ROWS).round(3)
    frame["on"] = pd.Timestamp(2020, 1, 1) + pd.to_timedelta(rng.integers(0, 900, ROWS), "D")
    frame["town"] = rng.choice(["Zürich", "Le Mans", "York"], ROWS)
    for i, name in enumerate(("v", "on", "town")):
        frame.loc[i + 3 :: 11, name] = None
    return frame


def as_r(frame, path, sep, decimal=".", corner=()):
    """R quotes text and names, writes NA, and starts each row with its name."""

    def cell(value):
        if pd.isna(value):
            return "NA"
        if isinstance(value, pd.Timestamp):
            return str(value.date())
        return f'"{value}"' if isinstance(value, str) else str(value).replace(".", decimal)

    rows = [[*corner, *frame], *([str(i + 1), *row] for i, row in enumerate(frame.to_numpy()))]
    path.write_text("".join(sep.join(map(cell, row)) + "\n" for row in rows))


def excel(**style):
    return lambda f, p: f.to_csv(p, index=False, lineterminator="\r\n", **style)


SAVERS = {
    "excel-us.csv": excel(date_format="%m/%d/%Y", encoding="cp1252"),
    "excel-uk.csv": excel(date_format="%d/%m/%y", encoding="utf-8-sig"),
    "excel-de.csv": excel(date_format="%d.%m.%Y", sep=";", decimal=",", encoding="cp1252"),
    "excel-unicode.txt": excel(date_format="%d-%b-%y", sep="\t", encoding="utf-16"),
    "excel-mac.csv": lambda f, p: f.to_csv(p, index=False, lineterminator="\r"),
    "excel.xlsx": lambda f, p: f.to_excel(p, index=False),
    "write.table.txt": lambda f, p: as_r(f, p, " "),
    "write.table.tsv": lambda f, p: as_r(f, p, "\t"),
    "write.csv": lambda f, p: as_r(f, p, ",", corner=[""]),
    "write2.csv": lambda f, p: as_r(f, p, ";", ",", corner=[""]),
    "pandas.csv": pd.DataFrame.to_csv,
    "pandas.csv.gz": pd.DataFrame.to_csv,
    "pandas.xlsx": pd.DataFrame.to_excel,
    "pandas.parquet": pd.DataFrame.to_parquet,
    "pandas.jsonl": lambda f, p: f.to_json(p, orient="records", lines=True, date_format="iso"),
}


@pytest.mark.parametrize("name", SAVERS)
def test_each_usual_way_gives_the_same_cells(name, tmp_path):
    SAVERS[name](frame := table(), tmp_path / name)

    found = read_domain(tmp_path / name)

    days = (frame.on - pd.Timestamp(1970, 1, 1)).dt.days
    towns = frame.town.map({town: i for i, town in enumerate(found.columns[-1].levels)})
    np.testing.assert_allclose(found.x, np.c_[frame[list("uvw")], days, towns].astype(float))
    assert found.y.tolist() == frame.label.tolist()
    assert list(found.ids) == ["row.names"] * name.startswith("write.table")


def test_a_folder_of_parquet_files(tmp_path):
    ward(0).assign(site=np.repeat(["a", "b"], 100)).to_parquet(tmp_path, partition_cols=["site"])

    np.testing.assert_allclose(read_domain(tmp_path).x[:, 0], ward(0).u)


@pytest.mark.parametrize(
    ("suffix", "name"),
    [("arff", "ARFF"), ("dta", "Stata"), ("sav", "SPSS"), ("sas7bdat", "SAS"), ("json", "JSON")],
)
def test_a_format_that_is_not_read_is_named(suffix, name, tmp_path):
    (path := tmp_path / f"site.{suffix}").write_text("[1, 2]")

    with pytest.raises(InputError, match=name):
        read_domain(path)


def test_a_sheet_for_each_site(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "all.xlsx") as book:
        for seed, name in enumerate(("Bath", "York", "Hull")):
            ward(seed).to_excel(book, sheet_name=name, index=False)

    summary = msda_jax.adapt(
        [f"{path}:Bath", f"{path}:york"], f"{path}:Hull", config={"auto.methods": ()}
    ).summary

    assert (list(summary["weights"]), summary["target"]["name"]) == (["Bath", "York"], "Hull")
    with pytest.raises(InputError, match="no sheet 'Kent'"):
        read_domain(f"{path}:Kent")


@pytest.mark.parametrize("saved", ["cp1251", "utf-8", "utf-16"])
def test_a_named_encoding(saved, tmp_path):
    (path := tmp_path / "site.csv").write_text("вес,label\n1.5,болен\n2.5,здоров\n", saved)

    assert read_domain(path, ReadOptions(encoding="cp1251")).y.tolist() == ["болен", "здоров"]
    with pytest.raises(InputError, match="No encoding"):
        ReadOptions(encoding="russian")


@pytest.mark.parametrize("form", ["ns", "us", "s", "clock.xlsx", "text.csv"])
def test_lengths_of_time_have_one_unit(form, tmp_path):
    frame = pd.DataFrame(
        {"stay": pd.to_timedelta(["08:30:00", "00:01:30"]), "a": 0.5, "label": "x"}
    )
    if form == "clock.xlsx":
        frame.assign(stay=["08:30", datetime.time(0, 1, 30)]).to_excel(path := tmp_path / form)
    elif form == "text.csv":
        frame.to_csv(path := tmp_path / form)
    else:
        frame.astype({"stay": f"m8[{form}]"}).to_parquet(path := tmp_path / "site.parquet")

    assert read_domain(path).x[:, 0].tolist() == [30600, 90]


def cells(tmp_path, *texts):
    (path := tmp_path / "site.csv").write_text(
        "on,a,label\n" + "".join(f"{t},1.5,x\n" for t in texts)
    )
    return read_domain(path).x[:, 0]


def test_no_birth_date_lies_in_the_future(tmp_path):
    assert cells(tmp_path, "03/25/70", "03/25/00").tolist() == [83, 11041]
    with pytest.raises(InputError, match=r"row 3.*no century"):
        cells(tmp_path, "03/25/70", "03/25/68")


@pytest.mark.parametrize("zone", [" UTC+02:00", " GMT+2", "+02:00", " +0200"])
def test_an_offset_is_east_of_greenwich(zone, tmp_path):
    np.testing.assert_allclose(cells(tmp_path, *[f"1970-01-02 12:00{zone}"] * 2), 1 + 10 / 24)


def test_a_model_remembers_how_its_target_was_written(tmp_path):
    target = table(9).assign(
        on=lambda f: f.on.fillna(pd.Timestamp(2020, 4, 3)), w=lambda f: f.w + 5.0001
    )
    target.loc[0, ["u", "v", "w", "on"]] = 1, 2, 1.234, pd.Timestamp(2020, 4, 3)
    SAVERS["excel-uk.csv"](target, batch := tmp_path / "batch.csv")
    batch.write_text(batch.read_text().replace(",", ";").replace(".", ","))
    (one := tmp_path / "one.csv").write_text(
        "u;v;w;on;town\n1;2;1,234;03/04/2020;" + target.town[0]
    )
    result = run(three(table), batch, out=tmp_path / "run")

    found = msda_jax.load_model(tmp_path / "run").predict(one).probabilities

    np.testing.assert_allclose(found, result.predictions.probabilities[:1], atol=1e-6)


def test_bins_are_a_category():
    domain = msda_jax.Domain("site", pd.DataFrame({"age": pd.cut([5, 50, np.nan], [0, 18, 99])}))

    assert domain.columns[0].levels == ("(0, 18]", "(18, 99]")
    np.testing.assert_array_equal(domain.x[:, 0], [0, 1, np.nan])


def test_long_cells_and_cells_of_several_lines(tmp_path):
    frame = ward(0).assign(note=["x" * 200_000, *["two\nlines"] * 199])
    frame.to_csv(path := tmp_path / "site.csv", index=False)
    assert read_domain(path).row_numbers.tolist() == list(range(1, 201))

    frame.assign(u=frame.u.astype(object).mask(frame.index == 100, "oops")).to_csv(
        path, index=False
    )

    with pytest.raises(InputError, match="row 201, column 'u'"):
        read_domain(path)


def test_signs_and_bars_as_classes(tmp_path):
    classes, sets = ("+", "-", "=1+1", "a", "a|b", "b"), np.eye(6, dtype=bool)
    sets[3, 5] = True

    msda_jax.Predictions(np.array(classes, object), np.eye(6), classes, {}, sets).save(
        tmp_path / "p.csv"
    )

    found = pd.read_csv(tmp_path / "p.csv")
    assert found.prediction.tolist() == ["+", "-", "'=1+1", "a", "a|b", "b"]
    assert found.set.tolist()[3:5] == ["a|b", r"a\|b"]


def peak_megabytes(code, *arguments):
    end = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    command = [sys.executable, "-c", f"import sys, msda_jax\n{code}{end}", *map(str, arguments)]
    return int(subprocess.check_output(command).split()[-1]) / 1024


linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@linux
def test_wide_sparse_files_stay_small(tmp_path):
    for seed, name in enumerate("abt"):
        rng = np.random.default_rng(seed)
        y, columns = rng.integers(2, size=5000), rng.integers(60_000, size=(5000, 12))
        columns[:, 0] = 59_000 + 10 * y + rng.integers(10, size=5000)
        x = scipy.sparse.csr_matrix((np.ones(60_000), (np.arange(60_000) // 12, columns.ravel())))
        dump_svmlight_file(x, y, str(tmp_path / f"{name}.svm"))
    code = """result = msda_jax.adapt(sys.argv[1:3], sys.argv[3], config={"auto.methods": ()})
assert result.summary["accuracy"] > 0.98 and "sparse_columns" in result.summary["warning_kinds"]
assert result.model.predict(sys.argv[3]).scores["accuracy"] == result.summary["accuracy"]"""

    assert peak_megabytes(code, *sorted(tmp_path.iterdir())) < 1000


@linux
def test_many_small_sources_stay_small():
    code = """from tests.fixtures.cases import ward
msda_jax.adapt({str(i): ward(i, 50) for i in range(200)}, ward(999), config={"auto.methods": ()})"""

    assert peak_megabytes(code) < 1000


@linux
def test_a_packed_file_is_measured_before_it_is_kept(tmp_path):
    (path := tmp_path / "site.csv.gz").write_bytes(gzip.compress(b"1," * 2**23) * 70)
    code = """import pytest
from msda_jax.data.limits import LIMITS
LIMITS["bytes"] = 10**9
with pytest.raises(msda_jax.InputError, match="over the limit"):
    msda_jax.read_domain(sys.argv[1])"""

    assert peak_megabytes(code, path) < 500
