"""How far each row of a domain lies from the sources' rows."""

from collections.abc import Sequence

import numpy as np

from msda_jax.evaluate.unknown.scenes import Cut, Scene, diffused, doubts_of, otsu_cut
from msda_jax.model.smoothing import Links

_NEIGHBOURS = 10


def by_remoteness(scenes: Sequence[Scene], walk: Links) -> Cut:
    """The gap is in a class's standard deviations.

    A class lies further out than the other rows, unlike a second site; and it lies on one side of
    them with a valley between, unlike noise or a heavy tail. The narrower of the two gaps counts.
    """
    (scene,) = scenes
    residuals, labels = _residuals(scene)
    # Averaging over neighbours cancels each row's noise, which in many columns hides any distance.
    distances = np.linalg.norm(diffused(walk, residuals, 0.8, 10), axis=1)
    signs = distances - otsu_cut(distances)
    if (far := signs > 0).all() or not far.any():
        return Cut(signs)
    axis = residuals[far].mean(axis=0) - residuals[~far].mean(axis=0)
    axis /= np.linalg.norm(axis) + 1e-9
    gap = min(_gap(distances, far, 0.25), _gap(residuals @ axis, far, 0.1))
    y = scene.y
    claimed = np.bincount(labels[~far].ravel(), minlength=y.max() + 1) / labels.shape[1]
    return Cut(signs, max(gap, 0), doubts_of(far, claimed, y, walk))


def _gap(values: np.ndarray, far: np.ndarray, tail: float) -> float:
    return float(np.quantile(values[far], tail) - np.quantile(values[~far], 1 - tail))


def _residuals(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row less the mean of the source rows nearest to it, and their classes."""
    z, y, domain = scene.whitened()
    count = min(_NEIGHBOURS, len(z))
    nearest = np.argpartition(np.sum(z**2, axis=1) - 2 * domain @ z.T, count - 1, axis=1)[:, :count]
    return domain - z[nearest].mean(axis=1), y[nearest]
