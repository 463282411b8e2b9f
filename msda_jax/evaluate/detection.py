"""The AUC, recall and precision to expect for one class, from its probabilities alone.

Those are taken to be right up to an unknown change of offset and slope in their log odds. The folds
show how large such changes are, and labelled target rows show the target's own.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.problem import SAMPLE_ROWS
from msda_jax.core.records import stored
from msda_jax.evaluate.metrics import MATERIAL, Scored
from msda_jax.ops.probabilities import probabilities_of

_USUAL_SPREAD = np.array([0.45, 0.2])  # Of offset and slope. They count as two more folds.
_DRAWS = 400


def positive_class(shares: np.ndarray) -> int | None:
    """The rarer of two classes, or the rarest of more if it is rare indeed."""
    rarest = len(shares) - 1 - int(np.argmin(shares[::-1]))
    return rarest if len(shares) == 2 or is_rare(shares[rarest], len(shares)) else None


def is_rare(share: float, classes: int) -> bool:
    return bool(share < 2 * MATERIAL / classes)


def log_odds(p: np.ndarray) -> np.ndarray:
    p = p.astype(float).clip(1e-4, 1 - 1e-4)
    return np.log(p / (1 - p))


def _sigmoid(z: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(z / 2)) / 2


@stored("Detection", "positive pivot mean covariance")
@dataclasses.dataclass(frozen=True, eq=False)
class Detection:
    """The true log odds of the class `positive` are z + offset + slope * (z - pivot), where z are
    the model's, and (offset, slope) is normal with this `mean` and `covariance`.
    """

    positive: int
    pivot: float
    mean: np.ndarray
    covariance: np.ndarray

    def risks(self, p: np.ndarray, changes: np.ndarray) -> np.ndarray:
        z = log_odds(p[:, self.positive])
        return _sigmoid(z + changes[:, :1] + changes[:, 1:].clip(min=-1) * (z - self.pivot))

    def at_prevalence(self, prevalence: float) -> "Detection":
        """For probabilities that have been moved to it. Their offset is then all but known."""
        covariance = np.diag([(_USUAL_SPREAD[0] / 4) ** 2, self.covariance[1, 1]])
        return Detection(
            self.positive, float(log_odds(np.array(prevalence))), self.mean * (0, 1), covariance
        )

    def _worlds(self, p: np.ndarray, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Returns rows by falling risk, and [draws, rows] which are positive in plausible worlds.

        The rows of a group share their luck.
        """
        rng = np.random.default_rng(0)
        rows = sample_rows(len(p), SAMPLE_ROWS // 2)
        rows = rows[np.argsort(-p[rows, self.positive], kind="stable")]
        changes = rng.multivariate_normal(self.mean, self.covariance, _DRAWS)
        codes = np.unique(rows if groups is None else groups[rows], return_inverse=True)[1]
        luck = rng.random((_DRAWS, codes.max() + 1), np.float32)[:, codes]
        return rows, luck < self.risks(p[rows], changes)

    def trade_off(self, p: np.ndarray, groups: np.ndarray | None) -> list[dict[str, float]]:
        """Returns the recall to expect, and its range, as ever more of the rows are flagged."""
        rows, truth = self._worlds(p, groups)
        caught = np.cumsum(truth, axis=1)
        if not len(caught := caught[caught[:, -1] > 0]):
            return []
        counts = np.unique(np.ceil(np.linspace(0, 1, 41)[1:] * len(rows)).astype(int))
        spans = np.quantile(caught[:, counts - 1] / caught[:, -1:], [0.1, 0.5, 0.9], axis=0)
        names = ("flagged", "low", "recall", "high")
        return [
            dict(zip(names, point, strict=True))
            for point in np.c_[counts / len(rows), spans.T].round(4).tolist()
        ]

    def scores(
        self, p: np.ndarray, flagged: np.ndarray, groups: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        """Returns each score in each world. Those that a world leaves undefined are NaN."""
        rows, truth = self._worlds(p, groups)
        count = truth.sum(axis=1)
        caught = truth @ flagged[rows].astype("f")
        ranks = truth @ np.arange(len(rows), dtype="f")[::-1] - count * (count - 1) / 2
        with np.errstate(all="ignore"):
            return {
                "share": count / len(rows),
                "auc": ranks / (count * (len(rows) - count)),
                "recall": caught / count,
                "precision": caught / flagged[rows].sum(),
            }

    def given(self, p: np.ndarray, truth: np.ndarray) -> "Detection":
        """Weighs labelled rows in. The prior has heavy tails, so enough of them overrule it."""
        changes = np.array(list(itertools.product(np.linspace(-5, 5, 101), np.linspace(-1, 1, 21))))
        gaps = changes - self.mean
        distance = np.sum(gaps @ np.linalg.inv(self.covariance) * gaps, axis=1)
        risks = self.risks(p, changes).clip(1e-9, 1 - 1e-9)
        fit = np.log(np.where(truth == self.positive, risks, 1 - risks)).sum(axis=1)
        weights = probabilities_of((fit - 2.5 * np.log1p(distance / 3))[None])[0]
        covariance = np.cov(changes.T, aweights=weights, bias=True) + 1e-3 * np.eye(2)
        return dataclasses.replace(self, mean=weights @ changes, covariance=covariance)


def fit_detection(folds: Sequence[Scored], p: np.ndarray, positive: int) -> Detection:
    pivot = float(log_odds(p[:, positive].mean(keepdims=True))[0])
    usual = np.diag(_USUAL_SPREAD**2)
    if not folds:
        return Detection(positive, pivot, np.zeros(2), 4 * usual)
    changes = np.array(
        [_change(log_odds(fold_p[:, positive]), y == positive) for fold_p, y in folds]
    )
    count = len(folds)
    mean = changes.mean(axis=0)
    scatter = (changes - mean).T @ (changes - mean) * (1 + 1 / count)
    return Detection(
        positive, pivot, mean * count / (count + 1), (scatter + 2 * usual) / (count + 1)
    )


def _change(z: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Fits a fold's offset and slope by Newton's method, held gently at zero."""
    inputs = np.c_[np.ones(len(z)), z - log_odds(_sigmoid(z).mean(keepdims=True))]
    change = np.zeros(2)
    prior = np.diag((3 * _USUAL_SPREAD) ** -2)
    for _ in range(20):
        risk = _sigmoid(z + inputs @ change)
        curvature = inputs.T * (risk * (1 - risk)) @ inputs + prior
        change += np.linalg.solve(curvature, inputs.T @ (truth - risk) - prior @ change).clip(
            -0.5, 0.5
        )
    return change
