"""What a model is made of: fitted parts, each of which maps the last one's output to its own."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from msda_jax.core.problem import Target
from msda_jax.core.records import stored

_BATCH_ROWS = 4096


class Part:
    """One fitted step. Most need only their input, and define `__call__`."""

    def __call__(self, z: Any, /) -> np.ndarray:
        raise NotImplementedError

    def transform(self, z: np.ndarray, batch: "Batch") -> np.ndarray:
        return self(z)


Outputs = Mapping[Any, np.ndarray]  # What some predictors give for all of a target's rows.


class Batch:
    """Rows on their way through models. A part that several models share is applied once."""

    def __init__(
        self, target: Target, rows: slice = slice(None), known: Outputs | None = None
    ) -> None:
        self._target = target
        self._rows = rows
        self._found: dict[tuple[Part, ...], np.ndarray] = {(): target.x[rows]}
        self._found |= {(part,): p[rows] for part, p in (known or {}).items()}

    def view(self, source: str) -> np.ndarray:
        return self._target.view(source)[self._rows]

    def through(self, *parts: Part) -> np.ndarray:
        if parts not in self._found:
            self._found[parts] = parts[-1].transform(self.through(*parts[:-1]), self)
        return self._found[parts]


def batches(data: Target | np.ndarray, known: Outputs | None = None) -> Iterator[Batch]:
    target = data if isinstance(data, Target) else Target("", data)
    for start in range(0, len(target.x), _BATCH_ROWS):
        yield Batch(target, slice(start, start + _BATCH_ROWS), known)


class Predictor(Part):
    """Maps unscaled rows to [n, classes] probabilities or, with no `classes`, to [n, 1] values."""

    classes: tuple[str, ...]

    def __call__(self, data: Target | np.ndarray, /) -> np.ndarray:
        return np.concatenate([batch.through(self) for batch in batches(data)])

    def leaves(self) -> Iterator[tuple[float, Any]]:
        """Yields the learners in it, each with its weight. All have a `name` and `embeddings`."""
        yield 1.0, self

    def bound(self, module: Any, origin: object) -> Self:
        """Gives a model from a file the user's encoder `module`, if it was made with one."""
        return self


def predicted_together(
    models: Sequence[Predictor], target: Target, known: Outputs | None = None
) -> list[np.ndarray]:
    """Returns each model's outputs. Those that are `known` already are not computed again."""
    parts = [[batch.through(model) for model in models] for batch in batches(target, known)]
    return [np.concatenate(outputs) for outputs in zip(*parts, strict=True)]


@stored("Pipeline", "name classes parts")
@dataclasses.dataclass(frozen=True, eq=False)
class Pipeline(Predictor):
    """Parts in a row: a normalisation and a learner, or a predictor and what refines it."""

    name: str
    classes: tuple[str, ...]
    parts: tuple[Part, ...]

    def transform(self, z: np.ndarray, batch: Batch) -> np.ndarray:
        return batch.through(*self.parts)

    def leaves(self) -> Iterator[tuple[float, Any]]:
        first = self.parts[0]
        return first.leaves() if isinstance(first, Predictor) else super().leaves()

    def embeddings(self, x: np.ndarray) -> np.ndarray:
        """Returns rows as its learner sees them."""
        learner = len(self.parts) - (1 if self.classes else 2)  # Values are then rescaled.
        return np.concatenate([batch.through(*self.parts[:learner]) for batch in batches(x)])

    def bound(self, module: Any, origin: object) -> Self:
        first, *rest = self.parts
        if not isinstance(first, Predictor) or (bound := first.bound(module, origin)) is first:
            return self
        return dataclasses.replace(self, parts=(bound, *rest))


def followed(model: Predictor, *parts: Part | None) -> Pipeline:
    """Returns one flat pipeline of a model, and then of those parts that are not None."""
    head = model.parts if isinstance(model, Pipeline) else (model,)
    return Pipeline("", model.classes, (*head, *filter(None, parts)))


def applied(parts: Sequence[Part], p: np.ndarray, target: Target) -> np.ndarray:
    """Passes a model's outputs `p` for the target through more parts, as a pipeline would."""
    outputs = np.split(p, range(_BATCH_ROWS, len(p), _BATCH_ROWS))
    for i, batch in enumerate(batches(target)):
        for part in parts:
            outputs[i] = part.transform(outputs[i], batch)
    return np.concatenate(outputs)
