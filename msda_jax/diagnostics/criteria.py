"""Scores of a model's [n, C] target predictions that need no labels. Higher is better."""

import itertools

import numpy as np

from msda_jax.model.smoothing import Links

TRUSTED = 0.5  # The least trust of a source that counts as sound.
_MOST_FREE_MOVE = 0.15
_UNCHECKED_MOVE = 0.05


def neighbour_consistency(p: np.ndarray, links: Links) -> float:
    """Returns how often linked rows share a class: 1 if always, and 0 if only by chance.

    Predicting one class for every row scores 0.
    """
    labels, (rows, others) = p.argmax(axis=1), links.nonzero()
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
    agreement = np.ma.masked_all((len(votes), len(votes)))
    likeliest = (votes.sum(axis=0) / np.maximum(known.sum(axis=0), 1)).argmax(axis=1)
    for i, j in itertools.combinations(range(len(votes)), 2):
        common = known[i] & known[j]
        if common.sum() > 1 and (rows := common[likeliest]).any():
            first, second = (votes[k][rows][:, common].argmax(axis=1) for k in (i, j))
            chance = 1 / common.sum()
            agreement[i, j] = agreement[j, i] = (np.mean(first == second) - chance) / (1 - chance)
    return agreement


def source_agreement(votes: np.ndarray, known: np.ndarray) -> float | None:
    """Returns the mean agreement of all pairs of models, or None if no two can be compared."""
    pairs = pair_agreement(votes, known)
    return float(pairs.mean()) if pairs.count() else None


def moved_share(before: np.ndarray, after: np.ndarray) -> float:
    """Returns how far the predicted class shares differ: the share of rows that must have moved."""
    first, second = (np.bincount(p.argmax(axis=1), minlength=p.shape[1]) for p in (before, after))
    return float(np.abs(first - second).sum() / (2 * len(before)))


def label_shift_penalty(
    before: np.ndarray, after: np.ndarray, agreement: tuple[float, float] | None
) -> float:
    """Aligning domains evens out the class shares, which is wrong if the target's truly differ.

    So shares may move freely only as far as the sources' `agreement` rose, from before adaptation
    to after it. A model that moves them further has to earn that in neighbour consistency.
    """
    # Agreement and consistency are in units of what guessing leaves, which is least for 2 classes.
    unit = 1 - 1 / before.shape[1]
    support = _UNCHECKED_MOVE if agreement is None else unit * (agreement[1] - agreement[0])
    return 0.5 * max(moved_share(before, after) - min(max(support, 0), _MOST_FREE_MOVE), 0) / unit
