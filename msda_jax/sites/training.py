"""The source's side of the source-free methods: train a model, then fit its GMM."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from msda_jax.core.architecture import Architecture
from msda_jax.core.arrays import bucket, pad_rows, sample_rows, split_groups
from msda_jax.core.fingerprints import fingerprint, key_for
from msda_jax.core.gaussians import GMM
from msda_jax.core.problem import Problem, Source
from msda_jax.engine.compilation import compilation_cache
from msda_jax.engine.cpu.compiling import fast_jit
from msda_jax.engine.loop import Job, train
from msda_jax.engine.phases import Slot, Workspace
from msda_jax.engine.supervised import HOLDOUT_ROWS, Supervised, initial_variables
from msda_jax.model.member import Member
from msda_jax.model.scaling import Scaler, fit_scaler, label_scale
from msda_jax.nn.network import Network, architecture_for, lane_bytes
from msda_jax.ops.gmm import fit_gmm
from msda_jax.sites.guards import is_unlearnable
from msda_jax.sites.site import Site

_DISTANCE_ROWS = 1024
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
        source, network = self.source, self.config.network
        return architecture_for(
            source.x.shape[1],
            network.widths,
            len(source.classes) or 1,
            network.weight_norm,
            self.encoder,
        )

    @functools.cached_property
    def slot(self) -> Slot:
        c, encoder = self.config, self.architecture.encoder
        parts = (self.source.digest, self.seed, c.scaling, c.network, c.source, c.compute.matmul)
        own = [encoder.digest] if encoder else []
        own += [] if self.soft_labels is None else [fingerprint(self.soft_labels)]
        return Slot(self.source.name, "train", fingerprint(*parts, *own))


def sites_of(problems: Sequence[Problem], workspace: Workspace) -> list[list[Site]]:
    """Returns each problem's sites. A source that several problems share is trained once."""
    requests = [
        SiteRequest(source.own, problem.config, problem.seed, problem.encoder)
        for problem in problems
        for source in problem.sources
        if isinstance(source, Source)
    ]
    trained = iter(train_sites(requests, workspace))

    def site_of(source: Any, problem: Problem) -> Site:
        return source if isinstance(source, Site) else placed(next(trained), source, problem)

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

    def compute(missing: list[int]) -> Iterator[tuple[int, Any]]:
        wanted = [requests[i] for i in missing]
        sources = [request.source for request in wanted]
        pairs = zip(wanted, sources, strict=True)
        scalers = [
            fit_scaler(s.x, r.config.scaling, s.release, r.architecture.encoder) for r, s in pairs
        ]
        jobs = list(map(source_job, wanted, scalers))
        for i, (params, carry, curves) in train(jobs, workspace, "Training sources"):
            source, shape = sources[i], wanted[i].architecture
            variables = {"params": carry.get("best", params), "batch_stats": carry["batch_stats"]}
            member = Member(
                source.name, source.classes, shape, scalers[i], variables, _label(source)
            )
            yield i, {"member": member.calibrated(source.x, source.release), "curves": curves}

    models = workspace.run([request.slot for request in requests], compute)
    return [
        model | {"member": model["member"].shaped_as(request.architecture)}
        for model, request in zip(models, requests, strict=True)
    ]


@compilation_cache()
def train_sites(requests: Sequence[SiteRequest], workspace: Workspace) -> list[Site]:
    def fit_gmms(missing: list[int]) -> Iterator[tuple[int, Any]]:
        for index, i in enumerate(missing):
            yield index, summarise(requests[i], models[i]["member"])

    models, slots = train_networks(requests, workspace), [request.slot for request in requests]
    gmm_slots = [
        Slot(slot.source, "gmm", fingerprint(slot, request.config.gmm))
        for slot, request in zip(slots, requests, strict=True)
    ]
    summaries = workspace.run(gmm_slots, fit_gmms)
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


