"""A model of simple learners that were fitted to all the sources together. It needs only NumPy."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from msda_jax.core.arrays import widened
from msda_jax.core.records import stored
from msda_jax.nn.learners import Learner, probabilities_of
from msda_jax.nn.scaler import Scaler


class Pass:
    """Rows on their way through models. A part that several models share is applied once."""

    def __init__(self, x: np.ndarray) -> None:
        self._found: dict[tuple[Any, ...], np.ndarray] = {(): x}

    def through(self, *parts: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        if parts not in self._found:
            self._found[parts] = parts[-1](self.through(*parts[:-1]))
        return self._found[parts]


@stored("Frame", "scaler cuts levels basis", version=2)
@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    """One domain's way into a space that all domains share.

    Attributes:
        cuts, levels: [q, d] and [q + 1, d], if each column is replaced by a step function of it.
        basis: [d, r] principal directions, if the rows are wide.
    """

    scaler: Scaler
    cuts: np.ndarray | None = None
    levels: np.ndarray | None = None
    basis: np.ndarray | None = None

    def __call__(self, x: np.ndarray) -> np.ndarray:
        z = self.scaler(x)
        if self.cuts is not None and self.levels is not None:
            for j in range(z.shape[1]):
                z[:, j] = self.levels[np.searchsorted(self.cuts[:, j], z[:, j]), j]
        return z if self.basis is None else z @ self.basis


@stored("Refinement", "bias scaler kernel", version=2)
@dataclasses.dataclass(frozen=True, eq=False)
class Refinement:
    """Adds a bias, and perhaps the target's own discriminant, to a prediction's logarithm."""

    FLOOR: ClassVar = 1e-3

    bias: np.ndarray
    scaler: Scaler | None = None
    kernel: np.ndarray | None = None

    def __call__(self, rows: Pass, p: np.ndarray) -> np.ndarray:
        logits = np.log(p + self.FLOOR) + self.bias
        if self.scaler is not None and self.kernel is not None:
            logits += rows.through(self.scaler) @ self.kernel
        return probabilities_of(logits)


@stored("Vote", "name mix refinement", version=2)
@dataclasses.dataclass(frozen=True, eq=False)
class Vote:
    """A candidate: the learners' mean with the weights `mix`, perhaps refined."""

    name: str
    mix: np.ndarray
    refinement: Refinement | None = None

    def __call__(self, rows: Pass, learnt: np.ndarray) -> np.ndarray:
        p = np.tensordot(self.mix, learnt, 1)
        return self.refinement(rows, p) if self.refinement else p


@stored("Pooled", "name classes frame learners votes shares label", version=2)
@dataclasses.dataclass(frozen=True, eq=False)
class Pooled:
    """A blend of `votes` over the learners of one frame. `label` is as for `Member`."""

    source: ClassVar = ""

    name: str
    classes: tuple[str, ...]
    frame: Frame
    learners: tuple[Learner, ...]
    votes: tuple[Vote, ...]
    shares: np.ndarray
    label: tuple[float, float] | None = None

    def learnt(self, rows: Pass) -> np.ndarray:
        """Returns [learners, n, C] predictions, in the label's units."""
        found = np.stack([rows.through(self.frame, learner) for learner in self.learners])
        return self.label[0] + self.label[1] * found if self.label else found

    def probabilities(self, x: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        return self.vote(Pass(x), classes)

    def vote(self, rows: Pass, classes: Sequence[str]) -> np.ndarray:
        learnt = self.learnt(rows)
        own = np.tensordot(self.shares, [vote(rows, learnt) for vote in self.votes], 1)
        return own if self.label else widened(own, self.classes, classes)

    def blended(self, shares: Mapping[str, float]) -> "Pooled":
        """Keeps the votes that have a share, and the learners that those need."""
        votes = [vote for vote in self.votes if shares.get(vote.name)]
        weights = np.array([shares[vote.name] for vote in votes])
        used = np.any([vote.mix > 0 for vote in votes], axis=0)
        return dataclasses.replace(
            self,
            learners=tuple(itertools.compress(self.learners, used)),
            votes=tuple(dataclasses.replace(vote, mix=vote.mix[used]) for vote in votes),
            shares=weights / weights.sum(),
        )

    def embeddings(self, x: np.ndarray) -> np.ndarray:
        return self.frame(x)

    def bound(self, module: Any, origin: object) -> "Pooled":
        return self
