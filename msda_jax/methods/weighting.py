"""Source weights, from the unadapted models and the unlabelled target."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import REGRESSION, SAMPLE_ROWS, Problem, Target
from msda_jax.core.voting import are_confident
from msda_jax.evaluate.criteria import TRUSTED, pair_agreement
from msda_jax.evaluate.outcome import Outcome
from msda_jax.model.ensemble import Ensemble
from msda_jax.model.member import Member
from msda_jax.sites.guards import small_classes
from msda_jax.sites.site import Site
from msda_jax.sites.training import distance_to_gmm

_LEAST_AGREEMENT = 0.15


def unadapted_outcome(problem: Problem, sites: Sequence[Site]) -> Outcome:
    """Weights the sites' models as they are."""
    settings, sample = problem.config.ensemble, problem.target.sample(SAMPLE_ROWS)
    members = tuple(site.member for site in sites)
    even = Ensemble(problem.classes, members, np.full(len(sites), 1 / len(sites)))
    if problem.task == REGRESSION:
        return _weighted_regressors(problem, sites, even)
    confident = _confident_rows(even, problem.target, settings.threshold)
    distance = np.array([target_distance(site, site.member, sample) for site in sites])
    pairs = pair_agreement(np.concatenate(list(even.votes(sample)), axis=1), even.known)
    learnable = np.array([not site.unlearnable for site in sites])
    trust = _trust(pairs) * (learnable if learnable.any() else 1)
    trust = trust if trust.max() >= TRUSTED else learnable * 1.0
    scores = {
        "confidence": confident,
        "agreement": confident * trust,
        "swd": 1 / (distance + 1e-12),
        "uniform": even.weights,
    }[settings.weighting]

    warnings = _unlearnable(sites)
    if not scores.any():
        warnings.append(Cause.NO_CONFIDENCE())
    if pairs.count() and pairs.max() < _LEAST_AGREEMENT:
        warnings.append(Cause.NO_AGREEMENT())
    facts: dict[str, dict[str, Any]] = {}
    for source, site in zip(problem.sources, sites, strict=True):
        if lacking := [name for name in source.classes if name not in site.classes]:
            warnings.append(Cause.SMALL_AT_SOURCE(source=site.name, classes=lacking))
    for site, count, gap, trusted in zip(sites, confident, distance, trust, strict=True):
        if trusted < TRUSTED and not site.unlearnable:
            warnings.append(Cause.DISAGREES(source=site.name))
        facts[site.name] = {
            "rows": int(site.counts.sum()),
            "confident_rows": int(count),
            "trust": float(trusted),
            "source_error": site.error,
            "source_to_gmm": site.gmm_distance,
            "target_to_gmm_before": float(gap),
        }
        tiny = small_classes(site.classes, site.counts, problem.config.gmm.min_rows)
        if tiny and site in problem.sources:  # Its site chose to keep them.
            warnings.append(Cause.TINY_CLASS(source=site.name, classes=tiny))
    model = dataclasses.replace(even, weights=_shares(scores))
    weights = {site.name: float(w) for site, w in zip(sites, model.weights, strict=True)}
    curves = {f"{site.name}: source training": site.curves for site in sites}
    return Outcome(model, model, weights, facts, warnings=warnings, curves=curves)


def _shares(scores: np.ndarray) -> np.ndarray:
    scores = np.where(scores.any(), scores, 1).astype(np.float32)
    return scores / scores.sum()


def _weighted_regressors(problem: Problem, sites: Sequence[Site], even: Ensemble) -> Outcome:
    """A regressor has no confidence, so its nearness to the target takes that place."""
    sample = problem.target.sample(SAMPLE_ROWS)
    distance = np.array([target_distance(site, site.member, sample) for site in sites])
    if problem.config.ensemble.weighting != "uniform":
        even = dataclasses.replace(even, weights=_shares(1 / (distance + 1e-12)))
    facts = {
        site.name: {
            "rows": int(site.counts.sum()),
            "source_error": site.error,
            "source_to_gmm": site.gmm_distance,
            "target_to_gmm_before": float(gap),
        }
        for site, gap in zip(sites, distance, strict=True)
    }
    curves = {f"{site.name}: source training": site.curves for site in sites}
    return Outcome(
        even,
        even,
        dict(zip(facts, even.weights.tolist(), strict=True)),
        facts,
        warnings=_unlearnable(sites),
        curves=curves,
    )


def _unlearnable(sites: Sequence[Site]) -> list[Notice | str]:
    return [Cause.UNLEARNABLE(source=site.name) for site in sites if site.unlearnable]


def _trust(pairs: np.ma.MaskedArray) -> np.ndarray:
    """Is 1 for a source that agrees with the others half as well as the best does, or better."""
    if not pairs.count() or pairs.max() < _LEAST_AGREEMENT:
        return np.ones(len(pairs))
    support = np.ma.maximum(pairs, 0).mean(axis=1)
    return np.ma.filled(2 * support / support.max(), 1.0).clip(0.01, 1) ** 2


def target_distance(site: Site, member: Member, sample: Target) -> float:
    return distance_to_gmm(member.outputs(sample.view(site.name))[0], site.gmm)


def _confident_rows(even: Ensemble, target: Target, threshold: float) -> np.ndarray:
    """Counts each member's confident predictions (SMUDA Eq. 5)."""
    counts, known = np.zeros(len(even.members)), even.known
    for votes in even.votes(target):
        counts += are_confident(even.combine(votes), votes, known, threshold).sum(axis=1)
    return counts
