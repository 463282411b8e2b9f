"""The table of all that `auto` weighs."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from msda_jax.core.problem import Problem
from msda_jax.evaluate.class_mix import label_shifted
from msda_jax.evaluate.refinements import clustered
from msda_jax.methods.auto import networks
from msda_jax.methods.auto.fold import (
    NORMALISED,
    SHARED_MEAN,
    SMUDA,
    UNADAPTED,
    Candidate,
    Fitted,
    Fold,
)
from msda_jax.methods.auto.private import private_discriminant
from msda_jax.methods.registry import get_method
from msda_jax.model.ensemble import Ensemble
from msda_jax.model.parts import Predictor, followed

_LEARNERS = ("linear", "kernel", "trees")
_SPACES = {"plain": "same", "shared": "same", "centred": "offset", "own": "offset"}
LEARNERS = [
    (space, name)
    for space in _SPACES
    for name in _LEARNERS
    if name == "linear" or space in ("shared", "own")
]
_METHOD_SECONDS = 30  # Mostly for compiling. A network for raw inputs takes twice that.


def _learner(space: str, name: str, fold: Fold) -> Fitted | None:
    model = fold.training.predictor(space, name, fold.normalisation(space))
    return Fitted(model) if model else None


def _even(fold: Fold, members: Sequence[Predictor]) -> Ensemble:
    return Ensemble(fold.classes, tuple(members), np.ones(len(members)))


def _mean(space: str, fold: Fold, learners: Sequence[str] = _LEARNERS) -> Fitted:
    fitted = [fold.fitted.get(f"{space} {name}") for name in learners]
    return Fitted(_even(fold, [learner.model for learner in fitted if learner]))


def _clusters(spaces: Sequence[str], balanced: bool, fold: Fold) -> Fitted | None:
    """Starts without the linear learner, which is sure of itself where a shift has misled it."""
    members = []
    for space in spaces if fold.classes else ():
        start = _mean(space, fold, _LEARNERS[1:]).model
        shares = fold.training.prior if balanced else None
        members.append(followed(start, clustered(fold.graph, fold.spread(start), shares)))
    return Fitted(_even(fold, members)) if members else None


def _label_shift(fold: Fold) -> Fitted | None:
    if not fold.classes:
        return None
    refinement = label_shifted(fold.p[SHARED_MEAN], fold.training.prior)
    return Fitted(followed(fold.fitted[SHARED_MEAN].model, refinement))


def _pooled() -> Iterator[Candidate]:
    for space, assumes in _SPACES.items():
        names = [name for its_space, name in LEARNERS if its_space == space]
        fits: dict[str, Any] = {name: functools.partial(_learner, space, name) for name in names}
        fits |= {"mean": functools.partial(_mean, space)} if names[1:] else {}
        for name, fit in fits.items():
            yield Candidate(f"{space} {name}", assumes, assumes == "offset", fit)
    yield Candidate("clusters", "same", True, functools.partial(_clusters, ["shared"], False))
    balanced = functools.partial(_clusters, ["shared", "own"], True)
    yield Candidate("balanced clusters", "offset", True, balanced)
    yield Candidate("label shift", "mix", True, _label_shift)
    yield Candidate("private discriminant", "same", False, private_discriminant)


POOLED = tuple(_pooled())


def affords(problem: Problem, spent: float, cost: float) -> bool:
    """The one rule for the budget: work is begun only if it should end in time."""
    return not 0 < problem.config.auto.budget < spent + cost


def asked_methods(problem: Problem) -> tuple[str, ...]:
    """Returns `auto.methods` if the user set it. The default must earn its time."""
    return tuple(name for name in problem.config.auto.methods if name != "default")


def network_candidates(problem: Problem, rehearses: bool) -> Iterator[Candidate]:
    """Yields those that need JAX. Without a rehearsal, the sources' networks stand in for rows."""
    names = ["smuda" if name == "default" else name for name in problem.config.auto.methods]
    raw = len(problem.raw_sources) == len(problem.sources) and problem.config.auto.pooling
    if not rehearses:
        start = get_method("source-only")
        yield Candidate(UNADAPTED, "same", False, networks.unadapted, start)
        yield Candidate(NORMALISED, "offset", True, networks.renormalised, start)
    elif raw and getattr(problem.encoder, "ours", False):
        from msda_jax.methods.pooled_network import METHOD

        for stage, assumes in (
            ("unadapted", "same"),
            ("normalised", "offset"),
            ("adapted", "offset"),
        ):
            fit = functools.partial(networks.of_stage, stage)
            cost = 2 * _METHOD_SECONDS
            yield Candidate(f"network {stage}", assumes, assumes == "offset", fit, METHOD, cost)
        # A network for each source would take far longer, and each would learn from less.
        names = list(asked_methods(problem))
    for method in map(get_method, (*dict.fromkeys(names), *problem.candidates)):
        fits = {method.name: functools.partial(networks.of_method, method.name)}
        if method.name == SMUDA and rehearses:
            fits["smuda clusters"] = functools.partial(networks.smuda_clusters)
        for name, fit in fits.items():
            yield Candidate(name, "offset", True, fit, method, _METHOD_SECONDS)
