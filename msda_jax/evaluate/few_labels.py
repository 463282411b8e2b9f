"""Chooses the target rows worth labelling, and learns from their labels."""

import dataclasses
from typing import NamedTuple

import numpy as np

from msda_jax.core.arrays import group, sample_rows
from msda_jax.core.problem import Given, Target
from msda_jax.evaluate.graph import graph_of
from msda_jax.evaluate.landmarks import landmarks_of
from msda_jax.evaluate.rehearsal import Rehearsal
from msda_jax.model.correction import (
    ALIKE,
    Correction,
    common_error,
    corrected,
    doubt,
    dual_correction,
)

_POOL_ROWS = 700
_MOST_SUGGESTED = 100
_AUDIT = 4
_STRATA = (0.15, 0.5)  # Quantiles of confidence. Most suggested rows lie below the first.
_LOCALITY_GAIN = 3.0
_LOG_ODDS_TO_OVERRULE = 2.0


def _covariance(near: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns that of the errors of rows so `near`, predicted as `p`, and the labels' noise."""
    classes = p.shape[1] > 1
    shared = near + common_error(p.shape[1]) + classes * ALIKE * p @ p.T
    return doubt(p)[:, None] * shared * doubt(p), doubt(p) ** 2 * (1 if classes else 2)


def locality(rehearsal: Rehearsal) -> float:
    """Correlates errors two links apart. Nearer rows are often repeats, which teach nothing."""
    correlations = []
    for fold, (p, truth) in zip(rehearsal.folds, rehearsal.scored(), strict=True):
        links = graph_of(fold.target).links
        units = fold.target.units
        links = 1.0 * (links + links.T > 0)
        rows, others = (1.0 * (links @ links > 0) > links).nonzero()
        apart = units[rows] != units[others]
        if p.shape[1] > 1 and apart.any():
            errors = np.eye(p.shape[1])[truth] - p
            errors -= errors.mean(axis=0)
            first = errors[rows[apart]]
            second = errors[others[apart]]
            correlations.append(np.sum(first * second) / (np.sum(first**2) + 1e-12))
    return float(np.mean(correlations or [1.0]))


class _Fit(NamedTuple):
    evidence: float
    local: float
    inverse: np.ndarray


def fit_correction(
    target: Target, p: np.ndarray, given: Given, locality: float = 1.0
) -> tuple[Correction, np.ndarray]:
    """Fits a Gaussian process to the model's errors.

    Also returns each labelled row's prediction by the model without its group's labels.

    Args:
        locality: How far neighbours shared their errors in the folds. Where errors are luck, a
            label says nothing of its neighbours, and moving those would only spoil the ranking.
    """
    landmarks = landmarks_of(target)
    x = target.x[given.rows]
    predicted = p[given.rows].astype(float)
    wanted = np.eye(p.shape[1])[given.truth] if p.shape[1] > 1 else given.truth[:, None]
    # A label acts from its row's centre. Its distances from all centres would fix the row.
    features = landmarks.features(x, at_centres=True)

    def fitted(local: float) -> _Fit:
        covariance, noise = _covariance(local * features @ features.T, predicted)
        inverse = np.linalg.inv(covariance + np.diag(noise))
        misfit = np.sum((wanted - predicted) * (inverse @ (wanted - predicted)))
        return _Fit((np.linalg.slogdet(inverse).logabsdet - misfit) / 2, local, inverse)

    usual = fitted(float(np.clip(_LOCALITY_GAIN * locality, 0, 1)))
    whole = fitted(1.0)
    _, local, inverse = whole if whole.evidence - usual.evidence > _LOG_ODDS_TO_OVERRULE else usual
    dual = inverse @ (wanted - predicted)
    reach, _ = _covariance(local * landmarks.features(x) @ features.T, predicted)
    changes = np.empty_like(dual)
    for same in group(target.units[given.rows].tolist()):
        theirs = inverse[:, same] @ np.linalg.solve(inverse[np.ix_(same, same)], dual[same])
        changes[same] = reach[same] @ (dual - theirs)
    held_out = corrected(predicted, changes)
    part = dual_correction(
        landmarks.scaler, landmarks.basis, landmarks.gamma, landmarks.centres, predicted, dual
    )
    weights = local * landmarks.whitening @ features.T @ part.weights
    return dataclasses.replace(part, weights=weights), held_out


def standing_for(p: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns the share of the target that each labelled row stands for, by strata of doubt."""
    top = p.max(axis=1) * (p.shape[1] > 1)
    strata = np.searchsorted(np.quantile(top, _STRATA), top)
    weights = np.bincount(strata)[strata[rows]] / np.bincount(strata[rows])[strata[rows]]
    return weights / weights.sum()


def suggested_rows(target: Target, p: np.ndarray, labelled: np.ndarray) -> list[int]:
    """Picks, one by one, the row whose label would tell most about the rows still in doubt."""
    free = np.flatnonzero(~np.isin(target.units, target.units[labelled]))
    known = labelled[sample_rows(len(labelled), _POOL_ROWS)]
    pool = np.r_[known, free[sample_rows(len(free), _POOL_ROWS)]].astype(int)
    features = landmarks_of(target).features(target.x[pool])
    covariance, noise = _covariance(features @ features.T, p[pool].astype(float))
    covariance = covariance.astype("f")
    need = (1.001 - p[pool].max(axis=1) if p.shape[1] > 1 else np.ones(len(pool))).astype("f")
    picked: list[int] = []
    rng = np.random.default_rng(0)
    for step in range(min(len(known) + _MOST_SUGGESTED, len(pool))):
        if (i := step) >= len(known):
            worth = need @ covariance**2 / (np.diag(covariance) + noise)
            if step % _AUDIT == _AUDIT - 1:  # Doubtful rows alone would never expose sure errors.
                worth = rng.random(len(pool))
            worth[np.isin(target.units[pool], target.units[pool[picked]])] = -np.inf
            if worth.max() == -np.inf:
                break
            i = int(worth.argmax())
        picked.append(i)
        covariance -= np.outer(
            covariance[i], covariance[i] / np.float32(covariance[i, i] + noise[i])
        )
    return pool[picked[len(known) :]].tolist()
