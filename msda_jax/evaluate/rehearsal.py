"""What a rehearsal showed, and the verdict that follows from it."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import one_hot
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import REGRESSION, Target
from msda_jax.evaluate.metrics import CLEAR, METRICS, Scored, as_decided, measure, points
from msda_jax.evaluate.verdict import KEPT, Verdict, outcome_of

NOTABLE = 1.0  # Points. A smaller gain is worth neither a claim nor a wait.
FAR = 2 * CLEAR


@dataclasses.dataclass(frozen=True, eq=False)
class FoldResult:
    """A source's rows as a `target`: their labels, and the other sources' predictions for them.

    `keys` holds the hashes of the rows as they were read, if they were.
    """

    target: Target
    truth: np.ndarray
    unadapted: np.ndarray
    adapted: np.ndarray
    keys: np.ndarray | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Rehearsal:
    """The folds, and what they imply for the real target.

    Attributes:
        gain, error: The gain in points to expect on the target, and its standard error.
        changed: The share of the target's predictions that adapting changes.
        rows: "pooled" if the sources' own rows were used, or "sampled" if their Gaussians were.
        adapts: Whether the adapted model was kept.
        dissent: How much more than on the folds it differs from the candidates that are borne out,
            and the unadapted model is unsure.
        unexplained: The share of the model's skill that the target's residuals put in doubt.
        other_mix: The probability that the target's class shares are far from the sources'.
        distance: The target's offset from the sources, in units of the folds' offsets.
        deciding_rows: Rows whose labels would decide between two readings that both fit.
    """

    metric: str
    folds: tuple[FoldResult, ...]
    gain: float
    error: float
    changed: float
    rows: str
    adapts: bool = False
    dissent: float = 0.0
    unexplained: float = 0.0
    other_mix: float = 0.0
    distance: float = 0.0
    deciding_rows: tuple[int, ...] = ()

    @functools.cached_property
    def has_skill(self) -> bool:
        """Whether the predictions follow the folds' labels more than chance would have them."""
        scores = []
        for (p, truth), fold in zip(self.scored(), self.folds, strict=True):
            wanted = one_hot(truth, p.shape[1] * (p.shape[1] > 1))
            if not np.ptp(wanted, axis=0).any():  # A fold of one class can show none.
                return True
            products = np.sum((p - p.mean(axis=0)) * (wanted - wanted.mean(axis=0)), axis=1)
            sums = np.bincount(np.unique(fold.target.units, return_inverse=True)[1], products)
            scores.append(sums.sum() / (np.linalg.norm(sums) + 1e-30))
        return bool(np.sum(scores) / math.sqrt(len(scores)) > CLEAR)

    def scored(self) -> list[Scored]:
        """Each fold's predictions by the kind of model that was kept, and its labels."""
        return [(f.adapted if self.adapts else f.unadapted, f.truth) for f in self.folds]

    def widened(self, count: int) -> "Rehearsal":
        """Appends so many classes, which no fold has."""
        more = ((0, 0), (0, count))
        folds = tuple(
            dataclasses.replace(
                f, unadapted=np.pad(f.unadapted, more), adapted=np.pad(f.adapted, more)
            )
            for f in self.folds
        )
        return dataclasses.replace(self, folds=folds)

    @property
    def forgone(self) -> float:
        """What adapting gained in the folds, if the target was found not to need it."""
        metric = "rmse" if self.metric in METRICS[REGRESSION] else "accuracy"
        return 0.0 if self.adapts else max(float(np.mean(self._gains(metric))), 0) / 100

    def _gains(self, metric: str) -> list[float]:
        score = functools.partial(points, metric)
        return [score(f.adapted, f.truth) - score(f.unadapted, f.truth) for f in self.folds]

    def verdict(self) -> Verdict:
        """Its reason gives the figure that the outcome rests on, and none that says otherwise."""
        gains = self._gains(self.metric)
        unit = f"points of {self.metric}"
        if self.metric in METRICS[REGRESSION]:
            unit = f"percent of {self.metric.upper()}"
            gains = [100 - 100 * math.exp(-gain / 100) for gain in gains]
        clear = max(self.error, NOTABLE)
        rehearsed = float(np.mean(gains))
        vouched = self.has_skill and self.adapts and not self.deciding_rows
        outcome = "unclear"
        reason = _in_rehearsal(gains, unit)
        if outcome_of(self.gain, clear, vouched) == "helped":
            outcome = "helped"
            if rehearsed < NOTABLE:
                reason = (
                    "The target's rows bear out the adapted model, and refute the unadapted one."
                )
        elif rehearsed > clear > self.gain:
            reason += " The target's rows give no reason to expect the same."
        evidence = {"gains": gains, "gain": self.gain, "error": self.error, "changed": self.changed}
        return Verdict(outcome, reason if self.adapts else f"{reason} {KEPT}", evidence)

    def notices(self) -> list[Notice]:
        causes = {
            Cause.FAR_TARGET: self.distance > FAR,
            Cause.OTHER_CASES: self.other_mix > 0.5 and not self.deciding_rows,
            Cause.TWO_READINGS: bool(self.deciding_rows),
            Cause.NO_SKILL: not self.has_skill,
        }
        rows = [str(row + 1) for row in self.deciding_rows]
        return [cause(ratio=self.distance, rows=rows) for cause, holds in causes.items() if holds]

    def facts(self) -> dict[str, Any]:
        def score(p: np.ndarray, fold: FoldResult) -> float:
            return measure(self.metric, as_decided(self.metric, p), fold.truth)

        folds = [
            {
                "source": fold.target.name,
                "rows": len(fold.truth),
                "unadapted": score(fold.unadapted, fold),
                "adapted": score(fold.adapted, fold),
            }
            for fold in self.folds
        ]
        return {
            "metric": self.metric,
            "rows": self.rows,
            "adapted": self.adapts,
            "other_cases": self.other_mix,
            "target_distance": self.distance,
            "unexplained": self.unexplained,
            "deciding_rows": [row + 1 for row in self.deciding_rows],
            "folds": folds,
        }


def _in_rehearsal(gains: Sequence[float], unit: str) -> str:
    parts = [
        f"{verb} {_span(sizes)} {unit} on {len(sizes)} of {len(gains)} sources"
        for verb, sign in (("gained", 1), ("lost", -1))
        if (sizes := [sign * gain for gain in gains if round(sign * gain, 1) > 0])
    ]
    return f"In rehearsal it {', and '.join(parts) or f'changed nothing on {len(gains)} sources'}."


def _span(values: Sequence[float]) -> str:
    ends = (f"{value:.{int(value < 2)}f}" for value in (min(values), max(values)))
    return " to ".join(dict.fromkeys(ends))
