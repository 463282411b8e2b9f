"""Chooses the target rows worth labelling, and learns from their labels."""

import dataclasses

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.problem import Given, Target
from msda_jax.diagnostics.graph import graph_of
from msda_jax.model.correction import Correction, corrected, doubt

_POOL_ROWS = 700
_MOST_SUGGESTED = 100


def _process(
    target: Target, p: np.ndarray, rows: np.ndarray
) -> tuple[Correction, np.ndarray, np.ndarray]:
    """Returns the process at `rows`, their covariance, and their labels' noise."""
    graph = graph_of(target)
    scaler, basis = graph.neighbourhood.scaler, graph.neighbourhood.basis
    z, own = (scaler(target.x, rows) @ basis).astype(float), p[rows].astype(float)
    gamma = 1 / (float(graph.projected.var(axis=0).sum()) or 1.0)
    process = Correction(scaler, basis, gamma, z, own, 0 * own)
    return process, process.covariance(z, own), doubt(own) ** 2 * (1 if p.shape[1] > 1 else 2)


def fit_correction(target: Target, p: np.ndarray, given: Given) -> tuple[Correction, np.ndarray]:
    """Also returns each labelled row's prediction by the model that has all labels but its own."""
    process, covariance, noise = _process(target, p, given.rows)
    own, inverse = process.predictions, np.linalg.inv(covariance + np.diag(noise))
    wanted = np.eye(p.shape[1])[given.truth] if p.shape[1] > 1 else given.truth[:, None]
    weights = inverse @ (wanted - own)
    held_out = corrected(own, wanted - own - weights / np.diag(inverse)[:, None])
    return dataclasses.replace(process, weights=weights), held_out


def suggested_rows(target: Target, p: np.ndarray, labelled: np.ndarray) -> list[int]:
    """Picks, one by one, the row whose label would tell most about the rows still in doubt."""
    free = np.setdiff1d(np.arange(len(p)), labelled)
    known = labelled[sample_rows(len(labelled), _POOL_ROWS)]
    pool = np.r_[known, free[sample_rows(len(free), _POOL_ROWS)]].astype(int)
    _, covariance, noise = _process(target, p, pool)
    covariance = covariance.astype("f")
    need = (1.001 - p[pool].max(axis=1) if p.shape[1] > 1 else np.ones(len(pool))).astype("f")
    picked: list[int] = []
    for step in range(min(len(known) + _MOST_SUGGESTED, len(pool))):
        if (i := step) >= len(known):
            worth = need @ covariance**2 / (np.diag(covariance) + noise)
            worth[picked] = -1
            i = int(worth.argmax())
        picked.append(i)
        covariance -= np.outer(
            covariance[i], covariance[i] / np.float32(covariance[i, i] + noise[i])
        )
    return pool[picked[len(known) :]].tolist()
