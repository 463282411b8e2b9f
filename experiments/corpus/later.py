"""Later batches: a model is adapted to half of a target, and predicts other rows."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import msda_jax
from corpus.scores import reference_score
from corpus.sets import DataSet, seed_of
from corpus.tasks import LATER, Task, arguments_of, score_of

ORDINARY, UNIT, OTHER_SITE = (f"{LATER}, {kind}" for kind in ("ordinary", "unit", "other site"))
_FACTORS = (2.2, 2.54, 3.28, 10, 60, 1000)  # Each is used either way.
_SIZES = (20, 50, 150, 1500)
_BLOCK = 10
_LEAST_VALUES = 4


def later_task(data: DataSet) -> tuple[Task, list[Task]]:
    """Returns the task to adapt to, and one for each batch. Rows keep their order."""
    tables = {name: table.dropna(subset="label") for name, table in data.load().items()}
    name = list(tables)[len(tables) // 2]
    target = tables.pop(name)
    others = [(OTHER_SITE, tables.popitem()[1])] if len(tables) > 2 else []
    first = np.arange(len(target)) // _BLOCK % 2 == 0
    batches = [*_batches(target[~first], data), *others]
    return Task(f"{data.name}-{LATER}", data, LATER, tables, target[first]), [
        Task(f"{data.name}-{LATER}{i}", data, kind, tables, batch)
        for i, (kind, batch) in enumerate(batches)
    ]


def _batches(rest: pd.DataFrame, data: DataSet) -> Iterator[tuple[str, pd.DataFrame]]:
    rng = np.random.default_rng(seed_of(data.name))
    numbers = rest.drop(columns=["label", *filter(None, [data.group_column])]).select_dtypes(
        "number"
    )
    measured = numbers.columns[numbers.nunique() >= _LEAST_VALUES]
    for size in sorted({min(size, len(rest)) for size in _SIZES}):
        start = rng.integers(len(rest) - size + 1)
        yield ORDINARY, (batch := rest.iloc[start : start + size])
        if len(measured):
            column = measured[rng.integers(len(measured))]
            changed = batch.copy()
            changed[column] = batch[column] * rng.choice(_FACTORS) ** rng.choice([-1, 1])
            yield UNIT, changed


def run_later(task: Task, batches: list[Task]) -> list[dict[str, Any]]:
    with warnings.catch_warnings(action="ignore"):
        model = msda_jax.adapt(**arguments_of(task)).model
        each = [model.predict(arguments_of(batch)["target"]) for batch in batches]
    return [
        {
            "score": score_of(batch, predicted.labels),
            **{name: getattr(predicted.estimate, name, None) for name in ("value", "low", "high")},
            "reference": reference_score(batch),
        }
        for batch, predicted in zip(batches, each, strict=True)
    ]
