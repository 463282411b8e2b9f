"""Gives the sources the target's kind of trouble, so that the rehearsal meets it."""

import dataclasses

import numpy as np

from msda_jax.core.fingerprints import key_for
from msda_jax.core.problem import Source, Target
from msda_jax.model.filling import fit_imputer

_LEAST_EXCESS = 0.05


def with_missing_cells(source: Source, target: Target, seed: int) -> Source:
    """Empties cells until each column is as empty as the target's, and fills them alike."""
    if target.missing is None or not target.missing.any():
        return source
    wanted = target.missing.mean(axis=0)
    present = 0.0 if source.missing is None else source.missing
    excess = (wanted - present) / np.maximum(1 - np.asarray(present), 1e-9)
    excess[list(target.absent)] = 0
    if not (excess > _LEAST_EXCESS).any():
        return source
    rng = np.random.default_rng(key_for(seed, source.name, "missing"))
    count = len(source.x)
    thinning = np.where(excess > _LEAST_EXCESS, excess / np.maximum(wanted, 1e-9), 0)
    # Whole rows of the target's pattern, since cells go missing together.
    emptied = target.missing[rng.integers(len(target.missing), size=count)]
    x = np.where(emptied & (rng.random((count, 1)) < thinning), np.nan, source.x)
    imputer = fit_imputer(x, target.x.mean(axis=0, dtype=float), source.release, np.inf)
    return dataclasses.replace(source, x=imputer(x))
