"""Notices a target whose class shares are more uneven than any fold's, though it has all classes.

Folds in the sources' own shares would then flatter every candidate that evens them out.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from msda_jax.core.arrays import one_hot
from msda_jax.methods.auto.candidates import POOLED
from msda_jax.methods.auto.learners import Effort
from msda_jax.methods.auto.portfolio import Pool
from msda_jax.methods.auto.trial import Trial

_UNREHEARSED_SKEW, _FRAYING = 0.15, 0.05


def unrehearsed_shares(
    real: Trial, folds: Sequence[Mapping[str, np.ndarray]], effort: Effort
) -> np.ndarray | None:
    """Returns the shares that the rehearsal should be played in again, if any."""
    if not real.classes or not folds or real.pool is None:
        return None
    prior, graph = real.pool.prior, real.graph
    each = [
        one_hot(p["shared mean"].argmax(axis=1), len(prior)).mean(axis=0) for p in (real.p, *folds)
    ]
    target, *others = (abs(own - prior).sum() / 2 for own in each)
    if target <= max(others) + _UNREHEARSED_SKEW:
        return None
    # A shift can skew the predictions too. Truly uneven shares show in one of two more ways.
    own = Trial(
        real.problem, real.classes, pool=dataclasses.replace(real.pool, effort=effort, _learners={})
    )
    own.enter([candidate for candidate in POOLED if candidate.space == "own"])
    even = (real.p["shared balanced clusters"], own.p["own balanced clusters"])
    fraying = graph.consistency(real.p["shared clusters"]) - max(map(graph.consistency, even))
    return each[0] if fraying > _FRAYING or _explain(each[0], real.pool, graph.sample.x) else None


def _explain(shares: np.ndarray, pool: Pool, x: np.ndarray) -> bool:
    """A shift along the line between two classes mimics their offset, but leaves the spread."""
    portfolio = pool.portfolio
    z = np.vstack([portfolio.parts["plain"][i].z for i in pool.among])
    members = one_hot(np.concatenate([portfolio.y[i] for i in pool.among]), len(shares))
    members /= np.maximum(members.sum(axis=0), 1)
    centre, rows = z.mean(axis=0), portfolio.spaces["plain"](x)
    means = members.T @ (z - centre)
    miss = np.linalg.norm(rows.mean(axis=0) - centre - shares @ means)
    weights, apart = members @ shares, (z - centre) @ means.T
    uneven = weights @ np.sum((apart - weights @ apart) ** 2, axis=1)
    usual, found = apart.var(axis=0).sum(), (rows @ means.T).var(axis=0).sum()
    return bool(
        miss < 1.2 * np.linalg.norm(shares @ means) and abs(found - uneven) < abs(found - usual)
    )
