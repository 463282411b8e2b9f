"""Files long enough to be scanned in blocks and parsed in parallel, with their oddities late."""

import tracemalloc

import numpy as np
import pytest

from msda_jax import InputError, ReadOptions, read_domain
from msda_jax.prepare.inputs import read_sources

ROWS = 300_000
TOP = 'Exported table\nsize,"depth\nin m",place,label\n'
FIRST_LINE = 4


def write(path, last="", encoding="utf-8", newline="\n", top=TOP):
    rows = "".join(f"{i}.125,{i % 97}.5,{'northeastern'[i % 2 :]},yes\n" for i in range(ROWS))
    path.write_text(top + rows + last, encoding, newline=newline)
    return path


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("cp1252", "\r\n"), ("utf-16", "\r")],
)
def test_the_last_row_decides_as_much_as_the_first(tmp_path, encoding, newline):
    found = read_domain(write(tmp_path / "a.csv", '5%, NA, "Köln, Süd",no\n7', encoding, newline))
    np.testing.assert_array_equal(found.x[:, 0], [*np.arange(ROWS) + 0.125, 0.05, 7])
    np.testing.assert_array_equal(found.x[:, 1], [*np.arange(ROWS) % 97 + 0.5, np.nan, np.nan])
    assert found.columns[2].levels[int(found.x[-2, 2])] == "Köln, Süd"
    assert list(found.y[-3:]) == ["yes", "no", ""]
    assert list(found.lines[[0, -1]]) == [FIRST_LINE, FIRST_LINE + ROWS + 1]


def test_lines_are_counted_through_quoted_breaks_and_empty_rows(tmp_path):
    found = read_domain(write(tmp_path / "a.csv", '1,2,"two\nlines",no\n\n3,4,x,no\n'))
    assert list(found.lines[-2:] - FIRST_LINE - ROWS) == [0, 3]


@pytest.mark.parametrize("top", [TOP, "\n\nsize,depth,place,label\n"])
@pytest.mark.parametrize(
    ("last", "fault"),
    [
        ("1,2,x,no,9\n", "has more columns"),
        ("1,2,x,no,9,9,9\n" * ROWS, "has more columns"),
        ('1,2,"x,no\n', "never ends"),
    ],
    ids=["one stray", "many strays", "open quote"],
)
def test_a_late_fault_names_its_line(tmp_path, top, last, fault):
    with pytest.raises(InputError, match=f"row {FIRST_LINE + ROWS} {fault}"):
        read_domain(write(tmp_path / "a.csv", last, top=top))


@pytest.mark.parametrize("encoding", ["utf-16-be", "shift_jis", "cp1251"])
def test_a_named_encoding_needs_no_byte_order_mark(tmp_path, encoding):
    path = write(tmp_path / "a.csv", "1,2,Пермь,§\n", encoding)
    assert read_domain(path, ReadOptions(encoding=encoding)).y[-1] == "§"


def test_wide_sparse_sources_are_dense_in_few_cells(tmp_path):
    rng, paths = np.random.default_rng(0), [tmp_path / f"{name}.svm" for name in "abc"]
    for path in paths:
        columns = np.sort(rng.integers(1000, size=(20_000, 12)) + 1000 * np.arange(12), axis=1)
        path.write_text("".join(f"{row[0] % 2} {':1 '.join(map(str, row))}:1\n" for row in columns))

    tracemalloc.start()
    sources = read_sources(paths, ReadOptions()).values()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()

    assert [own.x.shape for own in sources] == [(10_000, 1024)] * 3
    assert held < 200e6  # All their rows would take 246 MB.
