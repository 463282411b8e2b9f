"""`auto` by rehearsal: the portfolio first, then whole methods if adapting shows any promise."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import widened
from msda_jax.core.problem import Problem, Source, Target
from msda_jax.diagnostics.metrics import metric_for
from msda_jax.diagnostics.position import lies_beyond
from msda_jax.diagnostics.rehearsal import Rehearsal
from msda_jax.diagnostics.survey import survey_of
from msda_jax.diagnostics.verdict import Verdict
from msda_jax.engine.phases import Workspace
from msda_jax.methods.auto.blend import Blend, Checked, mixed, smooth
from msda_jax.methods.auto.folds import Played, Stage, played
from msda_jax.methods.auto.label_free import Candidate, site_candidates
from msda_jax.methods.auto.portfolio import truth_of
from msda_jax.methods.protocol import Method, Outcome
from msda_jax.methods.registry import get_method
from msda_jax.methods.sites.moments import drawn_source, fit_moments
from msda_jax.methods.sites.training import sites_of
from msda_jax.nn.ensemble import Ensemble

_METHOD_FOLDS = 2
_METHOD_SECONDS = 30  # About what compiling their programs takes.


@dataclasses.dataclass(eq=False)
class _Case:
    """One problem on its way through."""

    problem: Problem
    metric: str
    played: Played
    rows: str
    methods: dict[str, Candidate] = dataclasses.field(default_factory=dict)
    accounts: list[Outcome] = dataclasses.field(default_factory=list)

    def model(self, shares: Mapping[str, float]) -> Ensemble:
        members, weights = [], []
        for pooled in self.played.models:
            if total := sum(shares.get(vote.name, 0) for vote in pooled.votes):
                members.append(pooled.blended(shares))
                weights.append(total)
        for name, candidate in self.methods.items():
            if shares.get(name):
                members += candidate.model.members
                weights += list(shares[name] * candidate.model.weights)
        return Ensemble(self.problem.classes, tuple(members), np.array(weights))

    def blend(self) -> Blend:
        checked, real = None, self.played.real
        if (given := self.problem.validation) is not None:
            rows = Target(given.name, given.x)
            p = {name: self.model({name: 1}).probabilities(rows) for name in real.p}
            checked = Checked(p, truth_of(given, self.problem.classes))
        return Blend(real, self.played.folds, self.metric, self.problem.config.auto, checked)

    def rehearsal(self, blend: Blend) -> Rehearsal | None:
        return blend.rehearsal(self.rows, self.played.resampled) if self.played.folds else None


def can_rehearse(problem: Problem) -> bool:
    known = all(isinstance(s, Source) or getattr(s, "moments", None) for s in problem.sources)
    return known and len(problem.sources) > 1 and not problem.target.views


def run_rehearsed(problems: Sequence[Problem], workspace: Workspace) -> list[Outcome]:
    cases = [_first_round(problem, workspace) for problem in problems]
    blends = [case.blend() for case in cases]
    promising = [c for c, blend in zip(cases, blends, strict=True) if _worth_more(c, blend)]
    _add_methods(promising, workspace)
    return [_outcome(c, c.blend() if c.methods else b) for c, b in zip(cases, blends, strict=True)]


def _first_round(problem: Problem, workspace: Workspace) -> _Case:
    settings = problem.config.auto
    metric = metric_for(problem.task, settings.metric)

    def rows_of(source: Any) -> Source:
        if isinstance(source, Source) and settings.pooling:
            return source
        moments = fit_moments(source) if isinstance(source, Source) else source.moments
        return drawn_source(source, moments, problem.target.x.mean(axis=0), problem.seed)

    rows = "pooled" if settings.pooling and problem.raw_sources else "sampled"
    return _Case(
        problem,
        metric,
        played(problem, list(map(rows_of, problem.sources)), metric, workspace),
        rows,
    )


def _worth_more(case: _Case, blend: Blend) -> bool:
    problem, rehearsal = case.problem, case.rehearsal(blend)
    settings = problem.config.auto
    in_time = not settings.budget or 3 * case.played.seconds + _METHOD_SECONDS < settings.budget
    asked = problem.encoder is not None or problem.discrepancy is not None
    return bool(
        rehearsal
        and settings.methods
        and (asked or (in_time and rehearsal.gain > 0 and rehearsal.changed > 0))
    )


def _add_methods(cases: Sequence[_Case], workspace: Workspace) -> None:
    """Runs every case's target and folds as lanes. Each source's model is trained once for all."""
    jobs: list[tuple[_Case, Stage, Problem]] = []
    for case in cases:
        whole = case.problem
        trusted = [s for s in whole.sources if s.name not in case.played.left_out]
        if case.rows == "sampled":
            trusted = [
                *sites_of([dataclasses.replace(whole, sources=tuple(trusted))], workspace)[0]
            ]
        for stage in (case.played.real, *case.played.folds[:_METHOD_FOLDS]):
            real = stage is case.played.real
            others = tuple(s for s in trusted if real or s.name != stage.target.name)
            problem = dataclasses.replace(
                whole, sources=others, target=stage.target, validation=None
            )
            if len(problem.classes) != 1:
                jobs.append((case, stage, problem))

    found: list[dict[str, Outcome]] = [{} for _ in jobs]
    for name in dict.fromkeys(name for case in cases for name in case.problem.config.auto.methods):
        method = get_method(name)
        taken = [
            i
            for i, (*_, p) in enumerate(jobs)
            if name in p.config.auto.methods and _suits(method, p)
        ]
        for i, outcome in zip(taken, method([jobs[i][2] for i in taken], workspace), strict=True):
            found[i][name] = outcome
    for (case, stage, problem), outcomes in zip(jobs, found, strict=True):
        classes, candidates = case.problem.classes, _candidates(problem, outcomes)
        stage.p.update(
            {
                n: widened(c.p, problem.classes, classes) if classes else c.p
                for n, c in candidates.items()
            }
        )
        if stage is case.played.real:
            case.methods, case.accounts = candidates, list(outcomes.values())


def _suits(method: Method, problem: Problem) -> bool:
    too_long = method.needs_rows and len(problem.target.x) > problem.config.auto.transport_rows
    return not too_long and method.refusal(problem) is None


def _candidates(problem: Problem, outcomes: Mapping[str, Outcome]) -> dict[str, Candidate]:
    survey = survey_of(problem.target)
    found = {}
    for name, outcome in outcomes.items():
        found[name] = Candidate(
            outcome.model, outcome.weights, outcome.model.probabilities(survey.sample), None
        )
    if problem.classes and (smuda := outcomes.get("smuda")):
        more = site_candidates(
            problem, smuda, None, survey, lies_beyond(survey.sample, smuda.unadapted)
        )
        found |= {name: more[name] for name in ("smuda", "discriminant") if name in more}
    return found


def _outcome(case: _Case, blend: Blend) -> Outcome:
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
