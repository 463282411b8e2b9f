"""The one scorer: of finished predictions, against the labels that came with their rows."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from msda_jax.core.arrays import widened
from msda_jax.core.labels import MISSING, class_indices, label_values
from msda_jax.core.problem import CLASSIFICATION, REGRESSION, Target
from msda_jax.evaluate.detection import is_rare
from msda_jax.evaluate.metrics import as_decided, measure, metric_for
from msda_jax.evaluate.outcome import Outcome
from msda_jax.model.ensemble import networks_in
from msda_jax.model.novelty import FLAGGED
from msda_jax.model.outliers import label_codes
from msda_jax.model.parts import Outputs, Predictor, predicted_together
from msda_jax.model.predictions import Predictions

_CONFIDENCE_BINS = 10


class Truth(NamedTuple):
    """The labelled `rows`, their weights, and their values or indices into `classes`.

    A class that no source has is -1.
    """

    rows: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    classes: tuple[str, ...]

    def score(self, metric: str, p: np.ndarray, classes: Sequence[str], aim: str = "") -> float:
        """Scores any model's outputs for all rows, once they are decided for the metric `aim`."""
        p = widened(p, classes, self.classes) if classes else p
        p = p if metric == "auc" else as_decided(aim or metric, p)
        return measure(metric, p[self.rows], self.y, self.weights)


def known_labels(predictions: Predictions, labels: np.ndarray | None) -> Truth:
    weights = (
        np.ones(len(predictions.labels)) if predictions.weights is None else predictions.weights
    )
    labels = np.where(weights > 0, MISSING if labels is None else labels, MISSING)
    if predictions.classes:
        rows = np.flatnonzero(
            ~np.isin(labels, [MISSING] + ["NA"] * ("NA" not in predictions.classes))
        )
        return Truth(
            rows,
            class_indices(labels[rows], predictions.classes),
            weights[rows],
            predictions.classes,
        )
    values = label_values(labels)
    # A label is no code if the model's own predictions reach that far.
    codes = label_codes(values) & label_codes(np.r_[values, predictions.labels])[: len(values)]
    rows = np.flatnonzero(~np.isnan(values) & ~codes)
    return Truth(rows, values[rows], weights[rows], ())


def batch_scores(predictions: Predictions, labels: np.ndarray | None) -> dict[str, Any] | None:
    """A row of a class that no source has counts as wrong, unless it is answered as unknown."""
    if labels is None or not len((known := known_labels(predictions, labels)).rows):
        return None
    rows = known.rows
    truth = known.y
    w = known.weights
    scores: dict[str, Any] = {"labelled_rows": len(rows)}

    def mean(values: np.ndarray, among: Any = True) -> Any:
        return float(np.average(values, weights=w * among)) if np.any(among) else None

    if not predictions.classes:
        scores |= {
            name: measure(name, predictions.labels[rows, None], truth, w)
            for name in ("rmse", "mae")
        }
        if predictions.intervals is not None:
            low, high = predictions.intervals[rows].T
            scores["coverage"] = mean((low <= truth) & (truth <= high))
        return scores
    p = predictions.probabilities[rows]
    named = truth >= 0
    count = len(predictions.classes)
    chosen = predictions.choices[rows]
    confidence = predictions.confidence[rows]
    correct = chosen == truth
    confusion = np.zeros((count, count), int)
    among_known = named & (chosen >= 0)
    np.add.at(confusion, (truth[among_known], chosen[among_known]), 1)
    bins = (confidence * _CONFIDENCE_BINS).astype(int).clip(max=_CONFIDENCE_BINS - 1)
    scores |= {
        "accuracy": mean(correct),
        "constant_accuracy": float(np.bincount(truth + 1, w).max() / w.sum()),
        "balanced_accuracy": float(np.mean([mean(correct, truth == c) for c in np.unique(truth)])),
        "auc": measure("auc", p, truth, w) if len(set(truth)) > 1 else None,
        "calibration_error": float(
            abs(np.bincount(bins, w * (correct - confidence))).sum() / w.sum()
        ),
        "unknown_classes": sorted(set(np.asarray(labels)[rows[~named]]))[:100],
        "confusion": confusion.tolist(),
        "by_confidence": [
            {
                "from": b / _CONFIDENCE_BINS,
                "rows": int(np.sum(bins == b)),
                "accuracy": mean(correct, bins == b),
            }
            for b in np.unique(bins).tolist()
        ],
    }
    if predictions.novelty is not None and 0 < named.mean() < 1:
        flagged = predictions.novelty[rows] > FLAGGED
        right, found = mean(correct & ~flagged, named), mean(flagged, ~named)
        scores["h_score"] = 2 * right * found / (right + found + 1e-30)
    if predictions.positive is not None:
        positive = predictions.classes.index(predictions.positive)
        scores["recall"] = mean(correct, truth == positive)
        scores["precision"] = mean(correct, chosen == positive)
    if predictions.sets is not None:
        covered = np.where(named, predictions.sets[rows, truth], correct)
        scores["coverage"] = mean(covered)
        scores["class_coverage"] = {
            predictions.classes[c]: mean(covered, truth == c) for c in np.unique(truth[named])
        }
    return scores


