"""Looks for unknown classes in a target before any method sees it, with what the sources share."""

from typing import Any

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.problem import SAMPLE_ROWS, Problem, Source, truth_of
from msda_jax.evaluate.unknown.fitting import Unknown
from msda_jax.evaluate.unknown.search import (
    LEAST_ROWS,
    Finding,
    Labelled,
    search_rows,
)
from msda_jax.sites.moments import rows_to_pool

_ROWS = 1000
_ROWS_A_CLASS = 40


def find_unknown(problem: Problem, between: float = 0.0) -> Unknown | None:
    target = problem.target
    if target.too_few or (problem.sources and not problem.classes):
        return None
    count = int(np.clip(_ROWS_A_CLASS * len(problem.classes), _ROWS, SAMPLE_ROWS))
    rows = target.release.picks(len(target.x), count)
    presence = problem.config.unknown.presence
    finding = (
        _search(problem, rows, count) if presence != "none" and len(rows) >= LEAST_ROWS else None
    )
    if finding and presence == "certain":
        finding = finding._replace(presence=1.0)
    return Unknown(target, rows, finding or Finding(0.0, np.zeros(len(rows))), between)


def _search(problem: Problem, rows: np.ndarray, count: int) -> Finding | None:
    """It needs rows or moments. In a bundle's embeddings, known classes pass for unknown ones."""
    target = problem.target
    sources: Any = problem.sources
    shown = (isinstance(s, Source) or getattr(s, "moments", None) for s in sources)
    private = any(getattr(source, "private", None) for source in sources)
    columns = np.setdiff1d(np.arange(target.x.shape[1]), target.absent)
    if target.views or private or not (sources and all(shown) and len(columns)):
        return None
    each = 3 * count // 2 // len(sources) + 1
    pooled = [_sample(rows_to_pool(s, problem), problem, each, columns) for s in sources]
    real = problem.config.auto.pooling and len(problem.raw_sources) == len(sources)
    return search_rows(pooled, target.x[rows][:, columns], real)


def _sample(source: Source, problem: Problem, count: int, columns: Any) -> Labelled:
    rows = sample_rows(len(source.x), count)
    return Labelled(source.x[rows][:, columns], truth_of(source, problem.classes)[rows])
