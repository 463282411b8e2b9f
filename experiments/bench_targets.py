"""Twenty targets in one command, beside a command for each.

Three subjects of `activities` in `--data` are the sources, and a quarter of another is a target.
Without `--data` the subjects are made up. Both sides start with no compiled program, and keep them.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from bench_update import command
from common import Study, parser

SOURCES = 3


def subjects(data: str | None) -> Iterator[pd.DataFrame]:
    if data:
        yield from map(pd.read_csv, sorted(Path(data, "activities").glob("*.csv")))
        return
    rng = np.random.default_rng(0)
    y = rng.integers(5, size=1000)
    for x in 3 * np.eye(20)[y] + rng.normal(size=(8, 1000, 20)) + rng.normal(size=(8, 1, 20)):
        yield pd.DataFrame(x).add_prefix("x").assign(label=y)


def race(folder: Path, words: list, targets: list[Path]) -> dict[str, float]:
    found = {}
    for side in ("apart", "together"):
        out = folder / side
        os.environ["MSDA_CACHE"] = str(folder / f"{side}-cache")
        calls = [(targets, out)] if side == "together" else [([t], out / t.stem) for t in targets]
        found[f"{side}, seconds"] = sum(
            command(*words, "--target", *given, "--out", place) for given, place in calls
        )
        runs = (json.loads((out / t.stem / "results.json").read_bytes()) for t in targets)
        found[f"{side}, accuracy"] = 100 * np.mean([run["accuracy"] for run in runs])
    return found | {"ratio": found["apart, seconds"] / found["together, seconds"]}


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--targets", type=int, default=20, help="default: %(default)s")
    flags.add_argument("--methods", nargs="+", default=["auto", "smuda"])
    study = Study(flags)
    tables = list(subjects(study.args.data))
    quarters = [table[start::4] for table in tables[SOURCES:] for start in range(4)]
    tables = tables[:SOURCES] + quarters[: 2 if study.quick else study.args.targets]
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"subject{i}.csv") for i in range(len(tables))]
        for table, path in zip(tables, paths, strict=True):
            table.to_csv(path, index=False)
        words = ["adapt", "--source", *paths[:SOURCES], *["--config", "quick"] * study.quick]
        rows = {
            method: race(Path(scratch, method), [*words, "--method", method], paths[SOURCES:])
            for method in study.args.methods
        }
    study.table("targets", "Many targets", pd.DataFrame(rows).T.rename_axis("method"))


if __name__ == "__main__":
    main()
