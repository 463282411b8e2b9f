"""Weights the candidates by their record in rehearsal, and measures what the blend gains."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from scipy.special import softmax

from msda_jax.core.problem import CLASSIFICATION
from msda_jax.diagnostics.metrics import METRICS, points
from msda_jax.diagnostics.rehearsal import Fold, Rehearsal
from msda_jax.diagnostics.survey import survey_of
from msda_jax.methods.auto.folds import Stage
from msda_jax.methods.auto.portfolio import family_of, is_unadapted
from msda_jax.nn.neighbourhood import Smoother, fit_smoother

_POINTS_PER_TEMPERATURE = 75  # So the released default of `auto.temperature`, 0.02, is 1.5 points.
_METHOD_PRIOR = 3  # Whole methods are the least like the rest, so they add the most to a blend.
_LEADERS = 8
_NEGLIGIBLE_SHARE = 0.01
_VALIDATION_ROWS = 30  # This many labelled target rows count for as much as the rehearsal.


class Checked(NamedTuple):
    """Each candidate's predictions for labelled target rows, and those rows' labels."""

    p: Mapping[str, np.ndarray]
    truth: np.ndarray


def mixed(p: Mapping[str, np.ndarray], shares: Mapping[str, float]) -> np.ndarray:
    return np.sum([share * p[name] for name, share in shares.items() if share], axis=0)


class Blend:
    """Chooses `shares` for the adapted model, and `baseline` shares for the unadapted one."""

    def __init__(
        self,
        real: Stage,
        folds: Sequence[Stage],
        metric: str,
        settings: ConfigDict,
        checked: Checked | None,
    ) -> None:
        self.real, self.folds, self.metric, self.checked = real, folds, metric, checked
        self.names = list(real.p)
        self.temperature = settings.temperature * _POINTS_PER_TEMPERATURE
        self.record = self._table(folds, lambda stage, p: points(metric, p, stage.truth))
        self.tidiness = self._table([*folds, real], self._consistency)
        self.twins = self._twins()
        self.temperature = math.hypot(self.temperature, self._noise())
        self.belief = len(checked.truth) / (len(checked.truth) + _VALIDATION_ROWS) if checked else 0
        everyone = list(range(len(folds)))
        self.scores, self.slope = self._scores(everyone, -1)
        plain = self._scores(everyone, None)[0]
        if checked:
            found = np.array([points(metric, checked.p[n], checked.truth) for n in self.names])
            self.scores, plain = (
                (1 - self.belief) * s + self.belief * found for s in (self.scores, plain)
            )
        self.shares, self.baseline = self._shares(self.scores), self._shares(plain, is_unadapted)
        self.pairs = list(map(self._held_out, everyone))
        self.smoothing = 0.0
        if self.pairs and metric in METRICS[CLASSIFICATION] and settings.smoothing:
            smoothed = [
                (b, smooth(f, a, settings.smoothing)[0])
                for f, (b, a) in zip(folds, self.pairs, strict=True)
            ]
            if self._gains(smoothed).mean() > self._gains(self.pairs).mean():
                self.smoothing, self.pairs = settings.smoothing, smoothed

    def _table(
        self, stages: Sequence[Stage], score: Callable[[Stage, np.ndarray], float]
    ) -> np.ndarray:
        rows = [[score(s, s.p[n]) if n in s.p else np.nan for n in self.names] for s in stages]
        return np.array(rows).reshape(len(stages), len(self.names))

    def _twins(self) -> np.ndarray:
        """For each candidate, the one that predicts most like it among those of every fold."""
        p, always = list(self.real.p.values()), np.flatnonzero(~np.isnan(self.record).any(axis=0))
        return np.array(
            [
                i if i in always else min(always, key=lambda j: np.sum((p[j] - p[i]) ** 2))
                for i in range(len(p))
            ]
        )

    def _noise(self) -> float:
        """The standard error of a gap between leading candidates. Noisy folds soften the blend."""
        if len(self.record) < 2:
            return 0.0
        record = self.record[:, np.unique(self.twins)]
        record = record[:, np.argsort(-record.mean(axis=0), kind="stable")[:_LEADERS]]
        gaps = record - record.mean(axis=1, keepdims=True)
        return math.sqrt(2 * gaps.var(axis=0, ddof=1).mean() / len(record))

    def _consistency(self, stage: Stage, p: np.ndarray) -> float:
        return 100 * survey_of(stage.target).consistency(p) if p.shape[1] > 1 else 0.0

    def _scores(self, folds: Sequence[int], on: int | None) -> tuple[np.ndarray, float]:
        """Predicts each candidate's points on the stage `on`, up to a constant.

        Neighbour consistency sees that stage, which the folds do not. They show how far to believe
        it: the slope of points on consistency, between the candidates of a fold.
        """
        if not folds:
            return np.zeros(len(self.names)), 0.0
        record, tidiness = self.record[folds], self.tidiness[folds]
        always = ~np.isnan(self.record).any(axis=0)
        record, tidiness = (
            a - a[:, always].mean(axis=1, keepdims=True) for a in (record, tidiness)
        )
        slope = float(np.clip(np.nansum(record * tidiness) / (np.nansum(tidiness**2) + 1e-9), 0, 1))
        slope, seen = slope * (on is not None), np.sum(~np.isnan(record), axis=0)
        merit = record - slope * tidiness
        # A method that played only some folds is measured from its twin, which played them all.
        lead = np.nansum(merit - merit[:, self.twins], axis=0) / np.maximum(seen, 1)
        scores = merit[:, self.twins].mean(axis=0) + lead + slope * self.tidiness[on or 0]
        return np.where((seen > 0) & ~np.isnan(scores), scores, -np.inf), slope

    def _shares(
        self, scores: np.ndarray, allowed: Callable[[str], bool] = bool
    ) -> dict[str, float]:
        # A family of near copies gets no more say than a single candidate.
        families = list(map(family_of, self.names))
        prior = np.array(
            [(_METHOD_PRIOR if f == "method" else 1) / families.count(f) for f in families]
        )
        logits = np.where(
            list(map(allowed, self.names)), scores / self.temperature + np.log(prior), -np.inf
        )
        shares = softmax(logits)
        shares[shares < _NEGLIGIBLE_SHARE] = 0
        return dict(zip(self.names, (shares / shares.sum()).tolist(), strict=True))

    def _held_out(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns a fold's unadapted and adapted predictions, with weights from the other folds."""
        others, p = [i for i in range(len(self.folds)) if i != fold], self.folds[fold].p
        before = self._shares(self._scores(others, None)[0], is_unadapted)
        return mixed(p, before), mixed(p, self._shares(self._scores(others, fold)[0]))

    def _gains(self, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        score = functools.partial(points, self.metric)
        return np.array(
            [
                score(a, f.truth) - score(b, f.truth)
                for f, (b, a) in zip(self.folds, pairs, strict=True)
            ]
        )

    def rehearsal(self, rows: str, resampled: bool) -> Rehearsal:
        before = mixed(self.real.p, self.baseline)
        after = smooth(self.real, mixed(self.real.p, self.shares), self.smoothing)[0]
        stages, pairs = [*self.folds, self.real], [*self.pairs, (before, after)]
        tidier = np.array(
            [
                self._consistency(s, a) - self._consistency(s, b)
                for s, (b, a) in zip(stages, pairs, strict=True)
            ]
        )
        # The blend was chosen for its consistency, so only half of that difference is believed.
        gains = self._gains(self.pairs) + self.slope / 2 * (tidier[-1] - tidier[:-1])
        # A few folds can agree by luck, so their spread is at least that of drawing their rows.
        luck = np.mean([100**2 * _changed(b, a) / len(a) for b, a in self.pairs]) * (
            after.shape[1] > 1
        )
        gain, error = gains.mean(), math.sqrt(max(gains.var(ddof=1), luck) / len(gains))
        if after.shape[1] == 1:  # Nothing checks values on the target, so one fold's spread counts.
            error *= math.sqrt(len(gains))
        if checked := self.checked:
            found = [
                points(self.metric, mixed(checked.p, s), checked.truth)
                for s in (self.baseline, self.shares)
            ]
            gain, error = (
                (1 - self.belief) * gain + self.belief * (found[1] - found[0]),
                (1 - self.belief) * error,
            )
        folds = tuple(
            Fold(f.target.name, f.truth, *pair, f.distance)
            for f, pair in zip(self.folds, self.pairs, strict=True)
        )
        return Rehearsal(
            self.metric,
            folds,
            float(gain),
            float(error),
            _changed(before, after),
            self.real.distance,
            rows,
            resampled,
        )


def smooth(stage: Stage, p: np.ndarray, smoothing: float) -> tuple[np.ndarray, Smoother | None]:
    """Mixes each prediction with its neighbours', as far as those tend to share a class."""
    if (
        not smoothing
        or (strength := smoothing * (survey := survey_of(stage.target)).consistency(p)) <= 0
    ):
        return p, None
    smoother = fit_smoother(survey.neighbourhood, survey.links, p, strength)
    return smoother.probabilities, smoother


def _changed(before: np.ndarray, after: np.ndarray) -> float:
    if before.shape[1] == 1:
        return min(1.0, float(np.mean(abs(after - before)) / (before.std() + 1e-30)))
    return float(np.mean(before.argmax(axis=1) != after.argmax(axis=1)))
