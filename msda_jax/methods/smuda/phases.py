"""SMUDA as lanes with checkpoints: each site's model is adapted on its own."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from msda_jax.core.arrays import regrouped, shuffled
from msda_jax.core.errors import InputError
from msda_jax.core.fingerprints import fingerprint, key_for
from msda_jax.core.notices import Cause
from msda_jax.core.problem import (
    REGRESSION,
    SAMPLE_ROWS,
    Discrepancy,
    Problem,
    Source,
    Summarised,
    Target,
)
from msda_jax.core.rows import Deferred
from msda_jax.engine.inference import outputs_of
from msda_jax.engine.loop import Job, train_phase
from msda_jax.engine.phases import Layout, Slot, Workspace
from msda_jax.engine.tasks import Trained
from msda_jax.evaluate.outcome import Outcome
from msda_jax.methods.smuda.discrepancies import Sinkhorn, Sliced, UsersOwn, chosen_discrepancy
from msda_jax.methods.smuda.stages import align_task
from msda_jax.methods.weighting import OnTarget, on_targets, unadapted_outcomes
from msda_jax.model.ensemble import Ensemble
from msda_jax.model.member import Member, rescaled
from msda_jax.ops.class_shares import class_shares
from msda_jax.sites.site import Site
from msda_jax.sites.training import sites_of


@dataclasses.dataclass(frozen=True)
class AdaptRequest:
    """`source` is set only for the non-private variants."""

    site: Site
    target: Target
    config: ConfigDict
    seed: int
    source: Source | None = None
    own_loss: Discrepancy | None = None

    @functools.cached_property
    def discrepancy(self) -> Sliced | Sinkhorn | UsersOwn:
        width = self.site.member.architecture.embedding
        return chosen_discrepancy(self.config.adapt, self.own_loss, width)

    @functools.cached_property
    def slot(self) -> Slot:
        name = self.site.name
        config = self.config
        parts = [self.site.digest, self.target.digest(name), self.seed]
        parts += [config.adapt, config.compute.matmul]
        if isinstance(self.discrepancy, UsersOwn):
            parts.append(self.discrepancy.digest)
        encoder = self.site.member.architecture.encoder
        if encoder and encoder.ours and self.site.classes:
            parts.append(config.raw.consistency)
        return Slot(name, "adapt", fingerprint(*parts))

    @functools.cached_property
    def start(self) -> Member:
        member = self.site.member
        return rescaled(member, self.target) if self.config.adapt.rescale else member


def run(problems: Sequence[Problem], workspace: Workspace) -> list[Outcome]:
    sites = sites_of(problems, workspace)
    unadapted = unadapted_outcomes(problems, sites, workspace.layout)
    adapted = _adapted_sites(problems, sites, workspace)
    on_target = on_targets(problems, adapted, workspace.layout)
    return list(map(_outcome, unadapted, adapted, on_target))


def _adapted_sites(
    problems: Sequence[Problem], sites: Sequence[Sequence[Site]], workspace: Workspace
) -> list[list[Site]]:
    """Returns the sites with their adapted networks, and the curves of that adaptation."""
    requests = [
        request_for(problem, site, source)
        for problem, own_sites in zip(problems, sites, strict=True)
        for site, source in zip(own_sites, problem.sources, strict=True)
    ]

    def result(request: AdaptRequest, trained: Trained) -> dict[str, Any]:
        member = request.start.with_params(trained.params).calibrated_to(request.target)
        return {"member": member, "curves": trained.curves}

    def adapted(request: AdaptRequest, stored: dict[str, Any]) -> Site:
        member = stored["member"].shaped_as(request.site.member.architecture)
        return dataclasses.replace(request.site, member=member, curves=stored["curves"])

    slots = [request.slot for request in requests]
    jobs = functools.partial(adapt_jobs, layout=workspace.layout)
    results = train_phase(requests, slots, workspace, "Adapting", jobs, result)
    return regrouped(map(adapted, requests, results), sites)


def _outcome(unadapted: Outcome, sites: Sequence[Site], on_target: Sequence[OnTarget]) -> Outcome:
    """Puts the adapted models in the place of the unadapted ones, with the same weights."""
    facts = {}
    curves = dict(unadapted.curves)
    warnings = list(unadapted.warnings)
    for site, after in zip(sites, on_target, strict=True):
        facts[site.name] = unadapted.sources[site.name] | {"target_to_gmm_after": after.distance}
        curves[f"{site.name}: adaptation"] = site.curves
        if share := np.mean(site.curves.get("unconverged", 0)):
            warnings.append(Cause.UNCONVERGED_SINKHORN(source=site.name, share=float(share)))
    weights = np.array(list(unadapted.weights.values()), np.float32)
    model = Ensemble(unadapted.model.classes, tuple(site.member for site in sites), weights)
    return dataclasses.replace(
        unadapted, model=model, sources=facts, curves=curves, warnings=warnings
    )


def request_for(problem: Problem, site: Site, source: Source | Summarised) -> AdaptRequest:
    shared = _rows_if_shared(source, problem)
    config = problem.config
    seed = problem.seed
    return AdaptRequest(site, problem.target, config, seed, shared, problem.discrepancy)


def _rows_if_shared(source: Source | Summarised, problem: Problem) -> Source | None:
    if problem.config.adapt.source_use == "none":
        return None
    if problem.task == REGRESSION:
        raise InputError("adapt.source_use is for classification.")
    if not isinstance(source, Source):
        raise InputError(f"{source.name}: adapt.source_use needs source rows; a bundle has none.")
    return source


def adapt_jobs(requests: Sequence[AdaptRequest], layout: Layout) -> Iterator[Job]:
    starts = [request.start.calibrated_to(request.target) for request in requests]
    samples = [r.target.sample(SAMPLE_ROWS).view(r.site.name) for r in requests]
    outputs = outputs_of(list(zip(starts, samples, strict=True)), layout)
    return map(_job, requests, starts, (p for _, p in outputs))


def _job(request: AdaptRequest, start: Member, p: np.ndarray) -> Job:
    """`start` is the site's network with the target's statistics, and `p` its outputs."""
    site = request.site
    source = request.source
    config = request.config
    x = request.target.view(site.name)
    key = key_for(request.seed, site.trained_as, "adapt")
    sample_key = key_for(request.seed, site.trained_as, "samples")
    order = shuffled(key, len(x))
    rows: dict[str, Any] = {"x": start.scaler.deferred(x, order)}
    if start.label:
        centre, spread = start.label
        rows["anchor"] = Deferred(
            (len(x), 1), lambda: (start.outputs(x).p[order] - centre) / spread
        )
    if source is not None:
        source_order = shuffled(key, len(source.x))
        rows["source_x"] = site.member.scaler.deferred(source.x, source_order)
        rows["source_y"] = source.y[source_order]
    prior = class_shares(p, config.adapt.class_shares) if site.classes else site.gmm.prior
    network = (site.member.architecture, site.member.variables)
    task = align_task(
        (key, sample_key), *network, site.gmm, prior, rows, request.discrepancy, config
    )
    return Job(task, site.name, "adapt", request.slot)
