"""Whole commands on recordings, with an empty cache: two runs of `adapt`, and long predictions.

`--data` is the folder that holds `recordings`. The long files repeat one person's session.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from common import Study, parser


def cold(*words: object) -> dict[str, float]:
    """Returns a command's seconds, and its peak memory in MB."""
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "msda_jax", *map(str, words)],
            env=os.environ | {"MSDA_CACHE": cache},
            stdout=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"msda {words[0]} failed")
    return {"seconds": time.perf_counter() - start, "MB": usage.ru_maxrss / 1024}


def write_long(session: Path, hours: float, path: Path) -> None:
    """In pieces, since a child's peak memory starts from this process's."""
    table = pd.read_csv(session)
    total = int(hours * 3600 * 50)
    for start in range(0, total, len(table)):
        piece = table.assign(time=(start + np.arange(len(table))) / 50)[: total - start]
        piece.to_csv(path, mode="a", header=not start, index=False)


def main() -> None:
    study = Study(parser(__doc__))
    root = Path(study.args.data, "recordings")
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, flags in (("speech", ()), ("phones", ("--window", 2.56))):
            paths = sorted((root / name).iterdir())
            for target in paths[: 1 if study.quick or name == "phones" else None]:
                sources = [path for path in paths if path != target]
                run = Path(folder, target.name)
                words = ["--source", *sources, "--target", target, "--out", run, *flags]
                rows[f"adapt, {target.name}"] = cold("adapt", *words)
        for hours in (0.1,) if study.quick else (1, 5, 10):
            write_long(min(target.iterdir()), hours, path := Path(folder, f"{hours}.csv"))
            rows[f"predict, {hours} h"] = cold("predict", run, path, "--out", f"{path}.out.csv")
    study.table("commands", "Whole commands", pd.DataFrame(rows).T.rename_axis("command"))


if __name__ == "__main__":
    main()
