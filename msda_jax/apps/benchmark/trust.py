"""For `msda benchmark`: how well the estimate, the sets and a few target labels do."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from msda_jax.apps.benchmark.peers import peer_predictions
from msda_jax.core.arrays import positions, shuffled
from msda_jax.core.fingerprints import key_for
from msda_jax.core.problem import Given
from msda_jax.evaluate.few_labels import suggested_rows
from msda_jax.evaluate.outcome import Outcome
from msda_jax.evaluate.scores import Truth, batch_scores
from msda_jax.model.decision import DecisionOptions
from msda_jax.model.predictions import Predictions
from msda_jax.outputs.finishing import finish
from msda_jax.prepare.setup import Setup

RECALL = 0.8  # What the columns `recall`, `recall low` and `recall high` were asked for.
LABELLED = (
    "no labels",
    "suggested labels",
    "random labels",
    "logistic with them",
    "ExtraTrees with them",
)


def trust_scores(
    setup: Setup, outcome: Outcome, predictions: Predictions, scores: Mapping[str, Any]
) -> dict[str, Any]:
    """Sets what was expected of the `predictions` beside their `scores`."""
    row = {"coverage": scores["coverage"], "withheld": not predictions.estimate}
    if estimate := predictions.estimate:
        row |= {"estimate": estimate.value, "low": estimate.low, "high": estimate.high}
        row["estimated"] = scores[estimate.metric]
    if (
        len(predictions.classes) == 2
        and predictions.positive in scores["class_coverage"]
        and scores["auc"]
    ):
        row |= {
            "rare coverage": scores["class_coverage"][predictions.positive],
            "auc": scores["auc"],
        }
        row["expected auc"] = (
            predictions.estimates["auc"].value if "auc" in predictions.estimates else None
        )
        flagging = finish(setup, outcome, None, DecisionOptions(recall=RECALL)).predictions
        row["recall"] = (batch_scores(flagging, setup.unseen_labels()) or {})["recall"]
        if expected := flagging.estimates.get("recall"):
            row |= {"recall low": expected.low, "recall high": expected.high}
    return row


def few_label_scores(
    setup: Setup,
    outcome: Outcome,
    truth: Truth,
    count: int,
    pooled: tuple[list[np.ndarray], np.ndarray, np.ndarray],
) -> dict[str, float]:
    """Returns accuracies on the rows whose labels were not given, by the names in `LABELLED`."""
    problem = setup.problem
    target = setup.problem.target
    (sources, y, x) = pooled
    labels = np.full(len(x), -1)
    labels[truth.rows] = np.r_[positions(truth.classes, problem.classes), -1][truth.y]

    def predicted(rows: np.ndarray | None) -> np.ndarray:
        given = None if rows is None else Given(rows, labels[rows])
        predictions = finish(setup, outcome, given).predictions
        return predictions.probabilities[:, positions(problem.classes, predictions.classes)]

    def accuracy(p: Any, rows: np.ndarray) -> float:
        others = truth._replace(weights=truth.weights * ~np.isin(truth.rows, rows))
        return others.score("accuracy", p, problem.classes)

    plain = predicted(None)
    usable = np.flatnonzero(labels >= 0)
    chosen = np.array(suggested_rows(target, plain, np.flatnonzero(labels < 0))[:count], int)
    drawn = [usable[shuffled(key_for(problem.seed, i), len(usable))[:count]] for i in range(5)]
    peers = peer_predictions(
        [*sources, x[chosen]], np.r_[y, labels[chosen]], x, len(problem.classes)
    )
    (_, logistic), _, (_, trees) = itertools.islice(peers, 3)
    accuracies = [accuracy(plain, chosen), accuracy(predicted(chosen), chosen)]
    accuracies.append(float(np.mean([accuracy(predicted(rows), rows) for rows in drawn])))
    return dict(
        zip(
            LABELLED,
            [*accuracies, accuracy(logistic, chosen), accuracy(trees, chosen)],
            strict=True,
        )
    )
