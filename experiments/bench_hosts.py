"""Each host's peak memory as a sweep's lanes grow with its hosts, which are local processes."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from common import Study, parser

SOURCES, SEEDS_A_HOST = 4, 1
SETTINGS = ("network.widths=2048,2048,32", "source.steps=1")  # 17 MB a lane, and little work.


def peaks(folder: Path, hosts: int) -> list[float]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    *sources, target = sorted(folder.glob("*.npz"))
    words = [sys.executable, "-m", "msda_jax", "sweep", "--source", *sources, "--target", target]
    words += [
        "--method",
        "source-only",
        "--seeds",
        f"1-{SEEDS_A_HOST * hosts}",
        "--out",
        folder / f"run{hosts}",
    ]
    words += [
        *(f"--set={setting}" for setting in SETTINGS),
        "--coordinator",
        address,
        "--num-hosts",
        hosts,
    ]
    options = {
        "env": os.environ | {"MSDA_CACHE": str(folder / f"cache{hosts}"), "JAX_PLATFORMS": "cpu"},
        "stdout": subprocess.DEVNULL,
    }
    processes = [
        subprocess.Popen([*map(str, words), "--host-id", str(i)], **options) for i in range(hosts)
    ]
    ended = [os.wait4(process.pid, 0) for process in processes]
    assert not any(status for _, status, _ in ended)
    return [usage.ru_maxrss / 1024 for *_, usage in ended]


def main() -> None:
    study, rng, rows = Study(parser(__doc__)), np.random.default_rng(0), {}
    with tempfile.TemporaryDirectory() as scratch:
        for i in range(SOURCES + 1):
            y = np.arange(200) % 2
            np.savez(
                Path(scratch, f"domain{i}.npz"), x=rng.normal(size=(200, 16)) + y[:, None], y=y
            )
        for hosts in (2,) if study.quick else (2, 4, 8):
            found = peaks(Path(scratch), hosts)
            rows[hosts] = {
                "lanes": SOURCES * SEEDS_A_HOST * hosts,
                "largest MB": max(found),
                "mean MB": np.mean(found),
            }
    study.table("hosts", "Peak memory of a host", pd.DataFrame(rows).T.rename_axis("hosts"), ".0f")


if __name__ == "__main__":
    main()
