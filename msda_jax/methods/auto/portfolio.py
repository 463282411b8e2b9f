"""The candidates that pool the sources: frames, times learners, with and without refinement."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import positions, sample_rows
from msda_jax.core.fingerprints import key_for
from msda_jax.core.problem import Problem, Source
from msda_jax.diagnostics.survey import Survey
from msda_jax.methods.auto.frames import FRAMES, LINEAR_FRAMES, SHARED_FRAMES, Space, fit_space
from msda_jax.methods.auto.refinements import clustered, label_shifted
from msda_jax.methods.auto.training import (
    Effort,
    KernelFitter,
    Labelled,
    fit_forest,
    fit_linear,
    goals,
)
from msda_jax.nn.learners import Learner
from msda_jax.nn.pooled import Pass, Pooled, Vote
from msda_jax.nn.scaler import label_scale

_DISTANCE_ROWS, _REFERENCE_ROWS = 300, 2000
_POOLED_ROWS = 30_000
REFINEMENTS = ("clusters", "balanced clusters", "label shift")


def is_unadapted(candidate: str) -> bool:
    frame, _, rest = candidate.partition(" ")
    return frame in SHARED_FRAMES and rest not in REFINEMENTS


def family_of(candidate: str) -> str:
    frame, _, rest = candidate.partition(" ")
    return "method" if frame not in FRAMES else "clusters" if "clusters" in rest else "learner"


class Portfolio:
    """Holds the sources in every space, and fits any subset of them for any target."""

    def __init__(self, sources: Sequence[Source], problem: Problem, metric: str) -> None:
        self.classes, self.seed = problem.classes, int(key_for(problem.seed, "trees")[0])
        picks = [sample_rows(len(s.x), _POOLED_ROWS // len(sources) + 1) for s in sources]
        self.names = [source.name for source in sources]
        self.x = [
            s.x if len(rows) == len(s.x) else s.x[rows]
            for s, rows in zip(sources, picks, strict=True)
        ]
        self.truth = [
            truth_of(s, self.classes)[rows] for s, rows in zip(sources, picks, strict=True)
        ]
        self.label = None if self.classes else label_scale(np.concatenate(self.truth))
        self.y = [(y - self.label[0]) / self.label[1] if self.label else y for y in self.truth]
        self.weights = [
            _balancing(y) if metric == "balanced-accuracy" else np.ones(len(y)) for y in self.y
        ]
        present = np.setdiff1d(np.arange(problem.target.x.shape[1]), problem.target.absent)
        columns = present if problem.target.absent and len(present) else None
        self.spaces: dict[str, Space] = {}
        self.parts: dict[str, list[Labelled]] = {}
        self.kernels: dict[str, KernelFitter] = {}
        for kind in FRAMES:
            self.spaces[kind], rows = fit_space(kind, self.x, columns)
            self.parts[kind] = list(map(Labelled, rows, self.y, self.weights))
            if kind not in LINEAR_FRAMES:
                self.kernels[kind] = KernelFitter(self.parts[kind], len(self.classes))

    def prior(self, among: Sequence[int]) -> np.ndarray:
        counts = np.sum(
            [np.bincount(self.y[i], self.weights[i], len(self.classes)) for i in among], axis=0
        )
        return counts / counts.sum()

    def fit(
        self, kind: str, among: Sequence[int], survey: Survey, effort: Effort
    ) -> tuple[Pooled, dict[str, np.ndarray]]:
        """Returns one frame's candidates for a target, and each one's predictions on its survey."""
        parts, classes, x = [self.parts[kind][i] for i in among], len(self.classes), survey.sample.x
        learners: dict[str, Learner] = {"linear": fit_linear(parts, classes, effort)}
        if fitter := self.kernels.get(kind):
            learners["kernel"] = fitter.fit([fitter.sums[i] for i in among])
            if forest := fit_forest(parts, classes, effort, self.seed):
                learners["trees"] = forest
        votes = [
            Vote(f"{kind} {n}", mix) for n, mix in zip(learners, np.eye(len(learners)), strict=True)
        ]
        frame = self.spaces[kind].frame(x)
        model = Pooled(
            kind, self.classes, frame, tuple(learners.values()), (), np.zeros(0), self.label
        )
        rows = Pass(x)
        learnt, even = model.learnt(rows), np.full(len(learners), 1 / len(learners))
        if fitter:
            votes.append(Vote(f"{kind} mean", even))
        if fitter and classes:
            mean, prior = learnt.mean(axis=0), self.prior(among)
            found = [clustered(survey, mean, None), clustered(survey, mean, prior)]
            found += [label_shifted(mean, prior)] if kind in SHARED_FRAMES else []
            votes += [
                Vote(f"{kind} {n}", even, r) for n, r in zip(REFINEMENTS, found, strict=False)
            ]
        predictions = {
            vote.name: vote(rows, learnt).astype(float if self.label else "f") for vote in votes
        }
        return dataclasses.replace(model, votes=tuple(votes)), predictions

    def distance(self, x: np.ndarray, among: Sequence[int]) -> float:
        """Returns the mean distance from rows to the nearest row of some sources."""
        z = self.spaces["shared"].frame(x)(x[sample_rows(len(x), _DISTANCE_ROWS)])
        pool = np.vstack([self.parts["shared"][i].z for i in among])
        pool = pool[sample_rows(len(pool), _REFERENCE_ROWS)]
        squares = np.sum(z**2, axis=1) + (np.sum(pool**2, axis=1) - 2 * z @ pool.T).min(axis=1)
        return float(np.sqrt(squares.clip(0)).mean())

    def shares_explain(self, x: np.ndarray, shares: np.ndarray, among: Sequence[int]) -> bool:
        """Says if other class `shares` account for the rows' offset, and for their spread.

        A shift along the line between two classes mimics the offset, but leaves the spread.
        """
        z = np.vstack([self.parts["plain"][i].z for i in among])
        members = goals(np.concatenate([self.y[i] for i in among]), len(self.classes))
        members /= np.maximum(members.sum(axis=0), 1)
        centre, rows = z.mean(axis=0), self.spaces["plain"].frame(x)(x)
        means = members.T @ (z - centre)
        miss = np.linalg.norm(rows.mean(axis=0) - centre - shares @ means)
        weights, apart = members @ shares, (z - centre) @ means.T
        uneven = weights @ np.sum((apart - weights @ apart) ** 2, axis=1)
        usual, found = apart.var(axis=0).sum(), (rows @ means.T).var(axis=0).sum()
        return bool(
            miss < 1.2 * np.linalg.norm(shares @ means) and abs(found - uneven) < abs(found - usual)
        )


def truth_of(source: Source, classes: Sequence[str]) -> np.ndarray:
    return positions(source.classes, classes)[source.y] if source.values is None else source.values


def _balancing(y: np.ndarray) -> np.ndarray:
    weights = 1 / np.bincount(y)[y]
    return weights / weights.mean()
