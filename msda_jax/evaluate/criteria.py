"""Scores of a model's [n, C] target predictions that need no labels. Higher is better."""

import itertools

import numpy as np

from msda_jax.model.smoothing import Links


def neighbour_consistency(p: np.ndarray, links: Links) -> float:
    """Returns how often linked rows share a class: 1 if always, and 0 if only by chance.

    Predicting one class for every row scores 0.
    """
    labels = p.argmax(axis=1)
    rows = np.repeat(np.arange(len(p)), np.diff(links.indptr))
    others = links.indices
    if not len(rows):
        return 0.0
    chance = np.sum((np.bincount(labels[rows]) / len(rows)) ** 2)
    return float((np.mean(labels[rows] == labels[others]) - chance) / max(1 - chance, 1e-9))


def pair_agreement(votes: np.ndarray, known: np.ndarray) -> np.ma.MaskedArray:
    """Returns [K, K] how often two models agree, beyond guessing, on the classes that both know.

    The diagonal is masked, and so is a pair that has fewer than two classes in common.

    Args:
        votes: [K, n, C] probabilities.
        known: [K, C] which classes each model knows.
    """
    agreement = np.full((len(votes), len(votes)), np.nan)
    likeliest = (votes.sum(axis=0) / np.maximum(known.sum(axis=0), 1)).argmax(axis=1)
    for i, j in itertools.combinations(range(len(votes)), 2):
        common = known[i] & known[j]
        if common.sum() > 1 and (rows := common[likeliest]).any():
            first, second = (votes[k][rows][:, common].argmax(axis=1) for k in (i, j))
            chance = 1 / common.sum()
            agreement[i, j] = agreement[j, i] = (np.mean(first == second) - chance) / (1 - chance)
    return np.ma.MaskedArray(agreement, np.isnan(agreement))


def source_agreement(votes: np.ndarray, known: np.ndarray) -> float | None:
    """Returns the mean agreement of all pairs of models, or None if no two can be compared."""
    pairs = pair_agreement(votes, known).compressed()
    return float(pairs.mean()) if len(pairs) else None
