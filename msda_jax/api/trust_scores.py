"""For `msda benchmark`: how well the estimate, the sets and a few target labels do."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from msda_jax.api.peers import peer_predictions
from msda_jax.api.results import Wishes, calibrated
from msda_jax.api.setups import Setup
from msda_jax.core.arrays import positions, shuffled
from msda_jax.core.fingerprints import key_for
from msda_jax.core.problem import Given
from msda_jax.diagnostics.few_labels import suggested_rows
from msda_jax.diagnostics.metrics import measure
from msda_jax.methods.protocol import Outcome
from msda_jax.storage.predictions import Predictions

RECALL = 0.8  # What the columns `recall`, `recall low` and `recall high` were asked for.
LABELLED = (
    "no labels",
    "suggested labels",
    "random labels",
    "logistic with them",
    "ExtraTrees with them",
)


def _outputs(found: Predictions, classes: Sequence[str]) -> np.ndarray:
    return (
        found.probabilities[:, positions(classes, found.classes)]
        if classes
        else found.labels[:, None]
    )


def trust_scores(setup: Setup, outcome: Outcome, truth: np.ndarray) -> dict[str, Any]:
    found, classes = calibrated(setup, outcome)[1], setup.problem.classes
    if found.intervals is not None:
        covered = (found.intervals[:, 0] <= truth) & (truth <= found.intervals[:, 1])
    else:
        assert found.sets is not None
        covered = found.sets[np.arange(len(truth)), positions(classes, found.classes)[truth]]
        covered &= truth >= 0
    row: dict[str, Any] = {"coverage": float(covered.mean()), "withheld": not found.estimate}
    p = _outputs(found, classes)
    if estimate := found.estimate:
        row |= {"estimate": estimate.value, "low": estimate.low, "high": estimate.high}
        row["estimated"] = measure(estimate.metric, p, truth)
    if len(classes) == 2 and (rare := truth == classes.index(str(found.positive))).any():
        row |= {"rare coverage": float(covered[rare].mean()), "auc": measure("auc", p, truth)}
        row["expected auc"] = found.estimates["auc"].value if "auc" in found.estimates else None
        flagging = calibrated(setup, outcome, None, Wishes(recall=RECALL))[1]
        row["recall"] = float(np.mean(flagging.labels[rare] == flagging.positive))
        if expected := flagging.estimates.get("recall"):
            row |= {"recall low": expected.low, "recall high": expected.high}
    return row


def few_label_scores(
    setup: Setup,
    outcome: Outcome,
    truth: np.ndarray,
    count: int,
    pooled: tuple[list[np.ndarray], np.ndarray, np.ndarray],
) -> dict[str, float]:
    """Returns accuracies on the rows whose labels were not given, by the names in `LABELLED`."""
    problem, target, (sources, y, x) = setup.problem, setup.problem.target, pooled
    unusable = np.flatnonzero(truth < 0)

    def predicted(rows: np.ndarray | None) -> np.ndarray:
        given = None if rows is None else Given(rows, truth[rows])
        return _outputs(calibrated(setup, outcome, given)[1], problem.classes)

    def accuracy(p: Any, rows: np.ndarray) -> float:
        return measure("accuracy", np.delete(p, rows, axis=0), np.delete(truth, rows))

    plain, usable = predicted(None), np.flatnonzero(truth >= 0)
    chosen = np.array(suggested_rows(target, plain, unusable)[:count], int)
    drawn = [usable[shuffled(key_for(problem.seed, i), len(usable))[:count]] for i in range(5)]
    peers = peer_predictions(
        [*sources, x[chosen]], np.r_[y, truth[chosen]], x, len(problem.classes)
    )
    (_, logistic), _, (_, trees) = itertools.islice(peers, 3)
    found = [accuracy(plain, chosen), accuracy(predicted(chosen), chosen)]
    found.append(float(np.mean([accuracy(predicted(rows), rows) for rows in drawn])))
    return dict(
        zip(LABELLED, [*found, accuracy(logistic, chosen), accuracy(trees, chosen)], strict=True)
    )
