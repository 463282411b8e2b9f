"""Source weights, from the unadapted models and the unlabelled target."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from msda_jax.core.arrays import regrouped
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import SAMPLE_ROWS, Problem
from msda_jax.core.voting import confident_rows, source_merit
from msda_jax.engine.inference import outputs_of
from msda_jax.engine.phases import Layout
from msda_jax.evaluate.criteria import pair_agreement
from msda_jax.evaluate.outcome import Outcome
from msda_jax.evaluate.screening import TRUSTED, none_agree, trust_of
from msda_jax.model.ensemble import Ensemble
from msda_jax.ops.probabilities import shares
from msda_jax.sites.distances import distances_to_gmms, measured_rows
from msda_jax.sites.guards import small_classes
from msda_jax.sites.site import Site


class OnTarget(NamedTuple):
    """A network's outputs `p` for the target's sample, and that sample's `distance` to its GMM."""

    p: np.ndarray
    distance: float


def on_targets(
    problems: Sequence[Problem], sites: Sequence[Sequence[Site]], layout: Layout
) -> list[list[OnTarget]]:
    """Runs the networks of all the problems' sites together."""
    lanes = [
        (site.member, problem.target.sample(SAMPLE_ROWS).view(site.name))
        for problem, own_sites in zip(problems, sites, strict=True)
        for site in own_sites
    ]
    outputs = [(measured_rows(z), p) for z, p in outputs_of(lanes, layout)]
    gmms = [site.gmm for site in itertools.chain(*sites)]
    distances = distances_to_gmms(zip((z for z, _ in outputs), gmms, strict=True), layout)
    return regrouped(map(OnTarget, (p for _, p in outputs), distances), sites)


def unadapted_outcomes(
    problems: Sequence[Problem], sites: Sequence[Sequence[Site]], layout: Layout
) -> list[Outcome]:
    """Weights the sites' models as they are."""
    return list(map(_outcome, problems, sites, on_targets(problems, sites, layout)))


def _outcome(problem: Problem, sites: Sequence[Site], on_target: Sequence[OnTarget]) -> Outcome:
    members = tuple(site.member for site in sites)
    even = Ensemble(problem.classes, members, np.full(len(sites), 1 / len(sites)))
    distance = np.array([one.distance for one in on_target])
    rule = problem.config.ensemble.weighting
    facts: dict[str, dict[str, Any]] = {s.name: {"rows": int(s.counts.sum())} for s in sites}
    warnings: list[Notice | str] = [
        Cause.UNLEARNABLE(source=site.name) for site in sites if site.unlearnable
    ]
    if problem.classes:
        votes = even.stacked([one.p for one in on_target])
        confident = _confident_rows(even, problem, votes)
        pairs = pair_agreement(votes, even.known)
        trust = trust_of(pairs, np.array([not site.unlearnable for site in sites]))
        merit = source_merit(rule, confident, trust, distance)
        warnings += [Cause.NO_CONFIDENCE()] * (not merit.any())
        warnings += [Cause.NO_AGREEMENT()] * none_agree(pairs)
        warnings += _source_warnings(problem, sites, trust)
        for site, count, trusted in zip(sites, confident, trust, strict=True):
            facts[site.name] |= {"confident_rows": int(count), "trust": float(trusted)}
        weights = shares(merit)
    elif rule == "uniform":
        weights = even.weights
    else:  # A regressor has no confidence, so its nearness to the target takes that place.
        weights = shares(source_merit("swd", None, distance=distance))
    for site, gap in zip(sites, distance.tolist(), strict=True):
        facts[site.name] |= {
            "source_error": site.error,
            "source_to_gmm": site.gmm_distance,
            "target_to_gmm_before": gap,
        }
    model = dataclasses.replace(even, weights=weights)
    by_name = dict(zip(facts, weights.tolist(), strict=True))
    curves = {f"{site.name}: source training": site.curves for site in sites}
    return Outcome(model, model, by_name, facts, warnings=warnings, curves=curves)


def _confident_rows(even: Ensemble, problem: Problem, sample_votes: np.ndarray) -> np.ndarray:
    """Counts on the whole target, of which the sample may be all."""
    whole = len(problem.target.x) <= SAMPLE_ROWS
    threshold = problem.config.ensemble.threshold
    counts = [
        confident_rows(even.combine(votes), votes, even.known, threshold)
        for votes in ([sample_votes] if whole else even.votes(problem.target))
    ]
    return np.sum(counts, axis=0, dtype=float)


def _source_warnings(problem: Problem, sites: Sequence[Site], trust: np.ndarray) -> list[Notice]:
    warnings = []
    for source, site in zip(problem.sources, sites, strict=True):
        if lacking := [name for name in source.classes if name not in site.classes]:
            warnings.append(Cause.SMALL_AT_SOURCE(source=site.name, classes=lacking))
    for site, trusted in zip(sites, trust, strict=True):
        if trusted < TRUSTED and not site.unlearnable:
            warnings.append(Cause.DISAGREES(source=site.name))
        tiny = small_classes(site.classes, site.counts, problem.config.gmm.min_rows)
        if tiny and site in problem.sources:  # Its site chose to keep them.
            warnings.append(Cause.TINY_CLASS(source=site.name, classes=tiny))
    return warnings
