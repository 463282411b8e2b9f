"""Reads a large CSV of mixed columns, beside pandas: seconds and peak memory."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from common import Study, parser

_READERS = {
    "pandas": "import pandas; read = pandas.read_csv",
    "msda_jax": "import msda_jax; read = msda_jax.read_domain",
}
_MEASURE = """
import re, sys, time
read(sys.argv[2])  # A small file, so that no import is timed.
start = time.perf_counter()
read(sys.argv[1])
peak = re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]
print(time.perf_counter() - start, peak)
"""


def write_table(path: Path, rows: int) -> None:
    """Writes 25 floats with 5% gaps, 10 integers, 10 categories, 4 booleans, a date and a label."""
    rng = np.random.default_rng(0)
    words = np.array(["north", "south", "east", "west", "centre", "islands"])
    columns = {
        f"f{i}": pa.array(rng.normal(50, 20, rows).round(3), mask=rng.random(rows) < 0.05)
        for i in range(25)
    }
    columns |= {f"n{i}": rng.integers(1000, size=rows) for i in range(10)}
    columns |= {f"c{i}": rng.choice(words, rows) for i in range(10)}
    columns |= {f"b{i}": rng.random(rows) < 0.5 for i in range(4)}
    columns |= {
        "on": rng.integers(18_000, 20_000, rows).astype("M8[D]"),
        "label": rng.choice(words, rows),
    }
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def main() -> None:
    study = Study(parser(__doc__))
    with tempfile.TemporaryDirectory() as folder:
        write_table(path := Path(folder, "table.csv"), 10_000 if study.quick else 1_000_000)
        write_table(small := Path(folder, "small.csv"), 100)
        found = {}
        for name, start in _READERS.items():
            command = [sys.executable, "-c", start + _MEASURE, path, small]
            runs = [subprocess.check_output(command).split() for _ in range(3)]
            found[name] = np.array(runs, float).min(axis=0) / (1, 1024)
    table = pd.DataFrame(found, index=["seconds", "peak MB"])
    study.table("reading", "Reading a CSV", table.assign(ratio=table.msda_jax / table.pandas))


if __name__ == "__main__":
    main()
