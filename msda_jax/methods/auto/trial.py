"""One domain in the target's role, and the candidates that have been fitted for it."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple

import numpy as np

from msda_jax.core.arrays import widened
from msda_jax.core.problem import Problem
from msda_jax.diagnostics.graph import NeighbourGraph, graph_of
from msda_jax.methods.auto.portfolio import Pool
from msda_jax.methods.protocol import Method, Outcome
from msda_jax.model.parts import Batch, Part, Predictor


class Fitted(NamedTuple):
    """A candidate's model; if it has networks, the sources' weights and how well they agree."""

    model: Predictor
    weights: Mapping[str, float] | None = None
    agreement: float | None = None


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A way to predict that `auto` weighs.

    Attributes:
        family: Near copies share one, and together get no more say than a single candidate.
        adapts: Whether it learns anything from the target.
        needs: "rows" for the sources' pooled rows, "networks" for their unadapted networks in
            place of rows, or "method" for the outcome of its `method`.
        fit: Returns None where it does not apply. It may build on earlier candidates.
        space: The normalisation in which it pools rows.
    """

    name: str
    family: str
    adapts: bool
    needs: Literal["rows", "networks", "method"]
    fit: Callable[["Trial"], Fitted | None]
    space: str = ""
    method: Method | None = None


@dataclasses.dataclass(eq=False)
class Trial:
    """The real target, or a fold, which also has the labels `truth`.

    Attributes:
        classes: Those of the whole problem, in which `p` is given.
        distance: How far its rows lie from the nearest rows of its sources.
        p: Each candidate's predictions for the rows of its graph.
        outcomes: Each whole method's, by name.
    """

    problem: Problem
    classes: tuple[str, ...]
    truth: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    distance: float = 0.0
    pool: Pool | None = None
    p: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    fitted: dict[str, Fitted] = dataclasses.field(default_factory=dict)
    outcomes: dict[str, Outcome] = dataclasses.field(default_factory=dict)
    _normalisations: dict[str, tuple[Part, ...]] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.problem.target.name

    @property
    def graph(self) -> NeighbourGraph:
        return graph_of(self.problem.target)

    def normalisation(self, kind: str) -> tuple[Part, ...]:
        assert self.pool
        if kind not in self._normalisations:
            space = self.pool.portfolio.spaces[kind]
            self._normalisations[kind] = space.normalisation(self.graph.sample.x)
        return self._normalisations[kind]

    def enter(self, candidates: Iterable[Candidate]) -> None:
        batch = Batch(self.graph.sample)
        for candidate in candidates:
            if candidate.name not in self.p and (fitted := candidate.fit(self)):
                p, own = batch.through(fitted.model), fitted.model.classes
                self.p[candidate.name] = widened(p, own, self.classes) if own else p
                self.fitted[candidate.name] = fitted
