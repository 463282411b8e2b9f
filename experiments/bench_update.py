"""`msda update` on each person's second session, beside `predict` and adapting afresh.

Each is a whole command in a new process. `--data` is the folder that holds `recordings/phones`.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import pandas as pd

import msda_jax
from common import Rows, Study, parser, seconds


def command(*words: object) -> float:
    line = [sys.executable, "-m", "msda_jax", *map(str, words)]
    return seconds(lambda: subprocess.run(line, check=True, capture_output=True).returncode)


def sessions(study: Study, people: list[Path], person: Path) -> Rows:
    first, second = sorted(person.iterdir())
    sources = ["--source", *(other for other in people if other != person)]
    adapt = ["adapt", *sources, "--window", study.args.window, *["--config", "quick"] * study.quick]
    with tempfile.TemporaryDirectory() as scratch:
        old, afresh, updated = (Path(scratch, name) for name in ("old", "afresh", "update"))
        command(*adapt, "--target", first, "--out", old)
        row = {
            "afresh, seconds": command(*adapt, "--target", second, "--out", afresh),
            "update, seconds": command("update", old, second, "--out", updated),
        }
        for run in (afresh, updated):
            row[run.name] = 100 * json.loads((run / "results.json").read_bytes())["accuracy"]
        with warnings.catch_warnings(action="ignore"):
            predicted = msda_jax.load_model(old).predict(second)
    row["predict"] = 100 * predicted.scores["accuracy"]
    return [row | {"its range from": predicted.estimate and 100 * predicted.estimate.low}]


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--window", type=float, default=2.56, help="default: %(default)s")
    study = Study(flags)
    people = sorted(Path(study.args.data, "recordings/phones").iterdir())
    rows = {
        person.name: study.scores("update", [sessions], people, person, study.args.window)
        for person in people[: 1 if study.quick else None]
    }
    table = pd.DataFrame(rows).T.astype(float)
    table.loc["mean"] = table.mean()
    study.table("update", "Second sessions", table.rename_axis("person"))


if __name__ == "__main__":
    main()
