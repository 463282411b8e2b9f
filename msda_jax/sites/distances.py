"""How far embeddings lie from a source's GMM: the terms of SMUDA's bound."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from msda_jax.core.arrays import namespace, sample_rows
from msda_jax.core.gaussians import GMM
from msda_jax.engine.inference import MANY_LANES
from msda_jax.engine.phases import Layout
from msda_jax.engine.stages import map_lanes
from msda_jax.ops.measures import dot
from msda_jax.ops.sorting import sorted_rows

_POINTS = 1024
_DIRECTIONS = 200


def measured_rows(z: np.ndarray) -> np.ndarray:
    """Returns the embeddings that stand for all of `z` in a distance."""
    return z[_picks(len(z))]


def distances_to_gmms(lanes: Iterable[tuple[np.ndarray, GMM]], layout: Layout) -> list[float]:
    """Estimates the sliced 2-Wasserstein distance of each pair of `measured_rows` and GMM."""
    lanes = list(lanes)
    distinct = {id(gmm): gmm for _, gmm in lanes}  # A source serves many targets.
    points = {key: _points(gmm) for key, gmm in distinct.items()}
    inputs = [(z, points[id(gmm)], _draws(z.shape[1])[1]) for z, gmm in lanes]
    if len(inputs) < MANY_LANES:
        return [float(_distance(*arrays)) for arrays in inputs]
    distances = map_lanes(_distance, (((), arrays) for arrays in inputs), layout, many=True)
    return list(map(float, distances))


def _distance(x: Any, y: Any, directions: Any) -> Any:
    xp = namespace(x)
    sort, product = (np.sort, np.matmul) if xp is np else (sorted_rows, dot)
    gaps = sort(product(directions, x.T)) - sort(product(directions, y.T))
    return xp.sqrt(xp.mean(gaps**2))


def _points(gmm: GMM) -> np.ndarray:
    """Gives each class its share of the same noise, so that distances can be compared."""
    noise, _ = _draws(gmm.mean.shape[1])
    edges = np.round(np.cumsum(gmm.prior) / np.sum(gmm.prior) * _POINTS).astype(int)
    classes = zip(gmm.mean, gmm.chol, np.split(noise, edges[:-1]), strict=True)
    return np.vstack([mean + white @ factor.T for mean, factor, white in classes])


@functools.lru_cache(maxsize=16)
def _picks(count: int) -> np.ndarray:
    return np.resize(sample_rows(count, _POINTS), _POINTS)


@functools.lru_cache(maxsize=4)
def _draws(width: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((_POINTS, width), np.float32)
    directions = rng.standard_normal((_DIRECTIONS, width), np.float32)
    return noise, directions / np.linalg.norm(directions, axis=1, keepdims=True)
