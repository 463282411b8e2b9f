"""Whole commands with an empty cache, beside a scikit-learn script.

Each time is the median of three, but Office-31 and the large domains run once.
`--data` is the folder that holds `suite/heart_hospitals` and `office31-resnet50`.
"""

import contextlib
import gc
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import pandas as pd

import msda_jax
from common import Study, parser
from msda_jax.api import sweep
from msda_jax.engine import devices, loop, stages, supervised
from msda_jax.engine.cpu.compiling import fast_jit

LOGISTIC = """
import sys, pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
*sources, target = map(pd.read_csv, sys.argv[1:])
pooled = pd.concat(sources)
model = make_pipeline(StandardScaler(), LogisticRegression())
model.fit(pooled.drop(columns="label"), pooled.label).predict(target.drop(columns="label"))
"""


def timed(*words: object, status: int = 0) -> tuple[float, float]:
    """Returns the seconds and peak megabytes of one Python process, in a folder of its own."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, words)],
            cwd=folder,
            env=os.environ | {"MSDA_CACHE": f"{folder}/cache"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, ended, usage = os.wait4(process.pid, 0)
        assert os.waitstatus_to_exitcode(ended) == status, words
        return time.perf_counter() - start, usage.ru_maxrss / 1024


def imputed(files: list[Path], folder: Path) -> list[Path]:
    """Fills gaps with medians and codes categories one-hot."""
    whole = pd.get_dummies(pd.concat({file.name: pd.read_csv(file) for file in files}), dtype=float)
    whole = whole.fillna(whole.median())
    for file in files:
        whole.loc[file.name].to_csv(folder / file.name, index=False)
    return [folder / file.name for file in files]


def adapting(files: list[Path], *flags: object, out: object = "run") -> list[object]:
    """The first file is the target."""
    return [
        "-m",
        "msda_jax",
        "adapt",
        "--source",
        *files[1:],
        "--target",
        files[0],
        "--out",
        out,
        *flags,
    ]


def host_seconds(files: list[Path], seeds: int) -> float:
    """Returns what a sweep spends on its lanes outside the devices' programs.

    Everything is compiled beforehand, and nothing overlaps, so all the rest is the host's.
    """
    seconds = {"all": 0.0, "device": 0.0}

    def counted(function: Any, account: str) -> Any:
        def run(*arguments: Any, **options: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments, **options)
            jax.block_until_ready(result if account == "device" else None)
            seconds[account] += time.perf_counter() - start
            return result

        return run

    def program(*arguments: Any, **options: Any) -> Any:
        return counted(fast_jit(*arguments, **options), "device")

    gc.set_threshold(200_000)  # As the command does.
    brief = {"source.steps": 20, "adapt.steps": 20}
    msda_jax.sweep(files, methods=["smuda"], seeds=range(seeds), config=brief)
    with contextlib.ExitStack() as stack:
        for module in (loop, stages, supervised):
            stack.enter_context(mock.patch.object(module, "fast_jit", program))
        stack.enter_context(mock.patch.object(devices, "is_lone_cpu", lambda: False))
        stack.enter_context(mock.patch.object(sweep, "rows_of", counted(sweep.rows_of, "all")))
        msda_jax.sweep(files, methods=["smuda"], seeds=range(seeds))
    return seconds["all"] - seconds["device"]


def commands(study: Study, data: Path, scratch: Path) -> dict[str, float]:
    def median(*words: object, status: int = 0) -> float:
        turns = [timed(*words, status=status)[0] for _ in range(1 if study.quick else 3)]
        return float(np.median(turns))

    plain = sorted(data.glob("suite/heart_hospitals/*.csv"))
    heart = imputed(plain, scratch)
    penguins = sorted(data.glob("suite/penguins_sex/*.csv"))
    seeds = 2 if study.quick else 16
    sweeping = ["-m", "msda_jax", "sweep", "--source", *penguins, "--method", "smuda"]
    new = scratch / "new.csv"
    pd.read_csv(heart[0]).sample(1000, replace=True, random_state=0).to_csv(new, index=False)
    timed(*adapting(heart, out=scratch / "run"))
    seconds = {
        "adapt, heart": median(*adapting(plain)),
        "adapt, heart filled": median(*adapting(heart)),
        "the same, with scikit-learn": median("-c", LOGISTIC, *heart[::-1]),
        "the same, with SMUDA joining": median(*adapting(heart, "--set", "auto.methods=smuda")),
        "sweep, penguins": median(*sweeping, "--seeds", f"0-{seeds - 1}", "--out", "run"),
        "of that, the host's work on lanes": host_seconds(penguins, seeds),
        "predict, 1000 rows": median(
            "-m", "msda_jax", "predict", scratch / "run", new, "--out", "p.csv"
        ),
        "a missing file": median(*adapting([new, scratch / "no.csv"]), status=2),
        "import jax": median("-c", "import jax"),
    }
    if not study.quick:
        seconds["adapt, Office-31"] = timed(
            *adapting(sorted(data.glob("office31-resnet50/*.npz")))
        )[0]
    return seconds


def large_domains(count: int, scratch: Path) -> dict[str, float]:
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(10, 64)) / 2
    files = [scratch / f"{name}{count}.npz" for name in "tabc"]
    for file in files:
        y = rng.integers(10, size=count)
        x = centres[y] + rng.normal(size=(count, 64)) + rng.normal(size=64)
        np.savez(file, x=x.astype("f"), y=y)
    seconds, peak = timed(*adapting(files))
    return {"seconds": seconds, "MB above the data": peak - 4 * count * 64 * 4 / 2**20}


def main() -> None:
    study = Study(parser(__doc__))
    with tempfile.TemporaryDirectory() as folder:
        seconds = commands(study, Path(study.args.data).resolve(), Path(folder))
        table = pd.DataFrame({"seconds": seconds}).rename_axis("command")
        study.table("commands", "Whole commands", table, ".3g")
        counts = (500, 5000) if study.quick else (5000, 50_000)
        sizes = {count: large_domains(count, Path(folder)) for count in counts}
        table = pd.DataFrame(sizes).T.rename_axis("rows")
        study.table("rows", "Four domains of 64 columns", table, ".0f")


if __name__ == "__main__":
    main()
