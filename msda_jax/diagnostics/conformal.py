"""The cut-offs with which sets cover each class, and intervals cover the values."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.diagnostics.metrics import Scored
from msda_jax.model.decision import nonconformity, scores_of

_LEVELS = np.linspace(0, 1, 501)
_WORTH_IN_LABELS = 30  # How many labelled target rows the sources' evidence counts for.


def _quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.quantile(values, _LEVELS, weights=weights, method="inverted_cdf")


def fit_cutoffs(
    folds: Sequence[Scored], p: np.ndarray, labelled: Scored | None, label_spread: float
) -> np.ndarray:
    """Returns [levels, outputs], for the model whose predictions for the target are `p`."""
    scores = np.concatenate([scores_of(*fold) for fold in folds] or [np.zeros(0)])
    # Each source counts alike, whatever its size.
    weights = np.concatenate([np.full(len(y), 1 / len(y)) for _, y in folds] or [scores])
    if p.shape[1] == 1:
        halves = [NormalDist().inv_cdf(0.5 + level / 2) for level in _LEVELS.clip(max=0.999)]
        found = _quantiles(scores, weights) if folds else label_spread * np.array(halves)
        own = None if labelled is None else scores_of(*labelled)
        return _with_labels(found, own, _WORTH_IN_LABELS if folds else 2)[:, None]
    truth, p = (
        np.concatenate([y for _, y in folds] or [scores]),
        p[sample_rows(len(p), 2**20 // p.shape[1])],
    )
    columns, worth = [], _WORTH_IN_LABELS / min(p.shape[1], 3)
    for c, assumed in enumerate(nonconformity(p).T):
        # A target that is harder than the folds says so in its own probabilities.
        found = _quantiles(assumed, p[:, c] + 1e-12)
        if folds:
            share = (truth == c) + worth / len(truth)  # A rare class borrows from all.
            found = np.maximum(found, _quantiles(scores, weights * share))
        own = None if labelled is None else scores_of(*labelled)[labelled[1] == c]
        columns.append(_with_labels(found, own, worth))
    return np.array(columns, np.float32).T


def _with_labels(quantiles: np.ndarray, scores: np.ndarray | None, worth: float) -> np.ndarray:
    if scores is None or not len(scores):
        return quantiles
    worth *= worth / (worth + len(scores))  # Enough labels stand alone.
    weights = np.r_[np.full(len(quantiles), worth / len(quantiles)), np.ones(len(scores))]
    return _quantiles(np.r_[quantiles, scores], weights)
