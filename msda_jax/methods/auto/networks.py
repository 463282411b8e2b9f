"""Candidates that start from each source's own network."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from msda_jax.core.problem import Problem
from msda_jax.engine.phases import Workspace
from msda_jax.evaluate.criteria import source_agreement
from msda_jax.evaluate.outcome import Outcome
from msda_jax.evaluate.refinements import clustered
from msda_jax.evaluate.screening import TRUSTED
from msda_jax.methods.auto.fold import NORMALISED, SMUDA, Candidate, Fitted, Fold
from msda_jax.methods.protocol import Method
from msda_jax.model.member import rescaled
from msda_jax.model.parts import followed

_SOURCE_TEMPERATURE = 0.25


def _start(fold: Fold) -> Outcome:
    """Any method that starts from the sources' networks has them, with their trust."""
    return fold.outcomes.get("source-only") or fold.outcomes["smuda"]


def _trust(fold: Fold) -> np.ndarray:
    return np.array([facts.get("trust", 1.0) for facts in _start(fold).sources.values()])


def _reweighted(fold: Fold, model: Any) -> Fitted:
    """Weights each source by its confidence, its trust and its own neighbour consistency."""
    names = list(_start(fold).weights)
    trust = _trust(fold)
    votes = fold.graph.votes(model)
    if not model.classes:
        return Fitted(model, dict(zip(names, model.weights, strict=True)))
    fit = np.array([fold.graph.consistency(vote) for vote in votes])
    weights = trust * (model.weights + 1e-6) * softmax(fit / _SOURCE_TEMPERATURE)
    model = dataclasses.replace(model, weights=weights / weights.sum())
    sound = trust >= TRUSTED
    agreement = source_agreement(votes[sound], model.known[sound])
    return Fitted(model, dict(zip(names, model.weights, strict=True)), agreement)


def unadapted(fold: Fold) -> Fitted:
    return _reweighted(fold, _start(fold).unadapted)


def renormalised(fold: Fold) -> Fitted | None:
    """The same networks with the target's scaling and batch statistics."""
    start: Any = _start(fold).unadapted
    target = fold.problem.target
    members = tuple(rescaled(m, target).calibrated_to(target) for m in start.members)
    return _reweighted(fold, dataclasses.replace(start, members=members)) if start.classes else None


def aligned_agreement(fold: Fold) -> float | None:
    """Label shift harms a lone model as it does aligned sources, whose agreement stands in."""
    aligned = fold.fitted.get(SMUDA) or fold.fitted.get(NORMALISED)
    return aligned.agreement if aligned else None


def of_method(name: str, fold: Fold) -> Fitted | None:
    if (outcome := fold.outcomes.get(name)) is None:
        return None
    if name == SMUDA:
        return _reweighted(fold, outcome.model)
    return Fitted(outcome.model, outcome.weights, aligned_agreement(fold))


def of_stage(stage: str, fold: Fold) -> Fitted | None:
    outcome = fold.outcomes.get("network")
    return Fitted(outcome.alternatives[stage], outcome.weights) if outcome else None


def smuda_clusters(fold: Fold) -> Fitted | None:
    if not fold.classes or "smuda" not in fold.fitted:
        return None
    start = fold.fitted[SMUDA]
    p = fold.spread(start.model)
    refinement = clustered(fold.graph, p, p.mean(axis=0, dtype=float))
    return start._replace(model=followed(start.model, refinement))


def run_methods(wanted: Sequence[tuple[Fold, Candidate]], workspace: Workspace) -> None:
    """Runs each method once, with all its folds as lanes. Sources are trained once for all."""
    for method in {c.method.name: c.method for _, c in wanted if c.method}.values():
        every_fold = dict.fromkeys(
            t for t, c in wanted if c.method and c.method.name == method.name
        )
        problems = {t: p for t in every_fold if (p := _problem_for(method, t))}
        outcomes = method(list(problems.values()), workspace)
        for fold, outcome in zip(problems, outcomes, strict=True):
            fold.outcomes[method.name] = outcome


def _problem_for(method: Method, fold: Fold) -> Problem | None:
    problem = dataclasses.replace(fold.problem, validation=None)
    settings = problem.config.auto
    if method.refusal(problem) or len(problem.classes) == 1:
        return None
    if not method.needs_rows:
        return problem
    if len(problem.target.x) > settings.transport_rows or not settings.pooling:
        return None
    if start := fold.outcomes.get("source-only"):
        sound = [s for s in problem.sources if start.sources[s.name].get("trust", 1) >= TRUSTED]
        narrowed = dataclasses.replace(problem, sources=tuple(sound))
        return narrowed if set(narrowed.classes) == set(problem.classes) else problem
    return problem
