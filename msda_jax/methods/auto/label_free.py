"""`auto` without a rehearsal: blends the candidates that fit the target's own structure."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from msda_jax.core.arrays import positions
from msda_jax.core.problem import REGRESSION, Problem, Source, Target
from msda_jax.diagnostics import criteria
from msda_jax.diagnostics.class_shares import class_shares
from msda_jax.diagnostics.clustering import circular_accuracy, class_ami, k_means, nuclear_norm
from msda_jax.diagnostics.position import lies_beyond
from msda_jax.diagnostics.survey import Survey, survey_of
from msda_jax.diagnostics.verdict import compare, judge_values, paired
from msda_jax.engine.phases import Workspace
from msda_jax.methods.auto.case import Candidate
from msda_jax.methods.auto.discriminant import fit_discriminant
from msda_jax.methods.protocol import Outcome
from msda_jax.methods.registry import get_method
from msda_jax.methods.sites.site import Site
from msda_jax.methods.sites.training import sites_of
from msda_jax.methods.sites.weighting import TRUSTED
from msda_jax.nn.ensemble import Ensemble
from msda_jax.nn.member import rescaled
from msda_jax.nn.neighbourhood import fit_smoother

_SOURCE_TEMPERATURE = 0.25
_AGREEMENT_WORTH = 0.1
_NEGLIGIBLE_SHARE = 0.01


def run(problems: Sequence[Problem], workspace: Workspace) -> list[Outcome]:
    if problems and problems[0].task == REGRESSION:
        return list(map(_smuda_if_it_helped, problems, get_method("smuda")(problems, workspace)))
    sites = sites_of(problems, workspace)
    smuda = get_method("smuda")(problems, workspace)
    shared = {i: p for i, p in enumerate(map(_transportable, problems, smuda)) if p is not None}
    outcomes = get_method("cmda-ot")(list(shared.values()), workspace)
    cmda_ot = dict(zip(shared, outcomes, strict=True))
    return [_blend(problems[i], sites[i], own, cmda_ot.get(i)) for i, own in enumerate(smuda)]


def _smuda_if_it_helped(problem: Problem, smuda: Outcome) -> Outcome:
    verdict = judge_values(problem.target, smuda.unadapted, smuda.model)
    if verdict.outcome == "helped":
        return dataclasses.replace(smuda, verdict=verdict)
    kept = dataclasses.replace(verdict, reason=f"{verdict.reason} The unadapted model was kept.")
    return dataclasses.replace(smuda, model=smuda.unadapted, verdict=kept)


def _raw_sources(problem: Problem) -> list[Source]:
    """Returns the sources if all have rows in the target's feature space, and otherwise none."""
    raw = problem.raw_sources
    return (
        raw
        if len(raw) == len(problem.sources)
        and problem.config.auto.pooling
        and not problem.target.views
        else []
    )


def _transportable(problem: Problem, unadapted: Outcome) -> Problem | None:
    """Returns the problem for CMDA-OT, without the sources that disagree with the rest."""
    if not _raw_sources(problem) or len(problem.target.x) > problem.config.auto.transport_rows:
        return None
    trusted = tuple(s for s in problem.sources if unadapted.sources[s.name]["trust"] >= TRUSTED)
    narrowed = dataclasses.replace(problem, sources=trusted)
    return narrowed if set(narrowed.classes) == set(problem.classes) else problem


def site_candidates(
    problem: Problem, smuda: Outcome, cmda_ot: Outcome | None, survey: Survey, beyond: bool
) -> dict[str, Candidate]:
    names, start = list(smuda.weights), smuda.unadapted
    trust = np.array([smuda.sources[name]["trust"] for name in names])

    def reweighted(model: Ensemble) -> Candidate:
        votes = survey.votes(model)
        fit = np.array([survey.consistency(own) for own in votes])
        weights = trust * (model.weights + 1e-6) * softmax(fit / _SOURCE_TEMPERATURE)
        model = dataclasses.replace(model, weights=weights / weights.sum())
        sound = trust >= TRUSTED
        agreement = criteria.source_agreement(votes[sound], model.known[sound])
        return Candidate(
            model, dict(zip(names, model.weights, strict=True)), model.combine(votes), agreement
        )

    normalised = tuple(
        rescaled(member, problem.target).calibrated(problem.target.view(member.source))
        for member in start.members
    )
    found = {
        "unadapted": reweighted(start),
        "normalised": reweighted(dataclasses.replace(start, members=normalised)),
        "smuda": reweighted(smuda.model),
    }

    def single(model: Ensemble, weights: dict[str, float]) -> Candidate:
        # Label shift harms a lone model as it does SMUDA, whose sources' agreement stands in.
        model = dataclasses.replace(model, classes=start.classes)
        return Candidate(
            model, weights, model.probabilities(survey.sample), found["smuda"].agreement
        )

    if cmda_ot is not None:
        found["cmda-ot"] = single(cmda_ot.model, cmda_ot.weights)
    complete = [s for s in _raw_sources(problem) if len(s.classes) == len(problem.classes)]
    if complete:
        plain = _trusted(smuda)
        weights = np.array([plain.weights[names.index(s.name)] for s in complete]) + 1e-6
        weights /= weights.sum()
        guess = found["normalised"].p if beyond else plain.probabilities(survey.sample)
        expected = class_shares(guess, "estimated")
        member = fit_discriminant(complete, weights, start.classes, expected, survey)
        named = {s.name: weight for s, weight in zip(complete, weights, strict=True)}
        found["discriminant"] = single(Ensemble(start.classes, (member,), np.ones(1)), named)
    return found


