"""Leave-one-domain-out validation: each source plays the target, with its labels hidden."""

import dataclasses
import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from msda_jax.core.arrays import sample_rows
from msda_jax.core.events import Event
from msda_jax.core.fingerprints import fingerprint
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import Problem, Source, Target, truth_of
from msda_jax.engine.phases import Slot, Workspace
from msda_jax.evaluate.metrics import metric_for, points
from msda_jax.evaluate.overlap import kin, merged
from msda_jax.methods.auto.candidates import LEARNERS, POOLED, affords
from msda_jax.methods.auto.fold import Fitted, Fold
from msda_jax.methods.auto.learners import Effort
from msda_jax.methods.auto.pooling import POOLED_ROWS, PooledSources, TrainingSet
from msda_jax.methods.auto.resemblance import with_missing_cells
from msda_jax.methods.auto.screening import screen_sources
from msda_jax.sites.moments import rows_to_pool

LEAST_FOLDS = 2
_FOLD_ROWS = 1500


@dataclasses.dataclass(frozen=True, eq=False)
class Folds:
    """The `real` target's fold, and those of the `folds`.

    Attributes:
        left_out: The sources that get no weight.
        seconds: How long the pooled candidates took, if there is a budget.
        rows: "pooled" if the sources' own rows were used, or "sampled" if their Gaussians were.
    """

    real: Fold
    folds: list[Fold] = dataclasses.field(default_factory=list)
    left_out: Sequence[str] = ()
    notices: Sequence[Notice] = ()
    seconds: float = 0.0
    rows: str = "pooled"


class _Role(NamedTuple):
    """A source's rows in the target's role, and the groups that its own sources must do without."""

    target: Target
    truth: np.ndarray
    keys: np.ndarray | None
    hidden: Any


def families(problem: Problem) -> list[list[Any]]:
    """Groups the sources that are copies of each other."""
    bundles = [[source] for source in problem.sources if not isinstance(source, Source)]
    raw = problem.raw_sources
    return sorted(
        [*bundles, *([raw[i] for i in family] for family in kin(raw))], key=lambda f: f[0].name
    )


def rehearse(problem: Problem, workspace: Workspace) -> Folds:
    """Enters the pooled candidates in two phases, whose checkpoints hold no source's rows."""
    settings = problem.config.auto
    target = problem.target
    related = families(problem)
    members = {family[0].name: [source.name for source in family] for family in related}
    sources = [
        with_missing_cells(
            rows_to_pool(merged(family, problem.classes), problem), target, problem.seed
        )
        for family in related
    ]
    cast = {source.name: _cast(source, sources, problem) for source in sources}
    chosen = (
        [settings[key] for key in ("folds", "trees", "budget", "smoothing")],
        [c.name for c in POOLED],
    )
    # The folds, and the learners, serve any target that lacks the same columns.
    inputs = ([source.digest for source in sources], target.absent, vars(target.release))
    on_sources = Slot(None, "folds", fingerprint(inputs, chosen, problem.seed))
    on_target = Slot(None, "rehearsal", fingerprint(on_sources.fingerprint, target.digest("")))
    pooled_sources = functools.cache(lambda: PooledSources(sources, problem))
    kept = workspace.once(
        on_sources, lambda: _score_folds(problem, pooled_sources(), cast, workspace)
    )
    entered = workspace.once(on_target, lambda: _enter_target(problem, pooled_sources(), kept))
    left_out = [name for first in kept["left_out"] for name in members[first]]
    sound = tuple(s for s in problem.sources if s.name not in left_out)

    real = Fold(dataclasses.replace(problem, sources=sound), problem.classes)
    real.fitted = {name: Fitted(model) for name, model in entered["models"].items()}
    real.p = dict(entered["p"])
    real.residuals = entered["residuals"]
    folds = []
    for name, (p, residuals) in kept["folds"].items():
        played, truth, keys, hidden = cast[name]
        others = tuple(_without_groups(s, hidden) for s in sound if s.name not in members[name])
        of_fold = dataclasses.replace(problem, sources=others, target=played)
        folds.append(fold := Fold(of_fold, problem.classes, truth, keys))
        fold.p = dict(p)
        fold.residuals = residuals
    shared = [Cause.SHARED_ROWS(sources=family) for family in members.values() if family[1:]]
    pooled = settings.pooling and any(not s.private for s in problem.raw_sources)
    rows = "pooled" if pooled else "sampled"
    return Folds(real, folds, left_out, [*shared, *kept["notices"]], kept["seconds"], rows)


