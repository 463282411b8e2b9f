"""Scores of a model's [n, C] target predictions that need no labels. Higher is better."""

import itertools
import warnings

import numpy as np
import scipy.sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_mutual_info_score

from msda_jax.core.fingerprints import key_for
from msda_jax.core.threads import one_thread
from msda_jax.ops.gmm import GMM, sample_gmm

_GMM_SAMPLES = 1024
_MOST_FREE_MOVE = 0.15
_UNCHECKED_MOVE = 0.05


def neighbour_consistency(p: np.ndarray, links: scipy.sparse.csr_array) -> float:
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


def class_ami(p: np.ndarray, clusters: np.ndarray) -> float:
    return float(adjusted_mutual_info_score(clusters, p.argmax(axis=1)))


def nuclear_norm(p: np.ndarray) -> float:
    """Is 1 for certain predictions in equal shares."""
    return float(np.linalg.norm(p, "nuc") / np.sqrt(len(p) * min(p.shape)))


def circular_accuracy(p: np.ndarray, z: np.ndarray, gmm: GMM) -> float:
    """Fits class means to the target's embeddings `z`, and scores them on a source's GMM."""
    samples, labels = map(np.asarray, sample_gmm(key_for(0, "samples"), gmm, _GMM_SAMPLES))
    members = np.eye(p.shape[1], dtype=z.dtype)[p.argmax(axis=1)]
    counts = members.sum(axis=0)
    means = members.T @ z / np.maximum(counts, 1)[:, None]
    nearness = np.where(counts > 0, samples @ means.T - 0.5 * np.sum(means**2, axis=1), -np.inf)
    return float(np.mean(nearness.argmax(axis=1) == labels))


def k_means(points: np.ndarray, count: int, *, tries: int, seed: int) -> np.ndarray:
    """Returns each point's cluster. Copies of a point may leave fewer than `count`."""
    with one_thread(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return KMeans(count, n_init=tries, random_state=seed).fit_predict(points)
