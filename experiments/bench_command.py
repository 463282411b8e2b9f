"""Whole commands with an empty cache, against commit c9ebbf6 and a scikit-learn script.

The two take turns, and each time is the median of three (Office-31 runs once).
`--data` is the folder that holds `suite/heart_hospitals` and `office31-resnet50`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from common import Study, parser

ROOT, RELEASED = Path(__file__).parents[1], "c9ebbf6"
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


def timed(code: Path, *words: object, status: int = 0) -> tuple[float, float]:
    """Returns the seconds and peak megabytes of one Python process that imports from `code`."""
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, words)],
            cwd=code,
            env=os.environ | {"MSDA_CACHE": cache},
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


def main() -> None:
    study, rows = Study(parser(__doc__)), {}
    data = Path(study.args.data).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        (old := Path(scratch, "released")).mkdir()
        archive = subprocess.check_output(["git", "archive", RELEASED, "msda_jax"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)

        def adapt(
            code: Path, target: Path, files: list[Path], tag: str = "", *flags: str
        ) -> tuple[float, float]:
            out = Path(scratch, f"{code.name}-{target.stem}{tag}")
            sources = [file for file in files if file != target]
            shutil.rmtree(out, ignore_errors=True)
            return timed(
                code,
                "-m",
                "msda_jax",
                "adapt",
                "--source",
                *sources,
                "--target",
                target,
                "--out",
                out,
                *flags,
            )

        def both(name: str, run: Callable[[Path], tuple[float, float]], repeats: int = 3) -> None:
            turns = [(run(ROOT)[0], run(old)[0]) for _ in range(1 if study.quick else repeats)]
            rows[name] = dict(zip(("ours s", "other s"), np.median(turns, axis=0), strict=True))
            print(name, np.round(turns, 2).tolist(), file=sys.stderr)

        heart = imputed(sorted(data.glob("suite/heart_hospitals/*.csv")), Path(scratch))
        joining = ("joined", "--set", "auto.methods=smuda,smuda")  # Only the default list may wait.
        both("adapt, heart, SMUDA made to join", lambda c: adapt(c, heart[-1], heart, *joining))
        for target in heart[:1] if study.quick else (heart[0], heart[-1]):
            both(f"adapt, heart, {target.stem}", lambda code, t=target: adapt(code, t, heart))
        plain = sorted(data.glob("suite/heart_hospitals/*.csv"))
        both("adapt, heart as it lies", lambda code: adapt(code, plain[0], plain, "plain"))
        sweep = ["sweep", "--source", *data.glob("suite/penguins_sex/*.csv"), "--method", "smuda"]
        sweep += ["--seeds", "0-1" if study.quick else "0-15", "--out"]
        both(
            "sweep, penguins, 16 seeds",
            lambda code: timed(code, "-m", "msda_jax", *sweep, tempfile.mkdtemp(dir=scratch)),
        )
        ours = rows[f"adapt, heart, {heart[0].stem}"]["ours s"]
        rows["the same, against scikit-learn"] = {
            "ours s": ours,
            "other s": timed(ROOT, "-c", LOGISTIC, *heart[::-1])[0],
        }
        pd.read_csv(heart[0]).sample(1000, replace=True, random_state=0).to_csv(
            new := Path(scratch, "new.csv"), index=False
        )

        def predict(code: Path) -> tuple[float, float]:
            words = [
                "predict",
                Path(scratch, f"{code.name}-{heart[0].stem}"),
                new,
                "--out",
                Path(scratch, f"{code.name}.csv"),
            ]
            # An empty cache has no record of who wrote the file.
            words += ["--overwrite"] * (code == ROOT)
            return min(timed(code, "-m", "msda_jax", *words) for _ in range(3))

        both("predict, 1000 rows", predict)
        importing = min(timed(ROOT, "-c", "import jax") for _ in range(3))[0]
        for name, words in {
            "a missing file": ["no.csv"],
            "a bad setting": [new, "--set", "x=1"],
        }.items():
            words = [
                "-m",
                "msda_jax",
                "adapt",
                "--target",
                new,
                "--out",
                scratch,
                "--source",
                *words,
            ]
            rows[f"{name}, against import jax"] = {
                "ours s": min(timed(ROOT, *words, status=2) for _ in range(3))[0],
                "other s": importing,
            }
        if not study.quick:
            office = sorted(data.glob("office31-resnet50/*.npz"))
            both("adapt, Office-31, amazon", lambda code: adapt(code, office[0], office), 1)
        table = pd.DataFrame(rows).T.rename_axis("command")
        study.table(
            "commands",
            f"Against {RELEASED}",
            table.assign(ratio=table["other s"] / table["ours s"]),
            ".3g",
        )

        rng, sizes = np.random.default_rng(0), {}
        centres = rng.normal(size=(10, 64)) / 2
        for count in (500, 5000) if study.quick else (5000, 50_000):
            files = [Path(scratch, f"{name}{count}.npz") for name in "abct"]
            for file in files:
                y = rng.integers(10, size=count)
                np.savez(
                    file,
                    x=(centres[y] + rng.normal(size=(count, 64)) + rng.normal(size=64)).astype("f"),
                    y=y,
                )
            seconds, peak = adapt(ROOT, files[-1], files)
            sizes[count] = {
                "seconds": seconds,
                "MB above the data": peak - 4 * count * 64 * 4 / 2**20,
            }
        study.table(
            "rows", "Four domains of 64 columns", pd.DataFrame(sizes).T.rename_axis("rows"), ".0f"
        )


if __name__ == "__main__":
    main()
