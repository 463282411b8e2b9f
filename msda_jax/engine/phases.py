"""Phases: units of work that are stored under a fingerprint of all that they depend on."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from tqdm import tqdm

from msda_jax.core.arrays import group
from msda_jax.core.events import Callback
from msda_jax.core.notices import Cause
from msda_jax.core.processes import is_writer


class Slot(NamedTuple):
    """Where a phase's result is kept. `source` is None for work that all sources share."""

    source: str | None
    phase: str
    fingerprint: str

    @property
    def partial(self) -> "Slot":
        return self._replace(phase=f"{self.phase}.partial")

    @property
    def is_partial(self) -> bool:
        return self.phase.endswith(".partial")


class Store(Protocol):
    @property
    def cautions(self) -> Collection[Cause]:
        """What to warn of in the results that it has given out."""

    def load(self, slot: Slot) -> Any | None: ...
    def save(self, slot: Slot, result: Any) -> None: ...
    def discard(self, slot: Slot) -> None: ...


class NoStore:
    """For runs that leave nothing on disk."""

    cautions = ()

    def load(self, slot: Slot) -> None:
        return None

    def save(self, slot: Slot, result: Any) -> None:
        return None

    def discard(self, slot: Slot) -> None:
        return None


@dataclasses.dataclass(frozen=True)
class Layout:
    """How many lanes share a device; zero chooses by the device."""

    lanes_per_device: int = 0
    memory_mb: int = 0


@dataclasses.dataclass
class Workspace:
    """What a method needs to run its phases: a store, a device layout and progress bars.

    `hurried` leaves out the slow candidates that the user did not ask for. `at_hand` has
    results that another workspace has found.
    """

    store: Store = dataclasses.field(default_factory=NoStore)
    layout: Layout = dataclasses.field(default_factory=Layout)
    checkpoint_every: int = 2000
    show_progress: bool = False
    callback: Callback | None = None
    matmul: str = "float32"
    hurried: bool = False
    at_hand: Mapping[Slot, Any] = dataclasses.field(default_factory=dict)
    results: dict[Slot, Any] = dataclasses.field(default_factory=dict)
    computed: list[Slot] = dataclasses.field(default_factory=list)

    def run(
        self,
        requests: Sequence[Any],
        slots: Sequence[Slot],
        compute: Callable[[list[Any]], Iterable[tuple[int, Any]]],
    ) -> list[Any]:
        """Returns each request's result, and computes only those that are not stored yet.

        Args:
            slots: Where each request's result is kept; equal slots are computed once.
            compute: Given some requests, yields (position among those, result) in any order.
        """
        missing = [first for first, *_ in group(slots) if self.find(slots[first]) is None]
        for index, result in compute([requests[i] for i in missing]) if missing else ():
            self.keep(slots[missing[index]], result)
        return [self.results[slot] for slot in slots]

    def once(self, slot: Slot, compute: Callable[[], Any]) -> Any:
        """Is `run` for a single result."""
        if self.find(slot) is None:
            self.keep(slot, compute())
        return self.results[slot]

    def find(self, slot: Slot) -> Any | None:
        if slot not in self.results and slot in self.at_hand:
            self.results[slot] = self.at_hand[slot]
        if slot not in self.results and (stored := self.store.load(slot)) is not None:
            self.results[slot] = stored
        return self.results.get(slot)

    def keep(self, slot: Slot, result: Any) -> None:
        self.store.save(slot, result)
        self.store.discard(slot.partial)
        self.results[slot] = result
        self.computed.append(slot)

    def progress(self, label: str, total: int, unit: str = "step") -> tqdm:
        hidden = not (self.show_progress and label and is_writer())
        return tqdm(desc=label, total=total, unit=unit, disable=hidden, mininterval=0.5)
