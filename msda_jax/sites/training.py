"""The source's side of the source-free methods: train a model, then fit its GMM."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from msda_jax.core.architecture import Architecture, Variables
from msda_jax.core.arrays import bucket, pad_rows, split_groups
from msda_jax.core.fingerprints import fingerprint, key_for
from msda_jax.core.problem import Problem, Source
from msda_jax.engine.compilation import compilation_cache
from msda_jax.engine.loop import SCAN_STEPS, Job, train_phase
from msda_jax.engine.phases import Layout, Slot, Workspace
from msda_jax.engine.stages import map_lanes
from msda_jax.engine.supervised import HOLDOUT_ROWS, InTurn, initial_variables, variables_of
from msda_jax.engine.tasks import Trained
from msda_jax.evaluate.screening import is_unlearnable
from msda_jax.model.member import Member
from msda_jax.model.scaling import Scaler, fit_scaler, label_scale
from msda_jax.nn.network import architecture_for
from msda_jax.sites.distances import distances_to_gmms, measured_rows
from msda_jax.sites.site import Site
from msda_jax.sites.stages import fit_source_gmm, source_task
from msda_jax.sites.streams import Epochs

_GMM_ROWS = 1024  # Smaller sources are padded to this, and share one program.


@dataclasses.dataclass(frozen=True, eq=False)
class SiteRequest:
    """`soft_labels` [n, outputs] are trained on in place of the source's own."""

    source: Source
    config: ConfigDict
    seed: int
    encoder: Any = None
    soft_labels: np.ndarray | None = None

    @functools.cached_property
    def architecture(self) -> Architecture:
        source = self.source
        network = self.config.network
        return architecture_for(
            source.x.shape[1],
            network.widths,
            len(source.classes) or 1,
            network.weight_norm,
            self.encoder,
        )

    @functools.cached_property
    def slot(self) -> Slot:
        c = self.config
        encoder = self.architecture.encoder
        parts = (self.source.digest, self.seed, c.scaling, c.network, c.source, c.compute.matmul)
        extras = [encoder.digest] if encoder else []
        extras += [] if self.soft_labels is None else [fingerprint(self.soft_labels)]
        return Slot(self.source.name, "train", fingerprint(*parts, *extras))

    @property
    def scaler(self) -> Scaler:
        source = self.source
        key = (self.config.scaling, self.architecture.encoder)
        if key not in source.derived:
            kind, encoder = key
            source.derived[key] = fit_scaler(source.x, kind, source.release, encoder)
        return source.derived[key]

    def member(self, variables: Variables) -> Member:
        source = self.source
        label = _label(source)
        return Member(source.name, source.classes, self.architecture, self.scaler, variables, label)


def sites_of(problems: Sequence[Problem], workspace: Workspace) -> list[list[Site]]:
    """Returns each problem's sites. A source that several problems share is trained once."""

    def key_of(source: Source, problem: Problem) -> tuple[Any, ...]:
        return source.own, id(problem.config), problem.seed, id(problem.encoder)

    requests = {
        key_of(source, p): SiteRequest(source.own, p.config, p.seed, p.encoder)
        for p in problems
        for source in p.raw_sources
    }
    trained = dict(zip(requests, train_sites(list(requests.values()), workspace), strict=True))

    def site_of(source: Any, problem: Problem) -> Site:
        if isinstance(source, Site):
            return source
        return placed(trained[key_of(source, problem)], source, problem)

    return [[site_of(source, problem) for source in problem.sources] for problem in problems]


def placed(site: Site, source: Source, problem: Problem) -> Site:
    """Makes a site that was trained on its source's own columns read those of the problem."""
    if source.columns is None:
        return site
    member = site.member.reading(source.columns, problem.target.x.shape[1])
    return dataclasses.replace(site, member=member)


@compilation_cache()
def train_networks(requests: Sequence[SiteRequest], workspace: Workspace) -> list[dict[str, Any]]:
    """Returns each request's `member` and its `curves`."""

    def result(request: SiteRequest, trained: Trained) -> dict[str, Any]:
        source = request.source
        member = request.member(variables_of(trained)).calibrated(source.x, source.release)
        return {"member": member, "curves": trained.curves}

    slots = [request.slot for request in requests]
    jobs = functools.partial(map, source_job)
    models = train_phase(requests, slots, workspace, "Training sources", jobs, result)
    return [
        model | {"member": model["member"].shaped_as(request.architecture)}
        for model, request in zip(models, requests, strict=True)
    ]


