"""Wrote `v1` with commit 0a21629 installed: `python -m tests.released.record FOLDER`.

It is kept to show how those files were made. Never run it over them.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import msda_jax
from msda_jax.apps.cli import main
from tests import toy
from tests.released import cases


def write_data():
    domains = [*toy.sources(2, rows=45), toy.target(rows=45, shift=1.5)]
    lines = ["key,site,note,a,b,c,d,e,f,animal"]
    for data in domains:
        toy.write("data", data)
        rows = enumerate(zip(data.x, data.y, strict=True))
        lines += [f"{i:03},{data.name},hi,{','.join(map(str, x))},{y}" for i, (x, y) in rows]
    Path("data/all.csv").write_text("\n".join(lines))
    flipped = toy.changed(domains[1], name="flipped", x=domains[1].x[:, ::-1])
    toy.write("data", toy.changed(flipped, features=toy.FEATURES[::-1]))
    rng = np.random.default_rng(0)
    for name in "at":
        for i in range(10):
            (path := Path(f"data/photos/{name}/class{i % 2}/{i}.png")).parent.mkdir(511, True, True)
            pixels = rng.integers(90, size=(4, 4, 3)) + 150 * (np.arange(3) == i % 2)
            Image.fromarray(pixels.astype("B")).save(path)
    return domains


def record():
    *sources, target = write_data()
    for name in ("site0", "flipped"):
        assert not main(["export", f"data/{name}.csv", "--out", f"{name}.msda", *cases.SMALL])
    photos = ["data/photos/a", "--backbone", cases.BACKBONE]
    assert not main(["export", *photos, "--out", "photos.msda", *cases.SMALL])
    expected = {}
    for name, words in (cases.RUNS | {"unfinished": cases.UNFINISHED}).items():
        assert not main(["adapt", *words, "--out", name])
        data = cases.PREDICTED.get(name, "data/target.csv")
        expected[name] = msda_jax.load_model(name).predict(data).probabilities
        Path(name, "report.html").unlink()
    shutil.rmtree("unfinished")
    with mock.patch("msda_jax.training.loop._finish", side_effect=KeyboardInterrupt):
        assert main(["adapt", *cases.UNFINISHED, "--out", "unfinished"]) == 130

    numbered = {d.name: (d.x, np.resize([10, 2, -1], len(d.x))) for d in sources}
    estimator = msda_jax.MSDAClassifier("auto", "quick", {"network.widths": (8, 4)}, seed=3)
    estimator.fit(numbered, target=target.x).save("estimator.msda")
    np.savez("probabilities.npz", **expected, estimator=estimator.predict_proba(target.x))
    for lock in Path().glob("*/.lock"):
        lock.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(sys.argv[1]):
        os.environ.update(MSDA_CACHE=scratch, HF_HUB_CACHE=scratch)
        cases.install_backbone(scratch)
        record()
