"""Data as the methods see it. A target has no field for labels, so none can reach training."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from ml_collections import ConfigDict

from msda_jax.core.arrays import sample_rows
from msda_jax.core.fingerprints import fingerprint

SAMPLE_ROWS = 4096  # Enough of a target to judge a model on.


Discrepancy = Callable[[Any, Any, Any], Any]  # (key, x, y) -> scalar
CLASSIFICATION, REGRESSION = TASKS = ("classification", "regression")


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """Labelled rows.

    Attributes:
        x: [n, d] finite numbers, in the columns that all domains share.
        y: [n] indices into `classes`. In regression, the quantile group of each label.
        classes: The names of its classes; none in regression.
        values: [n] labels, in regression.
        columns: The columns that it has data of its own for, if not all.
    """

    name: str
    x: np.ndarray
    y: np.ndarray
    classes: tuple[str, ...]
    values: np.ndarray | None = None
    columns: np.ndarray | None = None

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.y, minlength=len(self.classes))

    @functools.cached_property
    def digest(self) -> str:
        values = [] if self.values is None else [self.values]
        return fingerprint(self.name, self.x, self.y, self.classes, *values)

    @functools.cached_property
    def own(self) -> "Source":
        """The source as it is at home, so that its model does not depend on who else takes part."""
        if self.columns is None:
            return self
        return dataclasses.replace(self, x=np.take(self.x, self.columns, axis=1), columns=None)

    def without(self, absent: Sequence[int]) -> "Source":
        """Disowns the columns that the target lacks, unless none would be left."""
        own = np.arange(self.x.shape[1]) if self.columns is None else self.columns
        kept = np.setdiff1d(own, absent)
        return dataclasses.replace(self, columns=kept) if 0 < len(kept) < len(own) else self


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    """Unlabelled rows. A source with its own backbone sees them through its entry in `views`.

    `absent` lists the columns that it has no data for, which hold a constant.
    """

    name: str
    x: np.ndarray
    views: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    absent: tuple[int, ...] = ()

    def view(self, source: str) -> np.ndarray:
        return self.views.get(source, self.x)

    def digest(self, source: str) -> str:
        return self._digests.get(source) or self._digests[None]

    @functools.cached_property
    def _digests(self) -> dict[str | None, str]:
        return {None: fingerprint(self.x)} | {s: fingerprint(x) for s, x in self.views.items()}

    def sample(self, limit: int) -> "Target":
        """Returns at most `limit` rows, the same ones each time."""
        rows = sample_rows(len(self.x), limit)
        return Target(
            self.name, self.x[rows], {s: x[rows] for s, x in self.views.items()}, self.absent
        )


class Summarised(Protocol):
    """A source that came as a bundle, and so has no rows."""

    @property
    def name(self) -> str: ...
    @property
    def classes(self) -> tuple[str, ...]: ...
    @property
    def counts(self) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """One adaptation, as a method is given it.

    Attributes:
        sources: Sorted by name. All are `Source`s for a method that `needs_rows`.
        target: The rows to adapt to.
        config: The settings.
        seed: Decides all that is random.
        validation: Labelled target rows that the user handed over.
        encoder: The user's linen encoder, if any.
        discrepancy: The user's loss between two point sets, if any.
        candidates: The user's `Method`s, for `auto` to weigh.
    """

    sources: tuple[Source | Summarised, ...]
    target: Target
    config: ConfigDict
    seed: int
    validation: Source | None = None
    encoder: Any = None
    discrepancy: Discrepancy | None = None
    candidates: tuple[Any, ...] = ()

    @property
    def classes(self) -> tuple[str, ...]:
        """Classes in order of first appearance, so that their spelling changes no result."""
        return tuple(dict.fromkeys(name for source in self.sources for name in source.classes))

    @property
    def task(self) -> str:
        return CLASSIFICATION if self.classes else REGRESSION

    @property
    def raw_sources(self) -> list[Source]:
        """The sources that have rows."""
        return [source for source in self.sources if isinstance(source, Source)]


class Given(NamedTuple):
    """The target rows that the user labelled, and their class indices or values."""

    rows: np.ndarray
    truth: np.ndarray
