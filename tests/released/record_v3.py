"""Wrote `v3`: `python -m tests.released.record_v3 FOLDER`.

It is kept to show how those files were made. Never run it over them.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests import toy
from tests.released import cases_v3
from tests.released.record_v2 import msda


def write_data():
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    for seed, name in enumerate("abt"):
        toy.write("data", toy.domain(f"blobs_{name}", seed, rows=60, shift=3, spread=1.3))
        toy.write("data", toy.amounts(f"line_{name}", seed, shift=seed, rows=40))
        frame = (
            toy.clinic(name, seed, 80).drop(columns="site").assign(patient=lambda f: f.index // 2)
        )
        frame.to_csv(f"data/ward_{name}.csv", index=False)
        x = rng.integers(90, size=(40, 8, 8), dtype="B")
        x[y == 1, 3:5] += 150
        np.savez_compressed(f"data/bars_{name}.npz", x=x, y=y)
    Path("data/labels.csv").write_text("row,label\n1,cat\n2,dog\n6,owl\n")


def record():
    write_data()
    for words in cases_v3.SITES:
        msda(*words)
    for name, words in cases_v3.RUNS.items():
        msda("adapt", *words, "--out", name)
        Path(name, "report.html").unlink()
        if name != "smuda":
            shutil.rmtree(Path(name, "checkpoints"), ignore_errors=True)
    msda(*cases_v3.SWEEP)
    for path in Path().rglob("commit_success.txt"):
        path.write_text("")  # Orbax names the folder there.
    for path in Path().rglob(".lock"):
        path.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(sys.argv[1]):
        os.environ.update(MSDA_CACHE=scratch, MSDA_LEDGER=os.path.join(scratch, "ledger"))
        record()
