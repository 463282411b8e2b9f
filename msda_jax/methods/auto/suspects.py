"""Finds sources whose labels contradict the others', or follow no pattern at all."""

import math
from typing import Any

import numpy as np

from msda_jax.core.arrays import one_hot, shuffled, split_groups
from msda_jax.core.fingerprints import key_for
from msda_jax.core.notices import Cause, Notice
from msda_jax.methods.auto.learners import Labelled
from msda_jax.methods.auto.portfolio import Portfolio

_CLEAR_SIGNAL = 0.3  # Below this correlation, no source is in a position to accuse another.
_LEAST_SUPPORT = 0.2
_ROWS = 500
_MOST_WITNESSES = 8


def _correlation(p: np.ndarray, y: np.ndarray, classes: int) -> float:
    found, truth = (a - a.mean(axis=0) for a in (p, one_hot(y, classes)))
    if not (spread := np.linalg.norm(truth)) > 1e-9:
        return math.nan
    return float(np.sum(found * truth) / (spread * np.linalg.norm(found) + 1e-9))


def _cross_scores(portfolio: Portfolio, kind: str) -> np.ndarray:
    """Returns [K, K] how well each source predicts each; itself, from one half to the other."""
    fitter, parts = portfolio.kernels[kind], portfolio.parts[kind]
    classes, count = len(portfolio.classes), len(parts)
    shown = [shuffled(key_for(0), len(part.y)) for part in parts]
    scores = np.full((count, count), np.nan)
    for i, part in enumerate(parts):
        if len(np.unique(part.y)) < 2:
            continue
        first, second = (own[:_ROWS] for own in split_groups(key_for(0), portfolio.units[i], 0.5))
        half = fitter.fit(*fitter.sums_of(Labelled(*(array[first] for array in part))))
        whole = fitter.fit(
            *fitter.sums_of(Labelled(*(array[shown[i][: 8 * _ROWS]] for array in part)))
        )
        for j in np.arange(i, i + min(count, _MOST_WITNESSES)) % count:
            model, rows = (half, second) if i == j else (whole, shown[j][:_ROWS])
            # Sources that hold different classes cannot contradict each other.
            rows = rows[np.isin(parts[j].y[rows], part.y)] if classes else rows
            if len(rows):
                scores[i, j] = _correlation(model(parts[j].z[rows]), parts[j].y[rows], classes)
    return scores


def suspects(portfolio: Portfolio) -> tuple[list[str], list[Notice]]:
    """Returns the sources to leave out, and what to say of them or of all."""
    scores = np.ma.masked_invalid(
        np.fmax(*(_cross_scores(portfolio, k) for k in ("shared", "own")))
    )
    own, pairs = scores.diagonal().copy(), np.ma.array([scores, scores.T]).mean(axis=0)
    pairs[np.diag_indices(len(pairs))] = np.ma.masked

    def far_below(value: Any, others: Any) -> bool:
        usual = np.ma.median(others) if others.count() else 0
        return bool(
            value is not np.ma.masked and usual > _CLEAR_SIGNAL and value < _LEAST_SUPPORT * usual
        )

    found = {}
    for i, name in enumerate(portfolio.names):
        rest, support = np.delete(np.arange(len(own)), i), pairs[i].max()
        if far_below(own[i], own[rest]) and far_below(support, own[rest]):
            found[name] = Cause.UNLEARNABLE_LEFT_OUT(source=name)
        elif far_below(support, pairs[np.ix_(rest, rest)]):
            found[name] = Cause.DISAGREES_LEFT_OUT(source=name)
    clash = not found and pairs.count() and pairs.max() < 0 and own.min() > _CLEAR_SIGNAL
    return list(found), [*found.values(), *[Cause.NO_AGREEMENT()] * bool(clash)]
