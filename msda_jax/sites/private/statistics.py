"""Each class's count and sum of features: all that a private bundle is made from."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from msda_jax.core.arrays import one_hot
from msda_jax.core.columns import CATEGORY, Schema
from msda_jax.core.fingerprints import fingerprint
from msda_jax.core.records import stored
from msda_jax.model.scaling import unit_rows

# More numbers than this are counts or an embedding. They share a unit, so a row can be bounded as
# a whole, which costs far less than bounding each of its cells.
MOST_RANKED = 256
_CATEGORY_WEIGHT = 1.5
_COUNTS_SHARE = 0.08  # Of the budget.
RAMP = 0.5  # Clipped ranks have the sensitivity of plain ones, and twice their variance.


class Plan(NamedTuple):
    """How encoded columns become features. It follows from the public schema alone.

    Attributes:
        coded: [d] which belong to one of the `categories`.
        ramp: The centred rank beyond which a number's score is 1.
    """

    coded: np.ndarray
    categories: int
    ramp: float = RAMP

    @property
    def numbers(self) -> int:
        return int(np.sum(~self.coded))

    @property
    def ranked(self) -> bool:
        return self.numbers <= MOST_RANKED

    @property
    def scales(self) -> np.ndarray:
        """Each feature's factor, which gives it its share of the budget."""
        return np.where(
            self.coded, _CATEGORY_WEIGHT, 1.0 if self.ranked else (2 * self.numbers) ** 0.5
        )

    @property
    def sensitivity(self) -> float:
        """The most that adding or removing one unit moves all of `statistics`, in Euclid's norm."""
        return (
            (2 * self.numbers + _CATEGORY_WEIGHT**2 * self.categories) / (1 - _COUNTS_SHARE)
        ) ** 0.5

    @property
    def count_scale(self) -> float:
        return self.sensitivity * _COUNTS_SHARE**0.5


def plan_for(schema: Schema, ramp: float = RAMP) -> Plan:
    coded = np.array([column.kind == CATEGORY for column in schema.kinds])
    return Plan(np.repeat(coded, np.diff(schema.starts)), int(coded.sum()), ramp)


def rank_scores(mass: np.ndarray, ramp: float) -> np.ndarray:
    """Lays rising values of this `mass` from -1 to 1, and returns each one's mean clipped rank."""
    edges = abs(2 * np.r_[0, np.cumsum(mass)] / mass.sum() - 1)
    area = np.where(edges < ramp, (edges**2 / ramp + ramp) / 2, edges)
    return np.clip(np.diff(area) * mass.sum() / (2 * mass), -1, 1)


def features(x: np.ndarray, plan: Plan, weights: np.ndarray | None = None) -> np.ndarray:
    """Returns rank scores, or rows of unit length, beside one-hot codes. A gap gives 0."""
    scores = np.nan_to_num(x.astype(float))
    numbers = np.flatnonzero(~plan.coded)
    weights = np.ones(len(x)) if weights is None else weights
    if not plan.ranked:
        scores[:, numbers] = unit_rows(scores[:, numbers])
    for j in numbers if plan.ranked else ():
        held = ~np.isnan(x[:, j])
        places = np.unique(x[held, j], return_inverse=True)[1]
        if held.any():
            scores[held, j] = rank_scores(np.bincount(places, weights[held]), plan.ramp)[places]
    return scores * plan.scales


def statistics(
    x: np.ndarray, y: np.ndarray, units: np.ndarray, classes: int, plan: Plan
) -> np.ndarray:
    """Returns [classes, d + 1] sums and scaled counts, in which each unit weighs one."""
    _, codes, sizes = np.unique(units, return_inverse=True, return_counts=True)
    weights = 1 / sizes[codes]
    return (one_hot(y, classes).T * weights) @ np.c_[
        features(x, plan, weights), np.full(len(x), plan.count_scale)
    ]


@stored("PrivateSite", "name classes sums noise epsilon delta unit slots", optional="ramp")
@dataclasses.dataclass(frozen=True, eq=False)
class PrivateSite:
    """A site's `statistics`, as `sums` with Gaussian noise whose standard deviation is `noise`.

    Attributes:
        unit: What is hidden: a "row", or a "group" of rows.
        slots: Where its columns stand among those that all domains share.
        ramp: That of its `plan`.
        plan: That of its bundle's schema.
    """

    name: str
    classes: tuple[str, ...]
    sums: np.ndarray
    noise: float
    epsilon: float
    delta: float
    unit: str
    slots: np.ndarray | None = None
    ramp: float = RAMP
    plan: Plan = dataclasses.field(default_factory=lambda: Plan(np.zeros(0, bool), 0))

    @property
    def counts(self) -> np.ndarray:
        return np.maximum(self.sums[:, -1] / self.plan.count_scale, 1).round().astype(int)

    @property
    def guarantee(self) -> dict[str, float | str]:
        return {"epsilon": self.epsilon, "delta": self.delta, "unit": self.unit}

    @functools.cached_property
    def digest(self) -> str:
        return fingerprint(self.name, self.sums)
