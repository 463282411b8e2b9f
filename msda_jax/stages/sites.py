"""The source's side of the source-free methods: train a model, then fit its GMM."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from msda_jax.devices import bucket, pad_rows
from msda_jax.domains import Source, sample_rows
from msda_jax.models.member import Member
from msda_jax.models.network import Architecture, Network, initial_variables
from msda_jax.models.scaler import Scaler, fit_scaler
from msda_jax.ops.gmm import GMM, fit_gmm, sample_gmm
from msda_jax.ops.sliced import sliced_wasserstein
from msda_jax.phases import Slot, Workspace, fingerprint, key_for
from msda_jax.training.loop import Job, shuffled, train
from msda_jax.training.supervised import HOLDOUT_ROWS, Supervised
from msda_jax.trials import Site, Trial

_DISTANCE_ROWS = 1024


class SiteRequest(NamedTuple):
    source: Source
    config: ConfigDict
    seed: int

    @property
    def slot(self) -> Slot:
        c = self.config
        parts = (self.source.digest, self.seed, c.scaling, c.network, c.source, c.compute.matmul)
        return Slot(self.source.name, "train", fingerprint(*parts))


def sites_of(trials: Sequence[Trial], workspace: Workspace) -> list[list[Site]]:
    """Returns each trial's sites. A source that several trials share is trained once."""
    requests = [
        SiteRequest(source, trial.config, trial.seed)
        for trial in trials
        for source in trial.sources
        if isinstance(source, Source)
    ]
    trained = iter(train_sites(requests, workspace))
    return [[s if isinstance(s, Site) else next(trained) for s in t.sources] for t in trials]


def train_sites(requests: Sequence[SiteRequest], workspace: Workspace) -> list[Site]:
    def fit_models(missing: list[int]) -> Iterator[tuple[int, Any]]:
        wanted = [requests[i] for i in missing]
        scalers = [fit_scaler(r.source.x, r.config.scaling) for r in wanted]
        jobs = [source_job(r, scaler) for r, scaler in zip(wanted, scalers, strict=True)]
        for i, (params, carry, curves) in train(jobs, workspace, "Training sources"):
            source, config, _ = wanted[i]
            variables = {"params": carry.get("best", params), "batch_stats": carry["batch_stats"]}
            shape = _architecture(source, config)
            member = Member(source.name, source.classes, shape, scalers[i], variables)
            yield i, {"member": member.calibrated(source.x), "curves": curves}

    def fit_gmms(missing: list[int]) -> Iterator[tuple[int, Any]]:
        for index, i in enumerate(missing):
            yield index, _summarise(requests[i], models[i]["member"])

    slots = [request.slot for request in requests]
    models = workspace.run(slots, fit_models)
    gmm_slots = [
        Slot(slot.source, "gmm", fingerprint(slot, request.config.gmm))
        for slot, request in zip(slots, requests, strict=True)
    ]
    summaries = workspace.run(gmm_slots, fit_gmms)
    return [Site(**model, **summary) for model, summary in zip(models, summaries, strict=True)]


def _architecture(source: Source, config: ConfigDict) -> Architecture:
    network = config.network
    return Architecture(source.x.shape[1], network.widths, len(source.classes), network.weight_norm)


def source_job(request: SiteRequest, scaler: Scaler) -> Job:
    source, config, seed = request
    settings, architecture = config.source, _architecture(source, config)
    key = key_for(seed, source.name, "train")
    held, rows = np.split(shuffled(key, len(source.x)), [int(settings.holdout * len(source.x))])
    network = Network(architecture, settings.dropout, config.compute.matmul)
    variables = initial_variables(architecture, key_for(seed, source.name, "start"))

    def data() -> dict[str, Any]:
        known = np.ones(architecture.classes, bool)
        arrays = {"x": scaler(source.x, rows), "y": source.y[rows], "known": known}
        if len(held):
            repeated = np.resize(held, HOLDOUT_ROWS)
            arrays |= {"held_x": scaler(source.x, repeated), "held_y": source.y[repeated]}
        return arrays

    job = Job(
        name=source.name,
        objective=Supervised(network, settings.batch, settings.schedule, keep_best=len(held) > 0),
        steps=settings.steps,
        key=key,
        params=variables["params"],
        carry={"batch_stats": variables["batch_stats"]},
        settings={name: settings[name] for name in Supervised.SETTINGS},
        data=data,
        rows={"x": len(rows), "y": len(rows)},
        row_bytes=4 * architecture.features,
        model_bytes=architecture.lane_bytes(settings.batch),
        slot=request.slot,
    )
    best = {"best": job.params, "best_score": 0.0} if len(held) else {}
    return dataclasses.replace(job, carry=job.carry | best)


def _summarise(request: SiteRequest, member: Member) -> dict[str, Any]:
    source, settings = request.source, request.config.gmm
    z, p = member.outputs(source.x)
    correct = p.argmax(axis=1) == source.y
    # A Gaussian of few rows would reveal them, so such a class uses its wrong rows too.
    scarce = np.bincount(source.y, correct, len(source.classes)) < settings.min_rows
    padded = (pad_rows(a, bucket(len(z))) for a in (z, source.y, correct | scarce[source.y]))
    fitted = fit_gmm(*padded, num_classes=len(source.classes), shrinkage=settings.shrinkage)
    gmm = jax.device_get(fitted)
    return {
        "gmm": gmm,
        "trained_as": source.name,
        "counts": np.bincount(source.y, minlength=len(source.classes)),
        "error": float(1 - correct.mean()),
        "gmm_distance": distance_to_gmm(z, gmm),
    }


def distance_to_gmm(z: np.ndarray, gmm: GMM) -> float:
    """Estimates the sliced 2-Wasserstein distance from embeddings to a GMM."""
    rows = np.resize(sample_rows(len(z), _DISTANCE_ROWS), _DISTANCE_ROWS)
    samples, _ = sample_gmm(key_for(0, "samples"), gmm, _DISTANCE_ROWS)
    return float(sliced_wasserstein(key_for(0, "directions"), z[rows], samples)) ** 0.5
