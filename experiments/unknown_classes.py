"""Hides three classes in ten from the sources, and scores how `auto` finds their rows.

The H-score is the harmonic mean of the accuracy on known classes, and the share of unknown rows
that are found. `--data` is the corpus's folder.
"""

import dataclasses
import functools
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import msda_jax
from common import Rows, Study, parser
from corpus.sets import DataSet, data_sets
from corpus.tasks import NATURAL, Task, are_right, arguments_of, tasks_of

_LEAST_CLASSES = 5
_HIDDEN = 0.3
_OPEN_OFFICE = (
    "office31-resnet50"  # It also has the usual split: 10 known, and the last 11 unknown.
)


def open_tasks(data: DataSet) -> Iterator[tuple[str, Task]]:
    """The last classes by name are hidden."""
    for task in (task for task in tasks_of(data) if task.kind == NATURAL):
        classes = sorted(set(pd.concat(task.sources).label))
        if len(classes) < _LEAST_CLASSES:
            return
        yield data.name, with_classes(task, classes[: -round(_HIDDEN * len(classes))], classes)
        if data.name == _OPEN_OFFICE:
            yield (
                "Office-31, 10 + 11",
                with_classes(task, classes[:10], classes[:10] + classes[20:]),
            )


def with_classes(task: Task, known: list, in_target: list) -> Task:
    sources = {name: table[table.label.isin(known)] for name, table in task.sources.items()}
    target = task.target[task.target.label.isin(in_target)]
    return dataclasses.replace(task, sources=sources, target=target)


def h_score(right: np.ndarray, hidden: np.ndarray, flagged: np.ndarray) -> float:
    known, found = (right & ~flagged)[~hidden].mean(), flagged[hidden].mean()
    return 100 * 2 * known * found / (known + found + 1e-30)


def scores(study: Study, task: Task) -> Rows:
    hidden = ~task.target.label.isin(pd.concat(task.sources).label).to_numpy()
    row = {}
    for presence in ("estimated", "certain", "none"):
        config = msda_jax.load_config(study.config, {"unknown.presence": presence})
        with warnings.catch_warnings(action="ignore"):
            found = msda_jax.adapt(**arguments_of(task), config=config).predictions
        score = functools.partial(h_score, are_right(task, found.labels), hidden)
        if presence == "none":
            row |= {f"confidence under {cut}": score(found.confidence < cut) for cut in (0.5, 0.9)}
        else:
            row[presence] = score(found.novelty > 0.5)
    return [row]


def main() -> None:
    study = Study(flags := parser(__doc__))
    if not (study.args.data and Path(study.args.data, "field-tables.csv").exists()):
        flags.error("pass --data DIR, or set MSDA_DATA to the corpus's folder")
    sets = data_sets(Path(study.args.data))
    sets = [
        s for s in sets if s.task == "classification" and s.name in (study.args.sets or [s.name])
    ]
    rows = {
        (name, task.name): study.part(task.name, functools.partial(scores, study, task), name).iloc[
            0
        ]
        for data in sets
        for name, task in open_tasks(data)
    }
    study.by_target("unknown", rows)


if __name__ == "__main__":
    main()
