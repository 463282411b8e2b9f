"""Draws a data set's tasks, and runs `adapt` on one through the documented interface alone."""

import dataclasses
import inspect
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

import msda_jax
from corpus.sets import DataSet, Tables, seed_of
from corpus.spoilers import SPOILERS, STRATUM

NATURAL = "natural"
LATER = "later"
_SPOILT_TASKS = 3  # For each data set.
_MOST_SPOILT_COLUMNS = 1000  # Wider sets would take most of the time.
_LEAST_TARGET_ROWS = 12
_RECALL = 0.8


@dataclasses.dataclass(frozen=True)
class Task:
    name: str
    data: DataSet
    kind: str
    sources: Tables
    target: pd.DataFrame


def tasks_of(data: DataSet) -> Iterator[Task]:
    """The first, middle and last domain are natural targets."""
    tables = {
        name: table.dropna(subset="label").reset_index(drop=True)
        for name, table in data.load().items()
    }
    names = list(tables)
    places = np.linspace(0, len(names) - 1, 3).round().astype(int)
    for name in dict.fromkeys(names[i] for i in places):
        sources = {other: table for other, table in tables.items() if other != name}
        yield Task(f"{data.name}-{name}", data, NATURAL, sources, tables[name])
    if tables[names[0]].shape[1] <= _MOST_SPOILT_COLUMNS:
        yield from _spoilt(data, tables)


def _spoilt(data: DataSet, tables: Tables) -> Iterator[Task]:
    labels = pd.concat(tables).label
    strata = pd.qcut(labels, 4, duplicates="drop") if data.task == "regression" else labels
    codes = pd.Series(pd.factorize(strata, sort=True)[0], labels.index, name=STRATUM)
    domains = [pd.concat([table, codes[name]], axis=1) for name, table in tables.items()]
    rng = np.random.default_rng(seed_of(data.name))
    for index in rng.permutation(len(SPOILERS))[:_SPOILT_TASKS]:
        spoil, place = SPOILERS[index], rng.integers(len(domains))
        sources, target = spoil(domains[:place] + domains[place + 1 :], domains[place], rng)
        if len(target) >= _LEAST_TARGET_ROWS:
            named = {f"source{i}": table.drop(columns=STRATUM) for i, table in enumerate(sources)}
            kind = spoil.__name__
            yield Task(f"{data.name}-{kind}", data, kind, named, target.drop(columns=STRATUM))


def _given(table: pd.DataFrame, name: str) -> Any:
    if isinstance(table.columns[0], str):
        return table
    x = table.drop(columns="label").to_numpy(np.float32)
    return msda_jax.Domain(name, x, table.label.to_numpy() if "label" in table else None)


def arguments_of(task: Task) -> dict[str, Any]:
    """Returns the arguments of `adapt`. The target's labels are not among them."""
    tables = {**task.sources, "target": task.target}
    options = {"task": task.data.task}
    if group := task.data.group_column:
        if "group_column" in inspect.signature(msda_jax.adapt).parameters:
            options["group_column"] = group
        else:  # A release without groups must still not take the id for a feature.
            tables = {name: table.drop(columns=group) for name, table in tables.items()}
    given = {name: _given(table, name) for name, table in tables.items()}
    target = given.pop("target")
    if isinstance(target, pd.DataFrame):
        return {"sources": given, "target": target.drop(columns="label"), **options}
    return {"sources": list(given.values()), "target": target.x, **options}


def score_of(task: Task, predicted: np.ndarray) -> float:
    """Returns the accuracy or the RMSE. No release scores itself, since their scorers differ."""
    if task.data.task == "regression":
        errors = predicted.astype(float) - task.target.label.to_numpy()
        return float(np.sqrt(np.mean(errors**2)))
    return float(are_right(task, predicted).mean())


def are_right(task: Task, predicted: np.ndarray) -> np.ndarray:
    truth = task.target.label.to_numpy()
    if truth.dtype.kind in "iuf":
        return predicted.astype(float) == truth
    return np.char.lower(predicted.astype(str)) == np.char.lower(truth.astype(str))


def _recall_miss(task: Task, result: Any, target: Any) -> float | None:
    """Returns how far the recall is from that asked for, if there are two classes."""
    positive = result.summary.get("positive")
    if len(result.model.classes) != 2 or not positive:
        return None
    flagged = result.model.predict(target, recall=_RECALL).labels == positive
    sought = are_right(task, np.full(len(flagged), positive))
    return abs(flagged[sought].mean() - _RECALL) if sought.any() else None


def run(task: Task, given: Callable[[Task], Any] = arguments_of, **options: Any) -> dict[str, Any]:
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        try:
            result = msda_jax.adapt(**(arguments := given(task)), **options)
        except msda_jax.InputError as error:
            return {"refusal": str(error)}
        miss = _recall_miss(task, result, arguments["target"])
    estimate = result.summary["estimate"] or {}
    return {
        "score": score_of(task, result.predictions.labels),
        **{name: estimate.get(name) for name in ("value", "low", "high")},
        "recall miss": miss,
        "flagged": result.summary.get("unknown_share"),
        "verdict": result.summary["verdict"]["outcome"],
        "warnings": result.summary.get("warning_kinds", []),
        "seconds": time.perf_counter() - start,
    }
