"""Scores finished models. This is the only reader of target labels."""

from typing import Any

import numpy as np

from msda_jax.data.labels import MISSING, class_indices
from msda_jax.model import Predictions
from msda_jax.rows import Rows
from msda_jax.trials import Outcome

_CONFIDENCE_BINS = 10


def evaluate(outcome: Outcome, predictions: Predictions, rows: Rows) -> dict[str, Any] | None:
    """Returns accuracies over the labelled rows, or None if there are none.

    A row of a class that no source has counts as wrong.
    """
    if rows.domain.y is None:
        return None
    labelled = rows.domain.y != MISSING
    names = rows.domain.y[labelled]
    truth = class_indices(names, outcome.model.classes)

    def accuracy(p: np.ndarray) -> float:
        return float(np.mean(p.argmax(axis=1)[labelled] == truth))

    alone = {
        member.source: accuracy(
            member.probabilities(rows.target.view(member.source), outcome.model.classes)
        )
        for member in outcome.model.members
        if member.source in outcome.weights and len(outcome.model.members) == len(outcome.weights)
    }
    count = len(predictions.classes)
    actual = class_indices(names, predictions.classes)
    predicted = class_indices(predictions.labels[labelled], predictions.classes)
    confusion = np.zeros((count, count), int)
    np.add.at(confusion, (actual[actual >= 0], predicted[actual >= 0]), 1)
    correct = actual == predicted
    bins = (
        (predictions.confidence[labelled] * _CONFIDENCE_BINS)
        .astype(int)
        .clip(max=_CONFIDENCE_BINS - 1)
    )
    return {
        "accuracy": float(correct.mean()),
        "unadapted_accuracy": accuracy(outcome.unadapted.probabilities(rows.target)),
        "labelled_rows": len(names),
        "unknown_classes": sorted(set(names[truth < 0]))[:100],
        "source_accuracy": alone,
        "candidate_accuracy": {
            name: accuracy(model.probabilities(rows.target))
            for name, model in outcome.alternatives.items()
        },
        "confusion": confusion.tolist(),
        "by_confidence": [
            {
                "from": b / _CONFIDENCE_BINS,
                "rows": int(np.sum(bins == b)),
                "accuracy": float(correct[bins == b].mean()),
            }
            for b in np.unique(bins).tolist()
        ],
    }
