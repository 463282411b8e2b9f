"""The table of all that `auto` weighs."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from msda_jax.core.problem import Problem
from msda_jax.core.settings import SETTINGS
from msda_jax.diagnostics.refinements import clustered, label_shifted
from msda_jax.methods.auto import networks
from msda_jax.methods.auto.normalisation import COMMON, LINEAR, NORMALISATIONS
from msda_jax.methods.auto.private import private_discriminant
from msda_jax.methods.auto.trial import Candidate, Fitted, Trial
from msda_jax.methods.registry import get_method
from msda_jax.model.ensemble import Ensemble
from msda_jax.model.parts import Pipeline, followed
from msda_jax.model.scaling import LabelScale

_LEARNERS = ("linear", "kernel", "trees")


def _learner(space: str, name: str, trial: Trial) -> Fitted | None:
    assert trial.pool
    if (learner := trial.pool.learner(space, name)) is None:
        return None
    label = trial.pool.portfolio.label
    narrowed = () if name == "linear" else trial.pool.portfolio.spaces[space].projection
    parts = (
        *trial.normalisation(space),
        *narrowed,
        learner,
        *([LabelScale(*label)] if label else []),
    )
    return Fitted(Pipeline(f"pooled/{space}", trial.classes, parts))


def _mean(space: str, trial: Trial) -> Fitted:
    members = [own.model for name in _LEARNERS if (own := trial.fitted.get(f"{space} {name}"))]
    return Fitted(Ensemble(trial.classes, tuple(members), np.ones(len(members))))


def _refined(space: str, how: str, trial: Trial) -> Fitted | None:
    assert trial.pool
    if not trial.classes:
        return None
    p, prior = trial.p[f"{space} mean"], trial.pool.prior
    if how == "label shift":
        refinement = label_shifted(p, prior)
    else:
        refinement = clustered(trial.graph, p, prior if how == "balanced clusters" else None)
    return Fitted(followed(trial.fitted[f"{space} mean"].model, refinement))


def _pooled(space: str) -> Iterator[Candidate]:
    def row(name: str, family: str, adapts: bool, fit: Any, *how: str) -> Candidate:
        fit = functools.partial(fit, space, *how)
        return Candidate(f"{space} {name}", family, adapts, "rows", fit, space)

    own = space not in COMMON
    for name in _LEARNERS[: 1 if space in LINEAR else None]:
        yield row(name, "learner", own, _learner, name)
    if space not in LINEAR:
        yield row("mean", "learner", own, _mean)
        for how in ("clusters", "balanced clusters"):
            yield row(how, "clusters", True, _refined, how)
    if space == "shared":
        yield row("label shift", "learner", True, _refined, "label shift")
        yield Candidate(
            "private discriminant", "method", False, "rows", private_discriminant, space
        )


POOLED = tuple(candidate for space in NORMALISATIONS for candidate in _pooled(space))


def asked_methods(problem: Problem) -> tuple[str, ...]:
    """Returns `auto.methods` if the user set it. The default ones must earn their time."""
    names = problem.config.auto.methods
    return () if names == SETTINGS["auto.methods"].default else names


def pools_network(problem: Problem) -> bool:
    """Whether the rows are pictures or signals for our own encoder, and may be pooled."""
    raw = len(problem.raw_sources) == len(problem.sources) and problem.config.auto.pooling
    return raw and getattr(problem.encoder, "ours", False)


def _network(stage: str, trial: Trial) -> Fitted | None:
    outcome = trial.outcomes.get("network")
    return Fitted(outcome.alternatives[stage], outcome.weights) if outcome else None


def network_candidates(problem: Problem, rehearses: bool) -> Iterator[Candidate]:
    """Yields those that need JAX. Without a rehearsal, the sources' networks stand in for rows."""
    start = get_method("source-only")
    if not rehearses:
        yield Candidate("unadapted", "method", False, "networks", networks.unadapted, method=start)
        yield Candidate(
            "normalised", "method", True, "networks", networks.renormalised, method=start
        )
    methods = problem.config.auto.methods
    if rehearses and pools_network(problem):
        from msda_jax.methods.auto.pooled_network import METHOD

        for stage in ("unadapted", "normalised", "adapted"):
            own = functools.partial(_network, stage)
            yield Candidate(
                f"network {stage}", "method", stage != "unadapted", "method", own, method=METHOD
            )
        # A network for each source would take far longer, and each would learn from less.
        methods = asked_methods(problem)
    for method in map(get_method, (*dict.fromkeys(methods), *problem.candidates)):
        fit = functools.partial(networks.of_method, method.name)
        yield Candidate(method.name, "method", True, "method", fit, method=method)
        if method.name == "smuda":
            yield Candidate(
                "discriminant", "method", True, "method", networks.discriminant, "", method
            )
