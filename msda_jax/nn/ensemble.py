"""What every method returns: a weighted set of classifiers."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from msda_jax.core.problem import Target
from msda_jax.core.records import stored
from msda_jax.core.voting import COMPLETION_STEPS, vote_step
from msda_jax.nn.member import BLOCK_ROWS
from msda_jax.nn.neighbourhood import Smoother
from msda_jax.nn.pooled import Pass, Pooled

_GROUP_ROWS = 8 * BLOCK_ROWS


@stored("Ensemble", "classes members weights smoother")
@dataclasses.dataclass(frozen=True, eq=False)
class Ensemble:
    """`members` vote on `classes`, each with its share in `weights`.

    With no classes it is a regressor, whose "probabilities" are [n, 1] values.
    """

    classes: tuple[str, ...]
    members: tuple[Any, ...]  # Each is a `Member` or a `Pooled`.
    weights: np.ndarray
    smoother: Smoother | None = None

    @property
    def known(self) -> np.ndarray:
        """[members, classes]: which classes each member knows."""
        return np.array([np.isin(self.classes, member.classes) for member in self.members])

    def bound(self, module: Any, origin: object) -> "Ensemble":
        return dataclasses.replace(
            self, members=tuple(m.bound(module, origin) for m in self.members)
        )

    def votes(self, target: Target) -> Iterator[np.ndarray]:
        """Yields [members, rows, classes] probabilities for successive groups of rows."""
        return (group.votes(self) for group in _groups(target))

    def combine(self, votes: np.ndarray) -> np.ndarray:
        if not self.classes:
            return np.tensordot(self.weights / self.weights.sum(), votes, 1)
        known, weights = self.known, self.weights.astype(np.float32)
        mean = np.full(votes.shape[1:], 1 / votes.shape[2], np.float32)
        for _ in range(1 if known.all() else COMPLETION_STEPS):
            mean = vote_step(np, mean, votes, known, weights)
        return mean

    def probabilities(self, target: Target) -> np.ndarray:
        return np.concatenate([p for (p,) in predicted_together([self], target)])


def predicted_together(models: Sequence[Ensemble], target: Target) -> Iterator[list[np.ndarray]]:
    """Yields each model's probabilities for successive groups of rows. Shared parts run once."""
    for group in _groups(target):
        yield [group.probabilities(model) for model in models]


class _Group:
    def __init__(self, target: Target, rows: slice) -> None:
        self.target, self.rows, self.pooled = target, rows, Pass(target.x[rows])

    def probabilities(self, model: Ensemble) -> np.ndarray:
        p = model.combine(self.votes(model))
        return model.smoother(self.target.x[self.rows], p) if model.smoother else p

    def votes(self, model: Ensemble) -> np.ndarray:
        return np.stack(
            [
                member.vote(self.pooled, model.classes)
                if isinstance(member, Pooled)
                else member.probabilities(self.target.view(member.source)[self.rows], model.classes)
                for member in model.members
            ]
        )


def _groups(target: Target) -> Iterator[_Group]:
    for start in range(0, len(target.x), _GROUP_ROWS):
        yield _Group(target, slice(start, start + _GROUP_ROWS))