def _without_groups(source: Any, groups: Any) -> Any:
    apart = isinstance(source, Source) and len(groups)
    return source.subset(source.outside(groups)).compacted() if apart else source


def _cast(source: Source, sources: Sequence[Source], problem: Problem) -> _Role:
    others = [other for other in sources if other is not source]
    truth = truth_of(source, problem.classes)
    hidden = np.zeros(0, np.uint64)
    # The real model knows every class, so one that only this source has is no test.
    known = np.isin(source.classes, [name for other in others for name in other.classes])
    usable = known[source.y] if problem.classes else np.ones(len(truth), bool)
    if source.groups is not None:
        # Of the groups that other sources have too, half go to each side.
        theirs = [other.groups for other in others if other.groups is not None]
        shared = np.intersect1d(source.groups, np.concatenate([hidden, *theirs]))
        hidden = shared[::2]
        usable &= source.outside(shared[1::2])
    rows = np.flatnonzero(usable)
    rows = source.weighted(rows)[sample_rows(len(rows), _FOLD_ROWS)] if len(rows) else rows
    absent = problem.target.absent
    release = problem.target.release
    times = None if source.times is None else source.times[rows]
    target = Target(
        source.name, source.x[rows], {}, absent, release, groups=source.units[rows], times=times
    )
    return _Role(target, truth[rows], None if source.keys is None else source.keys[rows], hidden)


def _played(problem: Problem, target: Target, training: TrainingSet) -> Fold:
    fold = Fold(dataclasses.replace(problem, target=target), problem.classes)
    fold.training = training
    fold.residuals = training.residuals(fold.sample)
    fold.enter(POOLED)
    return fold


def _all_sound(
    problem: Problem, pooled_sources: PooledSources, left_out: Sequence[str]
) -> TrainingSet:
    sound = [i for i, source in enumerate(pooled_sources.sources) if source.name not in left_out]
    return TrainingSet(
        pooled_sources, sound, Effort(POOLED_ROWS, 10_000, problem.config.auto.trees)
    )


def _enter_target(
    problem: Problem, pooled_sources: PooledSources, kept: Mapping[str, Any]
) -> dict[str, Any]:
    training = _all_sound(problem, pooled_sources, kept["left_out"])
    training.learners = dict(kept["learners"])
    real = _played(problem, problem.target, training)
    models = {name: fitted.model for name, fitted in real.fitted.items()}
    return {"models": models, "p": real.p, "residuals": real.residuals}


def _score_folds(
    problem: Problem, pooled_sources: PooledSources, cast: Mapping[str, _Role], workspace: Workspace
) -> dict[str, Any]:
    start = time.monotonic()
    settings = problem.config.auto
    sources = pooled_sources.sources
    left_out, notices = screen_sources(pooled_sources)
    whole = _all_sound(problem, pooled_sources, left_out)
    for space, name in LEARNERS:
        whole.learner(space, name)
    sound = whole.among
    able = [i for i in sound if len(sound) > 1 and len(cast[sources[i].name].truth) > 1]
    order = sorted(able, key=lambda i: fingerprint(problem.seed, sources[i].name))
    # A network plays only two folds, and any others would judge the blend without it.
    most = 0 if getattr(problem.encoder, "raster", None) else settings.folds
    order = order[: max(most, LEAST_FOLDS)]
    light = Effort(5000, 3000, settings.trees // 3 + 1)
    folds = {}
    with workspace.progress("Rehearsing", len(order), "source") as bar:
        for count, i in enumerate(order, start=1):
            spent = time.monotonic() - start
            if count > LEAST_FOLDS and not affords(problem, spent, spent / count):
                break
            role = cast[sources[i].name]
            others = [j for j in sound if j != i]
            fold = _played(
                problem, role.target, TrainingSet(pooled_sources, others, light, role.hidden)
            )
            folds[role.target.name] = fold.p, fold.residuals
            bar.update()
            if workspace.callback:
                metric = metric_for(problem.task, settings.metric)
                scores = {name: points(metric, p, role.truth) for name, p in fold.p.items()}
                workspace.callback(Event("rehearsal", role.target.name, count, scores))
    return {
        "learners": whole.learners,
        "folds": folds,
        "left_out": left_out,
        "notices": notices,
        "seconds": time.monotonic() - start if settings.budget else 0.0,
    }