def source_job(request: SiteRequest, scaler: Scaler) -> Job:
    source, config, seed = request.source, request.config, request.seed
    settings, architecture = config.source, request.architecture
    key = key_for(seed, source.name, "train")
    held, rows = split_groups(key, source.units, settings.holdout)
    rows = source.weighted(rows)
    network = Network(architecture, settings.dropout, config.compute.matmul)
    variables = initial_variables(architecture, key_for(seed, source.name, "start"))

    def data() -> dict[str, Any]:
        y = training_labels(source, _label(source))
        known = np.ones(architecture.classes, bool)
        wanted = y if request.soft_labels is None else request.soft_labels
        arrays = {"x": scaler(source.x, rows), "y": wanted[rows], "known": known}
        if len(held):
            repeated = np.resize(held, HOLDOUT_ROWS)
            arrays |= {"held_x": scaler(source.x, repeated), "held_y": y[repeated]}
        return arrays

    job = Job(
        source=source.name,
        phase="train",
        recipe=Supervised(network, settings.batch, settings.schedule, keep_best=len(held) > 0),
        steps=settings.steps,
        key=key,
        params=variables["params"],
        carry={"batch_stats": variables["batch_stats"]},
        settings={name: settings[name] for name in Supervised.SETTINGS},
        data=data,
        rows={"x": len(rows), "y": len(rows)},
        row_bytes=4 * architecture.features,
        model_bytes=lane_bytes(architecture, settings.batch),
        slot=request.slot,
    )
    best = {"best": job.params, "best_score": 0.0} if len(held) else {}
    return dataclasses.replace(job, carry=job.carry | best)


def summarise(request: SiteRequest, member: Member) -> dict[str, Any]:
    """Fits the GMM to the embeddings of the rows that the model gets right (SMUDA Eq. 1)."""
    source, settings = request.source, request.config.gmm
    z, p = member.outputs(source.x)
    if source.values is None:
        correct = p.argmax(axis=1) == source.y
        error = 1 - correct.mean()
    else:  # The Gaussians are those of the label's quantile groups.
        correct, error = np.ones(len(z), bool), np.sqrt(np.mean((p[:, 0] - source.values) ** 2))
    # A Gaussian of few rows would reveal them, so such a class uses its wrong rows too.
    scarce = np.bincount(source.y, correct, len(source.counts)) < max(
        settings.min_rows, source.release.least
    )
    padded = (
        pad_rows(a, bucket(max(len(z), _GMM_ROWS)))
        for a in (z, source.y, correct | scarce[source.y])
    )
    fit = fast_jit(fit_gmm, static_argnames="num_classes")
    gmm = jax.device_get(fit(*padded, num_classes=len(source.counts), shrinkage=settings.shrinkage))
    return {
        "gmm": gmm,
        "trained_as": source.name,
        "counts": source.counts,
        "error": float(error),
        "gmm_distance": distance_to_gmm(z, gmm),
    }


def distance_to_gmm(z: np.ndarray, gmm: GMM) -> float:
    """Estimates the sliced 2-Wasserstein distance from embeddings to a GMM.

    It is so small a job that NumPy has finished before XLA would have compiled it.
    """
    noise, directions, rows = _draws(*z.shape)
    edges = np.round(np.cumsum(gmm.prior) / np.sum(gmm.prior) * _DISTANCE_ROWS).astype(int)
    parts = zip(gmm.mean, gmm.chol, np.split(noise, edges[:-1]), strict=True)
    samples = np.vstack([m + own @ c.T for m, c, own in parts])
    ours, theirs = (np.sort(directions @ points.T) for points in (z[rows], samples))
    return float(np.sqrt(np.mean((ours - theirs) ** 2)))


@functools.lru_cache(maxsize=16)
def _draws(count: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    noise, directions = (rng.standard_normal((n, width), np.float32) for n in (_DISTANCE_ROWS, 200))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return noise, directions, np.resize(sample_rows(count, _DISTANCE_ROWS), _DISTANCE_ROWS)
