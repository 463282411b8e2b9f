"""Memory against the count of pictures, and the time to explain against the time to adapt.

`--data` is the folder that holds `icu`.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import msda_jax
from bench_command import timed
from common import Study, parser


def pictures(folder: Path, count: int) -> tuple[float, float]:
    """Adapts from two sources that share `count` pictures to a target of 2000."""
    rng, files = np.random.default_rng(0), [folder / f"{name}{count}.npz" for name in "abt"]
    for file, rows in zip(files, (count // 2, count // 2, min(count, 2000)), strict=True):
        x, y = rng.integers(128, size=(rows, 28, 28), dtype="B"), np.arange(rows) % 2
        x[y == 1, 10:14] += 100
        np.savez(file, x=x, y=y)
    words = ["--source", *files[:2], "--target", files[2], "--method", "smuda", "--config", "quick"]
    return timed("-m", "msda_jax", "adapt", *words, "--out", folder / str(count))


def main() -> None:
    study = Study(parser(__doc__))
    with tempfile.TemporaryDirectory() as folder:
        found = {
            n: pictures(Path(folder), n)
            for n in ((200, 2000) if study.quick else (20_000, 200_000))
        }
    table = pd.DataFrame(found, ["seconds", "peak MB"]).T.rename_axis("pictures")
    study.table("pictures", "SMUDA with the quick preset", table, ".0f")

    *sources, target = sorted(Path(study.args.data, "icu").glob("*.csv"))
    start = time.perf_counter()
    model = msda_jax.adapt(sources, target, group_column="patient").model
    adapted = time.perf_counter()
    model.explain(pd.read_csv(target)[:2000])
    seconds = {"adapt": adapted - start, "explain 2000 rows": time.perf_counter() - adapted}
    study.table(
        "explain", f"ICU, {target.stem}", pd.Series(seconds).rename_axis("work").to_frame("seconds")
    )


if __name__ == "__main__":
    main()
