"""The cut-offs with which sets cover each class, and intervals cover the values."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.problem import Target
from msda_jax.model.decision import nonconformity, scores_of

_LEVELS = np.linspace(0, 1, 501)
_WORTH_IN_LABELS = 30  # How many labelled target rows the sources' evidence counts for.


class Judged(NamedTuple):
    """Predictions for rows that the model has not trained on, their labels, and their units."""

    p: np.ndarray
    truth: np.ndarray
    units: np.ndarray


def _quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.quantile(values, _LEVELS, weights=weights, method="inverted_cdf")


def fit_cutoffs(
    folds: Sequence[Judged],
    p: np.ndarray,
    target: Target,
    labelled: Judged | None,
    label_spread: float,
) -> np.ndarray:
    """Returns [levels, outputs], for the model whose predictions for the `target` are `p`."""
    gate = target.release

    def blurred(rows: Judged) -> np.ndarray:
        return gate.blurred(scores_of(rows.p, rows.truth), rows.units)

    scores = np.concatenate([blurred(fold) for fold in folds] or [np.zeros(0)])
    # Each source counts alike, whatever its size.
    weights = np.concatenate([np.full(len(f.p), 1 / len(f.p)) for f in folds] or [scores])
    if labelled and len(np.unique(labelled.units)) < gate.k:
        labelled = None
    given = None if labelled is None else blurred(labelled)
    if p.shape[1] == 1:
        halves = [NormalDist().inv_cdf(0.5 + level / 2) for level in _LEVELS.clip(max=0.999)]
        cutoffs = _quantiles(scores, weights) if folds else label_spread * np.array(halves)
        return _with_labels(cutoffs, given, _WORTH_IN_LABELS if folds else 2)[:, None]
    truth = np.concatenate([fold.truth for fold in folds] or [scores])
    rows = sample_rows(len(p), 2**18 // p.shape[1])
    p = p[rows]
    units = target.units[rows]
    columns = []
    worth = _WORTH_IN_LABELS / min(p.shape[1], 3)
    for c, assumed in enumerate(nonconformity(p).T):
        # A target that is harder than the folds says so in its own probabilities.
        cutoffs = _quantiles(gate.blurred(assumed, units), p[:, c] + 1e-12)
        if folds:
            share = (truth == c) + worth / len(truth)  # A rare class borrows from all.
            cutoffs = np.maximum(cutoffs, _quantiles(scores, weights * share))
        class_scores = None if labelled is None or given is None else given[labelled.truth == c]
        columns.append(_with_labels(cutoffs, class_scores, worth))
    return np.array(columns, np.float32).T


def _with_labels(quantiles: np.ndarray, scores: np.ndarray | None, worth: float) -> np.ndarray:
    if scores is None or not len(scores):
        return quantiles
    worth *= worth / (worth + len(scores))  # Enough labels stand alone.
    weights = np.r_[np.full(len(quantiles), worth / len(quantiles)), np.ones(len(scores))]
    return _quantiles(np.r_[quantiles, scores], weights)
