"""Data as the methods see it. A target has no field for labels, so none can reach training."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np

from msda_jax.phases import fingerprint


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """Labelled rows: [n, d] `x`, and [n] `y` that indexes `classes`."""

    name: str
    x: np.ndarray
    y: np.ndarray
    classes: tuple[str, ...]

    @functools.cached_property
    def digest(self) -> str:
        return fingerprint(self.name, self.x, self.y, self.classes)


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    """Unlabelled rows. A source with its own backbone sees them through its entry in `views`."""

    name: str
    x: np.ndarray
    views: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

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
        return Target(self.name, self.x[rows], {s: x[rows] for s, x in self.views.items()})


def sample_rows(count: int, limit: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:limit])