@compilation_cache()
def train_sites(requests: Sequence[SiteRequest], workspace: Workspace) -> list[Site]:
    models = train_networks(requests, workspace)
    lanes = [(request, model["member"]) for request, model in zip(requests, models, strict=True)]
    slots = [Slot(r.slot.source, "gmm", fingerprint(r.slot, r.config.gmm)) for r in requests]
    summaries = workspace.run(
        lanes, slots, lambda missing: enumerate(summarise(missing, workspace.layout))
    )
    sources = {request.source.digest: request.source for request in requests}
    noise = {digest: is_unlearnable(source) or None for digest, source in sources.items()}
    return [
        Site(**model, **summary, unlearnable=noise[request.source.digest])
        for model, summary, request in zip(models, summaries, requests, strict=True)
    ]


def _label(source: Source) -> tuple[float, float] | None:
    return None if source.values is None else label_scale(source.values)


def training_labels(source: Source, label: tuple[float, float] | None) -> np.ndarray:
    return source.y if source.values is None or not label else (source.values - label[0]) / label[1]


def source_job(request: SiteRequest) -> Job:
    source = request.source
    config = request.config
    seed = request.seed
    architecture = request.architecture
    key = key_for(seed, source.name, "train")
    held_out, rows = split_groups(key, source.units, config.source.holdout)
    rows = source.weighted(rows)
    y = training_labels(source, _label(source))
    held = None
    if len(held_out):
        repeated = np.resize(held_out, HOLDOUT_ROWS)
        held = {"held_x": request.scaler.deferred(source.x, repeated), "held_y": y[repeated]}
    wanted = y if request.soft_labels is None else request.soft_labels
    start = initial_variables(architecture, key_for(seed, source.name, "start"))
    z = request.scaler.deferred(source.x, rows)
    known = np.ones(architecture.classes, bool)
    task = source_task(key, architecture, start, z, wanted[rows], known, config, held=held)
    job = Job(task, source.name, "train", request.slot)
    if not source.every or request.soft_labels is not None:
        return job
    every = source.every.without(np.asarray(source.keys)[held_out])
    return _streamed(job, request, Epochs(source, every, config.source.batch, key))


def _streamed(job: Job, request: SiteRequest, epochs: Epochs) -> Job:
    """Trains on all of a large source in place of its sample, for an epoch at least."""
    task = job.task
    label = _label(request.source)
    steps = max(task.steps, epochs.steps)

    def stream(first: int) -> dict[str, np.ndarray]:
        x, y = epochs.batches(first, SCAN_STEPS)
        z = request.scaler(x.reshape(-1, x.shape[-1])).reshape(x.shape)
        return {"x": z, "y": (y - label[0]) / label[1] if label else y}

    data = {name: value for name, value in task.data.items() if name not in ("x", "y")}
    data |= {"counts": {}, "settings": data["settings"] | {"steps": steps}}
    recipe = InTurn(**vars(task.recipe))
    return job._replace(task=task._replace(recipe=recipe, steps=steps, data=data), stream=stream)


def summarise(lanes: Sequence[tuple[SiteRequest, Member]], layout: Layout) -> list[dict[str, Any]]:
    """Returns what each source shares beside its network: its GMM, and how well both fit it."""
    errors = []
    samples = []

    def gmm_inputs(request: SiteRequest, member: Member) -> tuple[tuple[int], tuple[Any, ...]]:
        source = request.source
        settings = request.config.gmm
        z, p = member.outputs(source.x)
        real = np.ones(len(z), bool)
        if source.values is None:
            right = p.argmax(axis=1) == source.y
            errors.append(1 - right.mean())
        else:  # The Gaussians are those of the label's quantile groups.
            right = real
            errors.append(np.sqrt(np.mean((p[:, 0] - source.values) ** 2)))
        samples.append(measured_rows(z))
        rows = bucket(max(len(z), _GMM_ROWS))
        padded = (pad_rows(array, rows) for array in (z, source.y, right, real))
        least = np.int32(max(settings.min_rows, source.release.least))
        return (len(source.counts),), (*padded, least, settings.shrinkage)

    gmms = list(map_lanes(fit_source_gmm, itertools.starmap(gmm_inputs, lanes), layout))
    distances = distances_to_gmms(zip(samples, gmms, strict=True), layout)
    return [
        {
            "gmm": gmm,
            "trained_as": request.source.name,
            "counts": request.source.counts,
            "error": float(error),
            "gmm_distance": distance,
        }
        for (request, _), gmm, error, distance in zip(lanes, gmms, errors, distances, strict=True)
    ]
