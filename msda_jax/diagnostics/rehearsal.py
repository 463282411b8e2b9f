"""What a rehearsal showed, and the verdict that follows from it."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import one_hot
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import REGRESSION
from msda_jax.diagnostics.metrics import METRICS, as_decided, measure, points
from msda_jax.diagnostics.verdict import Verdict

_ERRORS = 0.8  # A gain of this many standard errors has odds of about four to one.
_LEAST_GAIN = 0.5  # In points: a smaller gain is not worth leaving the baseline for.
_FEWEST_CHANGES = 0.005
_FARTHER = 1.25
_DOUBT = 0.1
_CHANCE = 2.8  # Standard errors. The candidates were chosen on these folds.


@dataclasses.dataclass(frozen=True, eq=False)
class Fold:
    """One source played as the target: its labels, and the other sources' predictions for it.

    The blend's weights came from the other folds, so that `adapted` is not flattered.
    """

    source: str
    truth: np.ndarray
    unadapted: np.ndarray
    adapted: np.ndarray
    distance: float
    rows_per_group: float = 1.0


@dataclasses.dataclass(frozen=True, eq=False)
class Rehearsal:
    """The folds, and what they imply for the real target.

    Attributes:
        gain, error: The gain in points to expect on the target, and its standard error.
        changed: The share of the target's predictions that adapting changes.
        distance: How far the target's rows lie from the nearest source rows.
        rows: "pooled" if the sources' own rows were used, or "sampled" if their Gaussians were.
        resampled: Whether the folds were given the target's kind of cases.
        adapts: Whether the adapted model was kept.
        other_cases: The probability that the target holds other cases than the sources.
        outside: The columns in which it lies outside all that they show.
        support: How much more the plain learners believe the model's choices on it than on folds.
        readings: Class shares or mean labels that it may have, each after its probability.
        locality: The correlation between the errors of neighbouring rows in the folds.
    """

    metric: str
    folds: tuple[Fold, ...]
    gain: float
    error: float
    changed: float
    distance: float
    rows: str
    resampled: bool
    adapts: bool = False
    other_cases: float = 0.0
    outside: tuple[int, ...] = ()
    support: float | None = None
    readings: Sequence[tuple[float, np.ndarray]] = ()
    locality: float = 1.0

    @property
    def _clear(self) -> float:
        return max(_ERRORS * self.error, _LEAST_GAIN)

    @property
    def _clearly_gains(self) -> bool:
        # No sign in the target checks values, so every fold must bear the gain out.
        borne_out = self.metric not in METRICS[REGRESSION] or (
            min(self.gains()) > 0 and self.other_cases < _DOUBT
        )
        clear = self.gain > self._clear and self.changed >= _FEWEST_CHANGES
        return clear and borne_out and self.has_skill

    @functools.cached_property
    def has_skill(self) -> bool:
        """Whether the predictions follow the folds' labels more than chance would have them."""
        scores = []
        for (p, truth), fold in zip(self.scored(), self.folds, strict=True):
            wanted = one_hot(truth, p.shape[1] * (p.shape[1] > 1))
            if not np.ptp(wanted, axis=0).any():  # A fold of one class can show none.
                return True
            products = np.sum((p - p.mean(axis=0)) * (wanted - wanted.mean(axis=0)), axis=1)
            scores.append(
                products.sum() / (np.linalg.norm(products) + 1e-30) / fold.rows_per_group**0.5
            )
        return bool(np.sum(scores) / math.sqrt(len(scores)) > _CHANCE)

    @property
    def farther(self) -> float:
        return self.distance / (max(fold.distance for fold in self.folds) or math.inf)

    def scored(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each fold's predictions by the kind of model that was kept, and its labels."""
        return [(f.adapted if self.adapts else f.unadapted, f.truth) for f in self.folds]

    def gains(self) -> list[float]:
        score = functools.partial(points, self.metric)
        return [score(f.adapted, f.truth) - score(f.unadapted, f.truth) for f in self.folds]

    def verdict(self) -> Verdict:
        gains = self.gains()
        unit = f"points of {self.metric}"
        if self.metric in METRICS[REGRESSION]:
            unit, gains = (
                f"percent of {self.metric.upper()}",
                [100 - 100 * math.exp(-g / 100) for g in gains],
            )
        parts = [
            f"{verb} {_span(own)} {unit} on {len(own)} of {len(gains)} sources"
            for verb, sign in (("gained", 1), ("lost", -1))
            if (own := [sign * gain for gain in gains if sign * gain >= 0.05])
        ]
        reason = (
            f"In rehearsal it {', and '.join(parts) or f'changed nothing on {len(gains)} sources'}."
        )
        if self.changed < _FEWEST_CHANGES:
            reason += " On the target it changes almost nothing."
        reason += "" if self.adapts else " The unadapted model was kept."
        harms = (
            self.has_skill
            and not self.adapts
            and self.gain < -self._clear
            and self.changed >= _FEWEST_CHANGES
        )
        evidence = {"gains": gains, "gain": self.gain, "error": self.error, "changed": self.changed}
        return Verdict(
            "helped" if self.adapts and self._clearly_gains else "hurt" if harms else "unclear",
            reason,
            evidence,
        )

    def notices(self) -> list[Notice]:
        far = [Cause.FAR_TARGET(ratio=self.farther)] * (self.farther > _FARTHER)
        return (
            far + [Cause.OTHER_CASES()] * self.resampled + [Cause.NO_SKILL()] * (not self.has_skill)
        )

    def facts(self) -> dict[str, Any]:
        folds = [
            {
                "source": fold.source,
                "rows": len(fold.truth),
                "unadapted": measure(
                    self.metric, as_decided(self.metric, fold.unadapted), fold.truth
                ),
                "adapted": measure(self.metric, as_decided(self.metric, fold.adapted), fold.truth),
                "distance": fold.distance,
            }
            for fold in self.folds
        ]
        return {
            "metric": self.metric,
            "rows": self.rows,
            "resampled": self.resampled,
            "other_cases": self.other_cases,
            "adapted": self.adapts,
            "target_distance": self.distance,
            "folds": folds,
        }


def _span(values: Sequence[float]) -> str:
    ends = (f"{value:.{int(value < 2)}f}" for value in (min(values), max(values)))
    return " to ".join(dict.fromkeys(ends))
