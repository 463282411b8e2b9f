"""Pseudo-labels for the target's validation share: spectral clusters, named by a vote."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.linalg
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import silhouette_score
from sklearn.neighbors import kneighbors_graph

from msda_jax.core.threads import one_thread

_ROWS_PER_CLASS = 30  # Fewer leave a cluster too small for its neighbour graph.
_MOST_ROWS = 4096
_NEIGHBOUR_CHOICES = (4, 8, 12, 20, 32)


def validation_size(rows: int, classes: int, share: float) -> int:
    return min(rows, _MOST_ROWS, max(round(share * rows), _ROWS_PER_CLASS * classes))


def on_sphere(x: np.ndarray) -> np.ndarray:
    """Maps rows one-to-one onto a sphere, so that short rows are not everyone's neighbours."""
    x = x - x.mean(axis=0)
    height = 0.5 * np.sqrt(np.mean(np.sum(x * x, axis=1))) or 1.0
    lifted = np.pad(x, [(0, 0), (0, 1)], constant_values=height)
    return lifted / np.linalg.norm(lifted, axis=1, keepdims=True)


def spectral_clusters(x: np.ndarray, count: int, neighbours: int, seed: int) -> dict[str, Any]:
    """Clusters rows; with `neighbours` zero, tries several counts and keeps the best silhouette."""
    x = on_sphere(x)
    choices = {min(k, len(x) - 1) for k in ((neighbours,) if neighbours else _NEIGHBOUR_CHOICES)}
    tries = [_cluster(x, min(count, len(x)), k, seed) for k in sorted(choices)]
    return max(tries, key=lambda attempt: attempt["silhouette"])


def _cluster(x: np.ndarray, count: int, neighbours: int, seed: int) -> dict[str, Any]:
    graph = kneighbors_graph(x, neighbours).toarray()
    # A faint link between all rows joins a graph that has more pieces than clusters.
    graph = graph + graph.T + 0.02 * neighbours / len(x)
    scale = graph.sum(axis=1) ** -0.5
    # Sparse eigensolvers stall on the repeated eigenvalues of well-separated clusters.
    top = (len(x) - count, len(x) - 1)
    _, vectors = scipy.linalg.eigh(scale[:, None] * graph * scale, subset_by_index=top)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
    labels = k_means(vectors, count, tries=10, seed=seed)
    separable = 1 < len(set(labels)) < len(x)
    silhouette = float(silhouette_score(x, labels)) if separable else 0.0
    return {"labels": labels.astype(np.int32), "neighbours": neighbours, "silhouette": silhouette}


def vote(matches: Mapping[str, Mapping[str, Any]], classes: int) -> np.ndarray:
    """Names each cluster by majority, or -1 if no source names it.

    A tie goes to the tied class of the source nearest the target. That is also the paper's rule
    for two sources, and one source decides alone.
    """
    nearest_first = sorted(matches, key=lambda name: (matches[name]["distance"], name))
    ballots = np.array([matches[name]["classes"] for name in nearest_first])
    winners = []
    for cast in ballots.T:
        cast = cast[cast >= 0]
        support = np.bincount(cast, minlength=classes)[cast]
        winners.append(cast[support.argmax()] if len(cast) else -1)
    return np.array(winners, np.int32)


def k_means(points: np.ndarray, count: int, *, tries: int, seed: int) -> np.ndarray:
    """Returns each point's cluster. Copies of a point may leave fewer than `count`."""
    with one_thread(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return KMeans(count, n_init=tries, random_state=seed).fit_predict(points)
