"""Scores finished predictions against the labels that came with their rows."""

from typing import Any

import numpy as np

from msda_jax.api.tasks import label_codes
from msda_jax.core.arrays import positions, widened
from msda_jax.core.labels import MISSING, class_indices, label_values
from msda_jax.core.problem import Target
from msda_jax.diagnostics.metrics import as_decided, measure
from msda_jax.methods.protocol import Outcome
from msda_jax.model.ensemble import networks_in
from msda_jax.model.parts import Predictor, predicted_together
from msda_jax.storage.predictions import Predictions

_CONFIDENCE_BINS = 10


def known_labels(found: Predictions, labels: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Returns the labelled rows, and their values or class indices. An unknown class is -1."""
    if labels is None:
        return np.zeros(0, int), np.zeros(0)
    if found.weights is not None:
        labels = np.where(found.weights > 0, labels, MISSING)
    if not found.classes:
        values = label_values(labels)
        rows = np.flatnonzero(~np.isnan(values) & ~label_codes(values))
        return rows, values[rows]
    rows = np.flatnonzero(~np.isin(labels, [MISSING] + ["NA"] * ("NA" not in found.classes)))
    return rows, class_indices(labels[rows], found.classes)


def batch_scores(found: Predictions, labels: np.ndarray | None) -> dict[str, Any] | None:
    """A row of a class that no source has counts as wrong."""
    rows, truth = known_labels(found, labels)
    if not len(rows):
        return None
    scores: dict[str, Any] = {"labelled_rows": len(rows)}
    w = np.ones(len(rows)) if found.weights is None else found.weights[rows]

    def mean(values: np.ndarray, among: Any = True) -> Any:
        return float(np.average(values, weights=w * among)) if np.any(among) else None

    if not found.classes:
        scores |= {
            name: measure(name, found.labels[rows, None], truth, w) for name in ("rmse", "mae")
        }
        if found.intervals is not None:
            low, high = found.intervals[rows].T
            scores["coverage"] = mean((low <= truth) & (truth <= high))
        return scores
    p, known, count = found.probabilities[rows], truth >= 0, len(found.classes)
    chosen, confidence = positions(found.labels[rows], found.classes), found.confidence[rows]
    correct, confusion = chosen == truth, np.zeros((count, count), int)
    np.add.at(confusion, (truth[known], chosen[known]), 1)
    bins = (confidence * _CONFIDENCE_BINS).astype(int).clip(max=_CONFIDENCE_BINS - 1)
    scores |= {
        "accuracy": mean(correct),
        "constant_accuracy": float(np.bincount(truth + 1, w).max() / w.sum()),
        "balanced_accuracy": float(np.mean([mean(correct, truth == c) for c in np.unique(truth)])),
        "auc": measure("auc", p, truth, w) if len(set(truth)) > 1 else None,
        "calibration_error": float(
            abs(np.bincount(bins, w * (correct - confidence))).sum() / w.sum()
        ),
        "unknown_classes": sorted(set(np.asarray(labels)[rows[~known]]))[:100],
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
    if found.positive is not None:
        positive = found.classes.index(found.positive)
        scores["recall"] = mean(correct, truth == positive)
        scores["precision"] = mean(correct, chosen == positive)
    if found.sets is not None:
        covered = found.sets[rows, truth] & known
        scores["coverage"] = mean(covered)
        scores["class_coverage"] = {
            found.classes[c]: mean(covered, truth == c) for c in np.unique(truth[known])
        }
    return scores


def rival_scores(
    found: Predictions, labels: np.ndarray, target: Target, outcome: Outcome, metric: str
) -> dict[str, Any]:
    """Scores the unadapted model, each source's alone, and any candidates."""
    rows, truth = known_labels(found, labels)
    networks = networks_in(outcome.model)
    alone = (
        {m.source: m for m in networks}
        if [m.source for m in networks] == list(outcome.weights)
        else {}
    )
    models = [outcome.unadapted, *alone.values(), *outcome.alternatives.values()]
    each = [np.concatenate(own) for own in zip(*predicted_together(models, target), strict=True)]
    name = "accuracy" if found.classes else "rmse"

    def score(model: Predictor, p: np.ndarray, name: str = name) -> float:
        p = as_decided(metric, widened(p, model.classes, found.classes)) if model.classes else p
        return measure(name, p[rows], truth, None if found.weights is None else found.weights[rows])

    before, *others = map(score, models, each)
    scores = {
        f"unadapted_{name}": before,
        f"source_{name}": dict(zip(alone, others, strict=False)),
        f"candidate_{name}": dict(zip(outcome.alternatives, others[len(alone) :], strict=True)),
    }
    return scores if found.classes else scores | {"unadapted_mae": score(models[0], each[0], "mae")}
