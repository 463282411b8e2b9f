"""The accuracy or the error to expect, with an 80% range, from predictions alone."""

import dataclasses
import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.records import stored
from msda_jax.evaluate.detection import Detection, log_odds
from msda_jax.evaluate.metrics import Scored, measure
from msda_jax.model.predictions import Estimate
from msda_jax.ops.probabilities import probabilities_of

_EIGHTY = NormalDist().inv_cdf(0.9)
_USUAL_SPREAD = 0.15  # Of accuracy with no rehearsal, and of the log RMSE beyond the folds'.
_STEP_SPREAD = 0.6  # The doubt in a step of confidence, away from the folds', as a share of it.
_EXPECTED_SHORTFALL = 0.2  # The share of all that may go wrong which is taken off the value.
_ENOUGH_LABELS = 10


@stored(
    "Estimator",
    "offset spread threshold basis",
    optional="constant detection withheld downside levels",
)
@dataclasses.dataclass(frozen=True)
class Estimator:
    """For classes, `offset` is added to the confidence. For values it is the RMSE's logarithm.

    Attributes:
        threshold: If given, the share of rows above it is half of the confidence.
        constant: For values, the logarithm of a constant guess's RMSE.
        withheld: Why no score can be expected, if none can.
        downside: How much further the range reaches on its worse side.
        levels: For values, [2, knots]: predictions, and the relative squared error at each.
    """

    offset: float
    spread: float
    threshold: float | None
    basis: str
    constant: float | None = None
    detection: Detection | None = None
    withheld: str | None = None
    downside: float | None = None
    levels: np.ndarray | None = None

    def estimates(
        self, p: np.ndarray, choices: np.ndarray, groups: np.ndarray | None = None
    ) -> dict[str, Estimate]:
        """Returns every score that applies, for rows that are given the classes `choices`.

        Rows of the same number in `groups` count once in a range.
        """
        if self.withheld:
            return {}
        count = len(p) if groups is None else len(p) ** 2 / np.sum(np.bincount(groups) ** 2)
        if p.shape[1] == 1:
            expected = {"rmse": self(p, count)}
            if self.constant is not None:
                guess = dataclasses.replace(self, offset=self.constant, levels=None)(p, count)
                expected["constant_rmse"] = dataclasses.replace(guess, metric="constant_rmse")
            return expected
        forgone = float(np.mean(p.max(axis=1) - p[np.arange(len(p)), choices]))
        expected = {"accuracy": dataclasses.replace(self, offset=self.offset - forgone)(p, count)}
        shares = p.mean(axis=0, dtype=float)
        commonest = shares.max() + np.linspace(-1, 1, 101) * 1.6 * math.hypot(
            self.spread / 2, 0.5 / count**0.5
        )
        draws = {"constant_accuracy": commonest.clip(1 / len(shares), 1)}
        if self.detection:
            draws |= self.detection.scores(p, choices == self.detection.positive, groups)
            share = draws.pop("share")
            if len(shares) == 2:
                draws["constant_accuracy"] = np.maximum(share, 1 - share)
        for name, values in draws.items():
            if np.isfinite(values).mean() > 0.5:
                low, value, high = np.nanquantile(values, [0.1, 0.5, 0.9]).tolist()
                expected[name] = Estimate(name, value, low, high, self.basis)
        return expected

    def at_risk(self, cost: float, values: bool) -> "Estimator":
        """Lets the range reach so much further on its worse side."""
        offset = self.offset + (1 if values else -1) * _EXPECTED_SHORTFALL * cost
        downside = (self.downside or 0) + (1 - _EXPECTED_SHORTFALL) * cost
        return dataclasses.replace(self, offset=offset, downside=downside)

    def centre(self, p: np.ndarray) -> float:
        if p.shape[1] == 1:
            size = 1.0 if self.levels is None else np.interp(p[:, 0], *self.levels).mean()
            return self.offset + math.log(size + 1e-30) / 2
        top = p.max(axis=1)
        above = top.mean() if self.threshold is None else np.mean(top >= self.threshold)
        return float((top.mean() + above) / 2 + self.offset)

    def __call__(self, p: np.ndarray, count: float = 0) -> Estimate:
        count = count or len(p)
        value = self.centre(p)
        downside = self.downside or 0.0
        if p.shape[1] == 1:
            reach = _EIGHTY * math.sqrt(self.spread**2 + 0.5 / count)
            value, low, high = (math.exp(value + d) for d in (0, -reach, reach + downside))
            return Estimate("rmse", value, low, high, self.basis)
        value = min(max(value, 0.0), 1.0)
        luck = (value * (1 - value) + 1 / (count + 4)) / count
        reach = _EIGHTY * math.sqrt(self.spread**2 + luck)
        low = max(value - reach - downside, 0)
        high = min(value + reach, 1)
        return Estimate("accuracy", value, low, high, self.basis)


