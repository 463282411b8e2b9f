"""Data as the methods see it. A target has no field for labels, so none can reach training.

The rows of a `Problem` have passed the gate.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from ml_collections import ConfigDict

from msda_jax.core.arrays import by_weight, positions
from msda_jax.core.fingerprints import fingerprint
from msda_jax.core.release import Release
from msda_jax.core.rows import EveryRow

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
        release: The gate for what may be stored of it.
        keys: [n] a hash of each row as it was read.
        missing: [d] the share of each column that was filled.
        groups: [n] a hash of each row's group, such as its patient, if rows come in groups.
        weights: [n] how many rows each counts for, if not one.
        private: The private bundle that these rows were drawn from, if they only stand in for one.
        recurrence: The chance that a stranger's row equals one of its own.
        home: The same rows, before they passed the gate together with the other sources'.
        times: [n] each row's place in a recording, in units of a window's length.
        every: If `x` is only a sample, all the rows. They have not passed the gate.
    """

    name: str
    x: np.ndarray
    y: np.ndarray
    classes: tuple[str, ...]
    values: np.ndarray | None = None
    columns: np.ndarray | None = None
    release: Release = Release()
    keys: np.ndarray | None = None
    missing: np.ndarray | None = None
    groups: np.ndarray | None = None
    weights: np.ndarray | None = None
    private: Any = None
    recurrence: float = 0.0
    home: "Source | None" = None
    times: np.ndarray | None = None
    every: EveryRow | None = None

    @functools.cached_property
    def derived(self) -> dict[Hashable, Any]:
        """Keeps what is fitted to these rows alone, for all the problems that have them."""
        return {}

    @property
    def units(self) -> np.ndarray:
        """Each row's group, or else its own number."""
        return np.arange(len(self.x)) if self.groups is None else self.groups

    def outside(self, groups: Any) -> np.ndarray:
        """Marks the rows that are of none of these groups."""
        return np.ones(len(self.x), bool) if self.groups is None else ~np.isin(self.groups, groups)

    def weighted(self, rows: np.ndarray) -> np.ndarray:
        """Returns as many rows, in which each of these occurs in proportion to its weight."""
        return rows if self.weights is None else rows[by_weight(self.weights[rows], len(rows))]

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.y, minlength=len(self.classes))

    @functools.cached_property
    def digest(self) -> str:
        values = [array for array in (self.values, self.groups, self.weights) if array is not None]
        values += [self.every.keys, self.every.labels.astype(str)] if self.every else []
        return fingerprint(self.name, self.x, self.y, self.classes, *values, *self.release.digest)

    @property
    def class_units(self) -> np.ndarray:
        """How many groups, or else rows, each class has."""
        pairs = np.unique(np.c_[self.y.astype(np.uint64), self.units.astype(np.uint64)], axis=0)
        return np.bincount(pairs[:, 0].astype(int), minlength=len(self.classes))

    @functools.cached_property
    def own(self) -> "Source":
        """The source as it is at home, so that its model does not depend on who else takes part."""
        if self.home is not None:
            return self.home.by_itself
        if self.columns is None:
            return self
        return dataclasses.replace(self, x=np.take(self.x, self.columns, axis=1), columns=None)

    @functools.cached_property
    def by_itself(self) -> "Source":
        """What a model of this source alone may learn from, as for a bundle."""
        source = self.own
        large = self.class_units >= self.release.k
        if not self.classes:
            self.release.check_enough(self.name, self.units)
        elif large.any() and not large.all():
            source = source.subset(large[self.y]).compacted()
        released = source.released()
        if self.classes and not large.any():
            released = dataclasses.replace(released, x=np.zeros_like(released.x))
        vars(released)["digest"] = source.digest  # The gate's result follows from that.
        return released

    def released(self) -> "Source":
        """The source without its rare values: all that may leave its site."""
        gate = self.release
        values = self.values
        x = gate.rows(self.x, self.y, self.groups)
        if values is not None:
            values = np.nan_to_num(gate.censored(values[:, None], self.groups)[:, 0])
        weights = None if self.weights is None else gate.weights(self.weights)
        return dataclasses.replace(self, x=np.nan_to_num(x), values=values, weights=weights)

    def subset(self, rows: np.ndarray) -> "Source":
        names = ("x", "y", "values", "keys", "groups", "weights", "times")
        parts = {n: array[rows] for n in names if (array := getattr(self, n)) is not None}
        if self.every and self.keys is not None:
            parts["every"] = self.every.without(np.setdiff1d(self.keys, parts["keys"]))
        return dataclasses.replace(self, **parts, home=self.home and self.home.subset(rows))

    def sample(self, limit: int) -> "Source":
        """Returns at most `limit` rows, the same ones each time."""
        if len(self.x) <= limit:
            return self
        picked = dataclasses.replace(self, home=None).subset(self.release.picks(len(self.x), limit))
        return dataclasses.replace(picked, x=self.release.sample(self.x, limit))

    def compacted(self) -> "Source":
        """Drops the classes that have no rows."""
        present, y = np.unique(self.y, return_inverse=True)
        classes = tuple(self.classes[i] for i in present) if self.classes else ()
        home = self.home and self.home.compacted()
        return dataclasses.replace(self, y=y.astype(np.int32), classes=classes, home=home)

    def without(self, absent: Sequence[int]) -> "Source":
        """Disowns the columns that the target lacks, unless none would be left."""
        held = np.arange(self.x.shape[1]) if self.columns is None else self.columns
        kept = np.setdiff1d(held, absent)
        if not 0 < len(kept) < len(held):
            return self
        return dataclasses.replace(self, columns=kept, home=self.home and self.home.without(absent))


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    """Unlabelled rows. A source with its own backbone sees them through its entry in `views`.

    `absent` lists the columns that no model should use: it has no data for them, or none to rely
    on. `missing` marks the cells that were filled, in a sample of its rows. Any statistic of its
    rows that a model stores must pass the gate `release`. `groups` numbers each row's group, and
    `weights` says how many rows it counts for in the scores. Windows of recordings have their
    `times`, as a source's do. `picked` says which rows of a larger target these are.
    """

    name: str
    x: np.ndarray
    views: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    absent: tuple[int, ...] = ()
    release: Release = Release()
    missing: np.ndarray | None = None
    groups: np.ndarray | None = None
    weights: np.ndarray | None = None
    times: np.ndarray | None = None
    picked: np.ndarray | None = None

    @property
    def places(self) -> np.ndarray:
        """Each row's place in the whole target."""
        return np.arange(len(self.x)) if self.picked is None else self.picked

    @property
    def units(self) -> np.ndarray:
        return np.arange(len(self.x)) if self.groups is None else self.groups

    @functools.cached_property
    def derived(self) -> dict[Hashable, Any]:
        """Keeps what is fitted to these rows alone, for all the problems on this target."""
        return {}

    def view(self, source: str) -> np.ndarray:
        return self.views.get(source, self.x)

    def digest(self, source: str) -> str:
        return self._digests.get(source) or self._digests[None]

    @functools.cached_property
    def _digests(self) -> Mapping[str | None, str]:
        each = [(None, self.x), *self.views.items()]
        return {name: fingerprint(x, *self.release.digest) for name, x in each}

    @property
    def too_few(self) -> bool:
        """Whether anything fitted to these rows would give them away."""
        return len(self.x) < self.release.least

    def without(self, columns: Iterable[int]) -> "Target":
        """Marks more columns as absent."""
        narrowed = dataclasses.replace(self, absent=tuple(sorted({*self.absent, *columns})))
        vars(narrowed)["_digests"] = self._digests
        return narrowed

    def released(self) -> "Target":
        """The same rows without their rare values: all that a model may be fitted to."""
        if self.too_few:  # Then no adapted model is kept.
            return self

        def gated(x: np.ndarray) -> np.ndarray:
            return self.release.rows(x, groups=self.groups, only_far=True)

        weights = None if self.weights is None else self.release.weights(self.weights)
        views = {source: gated(x) for source, x in self.views.items()}
        released = dataclasses.replace(self, x=gated(self.x), views=views, weights=weights)
        vars(released)["_digests"] = self._digests  # The gate's result follows from those.
        return released

    def subset(self, rows: np.ndarray) -> "Target":
        names = ("x", "groups", "weights", "times")
        parts = {n: array[rows] for n in names if (array := getattr(self, n)) is not None}
        views = {source: x[rows] for source, x in self.views.items()}
        return dataclasses.replace(self, **parts, views=views, picked=self.places[rows])

    def sample(self, limit: int) -> "Target":
        """Returns at most `limit` rows, the same ones each time."""
        return self._samples(limit)

    @functools.cached_property
    def _samples(self) -> Callable[[int], "Target"]:
        return functools.cache(self._sampled)

    def _sampled(self, limit: int) -> "Target":
        rows = self.release.picks(len(self.x), limit)
        each: dict[Any, np.ndarray] = {None: self.x}
        each.update(self.views)
        views: Any = {name: self.release.sample(x, limit) for name, x in each.items()}
        groups = None if self.groups is None else self.groups[rows]
        weights = None if self.weights is None else self.weights[rows]
        return dataclasses.replace(
            self, x=views.pop(None), views=views, groups=groups, weights=weights, times=None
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
    """The target rows that the user labelled, and their class indices or values.

    The `new` classes are those that no source has. They are counted after the others.
    """

    rows: np.ndarray
    truth: np.ndarray
    new: tuple[str, ...] = ()

    def labels(self, classes: Sequence[str]) -> list[Any]:
        names = (*classes, *self.new)
        return [names[i] for i in self.truth] if names else self.truth.tolist()


def truth_of(source: Source, classes: Sequence[str]) -> np.ndarray:
    return positions(source.classes, classes)[source.y] if source.values is None else source.values
