"""Leave-one-domain-out validation: each source plays the target, with its labels hidden."""

import dataclasses
import itertools
import math
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from msda_jax.core.events import Event
from msda_jax.core.fingerprints import fingerprint, key_for
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import Problem, Source, Target, truth_of
from msda_jax.diagnostics.metrics import points
from msda_jax.diagnostics.overlap import kin
from msda_jax.engine.phases import Slot, Workspace
from msda_jax.methods.auto.candidates import POOLED
from msda_jax.methods.auto.learners import Effort
from msda_jax.methods.auto.normalisation import COMMON, NORMALISATIONS
from msda_jax.methods.auto.portfolio import Pool, Portfolio
from msda_jax.methods.auto.resemblance import displacement, merged, with_missing_cells
from msda_jax.methods.auto.selection import Selection, weigh_selections
from msda_jax.methods.auto.skew import unrehearsed_shares
from msda_jax.methods.auto.suspects import suspects
from msda_jax.methods.auto.trial import Candidate, Fitted, Trial
from msda_jax.sites.moments import drawn_source, fit_moments

_FOLD_ROWS, _FOLD_CELLS = 1500, 2**18
_SMALL_TARGET, _DRAWS = 100, 3  # A fold of so few rows is noisy, so it is drawn several times.
_PATIENCE, _HOPELESS = 3, 10.0  # A space this many points behind on this many folds is dropped.
_LEAST_FOLDS = 2
_LIKELY = 0.5


@dataclasses.dataclass(frozen=True, eq=False)
class Folds:
    """The `real` target's trial, and those of the `folds`. A source may play several.

    Attributes:
        left_out: The sources that get no weight.
        other_cases: The probability that the target holds other cases than the sources.
        outside: The columns in which the target lies outside all that the sources show.
        rows: "pooled" if the sources' own rows were used, or "sampled" if their Gaussians were.
        readings: Class shares or mean labels that the target may have, each after its probability.
        resampled: Whether the folds were given the target's kind of cases.
    """

    real: Trial
    folds: list[Trial] = dataclasses.field(default_factory=list)
    left_out: Sequence[str] = ()
    notices: Sequence[Notice] = ()
    other_cases: float = 0.0
    outside: Sequence[int] = ()
    seconds: float = 0.0
    rows: str = "pooled"
    readings: Sequence[tuple[float, np.ndarray]] = ()
    resampled: bool = False


def families(problem: Problem) -> list[list[Any]]:
    """Groups the sources that are copies of each other."""
    bundles = [[source] for source in problem.sources if not isinstance(source, Source)]
    raw = problem.raw_sources
    return sorted([*bundles, *([raw[i] for i in own] for own in kin(raw))], key=lambda f: f[0].name)


def rehearse(problem: Problem, metric: str, workspace: Workspace) -> Folds:
    """Enters the pooled candidates as one phase. Its checkpoint holds no source's rows."""
    settings, target, related = problem.config.auto, problem.target, families(problem)
    members = {family[0].name: [source.name for source in family] for family in related}
    sources = [
        with_missing_cells(_rows_of(merged(family, problem.classes), problem), target, problem.seed)
        for family in related
    ]
    chosen = [settings[key] for key in ("folds", "trees", "budget")], [c.name for c in POOLED]
    inputs = ([source.digest for source in sources], target.digest(""), target.absent)
    slot = Slot(None, "rehearsal", fingerprint(inputs, chosen, metric, problem.seed))
    targets: list[Target] = []
    (kept,) = workspace.run(
        [slot], lambda _: [(0, _Rehearser(problem, sources, metric, targets).run(workspace))]
    )
    by_name = {source.name: source for source in sources}
    left_out = [name for first in kept["left_out"] for name in members[first]]
    sound = tuple(s for s in problem.sources if s.name not in left_out)

    def fold(record: Mapping[str, Any], played: Target | None) -> Trial:
        source, rows = by_name[record["source"]], record["rows"]
        own = dataclasses.replace(
            problem,
            sources=tuple(s for s in sound if s.name not in members[source.name]),
            target=played or _as_target(source, rows, kept["displacement"], target),
        )
        truth = truth_of(source, problem.classes)[rows]
        return Trial(own, problem.classes, truth, record["distance"], p=dict(record["p"]))

    real = Trial(dataclasses.replace(problem, sources=sound), problem.classes)
    real.distance, real.p = kept["distance"], dict(kept["p"])
    real.fitted = {name: Fitted(model) for name, model in kept["models"].items()}
    return Folds(
        real,
        list(itertools.starmap(fold, itertools.zip_longest(kept["folds"], targets))),
        left_out,
        [
            *(Cause.SHARED_ROWS(sources=own) for own in members.values() if own[1:]),
            *kept["notices"],
        ],
        kept["other_cases"],
        np.flatnonzero(kept["displacement"]).tolist(),
        kept["seconds"],
        "pooled"
        if settings.pooling and any(not s.private for s in problem.raw_sources)
        else "sampled",
        kept["readings"],
        kept["resampled"],
    )


