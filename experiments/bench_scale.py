"""Time and peak memory of the whole command on large synthetic tasks. Linux only."""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from common import Rows, Study, parser

FEW_STEPS = ("source.steps=20", "adapt.steps=20", "client.steps=10", "federation.rounds=1")
# Method, domains, rows in each, columns, classes and settings.
TASKS = {
    "rows": [
        (method, 3, rows, 64, 10, ()) for method in ("smuda", "cmda-ot") for rows in (5_000, 50_000)
    ],
    "blocks": [("cmda-ot", 2, 50_000, 256, 10, ("transport.keep=always",))],
    "domainnet": [
        ("smuda", 6, 100_000, 2048, 345, FEW_STEPS),
        ("cmda-ot", 6, 100_000, 2048, 345, (*FEW_STEPS, "transport.memory_mb=32")),
    ],
}


@functools.cache
def write_domains(folder: str, domains: int, rows: int, columns: int, classes: int) -> list[Path]:
    rng = np.random.default_rng(0)
    centres, paths = rng.standard_normal((classes, columns), np.float32), []
    for number in range(domains):
        y, x = rng.integers(classes, size=rows), rng.standard_normal((rows, columns), np.float32)
        x += centres[y] + 0.5 * rng.standard_normal(columns, np.float32)
        paths.append(Path(folder, f"domain{number}-{rows}x{columns}.npz"))
        np.savez(paths[-1], x=x, y=y)
    return paths


def measure(folder: str, method: str, *task: object) -> Rows:
    *shape, settings = task
    target, *sources = write_domains(folder, *shape)
    with tempfile.TemporaryDirectory(dir=folder) as run:
        words = [
            "adapt",
            "--source",
            *sources,
            "--target",
            target,
            "--method",
            method,
            "--out",
            run,
        ]
        words += [f"--set={setting}" for setting in settings]
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "msda_jax", *words], stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{method} failed on {shape}.")
        taken, results = (
            time.perf_counter() - start,
            json.loads(Path(run, "results.json").read_bytes()),
        )
    row = {
        "method": method,
        "task": "{} domains of {:,} x {}, {} classes".format(*shape),
        "seconds": taken,
        "peak GB": usage.ru_maxrss * 1024 / 1e9,
        "accuracy": 100 * results["accuracy"],
    }
    return [row]


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    study = Study(flags)
    tasks = {name: TASKS[name] for name in study.args.tasks}
    with tempfile.TemporaryDirectory(dir=study.out) as folder:
        for name, own in (
            {"quick": [("smuda", 2, 200, 8, 3, FEW_STEPS)]} if study.quick else tasks
        ).items():
            rows = [
                study.part(name, functools.partial(measure, folder, *task), task) for task in own
            ]
            study.table(name, name, pd.concat(rows).set_index("method"), ".2f")


if __name__ == "__main__":
    main()
