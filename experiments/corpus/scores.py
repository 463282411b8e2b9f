"""Scores the runs on a task. A point is a percent of the rows, or 0.01 in the log of the RMSE."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from corpus.tasks import LATER, NATURAL, Task, score_of

_HARM, _MISLEADING = 2, 10  # Points below the pooled linear model, and below the range.
_MISS_COST = 10  # Which makes the interval score proper for an 80% range.
_WITHHELD = {"error": 50.0, "interval score": 100.0, "misleading": False}


def reference_score(task: Task) -> float:
    """Returns that of pooled logistic or ridge regression."""
    from msda_jax.apps.benchmark.peers import peer_predictions

    rows = pd.concat([*task.sources.values(), task.target])
    rows = rows.drop(columns=task.data.group_column or [])
    y = rows.pop("label").to_numpy()[: -len(task.target)]
    x, new = np.split(pd.get_dummies(rows).to_numpy(float), [len(y)])
    if task.data.task == "regression":
        return score_of(task, next(peer_predictions([x], y.astype(float), new, 0))[1][:, 0])
    classes, y = np.unique(y, return_inverse=True)
    return score_of(task, classes[next(peer_predictions([x], y, new, len(classes)))[1].argmax(1)])


def scored(run: Mapping[str, Any], reference: float, regression: bool) -> dict[str, float]:
    def points(value: float) -> float:
        return -100 * np.log(value / reference) if regression else 100 * value

    truth, lead = points(run["score"]), points(run["score"]) - points(reference)
    found = {"accuracy": truth, "lead": lead, "harm": lead < -_HARM}
    found |= {
        name: np.nan if run.get(name) is None else run[name] for name in ("recall miss", "flagged")
    }
    found["withheld"] = run["value"] is None
    if run["value"] is None:  # It counts as the range 0 to 100, with its middle as the value.
        return found | _WITHHELD | ({} if regression else {"error": abs(truth - 50)})
    low, high = sorted([points(run["low"]), points(run["high"])])
    return found | {
        "error": abs(points(run["value"]) - truth),
        "interval score": high - low + _MISS_COST * max(low - truth, truth - high, 0),
        "misleading": truth < low - _MISLEADING,
    }


def table(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns the means of each version's scores, for each group of tasks that all of them ran."""
    rows = rows[rows.groupby("name").version.transform("size") == rows.version.nunique()]
    natural = rows.kind == NATURAL
    later = rows.kind.str.startswith(LATER)
    spoilt = ~natural & ~later
    groups = {
        "natural": natural,
        "natural, tuning": natural & ~rows.held_out,
        "natural, held out": natural & rows.held_out,
        "natural, suite": natural & (rows.family == "suite"),
        "natural, field": natural & (rows.family == "field"),
        "spoilt": spoilt,
        "spoilt, held out": spoilt & rows.held_out,
        **{kind: rows.kind == kind for kind in rows.kind[later].unique()},
    }
    every = pd.concat([rows[chosen].assign(tasks=name) for name, chosen in groups.items()])
    shares = ["harm", "misleading", "withheld", "flagged"]
    every[shares] = 100 * every[shares].astype(float)
    grouped = every.sort_values("task", kind="stable").groupby(
        ["task", "tasks", "version"], sort=False
    )
    scores = ["accuracy", "lead", "error", "interval score", "recall miss", *shares]
    return grouped[scores].mean().assign(count=grouped.size())
