"""What a source checks about its own rows before anything made from them leaves it."""

import itertools
import math
import warnings
from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import shuffled, split_groups
from msda_jax.core.errors import InputError
from msda_jax.core.fingerprints import key_for
from msda_jax.core.problem import Source
from msda_jax.model.learners import similarities
from msda_jax.model.scaling import fit_scaler

_SKILL_ROWS, _LEAST_SKILL_ROWS = 600, 40
_CLEAR_SKILL = 2.5  # Standard errors above chance.


def is_unlearnable(source: Source) -> bool:
    """Says if a kernel ridge on half of the rows predicts the other half no better than chance."""
    rows = shuffled(key_for(0), len(source.x))[:_SKILL_ROWS]
    y = source.y[rows]
    goal = (
        (y[:, None] == np.unique(y)) * 1.0 if source.values is None else source.values[rows, None]
    )
    if len(rows) < _LEAST_SKILL_ROWS or not np.ptp(goal, axis=0).any():
        return False
    z = fit_scaler(source.x[rows], "robust")(source.x, rows).astype(float)
    near, found = similarities(z, z, 1 / z.shape[1]), np.empty_like(goal)
    halves = np.array_split(np.arange(len(rows)), 2)
    if source.groups is not None and not all(
        map(len, halves := split_groups(key_for(0), source.groups[rows], 0.5))
    ):
        return False
    for seen, held in itertools.permutations(halves):
        centred = goal[seen] - goal[seen].mean(axis=0)
        weights = np.linalg.solve(near[np.ix_(seen, seen)] + np.eye(len(seen)), centred)
        found[held] = near[np.ix_(held, seen)] @ weights
    goal = goal - goal.mean(axis=0)
    correlation = np.sum(found * goal) / (np.linalg.norm(found) * np.linalg.norm(goal) + 1e-30)
    return bool(correlation * math.sqrt(len(rows) * max(goal.shape[1] - 1, 1) / 2) < _CLEAR_SKILL)


def guard_small_classes(source: Source, origin: str, policy: str) -> Source:
    counts, least = source.class_units, source.release.k
    unit = "row" if source.groups is None else "group"
    if source.values is not None:
        if len(source.x) < source.release.least and policy != "keep":
            raise InputError(f"{origin}: so few rows would be revealed. Pass --small-classes keep.")
        return source
    if not (listed := small_classes(source.classes, counts, least, unit)):
        return source
    risk = f"{origin}: a model of a class of fewer than {least} {unit}s reveals them: {listed}."
    large = counts >= least
    if policy == "refuse" or (policy == "drop" and not large.any()):
        raise InputError(f"{risk} Pass --small-classes {'drop or ' * int(large.any())}keep.")
    warnings.warn(f"{risk} {'Kept' if policy == 'keep' else 'Dropped'}.", stacklevel=3)
    if policy == "keep":
        return source
    return source.subset(large[source.y]).compacted()


def small_classes(classes: Sequence[str], counts: np.ndarray, least: int, unit: str = "row") -> str:
    """Lists the classes with fewer than `least` rows."""
    pairs = zip(classes, counts, strict=True)
    return ", ".join(f"{name!r} ({n} {unit}{'s' * int(n != 1)})" for name, n in pairs if n < least)
