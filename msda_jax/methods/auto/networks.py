"""Candidates that start from each source's own network."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from msda_jax.core.problem import Problem
from msda_jax.engine.phases import Workspace
from msda_jax.evaluate.criteria import TRUSTED, source_agreement
from msda_jax.evaluate.outcome import Outcome
from msda_jax.evaluate.refinements import clustered
from msda_jax.methods.auto.trial import Candidate, Fitted, Trial
from msda_jax.methods.protocol import Method
from msda_jax.model.member import rescaled
from msda_jax.model.parts import followed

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


def of_stage(stage: str, trial: Trial) -> Fitted | None:
    outcome = trial.outcomes.get("network")
    return Fitted(outcome.alternatives[stage], outcome.weights) if outcome else None


def smuda_clusters(trial: Trial) -> Fitted | None:
    if not trial.classes or "smuda" not in trial.fitted:
        return None
    start = trial.fitted["smuda"]
    p = trial.spread(start.model)
    refinement = clustered(trial.graph, p, p.mean(axis=0, dtype=float))
    return start._replace(model=followed(start.model, refinement))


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