def _log_rmse(p: np.ndarray, truth: np.ndarray) -> float:
    return math.log(measure("rmse", p, truth) + 1e-30)


def _levels(folds: Sequence[Scored]) -> np.ndarray:
    """Errors often grow with the prediction. Each fold's count relative to its own mean."""
    p = np.concatenate([fold_p[:, 0] for fold_p, _ in folds], dtype=float)
    squares = [(fold_p[:, 0] - y) ** 2 for fold_p, y in folds]
    sizes = np.concatenate([errors / (errors.mean() + 1e-30) for errors in squares])
    bins = np.array_split(np.argsort(p, kind="stable"), round(len(p) ** (1 / 4)))
    return np.array([[series[rows].mean() for rows in bins] for series in (p, sizes + 1e-30)])


def fit_estimator(
    folds: Sequence[Scored],
    target: np.ndarray,
    forgone: float = 0,
    dissent: float = 0,
    unexplained: float = 0,
) -> Estimator | None:
    """Fits the estimator of the model whose predictions for the target are `target`.

    The last three arguments are a `Rehearsal`'s.
    """
    if not folds:
        basis = "the model's own confidence; the range is wide, as there was no rehearsal"
        return Estimator(0.0, _USUAL_SPREAD, None, basis) if target.shape[1] > 1 else None
    basis = f"rehearsal on {len(folds)} sources"
    if target.shape[1] == 1:
        centre = np.concatenate([y for _, y in folds]).mean()
        constant = np.mean([_log_rmse(0 * p + centre, y) for p, y in folds]).item()
        offsets = np.array([_log_rmse(*fold) for fold in folds])
        worse = 1
        skill = max(constant - offsets.mean(), 0)
        doubts = [_USUAL_SPREAD / math.sqrt(2)]
        # Sites differ in level, so only a rise in the error that it foretells counts, as a risk.
        levels = _levels(folds)
        levels[1] /= (size := np.interp(target[:, 0], *levels).mean())
        dissent += max(math.log(size) / 2, 0)
        fitted = Estimator(0, 0, None, basis, constant, levels=levels)
    else:
        # Accuracy follows confidence (Guillory et al. 2021), as far as it did in the folds.
        tops = np.array([p.max(axis=1).mean() for p, _ in folds])
        top = target.max(axis=1).mean()
        scores = np.array([measure("accuracy", *fold) for fold in folds])
        offsets = scores - tops
        worse = -1
        skill = max(top + offsets.mean() - 1 / target.shape[1], 0)
        # Where a constant guess wins, the score depends on the class mix and little else.
        beaten = np.maximum([np.bincount(y).max() / len(y) for _, y in folds] - scores, 0)
        doubts = [_STEP_SPREAD * (top - tops.mean()), math.sqrt(np.mean(beaten**2))]
        fitted = Estimator(0, 0, None, basis)
    shortfall = float(dissent + unexplained * skill)
    return dataclasses.replace(
        fitted,
        offset=offsets.mean().item() + worse * (_EXPECTED_SHORTFALL * shortfall - forgone / 2),
        spread=math.hypot(offsets.std() * math.sqrt(1 + 1 / len(folds)), forgone / 2, *doubts),
        downside=(1 - _EXPECTED_SHORTFALL) * shortfall,
    )


