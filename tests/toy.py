"""Small made-up domains of one shape, so that the tests share their compiled programs."""

import csv
import json
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import msda_jax
from msda_jax.storage import trees

CLASSES = ("cat", "dog", "owl")
FEATURES = tuple("abcdef")


def domain(name, seed, *, classes=CLASSES, among=CLASSES, rows=90, shift=0.4, spread=0.6):
    rng = np.random.default_rng(seed)
    centres = 2 * np.random.default_rng(99).normal(size=(len(among), len(FEATURES)))
    y = np.resize([among.index(name) for name in classes], rows)
    x = centres[y] + spread * rng.normal(size=(rows, 6)) + shift * rng.normal(size=6)
    return msda_jax.Domain(name, x.round(4), np.array(among)[y], FEATURES)


def sources(count=3, **options):
    return [domain(f"site{i}", i, **{"rows": 90 + 9 * i, **options}) for i in range(count)]


def target(**options):
    return domain("target", 50, **options)


def changed(original, **parts):
    return msda_jax.Domain(
        **{n: parts.get(n, getattr(original, n)) for n in ("name", "x", "y", "features")}
    )


def config(**overrides):
    return msda_jax.load_config("quick", {k.replace("__", "."): v for k, v in overrides.items()})


def adapt(sources, target, method="smuda", **options):
    return msda_jax.adapt(sources, target, method=method, **{"config": "quick", **options})


def write(folder, data):
    path = Path(folder, f"{data.name}.csv")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        rows = ([*x, y] for x, y in zip(data.x.tolist(), data.y, strict=True))
        csv.writer(file).writerows([[*data.features, "label"], *rows])
    return path


def flags(folder, count=3):
    """Writes the domains, and returns the flags that name them."""
    paths = [write(folder, source) for source in sources(count)]
    return ["--source", *paths, "--target", write(folder, target()), "--config", "quick"]


def table(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def results(run):
    return json.loads(Path(run, "results.json").read_text())


def probabilities(run):
    return msda_jax.load_model(run).predict(target()).probabilities


def parameters(result):
    return trees.split(result.model.ensemble).arrays


def start(*words, **options):
    command = [sys.executable, "-m", "msda_jax", *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **pipes | options)


def finish(process, timeout=240):
    try:
        out, errors = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return out


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def clinic(name, seed, rows=120):
    """A mixed table, whose label can be message only from the category `pain`."""
    rng = np.random.default_rng(seed)
    ill = np.arange(rows) % 2
    frame = pd.DataFrame(
        {
            "patient": [f"p{seed}-{i}" for i in range(rows)],
            "age": rng.normal(50, 9, rows).round(1),
            "pulse": (rng.normal(70, 8, rows) + 4 * ill).round(1),
            "smoker": rng.choice(["yes", "no"], rows),
            "pain": np.where(ill, rng.choice(["sharp", "dull"], rows), "absent"),
            "site": name,
            "label": np.where(ill, "ill", "well"),
        }
    )
    frame.loc[rng.random(rows) < 0.1, "age"] = np.nan
    return frame


def amounts(name, seed, shift=0.0, rows=200):
    """A regression with noise of 3, seen through a sensor that is off by `shift`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 6))
    y = 500 + 30 * x[:, 0] - 20 * x[:, 1] + 3 * rng.normal(size=rows)
    return msda_jax.Domain(
        name, (x + shift * np.array([1, -1, 0, 0, 1, 0])).round(4), y.round(2), FEATURES
    )