def run_scores(
    outcome: Outcome,
    predictions: Predictions,
    target: Target,
    labels: np.ndarray | None,
    metric: str,
    corrected: bool = False,
    known: Outputs | None = None,
) -> dict[str, Any] | None:
    """Scores a run's predictions, the unadapted model, each source's alone, and any candidates.

    `score` and `unadapted_score` are by the `metric` that the user asked for. Predictions that
    were `corrected` with a few labels are no longer the outcome's own.
    """
    if (scores := batch_scores(predictions, labels)) is None:
        return None
    truth = known_labels(predictions, labels)
    name = "accuracy" if predictions.classes else "rmse"
    metric = metric_for(CLASSIFICATION if predictions.classes else REGRESSION, metric)
    networks = networks_in(outcome.model)
    one_each = [member.source for member in networks] == list(outcome.weights)
    alone = {member.source: member for member in networks if one_each}
    models = [outcome.unadapted, *alone.values(), *outcome.alternatives.values()]
    outputs = dict(zip(models, predicted_together(models, target, known), strict=True))

    def score(model: Predictor, by: str = name) -> float:
        return truth.score(by, outputs[model], model.classes, metric)

    def unadapted(by: str) -> float:
        same = outcome.model is outcome.unadapted and not (corrected or predictions.unknown)
        scored = scores.get(by.replace("-", "_")) if same else None
        return score(outcome.unadapted, by) if scored is None else scored

    return scores | {
        **{f"unadapted_{by}": unadapted(by) for by in (name, *["mae"] * (not predictions.classes))},
        "score": scores[metric.replace("-", "_")],
        "unadapted_score": unadapted(metric),
        f"source_{name}": {source: score(member) for source, member in alone.items()},
        f"candidate_{name}": {key: score(model) for key, model in outcome.alternatives.items()},
    }


def class_facts(predictions: Predictions) -> dict[str, Any]:
    """The predicted class shares, the class to detect, and whether that is rare."""
    counts = Counter(predictions.labels.tolist() if predictions.classes else ())
    positive = predictions.positive
    risk = positive and float(
        predictions.probabilities[:, predictions.classes.index(positive)].mean()
    )
    return {
        "predicted_shares": {
            name: counts[name] / len(predictions.labels) for name in predictions.classes
        },
        "unknown_share": predictions.unknown_share,
        "unknown": predictions.unknown,
        "positive": positive,
        "threshold": predictions.threshold,
        "positive_share": risk,
        "rare": positive is not None and is_rare(risk or 0, len(predictions.classes)),
    }
