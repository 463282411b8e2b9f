"""A sample of the target and its neighbour graph, on which models are judged without labels."""

import dataclasses
import functools

import numpy as np

from msda_jax.core.problem import SAMPLE_ROWS, Target
from msda_jax.evaluate.criteria import neighbour_consistency
from msda_jax.model.ensemble import Ensemble
from msda_jax.model.parts import Outputs
from msda_jax.model.smoothing import Links, Neighbourhood, fit_neighbourhood
from msda_jax.ops.probabilities import normalised

_SWEEPS = 10


@dataclasses.dataclass(frozen=True, eq=False)
class NeighbourGraph:
    sample: Target
    neighbourhood: Neighbourhood

    @functools.cached_property
    def projected(self) -> np.ndarray:
        return (self.neighbourhood.scaler(self.sample.x) @ self.neighbourhood.basis).astype(float)

    @functools.cached_property
    def links(self) -> Links:
        return self.neighbourhood.links(self.sample.x)

    @property
    def basis(self) -> np.ndarray:
        """Those of its principal directions that may be stored."""
        whole = self.neighbourhood.basis
        return whole[:, : self.sample.release.rank(self.sample.x.shape, whole.shape[1])]

    def spread(self, p: np.ndarray, weight: float) -> np.ndarray:
        """Propagates `p` along the links, where a row's neighbours together have this `weight`."""
        smoothed = p
        degrees = np.maximum(self.links.sum(axis=1), 1)[:, None]
        for _ in range(_SWEEPS):
            smoothed = normalised(p + weight * (self.links @ smoothed) / degrees)
        return smoothed

    def votes(self, model: Ensemble, known: Outputs | None = None) -> np.ndarray:
        return np.concatenate(list(model.votes(self.sample, known)), axis=1)

    def consistency(self, p: np.ndarray) -> float:
        return neighbour_consistency(p, self.links)


def graph_of(target: Target) -> NeighbourGraph:
    """Returns the target's graph, which all the problems on it share."""
    if NeighbourGraph not in target.derived:
        sample = target.sample(SAMPLE_ROWS)
        kept = ~np.isin(np.arange(sample.x.shape[1]), sample.absent)
        x = sample.x * kept if 0 < kept.sum() < len(kept) else sample.x
        neighbourhood = fit_neighbourhood(x, sample.release)
        target.derived[NeighbourGraph] = NeighbourGraph(sample, neighbourhood)
    return target.derived[NeighbourGraph]
