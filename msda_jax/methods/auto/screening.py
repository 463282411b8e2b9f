"""Scores each source's model on the other sources' rows, to find one that is mislabelled."""

import numpy as np

from msda_jax.core.arrays import sample_rows, split_groups
from msda_jax.core.fingerprints import key_for
from msda_jax.core.notices import Notice
from msda_jax.core.problem import SAMPLE_ROWS
from msda_jax.evaluate.screening import CrossScore, cross_score, mislabelled
from msda_jax.methods.auto.pooling import PooledSources

_MOST_WITNESSES = 8


def _cross_scores(pooled_sources: PooledSources, kind: str) -> np.ndarray:
    """Returns [3, K, K] each source's scores on each; on itself, from one half to the other."""
    fitter = pooled_sources.kernels[kind]
    classes = len(pooled_sources.classes)
    count = len(pooled_sources.sources)
    scores = np.full((len(CrossScore._fields), count, count), np.nan)
    for i, part in enumerate(pooled_sources.parts[kind]):
        if len(np.unique(part.y)) < 2:
            continue
        if not classes:  # A few far labels would spoil the whole model.
            part = part._replace(y=part.y.clip(*np.quantile(part.y, [0.05, 0.95])))
        halves = split_groups(key_for(0), pooled_sources.sources[i].units, 0.5)
        first, second = (part.subset(rows[:SAMPLE_ROWS]) for rows in halves)
        half = fitter.fit([first])
        whole = fitter.fit([first, second])
        for j in np.arange(i, i + min(count, _MOST_WITNESSES)) % count:
            model, other = (half, second) if i == j else (whole, pooled_sources.parts[kind][j])
            other = other.subset(sample_rows(len(other.y), SAMPLE_ROWS // _MOST_WITNESSES))
            # Sources that hold different classes cannot contradict each other.
            other = other.subset(np.isin(other.y, part.y)) if classes else other
            if len(np.unique(other.y)) > 1:
                scores[:, i, j] = cross_score(model(other.z), other.y, classes)
    return scores


def screen_sources(pooled_sources: PooledSources) -> tuple[list[str], list[Notice]]:
    """Returns the sources to leave out, and what to say of them or of all."""
    shared, apart = (_cross_scores(pooled_sources, kind) for kind in ("shared", "own"))
    names = [source.name for source in pooled_sources.sources]
    return mislabelled(names, shared, apart, bool(pooled_sources.classes))
