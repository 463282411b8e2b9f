"""Gives the sources the target's kind of trouble, so that the rehearsal meets it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.fingerprints import key_for
from msda_jax.core.problem import Source, Target, truth_of
from msda_jax.model.filling import fit_imputer

_LEAST_EXCESS = 0.05
_OUTSIDE = 0.9


def with_missing_cells(source: Source, target: Target, seed: int) -> Source:
    """Empties cells until each column is as empty as the target's, and fills them alike."""
    if target.missing is None or not target.missing.any():
        return source
    wanted, own = target.missing.mean(axis=0), 0.0 if source.missing is None else source.missing
    excess = (wanted - own) / np.maximum(1 - np.asarray(own), 1e-9)
    excess[list(target.absent)] = 0
    if not (excess > _LEAST_EXCESS).any():
        return source
    rng, count = np.random.default_rng(key_for(seed, source.name, "missing")), len(source.x)
    thinning = np.where(excess > _LEAST_EXCESS, excess / np.maximum(wanted, 1e-9), 0)
    # Whole rows of the target's pattern, since cells go missing together.
    emptied = target.missing[rng.integers(len(target.missing), size=count)]
    x = np.where(emptied & (rng.random((count, 1)) < thinning), np.nan, source.x)
    imputer = fit_imputer(x, target.x.mean(axis=0, dtype=float), source.release, np.inf)
    return dataclasses.replace(source, x=imputer(x))


def displacement(sources: Sequence[np.ndarray], target: Target) -> np.ndarray:
    """Returns the target's offset in the columns where it alone lies outside all the others."""
    low, high = (np.array([f(x, axis=0) for x in sources], float) for f in (np.min, np.max))

    def outside(x: np.ndarray, among: Any) -> np.ndarray:
        x = x[sample_rows(len(x), 200)]
        return (
            np.mean((x < low[among].min(axis=0)) | (x > high[among].max(axis=0)), axis=0) > _OUTSIDE
        )

    alone = outside(target.x, slice(None)) & (high.max(axis=0) > low.min(axis=0))
    alone[list(target.absent)] = False
    for i, x in enumerate(sources if alone.any() and len(sources) > 1 else ()):
        alone &= ~outside(x, np.arange(len(sources)) != i)
    centre = np.mean([x.mean(axis=0, dtype=float) for x in sources], axis=0)
    return np.where(alone, target.x.mean(axis=0, dtype=float) - centre, 0.0)


def merged(sources: Sequence[Source], classes: tuple[str, ...]) -> Source:
    """Joins sources that share rows, and keeps each row once."""
    if len(sources) == 1:
        return sources[0]
    fresh = [sources[0]]
    for source in sources[1:]:
        seen = np.concatenate([np.asarray(own.keys) for own in fresh])
        fresh.append(source.subset(~np.isin(np.asarray(source.keys), seen)))
    truth = np.concatenate([truth_of(source, classes) for source in fresh])
    y, values = (truth, None) if classes else (np.concatenate([s.y for s in fresh]), truth)
    x = np.vstack([source.x for source in fresh])
    more: dict[str, Any] = {"keys": None, "groups": None, "weights": None}
    for name in ("groups", "weights"):
        if all(getattr(source, name) is not None for source in fresh):
            more[name] = np.concatenate([getattr(source, name) for source in fresh])
    return dataclasses.replace(sources[0], x=x, y=y, classes=classes, values=values, **more)
