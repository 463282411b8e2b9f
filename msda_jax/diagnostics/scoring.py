"""ClassScores finished models. This is the only reader of target labels."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from msda_jax.core.arrays import widened
from msda_jax.core.labels import MISSING, class_indices
from msda_jax.core.problem import Target
from msda_jax.diagnostics.metrics import measure
from msda_jax.model.member import Member
from msda_jax.model.parts import Predictor, predicted_together

_CONFIDENCE_BINS = 10


@dataclasses.dataclass(frozen=True)
class ClassScores:
    """Figures over the labelled rows. A row of a class that no source has counts as wrong."""

    accuracy: float
    unadapted_accuracy: float
    labelled_rows: int
    unknown_classes: list[str]
    source_accuracy: dict[str, float]
    candidate_accuracy: dict[str, float]
    confusion: list[list[int]]
    by_confidence: list[dict[str, float]]
    balanced_accuracy: float
    auc: float | None
    calibration_error: float


class Contenders(NamedTuple):
    """The other models to score: the unadapted one, each source's alone, and any candidates."""

    unadapted: Predictor
    sources: Sequence[Member]
    candidates: Mapping[str, Predictor]

    def predictions(self, target: Target) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Returns the unadapted model's and each candidate's [n] class indices, or values."""
        models = [self.unadapted, *self.candidates.values()]
        groups = [
            [p.argmax(axis=1) if self.unadapted.classes else p[:, 0] for p in group]
            for group in predicted_together(models, target)
        ]
        unadapted, *rest = np.concatenate(groups, axis=1)
        return unadapted, dict(zip(self.candidates, rest, strict=True))


def score_classes(
    labels: np.ndarray,
    target: Target,
    predicted: np.ndarray,
    probabilities: np.ndarray,
    classes: Sequence[str],
    others: Contenders,
) -> ClassScores:
    """ClassScores the [n] `predicted` names against the [n] `labels`."""
    labelled = ~np.isin(labels, [MISSING] if "NA" in classes else [MISSING, "NA"])
    names = labels[labelled]

    def accuracy(indices: np.ndarray, among: Sequence[str]) -> float:
        return float(np.mean(indices[labelled] == class_indices(names, among)))

    before, candidates = others.predictions(target)
    actual, found = class_indices(names, classes), class_indices(predicted[labelled], classes)
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (actual[actual >= 0], found[actual >= 0]), 1)
    correct = actual == found
    own = probabilities[labelled]
    confidence = own.max(axis=1)
    bins = (confidence * _CONFIDENCE_BINS).astype(int).clip(max=_CONFIDENCE_BINS - 1)
    return ClassScores(
        float(correct.mean()),
        accuracy(before, others.unadapted.classes),
        len(names),
        sorted(set(names[actual < 0]))[:100],
        {
            m.source: accuracy(widened(m(target), m.classes, classes).argmax(axis=1), classes)
            for m in others.sources
        },
        {n: accuracy(candidates[n], m.classes) for n, m in others.candidates.items()},
        confusion.tolist(),
        [
            {
                "from": b / _CONFIDENCE_BINS,
                "rows": int(np.sum(bins == b)),
                "accuracy": float(correct[bins == b].mean()),
            }
            for b in np.unique(bins).tolist()
        ],
        measure("balanced-accuracy", own, actual),
        measure("auc", own, actual) if len(set(actual)) > 1 else None,
        float(abs(np.bincount(bins, correct - confidence)).sum() / len(names)),
    )


@dataclasses.dataclass(frozen=True)
class Errors:
    """A regressor's errors over the labelled rows, in the label's units."""

    rmse: float
    unadapted_rmse: float
    mae: float
    unadapted_mae: float
    labelled_rows: int
    source_rmse: dict[str, float]
    candidate_rmse: dict[str, float]


def score_values(
    values: np.ndarray, target: Target, predicted: np.ndarray, others: Contenders
) -> Errors:
    """ClassScores against the [n] true `values`, which are NaN where unknown."""
    labelled = ~np.isnan(values)

    def error(found: np.ndarray, power: int = 2) -> float:
        return float(np.mean(abs(found.ravel() - values)[labelled] ** power) ** (1 / power))

    before, candidates = others.predictions(target)
    return Errors(
        error(predicted),
        error(before),
        error(predicted, 1),
        error(before, 1),
        int(labelled.sum()),
        {m.source: error(m(target)) for m in others.sources},
        {name: error(found) for name, found in candidates.items()},
    )
