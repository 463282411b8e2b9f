"""Writes the sheet of rows to label, from a finished run's files."""

import csv
import json
from pathlib import Path

import numpy as np

from msda_jax.core.arrays import shuffled
from msda_jax.core.columns import plain_name
from msda_jax.core.errors import InputError, readable
from msda_jax.core.fingerprints import key_for
from msda_jax.storage import run_folder
from msda_jax.storage.files import write_csv


def write_sheet(run: Path, count: int, out: Path) -> int:
    """Returns how many rows it holds: the run's suggestions, then the least certain others."""
    if count < 1:
        raise InputError("--count must be at least 1.")
    if out.exists():
        raise InputError(f"{out}: exists, and may hold labels. Choose another name.")
    if not run_folder.is_run(run) or not (run / run_folder.RESULTS).exists():
        raise InputError(f"{run}: not a finished msda run.")
    with readable(run), (run / "predictions.csv").open(newline="", encoding="utf-8") as file:
        summary, (header, *rows) = (
            json.loads((run / run_folder.RESULTS).read_bytes()),
            csv.reader(file),
        )
        ids, classified = header.index("prediction"), bool(summary["classes"])
        order = (
            np.argsort([float(row[ids + 1]) for row in rows], kind="stable")
            if classified
            else shuffled(key_for(0), len(rows))
        )
    known = set(summary.get("target_labels", ()))
    numbers = dict.fromkeys([*summary.get("suggested_rows", ()), *(order + 1).tolist()])
    chosen = [number for number in numbers if number not in known][:count]
    names = [f"input_{n}" if plain_name(n) in ("row", "label") else n for n in header[:ids]]
    write_csv(out, ["row", *names, "label"], ([n, *rows[n - 1][:ids], ""] for n in chosen))
    return len(chosen)
