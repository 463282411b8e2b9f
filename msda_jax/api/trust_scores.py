"""For `msda benchmark`: how well the estimate, the sets and a few target labels do."""

import itertools
from typing import Any

import numpy as np

from msda_jax.api.peers import peer_predictions
from msda_jax.core.arrays import shuffled
from msda_jax.core.fingerprints import key_for
from msda_jax.core.problem import Problem
from msda_jax.diagnostics.calibration import DEFAULT_COVERAGE, fit_calibration
from msda_jax.diagnostics.conformal import scores_of
from msda_jax.diagnostics.few_labels import Given, suggested_rows
from msda_jax.diagnostics.metrics import measure
from msda_jax.methods.protocol import Outcome

LABELLED = (
    "no labels",
    "suggested labels",
    "random labels",
    "logistic with them",
    "ExtraTrees with them",
)


def trust_scores(problem: Problem, outcome: Outcome, truth: np.ndarray) -> dict[str, float]:
    p = outcome.model.probabilities(problem.target)
    calibration = fit_calibration(problem.target, p, outcome.rehearsal, None, DEFAULT_COVERAGE, 0)
    assert calibration.estimator
    p = calibration(problem.target.x, p)
    estimate, covered = calibration.estimator(p), scores_of(p, truth) <= calibration.cutoff(None)
    return {
        "estimate": estimate.value,
        "low": estimate.low,
        "high": estimate.high,
        "estimated": measure(estimate.metric, p, truth),
        "coverage": float(np.mean(covered & (truth >= 0) if problem.classes else covered)),
    }


def few_label_scores(
    problem: Problem,
    outcome: Outcome,
    truth: np.ndarray,
    count: int,
    pooled: tuple[list[np.ndarray], np.ndarray, np.ndarray],
) -> dict[str, float]:
    """Returns accuracies on the rows whose labels were not given, by the names in `LABELLED`."""
    target, (sources, y, x) = problem.target, pooled
    raw, unusable = outcome.model.probabilities(target), np.flatnonzero(truth < 0)

    def predicted(rows: np.ndarray | None) -> np.ndarray:
        given = None if rows is None else Given(rows, truth[rows])
        return fit_calibration(target, raw, outcome.rehearsal, given, DEFAULT_COVERAGE, 0)(
            target.x, raw
        )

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
