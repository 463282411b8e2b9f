"""A weighted set of predictors, which is one itself."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from msda_jax.core.arrays import widened
from msda_jax.core.problem import Target
from msda_jax.core.records import stored
from msda_jax.core.voting import COMPLETION_STEPS, vote_step
from msda_jax.model.member import Member
from msda_jax.model.parts import Batch, Outputs, Predictor, batches


@stored("Ensemble", "classes members weights")
@dataclasses.dataclass(frozen=True, eq=False)
class Ensemble(Predictor):
    """`members` vote on `classes`, each with its share in `weights`.

    With no classes it is a regressor, whose "probabilities" are [n, 1] values.
    """

    classes: tuple[str, ...]
    members: tuple[Any, ...]
    weights: np.ndarray

    @functools.cached_property
    def known(self) -> np.ndarray:
        """[members, classes]: which classes each member knows."""
        held = [set(member.classes) for member in self.members]
        return np.array([[c in known for c in self.classes] for known in held], bool)

    def votes(self, target: Target, known: Outputs | None = None) -> Iterator[np.ndarray]:
        """Yields [members, rows, classes] probabilities for successive groups of rows."""
        return map(self._votes, batches(target, known))

    def _votes(self, batch: Batch) -> np.ndarray:
        return self.stacked([batch.through(member) for member in self.members])

    def stacked(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """Turns each member's outputs into votes on all the classes."""
        if not self.classes:
            return np.stack(outputs)
        pairs = zip(outputs, self.members, strict=True)
        return np.stack([widened(p, member.classes, self.classes) for p, member in pairs])

    def combine(self, votes: np.ndarray) -> np.ndarray:
        if not self.classes:
            return np.tensordot(self.weights / self.weights.sum(), votes, 1)
        known = self.known
        weights = self.weights.astype(np.float32)
        mean = np.full(votes.shape[1:], 1 / votes.shape[2], np.float32)
        for _ in range(1 if known.all() else COMPLETION_STEPS):
            mean = vote_step(np, mean, votes, known, weights)
        return mean

    def transform(self, z: np.ndarray, batch: Batch) -> np.ndarray:
        return self.combine(self._votes(batch))

    def leaves(self) -> Iterator[tuple[float, Any]]:
        for weight, member in zip(self.weights / self.weights.sum(), self.members, strict=True):
            yield from ((weight * share, leaf) for share, leaf in member.leaves())

    def bound(self, module: Any, origin: object) -> Self:
        members = tuple(member.bound(module, origin) for member in self.members)
        return self if members == self.members else dataclasses.replace(self, members=members)


def as_ensemble(model: Predictor) -> Ensemble:
    return model if isinstance(model, Ensemble) else Ensemble(model.classes, (model,), np.ones(1))


def networks_in(model: Predictor) -> list[Member]:
    return list(dict.fromkeys(leaf for _, leaf in model.leaves() if isinstance(leaf, Member)))
