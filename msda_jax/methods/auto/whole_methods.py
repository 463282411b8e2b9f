"""SMUDA and its like as candidates. This is the part of a rehearsal that needs JAX."""

import dataclasses
from collections.abc import Mapping, Sequence

from msda_jax.core.arrays import widened
from msda_jax.core.problem import Problem
from msda_jax.diagnostics.position import lies_beyond
from msda_jax.diagnostics.survey import survey_of
from msda_jax.engine.phases import Workspace
from msda_jax.methods.auto.case import Candidate, Case
from msda_jax.methods.auto.folds import Stage
from msda_jax.methods.auto.label_free import site_candidates
from msda_jax.methods.protocol import Method, Outcome
from msda_jax.methods.registry import get_method
from msda_jax.methods.sites.training import sites_of

_METHOD_FOLDS = 2


def add_methods(cases: Sequence[Case], workspace: Workspace) -> None:
    """Runs every case's target and folds as lanes. Each source's model is trained once for all."""
    jobs: list[tuple[Case, Stage, Problem]] = []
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
