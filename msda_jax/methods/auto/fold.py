"""One domain in the target's role, and the candidates that have been fitted for it."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from msda_jax.core.arrays import widened
from msda_jax.core.problem import SAMPLE_ROWS, Problem
from msda_jax.evaluate.graph import graph_of
from msda_jax.evaluate.outcome import Outcome
from msda_jax.methods.auto.pooling import TrainingSet
from msda_jax.methods.protocol import Method
from msda_jax.model.parts import Batch, Predictor

# The candidates that others build on.
UNADAPTED = "unadapted"
NORMALISED = "normalised"
SMUDA = "smuda"
SHARED_MEAN = "shared mean"


class Fitted(NamedTuple):
    """A candidate's model; if it has networks, the sources' weights and how well they agree."""

    model: Predictor
    weights: Mapping[str, float] | None = None
    agreement: float | None = None


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A way to predict that `auto` weighs.

    Attributes:
        assumes: That the target is the "same" as the sources, an "offset" site, or another "mix".
        adapts: Whether it learns anything from the target.
        fit: Returns None where it does not apply. It may build on earlier candidates.
        method: The method whose outcome it needs, unless it pools the sources' rows.
        cost: About how many seconds that takes on two cores.
    """

    name: str
    assumes: str
    adapts: bool
    fit: Callable[["Fold"], Fitted | None]
    method: Method | None = None
    cost: float = 0.0


class Fold:
    """A source as the target, with its labels `truth` and row hashes `keys`; or the real one.

    Attributes:
        classes: Those of the whole problem, in which `p` is given.
        p: Each candidate's predictions for the `sample` of its rows.
        outcomes: Each whole method's, by name.
    """

    training: TrainingSet
    residuals: Any

    def __init__(
        self, problem: Problem, classes: tuple[str, ...], truth: Any = None, keys: Any = None
    ) -> None:
        self.problem = problem
        self.classes = classes
        self.truth = truth
        self.keys = keys
        self.sample = problem.target.sample(SAMPLE_ROWS)
        self.p: dict[str, np.ndarray] = {}
        self.fitted: dict[str, Fitted] = {}
        self.outcomes: dict[str, Outcome] = {}
        # Candidates share these parts, which are then stored and applied once.
        self.normalisation = functools.cache(
            lambda kind: self.training.pooled_sources.spaces[kind].normalisation(self.sample.x)
        )

    @property
    def graph(self) -> Any:
        return graph_of(self.problem.target)

    def consistencies(self) -> dict[str, float]:
        """Returns each candidate's neighbour consistency, in points. Values have none."""
        return {
            n: 100 * self.graph.consistency(p) if self.classes else 0 for n, p in self.p.items()
        }

    def spread(self, model: Predictor) -> np.ndarray:
        return self.graph.spread(self._batch.through(model), self.problem.config.auto.smoothing)

    def enter(self, candidates: Iterable[Candidate]) -> None:
        self._batch = Batch(self.sample)
        for candidate in candidates:
            if candidate.name not in self.p and (fitted := candidate.fit(self)):
                p = self._batch.through(fitted.model)
                known = fitted.model.classes
                self.p[candidate.name] = widened(p, known, self.classes) if known else p
                self.fitted[candidate.name] = fitted
        del self._batch
