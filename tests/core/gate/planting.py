"""Runs a task in which one row, or one patient, is marked, and collects all that is shared."""

import dataclasses
import json
import re
import warnings
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import onnx
import pandas as pd
import safetensors
import safetensors.numpy
from onnx import numpy_helper

import msda_jax
from msda_jax.apps.cli import main
from msda_jax.evaluate import conformal
from msda_jax.storage.bundle import load_bundle
from tests.fixtures import toy

ORIGIN = 1000  # Few stored numbers but a column's own lie near it.
LABEL, LEVEL = "huntington", "isolation"
VISITS = 6
SIDE = 6


@dataclasses.dataclass(frozen=True)
class Task:
    """`route` is a method for raw sources, "no-pooling" or "bundles"."""

    seed: int = 0
    route: str = "auto"
    planted: str = "a"
    rows: int = 60
    columns: int = 8
    regression: bool = False
    weights: bool = False
    heavy_rows: int = 0
    groups: bool = False
    subgroups: bool = False
    labels: int = 0
    rare_class: bool = False
    small_class: bool = False
    gaps: bool = False
    pictures: bool = False
    further: float = 20


def random_task(seed):
    rng = np.random.default_rng(seed)
    names = ("regression", "weights", "groups", "subgroups", "rare_class", "gaps")
    task = Task(
        seed,
        str(rng.choice(["auto", "auto", "no-pooling", "smuda", "bundles", "cmda-ot"])),
        str(rng.choice(["a", "t"])),
        labels=int(rng.choice([0, 1, 12])),
        **{name: bool(rng.integers(2)) for name in names},
    )
    return dataclasses.replace(task, columns=int(rng.choice([8, 100])))


def domain(task, name, size):
    """The marked rows come first. They lie `size` deviations out in each column."""
    rng = np.random.default_rng([task.seed, ord(name)])
    visits = VISITS if task.groups and (name != "t" or task.planted == "t") else 1
    patients = np.arange(task.rows * (visits if visits == 1 else 3)) // visits
    y = patients % 2
    # A patient's visits repeat most cells.
    x = rng.normal(size=(patients.max() + 1, task.columns))[patients]
    x[:, :2] += 0.3 * rng.normal(size=(len(x), 2)) + 2 * y[:, None]
    values = 3 + x[:, 0] / 2 + rng.normal(size=len(x)) / 6
    marked = (patients == 0) & (name == task.planted)
    x[marked] = size * direction(task)
    values[marked] += 2 * size

    frame = pd.DataFrame(ORIGIN + x, columns=[f"c{j}" for j in range(task.columns)])
    frame["label"] = values if task.regression else np.where(y, "ill", "well").astype(object)
    if task.rare_class and not task.regression and name == "a":
        frame.loc[patients == 1, "label"] = LABEL
    if task.small_class and name == "a":
        # One patient of a small class has cells that are common only in another class.
        frame.loc[patients.max() - patients < 7, "label"] = "small"
        others = (frame.label == "well") | (patients == patients.max())
        frame.loc[others & ~marked, frame.columns[4:-1]] += 3 * direction(task)[4:]
    if task.gaps and name == "a":
        frame.loc[marked, "c1"] = np.nan
    if task.gaps and name != "a":
        frame.loc[rng.random(len(x)) < (0.3 if name == "t" else 1), "c3"] = np.nan
    if task.weights:
        frame["weight"] = np.where((patients == 2) & (name == task.planted), 100.0 * size, 1.0)
    if task.heavy_rows:
        frame["weight"] = np.where((patients > 10) & (patients <= 10 + task.heavy_rows), 500.0, 1)
    if task.groups:
        frame["patient"] = [f"{name}{number}" for number in patients]
    if task.subgroups:
        frame["ward"] = np.where(patients == 3, LEVEL, np.where(patients % 4 < 2, "east", "west"))
        frame["wing"] = np.where((patients % 4 < 2) & (patients != 4), "north", "south")
    return frame


def direction(task):
    return np.random.default_rng(task.seed).choice([-1, 1], task.columns)


class Shared(NamedTuple):
    """The shared files' arrays by name, their text, and each row's own secrets."""

    arrays: dict
    text: str
    results: dict
    frames: dict
    moments: list
    outputs: np.ndarray


def run(task, size, folder):
    folder = Path(folder)
    folder.mkdir(parents=True)
    frames = {name: domain(task, name, size) for name in "abt"}
    paths = {name: _written(task, frame, folder / name) for name, frame in frames.items()}
    sources, target = [paths["a"], paths["b"]], frames["t"]
    settings = {"auto__trees": 3, "auto__methods": (), "auto__temperature": 9}
    config = toy.config(**settings, auto__pooling=task.route != "no-pooling")
    options = msda_jax.ReadOptions(
        group_column="patient" * task.groups or None, weight_column="weight" * task.weights or None
    )
    given = {"config": config, "options": options}
    scores = mock.patch.object(conformal, "scores_of", wraps=conformal.scores_of)
    with warnings.catch_warnings(action="ignore"), scores as scores_of:
        if task.route == "bundles":
            for path in sources:
                msda_jax.export(
                    path, path.with_suffix(".msda"), moments=True, small="drop", **given
                )
            sources = [path.with_suffix(".msda") for path in sources]
        rows = np.arange(task.labels) * (VISITS if task.groups and task.planted == "t" else 1)
        result = msda_jax.adapt(
            sources,
            paths["t"],
            method=task.route if task.route in ("smuda", "cmda-ot", "source-only") else "auto",
            out=folder / "run",
            subgroup=["ward", "wing"] * task.subgroups,
            target_labels={row + 1: target.label[row] for row in (rows + 7).tolist()} or None,
            **given,
        )
        outputs = [conformal.scores_of(*call.args) for call in list(scores_of.call_args_list)]
    found = result.predictions
    outputs += [found.labels] if task.regression else [found.probabilities, 1 - found.probabilities]
    outputs = np.concatenate([np.ravel(own) for own in outputs], dtype=float)
    moments = [load_bundle(path).site.moments for path in sources if path.suffix == ".msda"]
    return Shared(*_contents(folder), frames, moments, outputs)


def _written(task, frame, path):
    if not task.pictures:
        frame.to_csv(path := path.with_suffix(".csv"), index=False)
        return path
    x = frame.filter(regex=r"c\d").to_numpy() - ORIGIN
    np.savez(path, x=x.reshape(len(x), SIDE, SIDE), y=frame.label.to_numpy(str))
    return path.with_suffix(".npz")


def _contents(folder):
    assert main(["convert", str(folder / "run"), "--out", str(folder / "m.onnx")]) == 0
    graph = onnx.load(folder / "m.onnx").graph
    arrays = {f"onnx/{own.name}": numpy_helper.to_array(own) for own in graph.initializer}
    results = toy.results(folder / "run")
    texts = [json.dumps(results), (folder / "run/report.html").read_text()]
    for path in folder.rglob("*.msda"):
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["msda"])
        texts.append(json.dumps(header["contents"]))
        stored = safetensors.numpy.load_file(path)
        arrays |= {f"{path.name}/{name}": own for name, own in stored.items()}
    texts += [str(own) for own in arrays.values() if own.dtype == object]
    arrays = {name: own for name, own in arrays.items() if own.dtype.kind == "f"}
    return arrays, re.sub(re.escape(str(folder)), "", "\n".join(texts)), results