def narrowed(
    prior: Estimator | None,
    p: np.ndarray,
    held_out: np.ndarray,
    truth: np.ndarray,
    count: int,
    shares: np.ndarray,
    moved: float,
) -> Estimator:
    """Weighs in labelled rows, each as predicted without its own label. `p` is for all rows.

    They are of `count` different groups, and stand for these `shares` of the target. The further
    the labels `moved` the probabilities, the more their errors go together and the less they show.

    The prior may be plain wrong, so enough labels overrule it. They may have been picked for their
    doubt, so they teach how accuracy follows confidence, and all rows' confidence does the rest.
    """
    labels = f"{len(truth)} target labels"
    if p.shape[1] == 1:
        observed = _log_rmse(held_out, truth)
        if prior is None:
            return Estimator(observed, math.sqrt(1 / count), None, labels)
        outcomes = observed + np.linspace(-3, 3, 601)
        fit = -count * (outcomes - observed) ** 2 / 2
        density = 1.0
    else:
        assert prior
        offsets, slopes = np.meshgrid(np.linspace(-8, 8, 129), np.linspace(0, 1.5, 16))

        def chances(predicted: np.ndarray) -> np.ndarray:
            z = offsets[..., None] + slopes[..., None] * log_odds(predicted.max(axis=1))
            return (1 / (1 + np.exp(-z))).clip(1e-9, 1 - 1e-9)

        outcomes = chances(p[sample_rows(len(p), 500)]).mean(axis=2)
        right = held_out.argmax(axis=1) == truth
        chance_right = chances(held_out)
        worth = count / (len(shares) * shares @ shares) / (1 + moved) ** 2
        fit = np.log(np.where(right, chance_right, 1 - chance_right)) @ shares * worth
        density = np.gradient(outcomes, axis=1) * np.exp(-((slopes - 0.8) ** 2) / 0.5) + 1e-12
    centre = prior.centre(p)
    spread = prior.spread * (3 if prior.withheld else 1) + (prior.downside or 0)
    belief = np.exp(-(((outcomes - centre) / spread) ** 2) / 2) / (2.5 * spread + 1e-9)
    fit = fit + np.log(density) + np.log(belief + 1 / _ENOUGH_LABELS)
    weights = probabilities_of(fit.reshape(1, -1))[0]
    outcomes = outcomes.ravel()
    mean = float(weights @ outcomes)
    rehearsed = prior.basis.startswith("rehearsal")
    return dataclasses.replace(
        prior,
        offset=prior.offset + mean - centre,
        spread=math.sqrt(weights @ (outcomes - mean) ** 2),
        basis=f"{prior.basis} and {labels}" if rehearsed and not prior.withheld else labels,
        detection=prior.detection and prior.detection.given(held_out, truth),
        downside=None,
        withheld=prior.withheld if count < _ENOUGH_LABELS else None,
    )


def with_unknown(
    estimates: dict[str, Estimate], share: float, answered: bool
) -> dict[str, Estimate]:
    """Extends estimates for the known rows to a `share` more that look unknown.

    Those are wrong unless they are `answered` as such. Some are known after all, and some were
    missed.
    """
    extended = dict(estimates)
    for name in estimates.keys() & {"accuracy", "constant_accuracy"}:
        known = estimates[name]
        low, value, high = (0.7, 0.9, 1.0) if answered and name == "accuracy" else (0, 0, 0.3)
        extended[name] = dataclasses.replace(
            known,
            value=(1 - share) * known.value + share * value,
            low=max(1 - 1.15 * share, 0) * known.low + share * low,
            high=(1 - share) * known.high + share * high,
        )
    return extended
