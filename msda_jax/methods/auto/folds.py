"""Leave-one-domain-out validation: each source plays the target, with its labels hidden."""

import dataclasses
import math
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.events import Event
from msda_jax.core.fingerprints import fingerprint
from msda_jax.core.notices import Notice
from msda_jax.core.problem import Problem, Source, Target
from msda_jax.diagnostics.metrics import points
from msda_jax.engine.phases import Slot, Workspace
from msda_jax.methods.auto.candidates import POOLED
from msda_jax.methods.auto.learners import Effort
from msda_jax.methods.auto.normalisation import COMMON, NORMALISATIONS
from msda_jax.methods.auto.portfolio import Pool, Portfolio, truth_of
from msda_jax.methods.auto.suspects import suspects
from msda_jax.methods.auto.trial import Candidate, Fitted, Trial
from msda_jax.sites.moments import drawn_source, fit_moments

_FOLD_ROWS, _FOLD_CELLS = 1500, 2**18
_PATIENCE, _HOPELESS = 3, 10.0  # A space this many points behind on this many folds is dropped.
_LEAST_FOLDS = 2
_UNREHEARSED_SKEW, _FRAYING = 0.15, 0.05


@dataclasses.dataclass(frozen=True, eq=False)
class Folds:
    """The `real` target's trial, and those of the `folds`.

    Attributes:
        left_out: The sources that get no weight.
        rows: "pooled" if the sources' own rows were used, or "sampled" if their Gaussians were.
        resampled: Whether the folds were given the target's class shares.
    """

    real: Trial
    folds: list[Trial] = dataclasses.field(default_factory=list)
    left_out: Sequence[str] = ()
    notices: Sequence[Notice] = ()
    resampled: bool = False
    seconds: float = 0.0
    rows: str = "pooled"


def rehearse(problem: Problem, metric: str, workspace: Workspace) -> Folds:
    """Enters the pooled candidates as one phase. Its checkpoint holds no source's rows."""
    settings, target = problem.config.auto, problem.target
    sources = [_rows_of(source, problem) for source in problem.sources]
    chosen = [settings[key] for key in ("folds", "trees", "budget")], [c.name for c in POOLED]
    inputs = ([source.digest for source in sources], target.digest(""), target.absent)
    slot = Slot(None, "rehearsal", fingerprint(inputs, chosen, metric, problem.seed))
    targets: dict[str, Target] = {}
    (kept,) = workspace.run(
        [slot], lambda _: [(0, _Rehearser(problem, sources, metric, targets).run(workspace))]
    )
    by_name = {source.name: source for source in sources}
    sound = tuple(s for s in problem.sources if s.name not in kept["left_out"])

    def fold(record: Mapping[str, Any]) -> Trial:
        source, rows = by_name[record["source"]], record["rows"]
        own = dataclasses.replace(
            problem,
            sources=tuple(s for s in sound if s.name != source.name),
            target=targets.get(source.name)
            or Target(source.name, source.x[rows], release=target.release),
        )
        truth = truth_of(source, problem.classes)[rows]
        return Trial(own, problem.classes, truth, record["distance"], p=dict(record["p"]))

    real = Trial(dataclasses.replace(problem, sources=sound), problem.classes)
    real.distance, real.p = kept["distance"], dict(kept["p"])
    real.fitted = {name: Fitted(model) for name, model in kept["models"].items()}
    facts = (kept[key] for key in ("left_out", "notices", "resampled", "seconds"))
    rows = "pooled" if settings.pooling and problem.raw_sources else "sampled"
    return Folds(real, list(map(fold, kept["folds"])), *facts, rows=rows)  # type: ignore[misc]


def _rows_of(source: Any, problem: Problem) -> Source:
    if isinstance(source, Source) and problem.config.auto.pooling:
        return source
    moments = fit_moments(source) if isinstance(source, Source) else source.moments
    return drawn_source(source, moments, problem.target.x.mean(axis=0), problem.seed)


def _in_spaces(spaces: Collection[str]) -> list[Candidate]:
    return [candidate for candidate in POOLED if candidate.space in spaces]


