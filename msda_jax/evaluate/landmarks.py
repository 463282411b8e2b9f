"""Centres of the target's rows, through which functions of a row are stored without any row."""

import numpy as np

from msda_jax.core.problem import Target
from msda_jax.core.release import centres
from msda_jax.evaluate.graph import graph_of
from msda_jax.model.learners import KernelRidge, nystrom_whitening, similarities

_MOST_CENTRES = 400
_RIDGE = 0.01


class Landmarks:
    """All parts of a model share one set, since the means of groups that overlap give rows away."""

    def __init__(self, target: Target) -> None:
        graph = graph_of(target)
        self.scaler = graph.neighbourhood.scaler
        self.basis = graph.basis
        z = graph.projected[:, : self.basis.shape[1]]
        self.gamma = 1 / (float(z.var(axis=0).sum()) or 1.0)
        self.centres = centres(z, target.release.groups(z, _MOST_CENTRES))
        self.whitening = nystrom_whitening(self.centres, self.gamma)

    def features(self, x: np.ndarray, at_centres: bool = False) -> np.ndarray:
        near = similarities(self.scaler(x) @ self.basis, self.centres, self.gamma)
        if at_centres and len(self.centres):
            near = similarities(self.centres[near.argmax(axis=1)], self.centres, self.gamma)
        return near @ self.whitening

    def ridge(self, x: np.ndarray, values: np.ndarray) -> KernelRidge:
        """Fits [n, k] `values`. Far from all centres it gives their mean."""
        features = self.features(x)
        mean = values.mean(axis=0)
        gram = features.T @ features + _RIDGE * np.eye(features.shape[1])
        weights = self.whitening @ np.linalg.solve(gram, features.T @ (values - mean))
        return KernelRidge(self.centres, self.gamma, weights, mean)


def landmarks_of(target: Target) -> Landmarks:
    if Landmarks not in target.derived:
        target.derived[Landmarks] = Landmarks(target)
    return target.derived[Landmarks]
