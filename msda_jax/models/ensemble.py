"""What every method returns: a weighted set of classifiers."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from msda_jax.devices import pad_rows
from msda_jax.domains import Target
from msda_jax.models.member import BLOCK_ROWS, Member
from msda_jax.models.neighbourhood import Smoother
from msda_jax.ops.combine import combine_predictions

_GROUP_ROWS = 8 * BLOCK_ROWS


@dataclasses.dataclass(frozen=True, eq=False)
class Ensemble:
    classes: tuple[str, ...]
    members: tuple[Member, ...]
    weights: np.ndarray
    smoother: Smoother | None = None

    @property
    def known(self) -> np.ndarray:
        """[members, classes]: which classes each member knows."""
        return np.array([np.isin(self.classes, member.classes) for member in self.members])

    def votes(self, target: Target) -> Iterator[np.ndarray]:
        """Yields [members, rows, classes] probabilities for successive groups of rows."""
        for start in range(0, len(target.x), _GROUP_ROWS):
            rows = slice(start, start + _GROUP_ROWS)
            yield np.stack(
                [m.probabilities(target.view(m.source)[rows], self.classes) for m in self.members]
            )

    def combine(self, votes: np.ndarray) -> np.ndarray:
        known, weights = self.known, self.weights.astype(np.float32)
        blocks = []
        for start in range(0, votes.shape[1], BLOCK_ROWS):
            block = pad_rows(votes[:, start : start + BLOCK_ROWS].swapaxes(0, 1), BLOCK_ROWS)
            blocks.append(combine_predictions(block.swapaxes(0, 1), known, weights))
        return np.concatenate(blocks)[: votes.shape[1]]

    def probabilities(self, target: Target) -> np.ndarray:
        p = np.concatenate([self.combine(votes) for votes in self.votes(target)])
        return self.smoother(target.x, p) if self.smoother else p