class _Rehearser:
    def __init__(
        self, problem: Problem, sources: Sequence[Source], metric: str, targets: dict[str, Target]
    ) -> None:
        self.start, self.settings, self.targets = time.monotonic(), problem.config.auto, targets
        self.problem, self.sources, self.metric = problem, sources, metric
        self.portfolio = Portfolio(sources, problem, metric)
        self.left_out, self.notices = suspects(self.portfolio)
        self.sound = [i for i, source in enumerate(sources) if source.name not in self.left_out]
        self.light = Effort(5000, 3000, self.settings.trees // 3 + 1)

    def run(self, workspace: Workspace) -> dict[str, Any]:
        pool = Pool(self.portfolio, self.sound, Effort(30_000, 10_000, self.settings.trees))
        real = Trial(self.problem, self.problem.classes, pool=pool)
        real.enter(_in_spaces(COMMON))
        records, spaces = self._folds(None, workspace)
        if (shares := self._unrehearsed_shares(real, records)) is not None:
            records, spaces = self._folds(shares, workspace)
        real.enter(_in_spaces(spaces))
        return {
            "models": {name: fitted.model for name, fitted in real.fitted.items()},
            "p": real.p,
            "distance": self.portfolio.distance(real.graph.sample.x, self.sound),
            "folds": [r | {"p": {name: r["p"][name] for name in real.p}} for r in records],
            "left_out": self.left_out,
            "notices": self.notices,
            "resampled": shares is not None,
            "seconds": time.monotonic() - self.start if self.settings.budget else 0.0,
        }

    def _folds(
        self, shares: np.ndarray | None, workspace: Workspace
    ) -> tuple[list[dict[str, Any]], Sequence[str]]:
        if len(self.sound) < 2:  # A rehearsal needs two, but the model can do without a suspect.
            return [], COMMON
        seed, budget = self.problem.seed, self.settings.budget
        order = sorted(self.sound, key=lambda i: fingerprint(seed, self.sources[i].name))
        order = order[: max(self.settings.folds, _LEAST_FOLDS)]
        spaces, began = list(NORMALISATIONS), time.monotonic()
        records: list[dict[str, Any]] = []
        with workspace.progress("Rehearsing", len(order), "source") as bar:
            for i in order:
                records.append(record := self._fold(i, spaces, shares))
                bar.update()
                if workspace.callback:
                    event = Event("rehearsal", record["source"], len(records), record["scores"])
                    workspace.callback(event)
                spaces = _hopeful(spaces, [r["scores"] for r in records])
                # The real target's fit, still to come, takes about as long as three folds.
                now = time.monotonic()
                end = now - self.start + 4 * (now - began) / len(records)
                if budget and len(records) >= _LEAST_FOLDS and end > budget:
                    break
        return records, spaces

    def _fold(self, i: int, spaces: Sequence[str], shares: np.ndarray | None) -> dict[str, Any]:
        source, classes = self.sources[i], self.problem.classes
        others, truth = [j for j in self.sound if j != i], truth_of(source, classes)
        rows = np.arange(len(truth)) if shares is None else _in_shares(truth, shares)
        most = int(np.clip(_FOLD_CELLS // (len(classes) or 1), 200, _FOLD_ROWS))
        rows = rows[sample_rows(len(rows), most)]
        rows = np.resize(rows, max(len(rows), 2))
        self.targets[source.name] = target = Target(
            source.name, source.x[rows], release=self.problem.target.release
        )
        pool = Pool(self.portfolio, others, self.light)
        trial = Trial(dataclasses.replace(self.problem, target=target), classes, pool=pool)
        trial.enter(_in_spaces(spaces))
        return {
            "source": source.name,
            "rows": rows,
            "p": trial.p,
            "distance": self.portfolio.distance(target.x, others),
            "scores": {name: points(self.metric, p, truth[rows]) for name, p in trial.p.items()},
        }

    def _unrehearsed_shares(
        self, real: Trial, records: Sequence[Mapping[str, Any]]
    ) -> np.ndarray | None:
        """Returns the target's class shares if they seem more uneven than any fold's did.

        Folds in the sources' own shares would then flatter every candidate that evens them out.
        """
        if not real.classes or not records:
            return None
        prior, graph = self.portfolio.prior(self.sound), real.graph

        def shares(p: Mapping[str, np.ndarray]) -> np.ndarray:
            found = p["shared mean"].argmax(axis=1)
            return np.bincount(found, minlength=len(prior)) / len(found)

        each = [shares(p) for p in (real.p, *(r["p"] for r in records))]
        target, *folds = (abs(own - prior).sum() / 2 for own in each)
        if target <= max(folds) + _UNREHEARSED_SKEW:
            return None
        # A shift can skew the predictions too. Truly uneven shares show in one of two more ways.
        own = Trial(self.problem, real.classes, pool=Pool(self.portfolio, self.sound, self.light))
        own.enter(_in_spaces(["own"]))
        even = (real.p["shared balanced clusters"], own.p["own balanced clusters"])
        fraying = graph.consistency(real.p["shared clusters"]) - max(map(graph.consistency, even))
        explained = self.portfolio.shares_explain(graph.sample.x, each[0], self.sound)
        return each[0] if fraying > _FRAYING or explained else None


def _hopeful(spaces: Sequence[str], scores: Sequence[Mapping[str, float]]) -> list[str]:
    def behind(space: str, fold: Mapping[str, float]) -> bool:
        own = max(fold.get(c.name, -math.inf) for c in _in_spaces([space]))
        return own < max(fold.values()) - _HOPELESS

    early = len(scores) < _PATIENCE
    return [s for s in spaces if early or s in COMMON or not all(behind(s, f) for f in scores)]


def _in_shares(y: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Picks as many rows as keep the commonest wanted class whole."""
    counts = np.bincount(y, minlength=len(shares))
    wanted = (shares + 1e-6) * (counts > 0)
    wanted = np.round(wanted * counts[wanted.argmax()] / wanted.max()).astype(int)
    groups = [np.flatnonzero(y == c) for c in range(len(shares))]
    return np.sort(
        np.concatenate([g[sample_rows(len(g), n)] for g, n in zip(groups, wanted, strict=True)])
    )
