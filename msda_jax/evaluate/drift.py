"""Notices when new rows are unlike the target that a model was adapted to."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import SAMPLE_ROWS, Target
from msda_jax.core.records import stored
from msda_jax.model.scaling import Scaler, fit_scaler

_CLEAR = 0.5  # Standard deviations of one column.
_CLEAR_OVERALL = 0.3
_CHANCE = 5.0  # Standard errors, enough for thousands of columns.
_CLEAR_DAMAGE = 0.12


@stored("Profile", "scaler spread rows", optional="missing unknown")
@dataclasses.dataclass(frozen=True, eq=False)
class Profile:
    """The target's scaling, which centres its `rows`, and each scaled column's `spread`.

    `missing` and `unknown` hold the share of each of the user's columns that was empty, and that
    was of a category that no source has.
    """

    scaler: Scaler
    spread: np.ndarray
    rows: int
    missing: np.ndarray | None = None
    unknown: np.ndarray | None = None

    def damage(
        self, missing: np.ndarray, unknown: np.ndarray, rows: int, names: Any
    ) -> list[Notice]:
        """Names the columns of a batch that are far more often empty, or unknown, than here."""
        notices = []
        for cause, now, before in (
            (Cause.NEWLY_MISSING, missing, self.missing),
            (Cause.NEW_CATEGORIES, unknown, self.unknown),
        ):
            before = before if before is not None and len(before) else np.zeros(len(now))
            luck = np.sqrt((before * (1 - before) + 0.05) * (1 / rows + 1 / self.rows))
            worse = now - before > np.maximum(_CLEAR_DAMAGE, 3 * luck)
            if worse.any():
                order = np.argsort(before - now, kind="stable")[: worse.sum()]
                notices.append(cause(columns=[names[j] for j in order]))
        return notices

    def notices(self, x: np.ndarray, names: Sequence[str]) -> list[Notice]:
        z = self.scaler(x, sample_rows(len(x), SAMPLE_ROWS))
        varies = self.spread > 0
        if not varies.any():
            return []
        luck = 1 / len(z) + 1 / self.rows
        z = z / np.where(varies, self.spread, np.inf)
        # A rare value is many deviations out, and one such cell is no drift.
        moved = abs(z.clip(-_CHANCE, _CHANCE).mean(axis=0))
        widened = np.mean(abs(z) > 2.5, axis=0) - 0.16  # No column has more of its own out there.
        excess = np.maximum(moved - _CLEAR, 2 * widened) - _CHANCE * luck**0.5 / 1.5
        overall = np.mean(moved[varies] ** 2) - 4 * luck > _CLEAR_OVERALL**2
        if excess.max() <= 0 and not overall:
            return []
        worst = np.argsort(-excess)[: max(1, min(3, int(np.sum(excess > 0))))]
        return [Cause.DRIFT(columns=list(dict.fromkeys(names[j] for j in worst)))]


def fit_profile(target: Target, missing: np.ndarray, unknown: np.ndarray) -> Profile:
    sample = target.sample(SAMPLE_ROWS).x
    scaler = fit_scaler(sample, "robust", target.release)
    return Profile(scaler, scaler(sample).std(axis=0), len(sample), missing, unknown)
