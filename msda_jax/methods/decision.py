"""DECISION (Ahmed et al. 2021): adapt all source models at once, and learn their weights."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from msda_jax.models.ensemble import Ensemble
from msda_jax.models.member import positions
from msda_jax.models.network import Network
from msda_jax.phases import Slot, Workspace, fingerprint, key_for
from msda_jax.stages.class_shares import class_shares
from msda_jax.stages.sites import sites_of
from msda_jax.stages.weighting import SAMPLE_ROWS, unadapted_outcome
from msda_jax.training.joint import Joint, source_weights
from msda_jax.training.loop import Job, shuffled, train
from msda_jax.trials import Outcome, Site, Trial


def run(trials: Sequence[Trial], workspace: Workspace) -> list[Outcome]:
    sites = sites_of(trials, workspace)
    slots = list(map(_slot, trials, sites))

    def compute(missing: list[int]) -> Iterator[tuple[int, Any]]:
        jobs = [_job(trials[i], sites[i], slots[i]) for i in missing]
        for index, (params, _, curves) in train(jobs, workspace, "Adapting"):
            target, own = trials[missing[index]].target, sites[missing[index]]
            members = tuple(
                site.member.with_params(encoder).calibrated(target.view(site.name))
                for site, encoder in zip(own, params["encoders"], strict=True)
            )
            weights = np.asarray(source_weights(params["weights"]))
            yield index, {"members": members, "weights": weights, "curves": curves}

    return list(map(_outcome, trials, sites, workspace.run(slots, compute)))


def _slot(trial: Trial, sites: Sequence[Site]) -> Slot:
    inputs = [(site.digest, trial.target.digest(site.name)) for site in sites]
    settings = (trial.seed, trial.config.decision, trial.config.compute.matmul)
    return Slot(None, "decision", fingerprint(inputs, settings))


def _job(trial: Trial, sites: Sequence[Site], slot: Slot) -> Job:
    settings, target, classes = trial.config.decision, trial.target, len(trial.classes)
    members = [site.member for site in sites]
    shapes = [member.architecture for member in members]
    encoders, frozen = zip(*(member.split() for member in members), strict=True)
    key = key_for(trial.seed, "decision")
    # Rows beyond those that the steps can draw need not reach the device.
    rows = shuffled(key, len(target.x))[: settings.steps * settings.batch]
    numbers = ("learning_rate", "weight_learning_rate", "pseudo_labels")
    even = Ensemble(trial.classes, tuple(members), np.ones(len(members)))
    return Job(
        name="decision",
        objective=Joint(
            tuple(Network(shape, matmul_dtype=trial.config.compute.matmul) for shape in shapes),
            tuple(tuple(positions(m.classes, trial.classes).tolist()) for m in members),
            classes,
            settings.batch,
        ),
        steps=settings.steps,
        key=key,
        params={"encoders": list(encoders), "weights": np.zeros(len(members), np.float32)},
        carry={"centroids": np.zeros((classes, sum(shape.embedding for shape in shapes)))},
        settings={name: settings[name] for name in numbers},
        data=lambda: {
            "x": [m.scaler(target.view(m.source), rows) for m in members],
            "frozen": list(frozen),
            "prior": class_shares(
                even.probabilities(target.sample(SAMPLE_ROWS)), settings.class_shares
            ),
        },
        rows={"x": len(rows)},
        row_bytes=4 * sum(shape.features for shape in shapes),
        # A lane holds every source, so it fills a CPU as several lanes would.
        model_bytes=max(sum(shape.lane_bytes(settings.batch) for shape in shapes), 2**27),
        slot=slot,
    )


def _outcome(trial: Trial, sites: Sequence[Site], result: dict[str, Any]) -> Outcome:
    start = unadapted_outcome(trial, sites)
    return dataclasses.replace(
        start,
        model=dataclasses.replace(
            start.model, members=result["members"], weights=result["weights"]
        ),
        weights=dict(zip(start.weights, result["weights"].tolist(), strict=True)),
        curves=start.curves | {"all sources: adaptation": result["curves"]},
    )
