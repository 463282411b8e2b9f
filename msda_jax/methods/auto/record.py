"""Evidence from a rehearsal: each candidate's record on the folds, and what the blend gains."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from msda_jax.core.arrays import group
from msda_jax.diagnostics.metrics import metric_for, points
from msda_jax.diagnostics.rehearsal import Fold, Rehearsal
from msda_jax.diagnostics.verdict import Verdict
from msda_jax.methods.auto.blend import (
    POINTS_PER_TEMPERATURE,
    Assessment,
    Blend,
    Choice,
    Scores,
    Shares,
    mixed,
    smooth,
)
from msda_jax.methods.auto.folds import Folds
from msda_jax.methods.auto.normalisation import LINEAR
from msda_jax.methods.auto.trial import Candidate, Trial

_LEADERS = 8
_ERRORS, _LEAST_GAIN = 0.4, 0.25  # Adapting must gain this many standard errors, and points.
_ALONE = "One sound source is left, too few to rehearse. The unadapted model was kept."

Pair = tuple[np.ndarray, np.ndarray]  # Predictions without adapting, and with it.


class Record:
    """Scores candidates by their points on the folds, and their consistency on the target."""

    worth = 30

    def __init__(self, folds: Folds, candidates: Sequence[Candidate], metric: str) -> None:
        self.whole, self.real, self.folds, self.metric = folds, folds.real, folds.folds, metric
        self.names, self.settings = [c.name for c in candidates], folds.real.problem.config.auto
        self.points = self._table(self.folds, lambda trial, p: points(metric, p, trial.truth))
        self.consistency = self._table([*self.folds, self.real], _consistency)
        self.twins, self.by_source = self._twins(), group([fold.name for fold in self.folds])
        temperature = self.settings.temperature * POINTS_PER_TEMPERATURE
        self.blend = Blend(candidates, math.hypot(temperature, self._noise()))
        self.scores, self.slope = self._scores(range(len(self.folds)), -1)

    def _table(
        self, trials: Sequence[Trial], score: Callable[[Trial, np.ndarray], float]
    ) -> np.ndarray:
        rows = [[score(t, t.p[n]) if n in t.p else np.nan for n in self.names] for t in trials]
        return np.array(rows).reshape(len(trials), len(self.names))

    def _twins(self) -> np.ndarray:
        """For each candidate, the one that predicts most like it among those of every fold."""
        p = [self.real.p[name] for name in self.names]
        always = np.flatnonzero(~np.isnan(self.points).any(axis=0))
        return np.array(
            [
                i if i in always else min(always, key=lambda j: np.sum((p[j] - p[i]) ** 2))
                for i in range(len(p))
            ]
        )

    def _of_sources(self, values: np.ndarray) -> np.ndarray:
        """A source's folds are no separate evidence."""
        return np.array([values[own].mean(axis=0) for own in self.by_source])

    def _noise(self) -> float:
        """The standard error of a gap between leading candidates. Noisy folds soften the blend."""
        if len(self.by_source) < 2:
            return 0.0
        record = self._of_sources(self.points[:, np.unique(self.twins)])
        record = record[:, np.argsort(-record.mean(axis=0), kind="stable")[:_LEADERS]]
        gaps = record - record.mean(axis=1, keepdims=True)
        return math.sqrt(2 * gaps.var(axis=0, ddof=1).mean() / len(record))

    def _scores(self, folds: Sequence[int], on: int) -> tuple[Scores, float]:
        """Predicts each candidate's points on the trial `on`, from some `folds`.

        Neighbour consistency sees that trial, which the folds do not. They show how far to believe
        it: the slope of points on consistency, between the candidates of a fold.
        """
        if not folds:
            return Scores(*np.zeros((2, len(self.names)))), 0.0
        always = ~np.isnan(self.points).any(axis=0)
        record, consistency = (
            a[folds] - a[folds][:, always].mean(axis=1, keepdims=True)
            for a in (self.points, self.consistency)
        )
        slope = np.nansum(record * consistency) / (np.nansum(consistency**2) + 1e-9)
        seen = np.sum(~np.isnan(record), axis=0)

        def scores(slope: float) -> np.ndarray:
            merit = record - slope * consistency
            # A method that played only some folds is measured from its twin, which played all.
            lead = np.nansum(merit - merit[:, self.twins], axis=0) / np.maximum(seen, 1)
            found = merit[:, self.twins].mean(axis=0) + lead + slope * self.consistency[on]
            return np.where((seen > 0) & ~np.isnan(found), found, -np.inf)

        slope = float(np.clip(slope, 0, 1))
        return Scores(scores(slope), scores(0)), slope

    def _held_out(self, fold: int) -> Pair:
        """Returns a fold's predictions, with weights from the other sources' folds."""
        own, p = self.folds[fold].name, self.folds[fold].p
        others = [i for i, other in enumerate(self.folds) if other.name != own]
        shares, baseline, _ = self.blend.choose(self._scores(others, fold)[0])
        return mixed(p, baseline), mixed(p, shares)

    def _gains(self, pairs: Sequence[Pair], metric: str) -> np.ndarray:
        score = functools.partial(points, metric)
        own = zip(self.folds, pairs, strict=True)
        return np.array([score(a, f.truth) - score(b, f.truth) for f, (b, a) in own])

    def assess(self, choice: Choice) -> Assessment:
        if len(self.by_source) < 2:
            return Assessment(False, 0.0, Verdict("unclear", _ALONE))
        pairs, smoothing = list(map(self._held_out, range(len(self.folds)))), 0.0
        if self.real.classes and self.settings.smoothing:
            smoothed = [
                (before, smooth(fold, after, self.settings.smoothing)[0])
                for fold, (before, after) in zip(self.folds, pairs, strict=True)
            ]
            if self._gains(smoothed, "accuracy").mean() > self._gains(pairs, "accuracy").mean():
                pairs, smoothing = smoothed, self.settings.smoothing
        before = mixed(self.real.p, choice.baseline)
        after = smooth(self.real, mixed(self.real.p, choice.shares), smoothing)[0]
        changed, labels = _changed(before, after), choice.labels
        shown = metric_for(self.real.problem.task, self.settings.metric)
        expected = {}
        for metric in {self.metric, shown}:
            gain, error = self._expected_gain(pairs, (before, after), metric)
            gain = self._hedged(gain, before, after)
            if labels:
                own = labels._replace(metric=metric)
                found = own.points(choice.shares) - own.points(choice.baseline)
                gain, error = gain + own.belief * (found - gain), (1 - own.belief) * error
            expected[metric] = gain, error
        gain, error = expected[self.metric]
        adapts = gain > max(_ERRORS * error, _LEAST_GAIN) and changed > 0
        folds = []
        for rows in self.by_source:
            parts = zip(*((self.folds[i].truth, *pairs[i]) for i in rows), strict=True)
            truth, unadapted, adapted = map(np.concatenate, parts)
            first = self.folds[rows[0]]
            folds.append(
                Fold(
                    first.name,
                    truth,
                    unadapted,
                    adapted,
                    first.distance,
                    len(first.truth) / _units(first),
                )
            )
        whole = self.whole
        rehearsal = Rehearsal(
            shown,
            tuple(folds),
            *expected[shown],
            changed,
            self.real.distance,
            whole.rows,
            whole.resampled,
            adapts,
            whole.other_cases,
            tuple(whole.outside),
            self._support(
                [own[adapts] for own in (*pairs, (before, after))],
                choice.shares if adapts else choice.baseline,
            ),
            whole.readings,
            float(
                np.mean(
                    [_locality(f, own[adapts]) for f, own in zip(self.folds, pairs, strict=True)]
                )
            ),
        )
        return Assessment(adapts, smoothing, rehearsal.verdict(), rehearsal)

    def _hedged(self, gain: float, before: np.ndarray, after: np.ndarray) -> float:
        """Allows for readings that the folds did not play, from which adapting may lead away."""
        if self.whole.resampled or not self.real.classes:
            return gain
        old, new = (
            np.bincount(p.argmax(axis=1), minlength=p.shape[1]) / len(p) for p in (before, after)
        )
        losses = [
            c * np.sum(np.minimum(old, s) - np.minimum(new, s)) for c, s in self.whole.readings
        ]
        return gain - 100 * max(float(np.sum(losses)), 0)

    def _support(self, predictions: Sequence[np.ndarray], shares: Shares) -> float | None:
        """Returns the rise, from folds to target, in the learners' belief in the choices."""
        trials = [*self.folds, self.real]
        spaces = [
            (c.name if c.space in LINEAR else f"{c.space} mean", shares[c.name])
            for c in self.blend.candidates
        ]
        means = [(name, share) for name, share in spaces if share and name in self.real.p]
        if not self.real.classes or not means:
            return None
        found = [
            np.average(
                [trial.p[name][np.arange(len(p)), p.argmax(axis=1)].mean() for name, _ in means],
                weights=[share for _, share in means],
            )
            for trial, p in zip(trials, predictions, strict=True)
        ]
        return float(found[-1] - np.mean(found[:-1]))

    def _expected_gain(self, pairs: Sequence[Pair], real: Pair, metric: str) -> tuple[float, float]:
        """Returns the points that adapting should gain on the target, and their standard error."""
        own = zip([*self.folds, self.real], [*pairs, real], strict=True)
        rise = np.array([_consistency(t, a) - _consistency(t, b) for t, (b, a) in own])
        # The blend was chosen for its consistency, so only half of that difference is believed.
        gains = self._gains(pairs, metric) + self.slope / 2 * (rise[-1] - rise[:-1])
        count = len(self.by_source)
        variance = gains.var() * count / (count - 1)
        if not self.real.classes:  # Nothing checks values on the target, so a fold's spread counts.
            return float(gains.mean()), math.sqrt(variance)
        # A few folds can agree by luck, so their spread is at least that of drawing their rows.
        own_rows = zip(pairs, self.folds, strict=True)
        luck = np.mean([100**2 * _changed(*pair) / _units(fold) for pair, fold in own_rows])
        return float(gains.mean()), math.sqrt(max(variance, luck * count / len(pairs)) / count)


def _units(fold: Trial) -> int:
    return len(np.unique(fold.problem.target.units))


def _consistency(trial: Trial, p: np.ndarray) -> float:
    return 100 * trial.graph.consistency(p) if p.shape[1] > 1 else 0.0


def _changed(before: np.ndarray, after: np.ndarray) -> float:
    if before.shape[1] == 1:
        return min(1.0, float(np.mean(abs(after - before)) / (before.std() + 1e-30)))
    return float(np.mean(before.argmax(axis=1) != after.argmax(axis=1)))


def _locality(fold: Trial, p: np.ndarray) -> float:
    """Correlates errors two links apart. Nearer rows are often repeats, which teach nothing."""
    links, units = 1.0 * (fold.graph.links + fold.graph.links.T > 0), fold.graph.sample.units
    rows, others = (1.0 * (links @ links > 0) > links).nonzero()
    apart = units[rows] != units[others]
    rows, others = rows[apart], others[apart]
    if p.shape[1] == 1 or not len(rows):
        return 1.0
    errors = np.eye(p.shape[1])[fold.truth] - p
    errors -= errors.mean(axis=0)
    return float(np.sum(errors[rows] * errors[others]) / (np.sum(errors[rows] ** 2) + 1e-12))
