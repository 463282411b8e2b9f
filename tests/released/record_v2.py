"""Wrote `v2` with commit c9ebbf6 installed: `python -m tests.released.record_v2 FOLDER`.

It is kept to show how those files were made. Never run it over them.
"""

import contextlib
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import msda_jax
from tests import toy
from tests.released import cases, cases_v2


def msda(*words):
    with mock.patch("sys.argv", ["msda", *words]), contextlib.suppress(SystemExit):
        runpy.run_module("msda_jax", run_name="__main__")


def write_data():
    rng = np.random.default_rng(0)
    for seed, name in enumerate("abt"):
        toy.write("data", toy.domain(f"blobs_{name}", seed, rows=30, shift=3, spread=1.3))
        toy.write("data", toy.amounts(f"line_{name}", seed, shift=seed, rows=30))
        frame = toy.clinic(name, seed, 30).drop(columns="site").rename(columns={"patient": "id"})
        frame["seen"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(99, size=30), "D")
        frame.loc[3, "pulse"] = 999999
        frame.drop(columns=["smoker"] * (name == "b")).to_csv(f"data/mixed_{name}.csv", index=False)
        y = np.arange(8) % 2
        np.savez(
            f"data/wide_{name}.npz", x=(rng.normal(size=(8, 260)) + y[:, None]).astype("f2"), y=y
        )
    Path("data/labels.csv").write_text("row,label\n1,cat\n2,dog\n6,owl\n")
    Path("data/values.csv").write_text("row,label\n1,510.5\n2,480\n")


def record():
    write_data()
    for name, words in cases_v2.BUNDLES.items():
        msda("export", *words, *cases_v2.SMALL, "--out", f"{name}.msda")
    for name, words in cases_v2.RUNS.items():
        msda("adapt", *words, "--out", name)
        Path(name, "report.html").unlink()
        Path(name, ".lock").unlink(missing_ok=True)
        if name not in ("smuda", "decision", "bundles", "mixed"):
            shutil.rmtree(Path(name, "checkpoints"))

    a, b, target = (msda_jax.read_domain(f"data/blobs_{name}.csv") for name in "abt")
    own = {"config": "quick", "encoder": cases_v2.Tiny()}
    msda_jax.export(a, "encoder_a.msda", **own)
    result = msda_jax.adapt(["encoder_a.msda"], target, method="smuda", **own)
    result.model.save("encoder.msda")
    estimator = msda_jax.MSDAClassifier("auto", "quick", {"auto.trees": 2, "auto.methods": ()})
    estimator.fit({d.name: (d.x, np.resize([10, 2, -1], 30)) for d in (a, b)}, target=target.x)
    estimator.save("estimator.msda")
    line = msda_jax.adapt(["line_a.msda"], "data/line_a.csv", method="source-only")
    np.savez(
        "expected.npz",
        encoder=result.predictions.probabilities,
        estimator=estimator.predict_proba(target.x),
        line=line.predictions.labels,
    )


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(sys.argv[1]):
        os.environ.update(MSDA_CACHE=scratch, HF_HUB_CACHE=scratch)
        cases.install_backbone(scratch)
        record()
