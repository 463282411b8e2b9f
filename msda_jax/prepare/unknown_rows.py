"""Looks for unknown classes in a target before any method sees it, with what the sources share."""

from typing import Any

import numpy as np

from msda_jax.core.arrays import positions, sample_rows
from msda_jax.core.fingerprints import key_for
from msda_jax.core.problem import SAMPLE_ROWS, Problem, Source, truth_of
from msda_jax.evaluate.unknown.fitting import Unknown
from msda_jax.evaluate.unknown.scenes import Scene
from msda_jax.evaluate.unknown.search import (
    LEAST_ROWS,
    Finding,
    Labelled,
    narrowed,
    search_embeddings,
    search_rows,
)
from msda_jax.model.scaling import fit_scaler
from msda_jax.sites.moments import rows_to_pool
from msda_jax.sites.site import Site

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
    """Sums that are private, and sites on other machines, show too little."""
    target = problem.target
    sources: list[Any] = [s for s in problem.sources if not getattr(s, "private", None)]
    if not sources or len(sources) < len(problem.sources):
        return None
    if not target.views and all(isinstance(s, Source) or s.moments for s in sources):
        columns = np.setdiff1d(np.arange(target.x.shape[1]), target.absent)
        each = 3 * count // 2 // len(sources) + 1
        pooled = [_sample(rows_to_pool(s, problem), problem, each, columns) for s in sources]
        real = problem.config.auto.pooling and len(problem.raw_sources) == len(sources)
        return search_rows(pooled, target.x[rows][:, columns], real) if len(columns) else None
    return search_embeddings([_scene(source, problem, rows, count) for source in sources])


def _sample(source: Source, problem: Problem, count: int, columns: Any) -> Labelled:
    rows = sample_rows(len(source.x), count)
    return Labelled(source.x[rows][:, columns], truth_of(source, problem.classes)[rows])


def _scene(source: Source | Site, problem: Problem, rows: np.ndarray, count: int) -> Scene:
    """Sets the target beside one source, as that sees it."""
    seen = problem.target.view(source.name)[rows]
    if isinstance(source, Source):
        columns = slice(None) if source.columns is None else source.columns
        x, y = _sample(source, problem, count, columns)
        scaler = fit_scaler(x, "robust", source.release)
        z, domain = narrowed([scaler(x), scaler(seen[:, columns])])
        return Scene(z, y, domain)
    _, means, factors = map(np.asarray, source.gmm)
    rng = np.random.default_rng(key_for(0, "unknown"))
    sizes = np.ceil(count * source.counts / source.counts.sum()).astype(int)
    drawn = [
        mean + rng.normal(size=(size, len(mean))) @ factor.T
        for mean, factor, size in zip(means, factors, sizes, strict=True)
    ]
    y = np.repeat(positions(source.classes, problem.classes), sizes)
    return Scene(np.vstack(drawn, dtype="f"), y, source.member.embeddings(seen))
