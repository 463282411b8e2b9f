"""The target's side of the source-free methods: adapt each site's model on its own."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from msda_jax.core.arrays import shuffled
from msda_jax.core.errors import InputError
from msda_jax.core.events import Curves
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
from msda_jax.engine.cpu.compiling import fast_jit
from msda_jax.engine.loop import Job, train
from msda_jax.engine.phases import Slot, Workspace
from msda_jax.evaluate.outcome import Outcome
from msda_jax.methods.smuda.discrepancies import Sinkhorn, Sliced, UsersOwn, chosen_discrepancy
from msda_jax.methods.smuda.recipe import EXTRA_TERMS, SourceFree
from msda_jax.methods.weighting import target_distance
from msda_jax.model.ensemble import Ensemble
from msda_jax.model.member import Member, rescaled
from msda_jax.nn.network import Network, lane_bytes
from msda_jax.ops.class_shares import class_shares
from msda_jax.ops.gmm import sample_each_class
from msda_jax.sites.site import Site


class Adapted(NamedTuple):
    member: Member
    curves: Curves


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
        name, c = self.site.name, self.config
        parts = (self.site.digest, self.target.digest(name), self.seed, c.adapt, c.compute.matmul)
        own = [self.discrepancy.digest] if isinstance(self.discrepancy, UsersOwn) else []
        return Slot(name, "adapt", fingerprint(*parts, *own, *self.raw_settings.values()))

    @property
    def raw_settings(self) -> dict[str, float]:
        encoder = self.site.member.architecture.encoder
        return (
            {"consistency": self.config.raw.consistency}
            if encoder and encoder.ours and self.site.classes
            else {}
        )

    @functools.cached_property
    def start(self) -> Member:
        member = self.site.member
        return rescaled(member, self.target) if self.config.adapt.rescale else member


def adapt_sites(
    problems: Sequence[Problem], sites: Sequence[Sequence[Site]], workspace: Workspace
) -> list[list[Adapted]]:
    requests = [
        AdaptRequest(
            site,
            problem.target,
            problem.config,
            problem.seed,
            rows_if_shared(source, problem),
            problem.discrepancy,
        )
        for problem, own in zip(problems, sites, strict=True)
        for site, source in zip(own, problem.sources, strict=True)
    ]

    def compute(missing: list[int]) -> Iterator[tuple[int, Any]]:
        wanted = [requests[i] for i in missing]
        for i, (encoder, _, curves) in train([adapt_job(r) for r in wanted], workspace, "Adapting"):
            member = wanted[i].start.with_params(encoder)
            member = member.calibrated_to(wanted[i].target)
            yield i, {"member": member, "curves": curves}

    results = iter(workspace.run([request.slot for request in requests], compute))

    def adapted(site: Site, result: dict[str, Any]) -> Adapted:
        return Adapted(result["member"].shaped_as(site.member.architecture), result["curves"])

    return [[adapted(site, next(results)) for site in own] for own in sites]


def adapted_outcome(
    problem: Problem, sites: Sequence[Site], unadapted: Outcome, adapted: Sequence[Adapted]
) -> Outcome:
    """Puts the adapted models in the place of the unadapted ones, with the same weights."""
    sample = problem.target.sample(SAMPLE_ROWS)
    facts, curves, warnings = {}, dict(unadapted.curves), list(unadapted.warnings)
    for site, (member, own_curves) in zip(sites, adapted, strict=True):
        distance = target_distance(site, member, sample)
        facts[site.name] = unadapted.sources[site.name] | {"target_to_gmm_after": distance}
        curves[f"{site.name}: adaptation"] = own_curves
        if share := np.mean(own_curves.get("unconverged", 0)):
            warnings.append(Cause.UNCONVERGED_SINKHORN(source=site.name, share=float(share)))
    weights = np.array(list(unadapted.weights.values()), np.float32)
    model = Ensemble(problem.classes, tuple(a.member for a in adapted), weights)
    return dataclasses.replace(
        unadapted, model=model, sources=facts, curves=curves, warnings=warnings
    )


def rows_if_shared(source: Source | Summarised, problem: Problem) -> Source | None:
    if problem.config.adapt.source_use == "none":
        return None
    if problem.task == REGRESSION:
        raise InputError("adapt.source_use is for classification.")
    if not isinstance(source, Source):
        raise InputError(f"{source.name}: adapt.source_use needs source rows; a bundle has none.")
    return source


def adapt_job(request: AdaptRequest) -> Job:
    site, settings, source = request.site, request.config.adapt, request.source
    x, architecture = request.target.view(site.name), site.member.architecture
    key = key_for(request.seed, site.trained_as, "adapt")
    encoder, frozen = site.member.split()

    def data() -> dict[str, Any]:
        sample = request.target.sample(SAMPLE_ROWS).view(site.name)
        start, order = request.start.calibrated_to(request.target), shuffled(key, len(x))
        _, p = start.outputs(sample)
        arrays = {
            "x": request.start.scaler(x, order),
            "samples": fast_jit(sample_each_class, static_argnums=2)(
                key_for(request.seed, site.trained_as, "samples"), site.gmm, settings.samples
            ),
            "frozen": frozen,
            "prior": class_shares(p, settings.class_shares) if site.classes else site.gmm.prior,
        }
        if start.label:
            arrays["anchor"] = (start.outputs(x)[1][order] - start.label[0]) / start.label[1]
        if source is not None:
            rows = shuffled(key, len(source.x))
            arrays |= {"source_x": site.member.scaler(source.x, rows), "source_y": source.y[rows]}
        return arrays

    recipe = SourceFree(
        Network(architecture, matmul_dtype=request.config.compute.matmul),
        settings.batch,
        request.discrepancy,
        settings.double_softmax,
        extras=bool(site.classes) and any(settings[name] for name in EXTRA_TERMS),
        source_use=settings.source_use,
        anchored=not site.classes,
    )
    shared_rows = {} if source is None else {"source_x": len(source.x), "source_y": len(source.x)}
    classes, width = len(site.counts), architecture.embedding
    return Job(
        source=site.name,
        phase="adapt",
        recipe=recipe,
        steps=settings.steps,
        key=key,
        params=encoder,
        carry={"centroids": np.zeros((classes, width))},
        settings={name: settings[name] for name in SourceFree.SETTINGS} | request.raw_settings,
        data=data,
        rows={"x": len(x), "anchor": len(x)} | shared_rows,
        row_bytes=4 * architecture.features * (1 if source is None else 2),
        model_bytes=lane_bytes(architecture, settings.batch)
        + 4 * classes * settings.samples * width,
        slot=request.slot,
    )
