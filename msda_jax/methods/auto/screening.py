"""Finds sources whose labels are in another code than the others', or follow no pattern at all."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from msda_jax.core.arrays import one_hot, sample_rows, split_groups
from msda_jax.core.fingerprints import key_for
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import SAMPLE_ROWS
from msda_jax.evaluate.metrics import CLEAR, as_decided, correlation
from msda_jax.methods.auto.pooling import PooledSources

_TELLING = 0.4  # A correlation with the labels, or a class's recall.
_MOST_WITNESSES = 8


class _Scores(NamedTuple):
    """How one source's model does on another's rows.

    Attributes:
        skill: The correlation of its predictions with the labels.
        error: The median one for values; for classes, the sum of their missed shares.
        renamed: What is left of that error once the classes may change names.
    """

    skill: float
    error: float
    renamed: float


def _scored(p: np.ndarray, y: np.ndarray, classes: int) -> _Scores:
    if not classes:
        ranks = (np.argsort(np.argsort(own, axis=0), axis=0) for own in (p, y[:, None]))
        error = float(np.median(abs(p[:, 0] - y)))
        return _Scores(correlation(*ranks), error, error)
    present = np.unique(y)
    chosen = one_hot(as_decided("balanced-accuracy", p[:, present]).argmax(axis=1), len(present))
    missed = 1 - np.array([chosen[y == c].mean(axis=0) for c in present])
    renamed = missed[linear_sum_assignment(missed)].sum()
    return _Scores(correlation(p, one_hot(y, classes)), missed.trace(), renamed)


def _cross_scores(pooled_sources: PooledSources, kind: str) -> np.ndarray:
    """Returns [3, K, K] each source's scores on each; on itself, from one half to the other."""
    fitter, classes, count = (
        pooled_sources.kernels[kind],
        len(pooled_sources.classes),
        len(pooled_sources.sources),
    )
    scores = np.full((len(_Scores._fields), count, count), np.nan)
    for i, part in enumerate(pooled_sources.parts[kind]):
        if len(np.unique(part.y)) < 2:
            continue
        if not classes:  # A few far labels would spoil the whole model.
            part = part._replace(y=part.y.clip(*np.quantile(part.y, [0.05, 0.95])))
        halves = split_groups(key_for(0), pooled_sources.sources[i].units, 0.5)
        first, second = (part.subset(rows[:SAMPLE_ROWS]) for rows in halves)
        half, whole = fitter.fit([first]), fitter.fit([first, second])
        for j in np.arange(i, i + min(count, _MOST_WITNESSES)) % count:
            model, other = (half, second) if i == j else (whole, pooled_sources.parts[kind][j])
            other = other.subset(sample_rows(len(other.y), SAMPLE_ROWS // _MOST_WITNESSES))
            # Sources that hold different classes cannot contradict each other.
            other = other.subset(np.isin(other.y, part.y)) if classes else other
            if len(np.unique(other.y)) > 1:
                scores[:, i, j] = _scored(model(other.z), other.y, classes)
    return scores


def _median(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else np.nan


def screen_sources(pooled_sources: PooledSources) -> tuple[list[str], list[Notice]]:
    """Returns the sources to leave out, and what to say of them or of all."""
    shared, own = (_cross_scores(pooled_sources, kind) for kind in ("shared", "own"))
    alone = np.fmax(shared[0], own[0]).diagonal()
    # A shift in the rows is no fault of the labels, so the kindest view of each pair counts.
    views = np.array([shared, own, shared.swapaxes(1, 2), own.swapaxes(1, 2)])
    views[..., np.eye(len(alone), dtype=bool)] = np.nan
    skill, (error, renamed) = np.fmax.reduce(views[:, 0]), np.fmin.reduce(views[:, 1:])
    found = {}
    for i, name in enumerate(source.name for source in pooled_sources.sources):
        rest = np.delete(np.arange(len(alone)), i)
        usual, gain = _median(error[np.ix_(rest, rest)]), _median(error[i] - renamed[i])
        if pooled_sources.classes:  # Other names must mend all that sets it apart.
            recoded = gain > np.maximum(_TELLING, 2 * CLEAR * (_median(renamed[i]) - usual))
            recoded &= gain > 2 * CLEAR * _median((error - renamed)[np.ix_(rest, rest)])
        else:
            recoded = _median(error[i]) > (CLEAR + 1) * usual
        best = np.fmax.reduce([alone[i], *skill[i]])
        if _median(alone[rest]) > np.maximum(_TELLING, CLEAR * best):
            found[name] = Cause.UNLEARNABLE_LEFT_OUT(source=name)
        elif recoded:
            found[name] = Cause.DISAGREES_LEFT_OUT(source=name)
    clash = not found and np.fmax.reduce(skill.ravel()) < 0 and _median(alone) > _TELLING
    return list(found), [*found.values(), *[Cause.NO_AGREEMENT()] * bool(clash)]
