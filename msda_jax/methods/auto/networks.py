"""Candidates that start from each source's own network."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from msda_jax.core.arrays import positions
from msda_jax.core.problem import Problem
from msda_jax.diagnostics.class_shares import class_shares
from msda_jax.diagnostics.criteria import TRUSTED, source_agreement
from msda_jax.diagnostics.position import lies_beyond
from msda_jax.engine.phases import Workspace
from msda_jax.methods.auto.discriminant import fit_discriminant
from msda_jax.methods.auto.trial import Candidate, Fitted, Trial
from msda_jax.methods.protocol import Method, Outcome
from msda_jax.model.member import rescaled

_SOURCE_TEMPERATURE = 0.25


def _start(trial: Trial) -> Outcome:
    """Any method that starts from the sources' networks has them, with their trust."""
    return trial.outcomes.get("source-only") or trial.outcomes["smuda"]


def _trust(trial: Trial) -> np.ndarray:
    return np.array([facts.get("trust", 1.0) for facts in _start(trial).sources.values()])


def _reweighted(trial: Trial, model: Any) -> Fitted:
    """Weights each source by its confidence, its trust and its own neighbour consistency."""
    names, trust, votes = list(_start(trial).weights), _trust(trial), trial.graph.votes(model)
    if not model.classes:
        return Fitted(model, dict(zip(names, model.weights, strict=True)))
    fit = np.array([trial.graph.consistency(own) for own in votes])
    weights = trust * (model.weights + 1e-6) * softmax(fit / _SOURCE_TEMPERATURE)
    model, sound = dataclasses.replace(model, weights=weights / weights.sum()), trust >= TRUSTED
    agreement = source_agreement(votes[sound], model.known[sound])
    return Fitted(model, dict(zip(names, model.weights, strict=True)), agreement)


def unadapted(trial: Trial) -> Fitted:
    return _reweighted(trial, _start(trial).unadapted)


def renormalised(trial: Trial) -> Fitted | None:
    """The same networks with the target's scaling and batch statistics."""
    start: Any = _start(trial).unadapted
    target = trial.problem.target
    members = tuple(rescaled(m, target).calibrated_to(target) for m in start.members)
    return (
        _reweighted(trial, dataclasses.replace(start, members=members)) if start.classes else None
    )


def aligned_agreement(trial: Trial) -> float | None:
    """Label shift harms a lone model as it does aligned sources, whose agreement stands in."""
    aligned = trial.fitted.get("smuda") or trial.fitted.get("normalised")
    return aligned.agreement if aligned else None


def of_method(name: str, trial: Trial) -> Fitted | None:
    if (outcome := trial.outcomes.get(name)) is None:
        return None
    if name == "smuda":
        return _reweighted(trial, outcome.model)
    return Fitted(outcome.model, outcome.weights, aligned_agreement(trial))


def discriminant(trial: Trial) -> Fitted | None:
    problem, sample = trial.problem, trial.graph.sample
    raw, classes = problem.raw_sources, problem.classes
    pooling = len(raw) == len(problem.sources) and problem.config.auto.pooling
    complete = [s for s in raw if len(s.classes) == len(classes)]
    if not (classes and complete and pooling and "smuda" in trial.outcomes) or sample.views:
        return None
    start: Any = _start(trial).unadapted
    start = dataclasses.replace(start, weights=start.weights * _trust(trial))
    weights = start.weights[positions([s.name for s in complete], list(_start(trial).weights))]
    weights = weights / start.weights.sum() + 1e-6
    weights /= weights.sum()
    rescaled_start = lies_beyond(sample, start) and renormalised(trial)
    shares = class_shares((rescaled_start.model if rescaled_start else start)(sample), "estimated")
    member = fit_discriminant(complete, weights, classes, shares, trial.graph)
    named = {s.name: weight for s, weight in zip(complete, weights, strict=True)}
    return Fitted(member, named, aligned_agreement(trial))


def run_methods(wanted: Sequence[tuple[Trial, Candidate]], workspace: Workspace) -> None:
    """Runs each method once, with all its trials as lanes. Sources are trained once for all."""
    for method in {c.method.name: c.method for _, c in wanted if c.method}.values():
        trials = dict.fromkeys(t for t, c in wanted if c.method and c.method.name == method.name)
        problems = {t: p for t in trials if (p := _problem_for(method, t))}
        outcomes = method(list(problems.values()), workspace)
        for trial, outcome in zip(problems, outcomes, strict=True):
            trial.outcomes[method.name] = outcome


def _problem_for(method: Method, trial: Trial) -> Problem | None:
    problem = dataclasses.replace(trial.problem, validation=None)
    settings = problem.config.auto
    if method.refusal(problem) or len(problem.classes) == 1:
        return None
    if not method.needs_rows:
        return problem
    if len(problem.target.x) > settings.transport_rows or not settings.pooling:
        return None
    if start := trial.outcomes.get("source-only"):
        sound = [s for s in problem.sources if start.sources[s.name].get("trust", 1) >= TRUSTED]
        narrowed = dataclasses.replace(problem, sources=tuple(sound))
        return narrowed if set(narrowed.classes) == set(problem.classes) else problem
    return problem
