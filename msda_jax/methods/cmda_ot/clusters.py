"""Clusters the target's validation share on the host, with SciPy's and scikit-learn's solvers."""

import warnings
from typing import Any

import numpy as np
import scipy.linalg
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import silhouette_score

from msda_jax.core.threads import one_thread
from msda_jax.ops.clustering import TRIES, Solvers, spectral_labels
from msda_jax.ops.scaling import on_sphere

_NEIGHBOUR_CHOICES = (4, 8, 12, 20, 32)


def spectral_clusters(x: np.ndarray, count: int, neighbours: int, seed: int) -> dict[str, Any]:
    """Clusters rows; with `neighbours` zero, tries several counts and keeps the best silhouette."""
    points = on_sphere(x)
    real = np.ones(len(x), bool)

    def k_means(vectors: np.ndarray, count: int) -> np.ndarray:
        # Copies of a point may leave fewer clusters than were asked for.
        with one_thread(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return KMeans(count, n_init=TRIES, random_state=seed).fit_predict(vectors)

    def attempt(k: int) -> dict[str, Any]:
        solvers = Solvers(_eigenvectors, k_means)
        labels = spectral_labels(points, real, min(count, len(x)), k, solvers).astype(np.int32)
        separable = 1 < len(set(labels)) < len(x)
        silhouette = float(silhouette_score(points, labels)) if separable else 0.0
        return {"labels": labels, "neighbours": k, "silhouette": silhouette}

    choices = {min(k, len(x) - 1) for k in ((neighbours,) if neighbours else _NEIGHBOUR_CHOICES)}
    return max(map(attempt, sorted(choices)), key=lambda tried: tried["silhouette"])


def _eigenvectors(matrix: np.ndarray, count: int) -> np.ndarray:
    """Sparse eigensolvers stall on the repeated eigenvalues of well-separated clusters."""
    _, vectors = scipy.linalg.eigh(matrix, subset_by_index=(len(matrix) - count, len(matrix) - 1))
    return vectors
