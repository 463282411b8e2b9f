"""Label-free scores that need clusters or samples, and so scikit-learn or JAX."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_mutual_info_score

from msda_jax.core.fingerprints import key_for
from msda_jax.core.gaussians import GMM
from msda_jax.core.threads import one_thread
from msda_jax.ops.gmm import sample_gmm

_GMM_SAMPLES = 1024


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