def _trusted(smuda: Outcome) -> Ensemble:
    """Returns the unadapted model, with each source's weight scaled by its trust."""
    weights = smuda.unadapted.weights * [own["trust"] for own in smuda.sources.values()]
    return dataclasses.replace(smuda.unadapted, weights=weights / weights.sum())


def _mixture(candidates: Mapping[str, Candidate], shares: Mapping[str, float]) -> Candidate:
    parts = [(candidates[name], share) for name, share in shares.items() if share]
    first = next(iter(candidates.values()))
    model = Ensemble(
        first.model.classes,
        tuple(member for part, _ in parts for member in part.model.members),
        np.concatenate([share * part.model.weights for part, share in parts]),
    )
    weights = {
        n: float(sum(s * part.weights.get(n, 0) for part, s in parts)) for n in first.weights
    }
    return Candidate(
        model, weights, np.sum([share * part.p for part, share in parts], axis=0), None
    )


def _shares(scores: Mapping[str, float], temperature: float) -> dict[str, float]:
    shares = softmax(np.array(list(scores.values())) / temperature)
    shares[shares < _NEGLIGIBLE_SHARE] = 0
    return dict(zip(scores, (shares / shares.sum()).tolist(), strict=True))


def _blend(
    problem: Problem, sites: Sequence[Site], smuda: Outcome, cmda_ot: Outcome | None
) -> Outcome:
    survey, settings = survey_of(problem.target), problem.config.auto
    beyond = lies_beyond(survey.sample, smuda.unadapted)
    candidates = site_candidates(problem, smuda, cmda_ot, survey, beyond)
    facts = _criteria(candidates, sites, survey)
    agreement = paired(candidates["unadapted"].agreement, candidates["smuda"].agreement)
    start = candidates["unadapted"].p
    scores = {
        name: own["consistency"]
        + _AGREEMENT_WORTH * (own["agreement"] or 0)
        - (0 if beyond else criteria.label_shift_penalty(start, candidates[name].p, agreement))
        for name, own in facts.items()
    }
    if problem.validation is not None and not problem.target.views:
        scores = {
            name: _validated(own.model, problem.validation) for name, own in candidates.items()
        }
    rivals = {name: score for name, score in scores.items() if name != "unadapted"}
    adapted = _mixture(candidates, _shares(rivals, settings.temperature))
    plain = _trusted(smuda)
    before = plain.probabilities(survey.sample)
    evidence = compare(survey, plain, before, adapted.p, agreement)

    labels_object = problem.validation is not None and max(rivals.values()) > scores["unadapted"]
    if kept := evidence.shows_harm and not labels_object:
        shares = {name: float(name == "unadapted") for name in scores}
        model, weights = plain, dict(zip(smuda.weights, plain.weights, strict=True))
    else:
        shares = _shares(scores, settings.temperature)
        model, weights, p, _ = _mixture(candidates, shares)
        # Neighbours count for as much as they tend to share a class.
        unsmoothed = survey.consistency(p)
        if (strength := settings.smoothing * unsmoothed) > 0:
            smoother = fit_smoother(survey.neighbourhood, survey.links, p, strength)
            model, p = dataclasses.replace(model, smoother=smoother), smoother.probabilities
        evidence = dataclasses.replace(
            compare(survey, plain, before, p, agreement),
            smoothing_gain=survey.consistency(p) - unsmoothed,
        )

    details = {
        "candidates": {n: {"score": scores[n], "share": shares[n], **facts[n]} for n in scores},
    }
    outcome = dataclasses.replace(
        smuda,
        model=model,
        weights={name: float(weight) for name, weight in weights.items()},
        details=details,
        verdict=evidence.verdict("The unadapted model was kept." if kept else None),
        alternatives={n: own.model for n, own in (candidates | {"adapted blend": adapted}).items()},
    )
    return _with_account_of(cmda_ot, outcome) if cmda_ot and shares["cmda-ot"] else outcome


def _validated(model: Ensemble, validation: Source) -> float:
    p = model.probabilities(Target(validation.name, validation.x))
    return float(
        np.mean(p.argmax(axis=1) == positions(validation.classes, model.classes)[validation.y])
    )


def _criteria(
    candidates: Mapping[str, Candidate], sites: Sequence[Site], survey: Survey
) -> dict[str, dict[str, Any]]:
    """Scores each candidate in every way. The last three are recorded, and decide nothing."""
    normalised, points = candidates["normalised"].model, survey.neighbourhood.anchors
    clusters = k_means(points, min(len(normalised.classes), len(points)), tries=1, seed=0)
    views = [
        (
            positions(site.classes, normalised.classes),
            m.outputs(survey.sample.view(m.source))[0],
            site.gmm,
        )
        for site, m in zip(sites, normalised.members, strict=True)
    ]
    return {
        name: {
            "consistency": survey.consistency(p),
            "agreement": agreement,
            "moved": criteria.moved_share(candidates["unadapted"].p, p),
            "circular": float(np.mean([circular_accuracy(p[:, c], z, g) for c, z, g in views])),
            "class_ami": class_ami(p, clusters),
            "nuclear_norm": nuclear_norm(p),
        }
        for name, (_, _, p, agreement) in candidates.items()
    }


def _with_account_of(cmda_ot: Outcome, outcome: Outcome) -> Outcome:
    return dataclasses.replace(
        outcome,
        sources={n: facts | cmda_ot.sources.get(n, {}) for n, facts in outcome.sources.items()},
        details=cmda_ot.details | outcome.details,
        warnings=outcome.warnings + [f"cmda-ot: {warning}" for warning in cmda_ot.warnings],
        curves=outcome.curves | cmda_ot.curves,
    )
