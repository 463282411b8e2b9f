"""The accuracy or the error to expect, with an 80% range, from predictions alone."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from msda_jax.core.records import stored
from msda_jax.diagnostics.metrics import measure

_EIGHTY = 1.2816  # Standard deviations.
_USUAL_SPREAD, _USUAL_LOG_SPREAD = 0.1, 0.15  # A few folds show little, so these count as two more.
_UNREHEARSED_SPREAD = 0.15

Scored = tuple[np.ndarray, np.ndarray]  # Predictions, and the truth.


@dataclasses.dataclass(frozen=True)
class Estimate:
    """The `metric` to expect, its 80% range from `low` to `high`, and its `basis` in words."""

    metric: str
    value: float
    low: float
    high: float
    basis: str


@stored("Estimator", "offset spread threshold basis")
@dataclasses.dataclass(frozen=True)
class Estimator:
    """For classes, `offset` is added to the confidence. For values it is the RMSE's logarithm.

    The confidence is the mean of two: the average one (Guillory et al. 2021), and the share of
    rows above `threshold` (Garg et al. 2022).
    """

    offset: float
    spread: float
    threshold: float | None
    basis: str

    def centre(self, p: np.ndarray) -> float:
        if p.shape[1] == 1:
            return self.offset
        top = p.max(axis=1)
        above = top.mean() if self.threshold is None else np.mean(top >= self.threshold)
        return float((top.mean() + above) / 2 + self.offset)

    def __call__(self, p: np.ndarray) -> Estimate:
        value = self.centre(p)
        if p.shape[1] == 1:
            reach = _EIGHTY * math.sqrt(self.spread**2 + 0.5 / len(p))
            value, low, high = (math.exp(value + d) for d in (0, -reach, reach))
            return Estimate("rmse", value, low, high, self.basis)
        value = min(max(value, 0.0), 1.0)
        luck = (value * (1 - value) + 1 / (len(p) + 4)) / len(p)
        reach = _EIGHTY * math.sqrt(self.spread**2 + luck)
        return Estimate("accuracy", value, max(value - reach, 0), min(value + reach, 1), self.basis)


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, levels: Any) -> np.ndarray:
    order = np.argsort(values)
    at = np.searchsorted(np.cumsum(weights[order]) / weights.sum(), levels)
    return values[order][np.minimum(at, len(values) - 1)]


def fold_weights(folds: Sequence[Scored]) -> np.ndarray:
    """Each source counts alike, whatever its size."""
    return np.concatenate([np.full(len(y), 1 / len(y) / len(folds)) for _, y in folds])


def _log_rmse(p: np.ndarray, truth: np.ndarray) -> float:
    return math.log(measure("rmse", p, truth) + 1e-30)


def _spread(gaps: np.ndarray, usual: float) -> float:
    count = len(gaps)
    return math.sqrt((gaps.var() * (count + 1) + 2 * usual**2) / (count + 1))


def fit_estimator(folds: Sequence[Scored], target: np.ndarray) -> Estimator | None:
    """Fits the estimator of the model whose predictions for the target are `target`."""
    outputs = target.shape[1]
    if not folds:
        basis = "the model's own confidence; the range is wide, as there was no rehearsal"
        return Estimator(0.0, _UNREHEARSED_SPREAD, None, basis) if outputs > 1 else None
    basis = f"rehearsal on {len(folds)} sources"
    if outputs == 1:
        errors = np.array([_log_rmse(*fold) for fold in folds])
        return Estimator(float(errors.mean()), _spread(errors, _USUAL_LOG_SPREAD), None, basis)
    scores = np.array([measure("accuracy", *fold) for fold in folds])
    tops, mean = [p.max(axis=1) for p, _ in folds], float(scores.mean())
    threshold = float(weighted_quantiles(np.concatenate(tops), fold_weights(folds), 1 - mean))
    gaps = scores - [top.mean() for top in tops]
    spread = _spread(gaps, _USUAL_SPREAD * math.sqrt(mean * (1 - mean)))
    fitted = Estimator(float(gaps.mean()) / 2, spread, threshold * (mean < 1), basis)
    # The folds vouch for accuracies near their own. A step away from those is half in doubt.
    step = fitted.centre(target) - mean
    return dataclasses.replace(fitted, spread=math.hypot(spread, step / 2))


def narrowed(prior: Estimator | None, held_out: np.ndarray, truth: np.ndarray) -> Estimator:
    """Moves the estimate by how far the labelled rows did better or worse than it says of them."""
    count, labels = len(truth), f"{len(truth)} target labels"
    if held_out.shape[1] == 1:
        found, noise = _log_rmse(held_out, truth), 1 / count
    else:
        top, found = held_out.max(axis=1), measure("accuracy", held_out, truth)
        noise = (float(np.mean(top * (1 - top))) + 1 / (count + 4)) / count
    if prior is None:
        return Estimator(found, math.sqrt(noise), None, labels)
    belief = prior.spread**2 / (prior.spread**2 + noise)
    rehearsed = prior.basis.startswith("rehearsal")
    return Estimator(
        prior.offset + belief * (found - prior.centre(held_out)),
        prior.spread * math.sqrt(1 - belief),
        prior.threshold,
        f"{prior.basis} and {labels}" if rehearsed else labels,
    )
