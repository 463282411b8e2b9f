"""The sources pooled in every space, and the simple learners of any subset of them."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import by_weight, sample_rows
from msda_jax.core.fingerprints import key_for
from msda_jax.core.problem import Problem, Source, truth_of
from msda_jax.core.release import Release
from msda_jax.methods.auto.learners import Effort, KernelFitter, Labelled, fit_forest, fit_linear
from msda_jax.methods.auto.normalisation import (
    LINEAR,
    NORMALISATIONS,
    Space,
    fit_space,
    pooled_sample,
    with_projection,
)
from msda_jax.model.parts import Part
from msda_jax.model.scaling import label_scale

_DISTANCE_ROWS, _REFERENCE_ROWS = 300, 2000
_MOST_REPEATS = 4
_POOLED_ROWS, _POOLED_CELLS = 30_000, 2**25


class Portfolio:
    """Holds the sources in every space."""

    def __init__(self, sources: Sequence[Source], problem: Problem) -> None:
        self.classes, self.seed = problem.classes, int(key_for(problem.seed, "trees")[0])
        most = min(_POOLED_ROWS, _POOLED_CELLS // problem.target.x.shape[1])
        picks = [sample_rows(len(s.x), most // len(sources) + 1) for s in sources]
        self.names = [source.name for source in sources]
        self.private = [source.private for source in sources]
        self.x = [
            s.x if len(rows) == len(s.x) else s.x[rows]
            for s, rows in zip(sources, picks, strict=True)
        ]
        self.truth = [
            truth_of(s, self.classes)[rows] for s, rows in zip(sources, picks, strict=True)
        ]
        self.label = None if self.classes else label_scale(np.concatenate(self.truth))
        self.y = [(y - self.label[0]) / self.label[1] if self.label else y for y in self.truth]
        self.units = [source.units[rows] for source, rows in zip(sources, picks, strict=True)]
        self.weights = _weights(sources, picks)
        present = np.setdiff1d(np.arange(problem.target.x.shape[1]), problem.target.absent)
        columns = present if problem.target.absent and len(present) else None
        self.spaces: dict[str, Space] = {}
        self.whole: dict[str, list[Labelled]] = {}  # Before the projection.
        self.parts: dict[str, list[Labelled]] = {}
        self.kernels: dict[str, KernelFitter] = {}
        least = max(problem.target.release.least, *(s.release.least for s in sources))
        self.release = release = Release(least)
        pooled = pooled_sample(
            [
                x if s.weights is None else x[by_weight(w, max(round(w.sum()), len(w)))]
                for s, x, w in zip(sources, self.x, self.weights, strict=True)
            ]
        )
        for kind in NORMALISATIONS:
            space = fit_space(kind, pooled, columns, release)
            rows = list(map(space, self.x))
            self.whole[kind] = list(map(Labelled, rows, self.y, self.weights))
            self.spaces[kind] = space = with_projection(space, rows)
            for projection in space.projection:
                rows = list(map(projection, rows))
            self.parts[kind] = list(map(Labelled, rows, self.y, self.weights))
            if kind not in LINEAR:
                self.kernels[kind] = KernelFitter(self.parts[kind], len(self.classes), release)

    def prior(self, among: Sequence[int]) -> np.ndarray:
        counts = np.sum(
            [np.bincount(self.y[i], self.weights[i], len(self.classes)) for i in among], axis=0
        )
        return counts / counts.sum()

    def distance(self, x: np.ndarray, among: Sequence[int]) -> float:
        """Returns the mean distance from rows to the nearest row of some sources."""
        z = self.spaces["shared"](x[sample_rows(len(x), _DISTANCE_ROWS)])
        pool = np.vstack([self.parts["shared"][i].z for i in among])
        pool = pool[sample_rows(len(pool), _REFERENCE_ROWS)]
        squares = np.sum(z**2, axis=1) + (np.sum(pool**2, axis=1) - 2 * z @ pool.T).min(axis=1)
        return float(np.sqrt(squares.clip(0)).mean())


def _weights(sources: Sequence[Source], picks: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Against a learner's penalty a group counts as one row, and a mean weight as a few."""
    given = [
        np.ones(len(rows)) if s.weights is None else s.weights[rows]
        for s, rows in zip(sources, picks, strict=True)
    ]
    mean = np.concatenate(given).mean()
    groups = sum(len(np.unique(s.units[rows])) for s, rows in zip(sources, picks, strict=True))
    scale = np.clip(mean, 1, _MOST_REPEATS) / mean * groups / sum(map(len, picks))
    return [own * scale for own in given]


@dataclasses.dataclass(eq=False)
class Pool:
    """The sources `among` a portfolio's. Each learner is fitted once, for any number of targets."""

    portfolio: Portfolio
    among: Sequence[int]
    effort: Effort
    _learners: dict[tuple[str, str], Part | None] = dataclasses.field(default_factory=dict)

    def learner(self, kind: str, name: str) -> Part | None:
        if (kind, name) not in self._learners:
            self._learners[kind, name] = self._fit(kind, name)
        return self._learners[kind, name]

    def _fit(self, kind: str, name: str) -> Part | None:
        portfolio = self.portfolio
        parts, classes = [portfolio.parts[kind][i] for i in self.among], len(portfolio.classes)
        if name == "linear":
            return fit_linear([portfolio.whole[kind][i] for i in self.among], classes, self.effort)
        if name == "trees":
            return fit_forest(parts, classes, self.effort, portfolio.seed, portfolio.release)
        return portfolio.kernels[kind].without(sorted({*range(len(portfolio.x))} - {*self.among}))

    @property
    def prior(self) -> np.ndarray:
        return self.portfolio.prior(self.among)
