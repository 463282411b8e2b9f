"""A sample of the target and its neighbour graph, on which models are judged without labels."""

import dataclasses
import functools
import weakref

import numpy as np

from msda_jax.core.problem import SAMPLE_ROWS, Target
from msda_jax.diagnostics.criteria import neighbour_consistency
from msda_jax.model.ensemble import Ensemble
from msda_jax.model.smoothing import Links, Neighbourhood, fit_neighbourhood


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

    def votes(self, model: Ensemble) -> np.ndarray:
        return np.concatenate(list(model.votes(self.sample)), axis=1)

    def consistency(self, p: np.ndarray) -> float:
        return neighbour_consistency(p, self.links)


_GRAPHS: weakref.WeakKeyDictionary[Target, NeighbourGraph] = weakref.WeakKeyDictionary()


def graph_of(target: Target) -> NeighbourGraph:
    """Returns the target's graph, which all the problems on it share."""
    if target not in _GRAPHS:
        sample = target.sample(SAMPLE_ROWS)
        neighbourhood = fit_neighbourhood(sample.x)
        _GRAPHS[target] = NeighbourGraph(sample, neighbourhood)
    return _GRAPHS[target]
