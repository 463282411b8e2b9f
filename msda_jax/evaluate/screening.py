"""Is a source mislabelled? Three kinds of evidence can tell, by what is at hand.

| Evidence | Test |
| --- | --- |
| Its own rows alone, as at its site | `is_unlearnable` |
| The sources' models on the target, as with bundles | `trust_of` |
| Each source's model on the others' rows | `mislabelled` |
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from msda_jax.core.arrays import one_hot, shuffled, split_groups
from msda_jax.core.fingerprints import key_for
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import Source
from msda_jax.evaluate.metrics import CLEAR, as_decided, correlation
from msda_jax.model.learners import similarities
from msda_jax.model.scaling import fit_scaler

_SKILL_ROWS = 600
_LEAST_SKILL_ROWS = 40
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
    near = similarities(z, z, 1 / z.shape[1])
    predicted = np.empty_like(goal)
    halves = np.array_split(np.arange(len(rows)), 2)
    if source.groups is not None and not all(
        map(len, halves := split_groups(key_for(0), source.groups[rows], 0.5))
    ):
        return False
    for seen, held in itertools.permutations(halves):
        centred = goal[seen] - goal[seen].mean(axis=0)
        weights = np.linalg.solve(near[np.ix_(seen, seen)] + np.eye(len(seen)), centred)
        predicted[held] = near[np.ix_(held, seen)] @ weights
    goal = goal - goal.mean(axis=0)
    correlation = np.sum(predicted * goal) / (
        np.linalg.norm(predicted) * np.linalg.norm(goal) + 1e-30
    )
    return bool(correlation * math.sqrt(len(rows) * max(goal.shape[1] - 1, 1) / 2) < _CLEAR_SKILL)


_LEAST_AGREEMENT = 0.15


def none_agree(pairs: np.ma.MaskedArray) -> bool:
    return bool(pairs.count() and pairs.max() < _LEAST_AGREEMENT)


def trust_of(pairs: np.ma.MaskedArray, learnable: np.ndarray) -> np.ndarray:
    """Is 1 for a source that agrees with the others half as well as the best does, or better.

    `pairs` is their `pair_agreement`. One that is not `learnable` gets 0, unless none is.
    """
    trust = np.ones(len(pairs))
    if pairs.count() and not none_agree(pairs):
        support = np.ma.maximum(pairs, 0).mean(axis=1)
        trust = np.ma.filled(2 * support / support.max(), 1.0).clip(0.01, 1) ** 2
    trust = trust * (learnable if learnable.any() else 1)
    return trust if trust.max() >= TRUSTED else learnable * 1.0


TRUSTED = 0.5  # The least trust of a source that counts as sound.

_TELLING = 0.4  # A correlation with the labels, or a class's recall.


class CrossScore(NamedTuple):
    """How one source's model does on another's rows.

    Attributes:
        skill: The correlation of its predictions with the labels.
        error: The median one for values; for classes, the sum of their missed shares.
        renamed: What is left of that error once the classes may change names.
    """

    skill: float
    error: float
    renamed: float


def cross_score(p: np.ndarray, y: np.ndarray, classes: int) -> CrossScore:
    if not classes:
        ranks = (np.argsort(np.argsort(values, axis=0), axis=0) for values in (p, y[:, None]))
        error = float(np.median(abs(p[:, 0] - y)))
        return CrossScore(correlation(*ranks), error, error)
    present = np.unique(y)
    chosen = one_hot(as_decided("balanced-accuracy", p[:, present]).argmax(axis=1), len(present))
    missed = 1 - np.array([chosen[y == c].mean(axis=0) for c in present])
    renamed = missed[linear_sum_assignment(missed)].sum()
    return CrossScore(correlation(p, one_hot(y, classes)), missed.trace(), renamed)


def _median(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else np.nan


def mislabelled(
    names: Sequence[str], shared: np.ndarray, apart: np.ndarray, has_classes: bool
) -> tuple[list[str], list[Notice]]:
    """Returns the sources to leave out, and what to say of them or of all.

    `shared` and `apart` are [3, K, K]: the `CrossScore` of each source's model on each source, with
    all scaled alike and with each scaled by itself.
    """
    alone = np.fmax(shared[0], apart[0]).diagonal()
    # A shift in the rows is no fault of the labels, so the kindest view of each pair counts.
    views = np.array([shared, apart, shared.swapaxes(1, 2), apart.swapaxes(1, 2)])
    views[..., np.eye(len(alone), dtype=bool)] = np.nan
    skill = np.fmax.reduce(views[:, 0])
    (error, renamed) = np.fmin.reduce(views[:, 1:])
    faults = {}
    for i, name in enumerate(names):
        rest = np.delete(np.arange(len(alone)), i)
        usual = _median(error[np.ix_(rest, rest)])
        gain = _median(error[i] - renamed[i])
        if has_classes:  # Other names must mend all that sets it apart.
            recoded = gain > np.maximum(_TELLING, 2 * CLEAR * (_median(renamed[i]) - usual))
            recoded &= gain > 2 * CLEAR * _median((error - renamed)[np.ix_(rest, rest)])
        else:
            recoded = _median(error[i]) > (CLEAR + 1) * usual
        best = np.fmax.reduce([alone[i], *skill[i]])
        if _median(alone[rest]) > np.maximum(_TELLING, CLEAR * best):
            faults[name] = Cause.UNLEARNABLE_LEFT_OUT(source=name)
        elif recoded:
            faults[name] = Cause.DISAGREES_LEFT_OUT(source=name)
    clash = not faults and np.fmax.reduce(skill.ravel()) < 0 and _median(alone) > _TELLING
    return list(faults), [*faults.values(), *[Cause.NO_AGREEMENT()] * bool(clash)]