def _as_target(source: Source, rows: np.ndarray, displacement: np.ndarray, like: Target) -> Target:
    x = source.x[rows] + displacement if displacement.any() else source.x[rows]
    return Target(
        source.name, x, absent=like.absent, release=like.release, groups=source.units[rows]
    )


def _rows_of(source: Any, problem: Problem) -> Source:
    if isinstance(source, Source) and (problem.config.auto.pooling or source.private):
        return source
    moments = fit_moments(source) if isinstance(source, Source) else source.moments
    return drawn_source(source, moments, problem.target.x.mean(axis=0), problem.seed)


def _in_spaces(spaces: Collection[str]) -> list[Candidate]:
    return [candidate for candidate in POOLED if candidate.space in spaces]


class _Rehearser:
    def __init__(
        self, problem: Problem, sources: Sequence[Source], metric: str, targets: list[Target]
    ) -> None:
        self.start, self.settings, self.targets = time.monotonic(), problem.config.auto, targets
        self.problem, self.sources, self.metric = problem, sources, metric
        self.portfolio = Portfolio(sources, problem)
        self.left_out, self.notices = suspects(self.portfolio)
        self.sound = [i for i, source in enumerate(sources) if source.name not in self.left_out]
        self.displacement = displacement([self.portfolio.x[i] for i in self.sound], problem.target)

    def run(self, workspace: Workspace) -> dict[str, Any]:
        whole = Pool(self.portfolio, self.sound, Effort(30_000, 10_000, self.settings.trees))
        real = Trial(self.problem, self.problem.classes, pool=whole)
        real.enter(_in_spaces(COMMON))
        # A rehearsal needs two sources, but the model can do without a suspect.
        order = sorted(
            self.sound, key=lambda i: fingerprint(self.problem.seed, self.sources[i].name)
        )
        light = Effort(5000, 3000, self.settings.trees // 3 + 1)
        # A network plays only two folds, and any others would judge the blend without it.
        most = 0 if getattr(self.problem.encoder, "raster", None) else self.settings.folds
        pools = {
            i: Pool(self.portfolio, [j for j in self.sound if j != i], light)
            for i in order[: max(most, _LEAST_FOLDS) * (len(order) > 1)]
        }
        chances, selections = np.zeros(1), [Selection()]
        if pools:
            x, p = real.graph.sample.x, real.p["shared mean"]
            chances, selections = weigh_selections(whole, pools, x, p)
        chance, likeliest = float(chances.sum()), selections[int(chances.argmax())]
        reading = likeliest if chance > _LIKELY else Selection()
        records, spaces = self._folds(pools, reading, workspace)
        skewed = (
            None if chance > _LIKELY else unrehearsed_shares(real, [r["p"] for r in records], light)
        )
        if skewed is not None:
            self.targets.clear()
            records, spaces = self._folds(pools, Selection(skewed), workspace)
        real.enter(_in_spaces(spaces))
        return {
            "resampled": chance > _LIKELY or skewed is not None,
            "models": {name: fitted.model for name, fitted in real.fitted.items()},
            "p": real.p,
            "distance": self.portfolio.distance(real.graph.sample.x, self.sound),
            "folds": [
                r | {"p": {name: r["p"][name] for name in real.p if name in r["p"]}}
                for r in records
            ],
            "left_out": self.left_out,
            "notices": self.notices,
            "other_cases": chance,
            "readings": [
                (float(c), self._mean(s)) for c, s in zip(chances, selections, strict=True) if c
            ],
            "displacement": self.displacement,
            "seconds": time.monotonic() - self.start if self.settings.budget else 0.0,
        }

    def _mean(self, reading: Selection) -> np.ndarray:
        if reading.shares is not None:
            return reading.shares
        truths = [truth_of(self.sources[i], ()) for i in self.sound]
        return np.mean([[np.average(y, weights=reading.weights(y) + 1e-9)] for y in truths], axis=0)

    def _folds(
        self, pools: Mapping[int, Pool], reading: Selection, workspace: Workspace
    ) -> tuple[list[dict[str, Any]], Sequence[str]]:
        spaces, began, budget = list(NORMALISATIONS), time.monotonic(), self.settings.budget
        records: list[dict[str, Any]] = []
        scores: list[dict[str, float]] = []
        with workspace.progress("Rehearsing", len(pools), "source") as bar:
            for i, pool in pools.items():
                draws = self._draws(i, pool, reading)
                records += (own := [self._fold(i, pool, rows, spaces) for rows in draws])
                bar.update()
                if not own:
                    continue
                scores.append(
                    {n: float(np.mean([r["scores"][n] for r in own])) for n in own[0]["p"]}
                )
                if workspace.callback:
                    workspace.callback(
                        Event("rehearsal", own[0]["source"], len(scores), scores[-1])
                    )
                spaces = _hopeful(spaces, scores)
                # The real target's fit, still to come, takes about as long as three folds.
                now = time.monotonic()
                end = now - self.start + 4 * (now - began) / len(scores)
                if budget and len(scores) >= _LEAST_FOLDS and end > budget:
                    break
        return records, spaces if records else COMMON

    def _draws(self, i: int, pool: Pool, reading: Selection) -> list[np.ndarray]:
        """Returns sets of a source's rows, of the target's size and with its kind of cases."""
        source, classes, size = self.sources[i], self.problem.classes, len(self.problem.target.x)
        truth, rng = truth_of(source, classes), np.random.default_rng(key_for(0))
        rows = rng.permutation(len(truth))[: 8 * _FOLD_ROWS]
        if source.groups is not None:
            others = [
                self.sources[j].groups for j in pool.among if self.sources[j].groups is not None
            ]
            shared = np.isin(source.groups[rows], np.concatenate([source.groups[:0], *others]))
            # Where most names recur, each site numbers its own groups.
            rows = rows[~shared] if shared.mean() < 0.5 else rows
        if source.weights is not None and len(rows):
            rows = rng.permutation(source.weighted(rows))
        # The real model knows every class, so one that only this source has is no test.
        if classes:
            rows = rows[pool.prior[truth[rows]] > 0]
        if len(rows) and (reading.shares is not None or reading.span != (0, 1)):
            rows = rows[rng.random(len(rows)) < reading.weights(truth[rows])]
        most = int(np.clip(_FOLD_CELLS // (len(classes) or 1), 200, _FOLD_ROWS))
        if size >= _SMALL_TARGET or len(rows) < 2 * size or self.problem.target.too_few:
            return [np.sort(rows[:most])] * (len(rows) > 1)
        return [
            np.sort(own) for own in rows[: min(len(rows) // size, _DRAWS) * size].reshape(-1, size)
        ]

    def _fold(self, i: int, pool: Pool, rows: np.ndarray, spaces: Sequence[str]) -> dict[str, Any]:
        source, classes = self.sources[i], self.problem.classes
        self.targets.append(
            target := _as_target(source, rows, self.displacement, self.problem.target)
        )
        trial = Trial(dataclasses.replace(self.problem, target=target), classes, pool=pool)
        trial.enter(_in_spaces(spaces))
        truth = truth_of(source, classes)[rows]
        return {
            "source": source.name,
            "rows": rows,
            "p": trial.p,
            "distance": self.portfolio.distance(source.x[rows], pool.among),
            "scores": {name: points(self.metric, p, truth) for name, p in trial.p.items()},
        }


def _hopeful(spaces: Sequence[str], scores: Sequence[Mapping[str, float]]) -> list[str]:
    def behind(space: str, fold: Mapping[str, float]) -> bool:
        own = max(fold.get(c.name, -math.inf) for c in _in_spaces([space]))
        return own < max(fold.values()) - _HOPELESS

    early = len(scores) < _PATIENCE
    return [s for s in spaces if early or s in COMMON or not all(behind(s, f) for f in scores)]
