"""`auto` by rehearsal: the portfolio first, then whole methods if adapting shows any promise."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from msda_jax.core.presets import DEFAULT
from msda_jax.core.problem import Problem, Source
from msda_jax.diagnostics.metrics import metric_for
from msda_jax.diagnostics.verdict import Verdict
from msda_jax.engine.phases import Workspace
from msda_jax.methods.auto.blend import Blend, mixed, smooth
from msda_jax.methods.auto.case import Case
from msda_jax.methods.auto.folds import played
from msda_jax.methods.protocol import Outcome
from msda_jax.methods.sites.moments import drawn_source, fit_moments

_PROMISING = 1.0  # Points that the simple candidates must gain for more to be worth the wait.
_CLUSTERED = 0.25  # How far accuracy must have followed neighbour consistency in the folds.
_METHOD_SECONDS = 30  # About what compiling their programs takes.


def can_rehearse(problem: Problem) -> bool:
    known = all(isinstance(s, Source) or getattr(s, "moments", None) for s in problem.sources)
    return known and len(problem.sources) > 1 and not problem.target.views


def run_rehearsed(problems: Sequence[Problem], workspace: Workspace) -> list[Outcome]:
    cases = [_first_round(problem, workspace) for problem in problems]
    blends = [case.blend() for case in cases]
    promising = [c for c, blend in zip(cases, blends, strict=True) if _worth_more(c, blend)]
    if promising:
        from msda_jax.methods.auto.whole_methods import add_methods

        add_methods(promising, workspace)
    return [_outcome(c, c.blend() if c.methods else b) for c, b in zip(cases, blends, strict=True)]


def _first_round(problem: Problem, workspace: Workspace) -> Case:
    settings = problem.config.auto
    metric = metric_for(problem.task, settings.metric)

    def rows_of(source: Any) -> Source:
        if isinstance(source, Source) and settings.pooling:
            return source
        moments = fit_moments(source) if isinstance(source, Source) else source.moments
        return drawn_source(source, moments, problem.target.x.mean(axis=0), problem.seed)

    rows = "pooled" if settings.pooling and problem.raw_sources else "sampled"
    return Case(
        problem,
        metric,
        played(problem, list(map(rows_of, problem.sources)), metric, workspace),
        rows,
    )


def _worth_more(case: Case, blend: Blend) -> bool:
    """Whole methods take most of the time, and they need classes that form clusters."""
    problem, rehearsal = case.problem, case.rehearsal(blend)
    settings = problem.config.auto
    if not (rehearsal and settings.methods):
        return False
    chosen = settings.methods != DEFAULT["auto"]["methods"]
    if chosen or problem.encoder is not None or problem.discrepancy is not None:
        return True
    in_time = not settings.budget or 3 * case.played.seconds + _METHOD_SECONDS < settings.budget
    return (
        in_time
        and rehearsal.gain > _PROMISING
        and rehearsal.changed > 0
        and blend.slope > _CLUSTERED
    )


def _outcome(case: Case, blend: Blend) -> Outcome:
    problem, played, rehearsal = case.problem, case.played, case.rehearsal(blend)
    unadapted = case.model(blend.baseline)
    smoother = smooth(played.real, mixed(played.real.p, blend.shares), blend.smoothing)[1]
    adapted = dataclasses.replace(case.model(blend.shares), smoother=smoother)
    model, shares = (
        (adapted, blend.shares) if rehearsal and rehearsal.adapts else (unadapted, blend.baseline)
    )

    rows = {s.name: int(s.counts.sum()) * (s.name not in played.left_out) for s in problem.sources}
    by_rows = {name: count / sum(rows.values()) for name, count in rows.items()}
    parts = [
        (share, case.methods[n].weights if n in case.methods else by_rows)
        for n, share in shares.items()
    ]
    weights = {name: float(sum(share * own.get(name, 0) for share, own in parts)) for name in rows}
    sources: dict[str, dict[str, Any]] = {
        name: {"trust": float(count > 0)} for name, count in rows.items()
    }
    for account in case.accounts:
        sources = {name: account.sources.get(name, {}) | facts for name, facts in sources.items()}
    best = max(blend.scores)
    candidates = {
        name: {
            "score": max(float(score - best) / 100, -1.0),
            "share": shares[name],
            "consistency": tidy / 100,
        }
        for name, score, tidy in zip(
            blend.names, blend.scores, blend.tidiness[-1].tolist(), strict=True
        )
    }
    alone = Verdict(
        "unclear", "One sound source is left, too few to rehearse. The unadapted model was kept."
    )
    return Outcome(
        model,
        unadapted,
        weights,
        sources,
        {"candidates": candidates},
        [
            *played.left_out.values(),
            *played.warnings,
            *(rehearsal.warnings() if rehearsal else ()),
            *(w for a in case.accounts for w in a.warnings if "converge" in w),
        ],
        {title: curves for account in case.accounts for title, curves in account.curves.items()},
        {name: case.model({name: 1}) for name in blend.names} | {"adapted blend": adapted},
        rehearsal.verdict() if rehearsal else alone,
        rehearsal,
    )
