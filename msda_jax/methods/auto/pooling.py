"""The sources pooled in every space, and the simple learners of any subset of them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import BLOCK_CELLS, by_weight, sample_rows
from msda_jax.core.fingerprints import key_for
from msda_jax.core.problem import SAMPLE_ROWS, Problem, Source, Target, truth_of
from msda_jax.core.release import strictest
from msda_jax.evaluate.class_mix import Residuals, fit_residuals
from msda_jax.methods.auto.learners import Effort, KernelFitter, Labelled, fit_forest, fit_linear
from msda_jax.methods.auto.normalisation import SCALINGS, fit_space, pooled_sample, with_projection
from msda_jax.model.parts import Part, Pipeline
from msda_jax.model.scaling import LabelScale, Scaler, label_scale

POOLED_ROWS = 30_000
_MOST_REPEATS = 4


class PooledSources:
    """Holds a sample of each source as it is, and as `parts` in each space once projected."""

    def __init__(self, sources: Sequence[Source], problem: Problem) -> None:
        self.classes = problem.classes
        self.seed = int(key_for(problem.seed, "trees")[0])
        target = problem.target
        width = problem.target.x.shape[1]
        each = min(POOLED_ROWS, 8 * BLOCK_CELLS // width) // len(sources) + 1
        self.sources = [source.sample(each) for source in sources]
        y = [truth_of(s, self.classes) for s in self.sources]
        weights = _weights(self.sources)
        self.label = None if self.classes else LabelScale(*label_scale(np.concatenate(y)))
        y = [
            (labels - self.label.centre) / self.label.spread if self.label else labels
            for labels in y
        ]
        present = np.setdiff1d(np.arange(width), target.absent)
        columns = present if target.absent and len(present) else None
        self.release = strictest([target.release, *(source.release for source in sources)])
        pooled = pooled_sample([s.x for s in self.sources], self.release)
        weighted = None
        if any(source.weights is not None for source in sources):
            counted = (by_weight(w, max(round(w.sum()), len(w))) for w in weights)
            repeated = [s.x[rows] for s, rows in zip(self.sources, counted, strict=True)]
            weighted = pooled_sample(repeated, self.release)
        self.labelled = list(map(Labelled, (s.x for s in self.sources), y, weights))
        self.spaces = {}
        self.scalers = {}
        self.parts = {}
        self.kernels = {}
        for kind, scaling in SCALINGS.items():
            self.spaces[kind] = space = fit_space(kind, pooled, weighted, columns, self.release)
            self.scalers[kind] = [space.normalisation(s.x) for s in self.sources]
            if kind == "centred":  # Only the linear learner works there.
                continue
            rows = [scaler(s.x) for scaler, s in zip(self.scalers[kind], self.sources, strict=True)]
            self.spaces[kind] = space = with_projection(space, rows)
            self.parts[kind] = list(map(Labelled, map(space.narrowed, rows), y, weights))
            del rows
            if scaling == "robust":
                self.kernels[kind] = KernelFitter(self.parts[kind], len(self.classes), self.release)


def _weights(sources: Sequence[Source]) -> list[np.ndarray]:
    """Against a learner's penalty a group counts as one row, and a mean weight as a few."""
    given = [np.ones(len(s.x)) if s.weights is None else s.weights for s in sources]
    mean = np.concatenate(given).mean()
    groups = sum(len(np.unique(s.units)) for s in sources)
    scale = np.clip(mean, 1, _MOST_REPEATS) / mean * groups / sum(map(len, given))
    return [weights * scale for weights in given]


class TrainingSet:
    """The sources `among` the pooled ones, without their `hidden` groups."""

    def __init__(
        self, pooled_sources: PooledSources, among: Sequence[int], effort: Effort, hidden: Any = ()
    ) -> None:
        self.pooled_sources = pooled_sources
        self.among = among
        self.effort = effort
        self.learners: dict[str, Part | None] = {}
        self._used = [
            s.outside(hidden) & (i in among) for i, s in enumerate(pooled_sources.sources)
        ]

    def _rows(self, parts: Sequence[Labelled], used: bool = True) -> list[Labelled]:
        each = zip(parts, self._used, strict=True)
        return [part.subset(marks == used) for part, marks in each if np.any(marks == used)]

    def _whole(self, kind: str) -> Labelled:
        """Scales the linear learner's rows when it needs them. Kept, they would fill the memory."""
        pooled = self.pooled_sources
        ends = np.cumsum([len(used) for used in self._used])
        used = np.flatnonzero(np.concatenate(self._used))
        used = used[sample_rows(len(used), self.effort.rows)]
        z = np.empty((len(used), len(pooled.scalers[kind][0].centre)), np.float32)
        for part, scaler, end in zip(pooled.labelled, pooled.scalers[kind], ends, strict=True):
            first, last = np.searchsorted(used, [start := end - len(part.y), end])
            z[first:last] = scaler(part.z, used[first:last] - start)
        y = np.concatenate([part.y for part in pooled.labelled])
        return Labelled(z, y[used], np.concatenate([part.weight for part in pooled.labelled])[used])

    def learner(self, kind: str, name: str) -> Part | None:
        if (key := f"{kind} {name}") not in self.learners:
            self.learners[key] = self._fitted(kind, name)
        return self.learners[key]

    def _fitted(self, kind: str, name: str) -> Part | None:
        pooled = self.pooled_sources
        classes = len(pooled.classes)
        if name == "linear":
            return fit_linear([self._whole(kind)], classes, self.effort)
        if name == "trees":
            rows = self._rows(pooled.parts[kind])
            return fit_forest(rows, classes, self.effort, pooled.seed, pooled.release)
        return pooled.kernels[kind].without(self._rows(pooled.parts[kind], used=False))

    def predictor(self, kind: str, name: str, scaler: Scaler) -> Pipeline | None:
        """Returns a learner, for the domain that `scaler` brings into the space."""
        pooled = self.pooled_sources
        learner = self.learner(kind, name)
        narrowing = () if name == "linear" else pooled.spaces[kind].projection
        parts = tuple(filter(None, (scaler, *narrowing, learner, pooled.label)))
        return Pipeline(f"pooled/{kind}", pooled.classes, parts) if learner else None

    @functools.cached_property
    def prior(self) -> np.ndarray:
        parts = self._rows(self.pooled_sources.parts["plain"])
        classes = len(self.pooled_sources.classes)
        counts = np.sum([np.bincount(part.y, part.weight, classes) for part in parts], axis=0)
        return counts / counts.sum()

    def residuals(self, target: Target) -> Residuals:
        space = self.pooled_sources.spaces["plain"]
        label = self.pooled_sources.label
        sources = []
        for z, y, weight in self._rows(self.pooled_sources.parts["plain"]):
            rows = by_weight(weight, len(y))[
                sample_rows(len(y), SAMPLE_ROWS // len(self.among) + 1)
            ]
            sources.append((z[rows], label(y[rows]) if label else y[rows]))
        z = space.narrowed(space.common(target.x, by_weight(target.weights, len(target.x))))
        return fit_residuals(
            sources, len(self.pooled_sources.classes), z, len(np.unique(target.units))
        )
