"""What the sites see of the target in place of its rows."""

import numpy as np

from msda_jax.core.problem import Target
from msda_jax.core.release import centres
from msda_jax.model.scaling import Scaler
from msda_jax.ops.scaling import on_sphere

_MOST_ROWS = 16384
_MOST_CENTRES = 2048


def summary_of(target: Target, scaler: Scaler) -> np.ndarray:
    """Returns the centres of disjoint groups of near rows, scaled."""
    release = target.release
    sample = scaler(target.sample(_MOST_ROWS).x)
    return centres(sample, release.groups(on_sphere(sample), _MOST_CENTRES))


def nearest_clusters(points: np.ndarray, rows: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Gives each of `points` the cluster whose `rows` have the nearest mean."""
    present = np.unique(clusters)
    means = np.array([rows[clusters == cluster].mean(axis=0) for cluster in present])
    return present[np.argmin(np.sum(means**2, axis=1) - 2 * points @ means.T, axis=1)]
