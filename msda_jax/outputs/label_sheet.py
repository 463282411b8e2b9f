"""Writes the sheet of rows to label, from a finished run's files."""

import csv
import json
from collections import Counter
from pathlib import Path

import numpy as np

from msda_jax.core.arrays import shuffled
from msda_jax.core.columns import plain_name
from msda_jax.core.errors import InputError, readable
from msda_jax.core.fingerprints import key_for
from msda_jax.data.keys import check_text
from msda_jax.files.writing import RESULTS, write_csv
from msda_jax.storage import run_folder


def write_sheet(run: Path, count: int, out: Path) -> int:
    """Returns how many rows it holds: the run's suggestions, then the least certain others."""
    if count < 1:
        raise InputError("--count must be at least 1.")
    run_folder.check_finished(run)
    with readable(run), (run / "predictions.csv").open(newline="", encoding="utf-8") as file:
        summary = json.loads((run / RESULTS).read_bytes())
        (header, *rows) = csv.reader(file)
        ids = header.index("prediction")
        classified = bool(summary["classes"])
        order = (
            np.argsort([float(row[ids + 1]) for row in rows], kind="stable")
            if classified
            else shuffled(key_for(0), len(rows))
        )
    known = set(summary.get("target_labels", ()))
    numbers = dict.fromkeys([*summary.get("suggested_rows", ()), *(order + 1).tolist()])
    chosen = [number for number in numbers if number not in known]
    if (name := summary.get("group_column")) in header[:ids]:  # Each group's first row leads.
        turns = {}
        seen = Counter[str]()
        for number in [*known, *chosen]:
            turns[number] = seen[group := rows[number - 1][header.index(name)]]
            seen[group] += 1
        chosen.sort(key=turns.__getitem__)
    chosen = chosen[:count]
    names = [
        f"input_{n}" if plain_name(n) in ("row", "label", "check") else n for n in header[:ids]
    ]
    # An older run's predictions have no row numbers.
    at = header.index("row", ids) if "row" in header[ids:] else None
    shown = [str(n) if at is None else rows[n - 1][at] for n in chosen]
    cells = [[number, *rows[n - 1][:ids]] for n, number in zip(chosen, shown, strict=True)]
    identified = ids and len({row[0] for row in rows}) == len(rows)
    if (run / run_folder.ROW_KEYS).exists() and not (
        identified and shown == list(map(str, chosen))
    ):
        keys = np.load(run / run_folder.ROW_KEYS)
        names = [*names, "check"]
        cells = [
            [*row_cells, check_text(keys[n - 1])]
            for n, row_cells in zip(chosen, cells, strict=True)
        ]
    write_csv(out, ["row", *names, "label"], ([*row_cells, ""] for row_cells in cells))
    return len(chosen)
