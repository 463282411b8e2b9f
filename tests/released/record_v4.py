"""Wrote `v4`, from the data of `v3`: `python -m tests.released.record_v4 FOLDER`.

It is kept to show how those files were made. Never run it over them.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.released import cases_v3
from tests.released.record_v2 import msda

RUNS = {name: cases_v3.RUNS[name] for name in ("smuda", "pictures", "bundles")}
RUNS["decisions"] = [*cases_v3.RUNS["decisions"], "--positive", "ill"]


def record():
    shutil.copytree(Path(__file__).parent / "v3/data", "data")
    for words in cases_v3.SITES:
        msda(*words)
    for name, words in RUNS.items():
        msda("adapt", *words, "--out", name)
        Path(name, "report.html").unlink()
        if name != "smuda":
            shutil.rmtree(Path(name, "checkpoints"))
    shutil.rmtree("data")
    ledger = Path("ledger.jsonl")
    ledger.write_text(ledger.read_text().replace(f"{Path.cwd()}/", ""))
    for path in Path().rglob("commit_success.txt"):
        path.write_text("")  # Orbax names the folder there.
    for path in Path().rglob("*.lock"):
        path.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(sys.argv[1]):
        os.environ.update(MSDA_CACHE=scratch, MSDA_LEDGER="ledger.jsonl")
        record()
