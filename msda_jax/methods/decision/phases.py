"""DECISION (Ahmed et al. 2021): adapt all source models at once, and learn their weights."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from msda_jax.core.arrays import positions, shuffled
from msda_jax.core.fingerprints import fingerprint, key_for
from msda_jax.core.problem import SAMPLE_ROWS, Problem
from msda_jax.engine.loop import Job, train
from msda_jax.engine.phases import Slot, Workspace
from msda_jax.evaluate.outcome import Outcome
from msda_jax.methods.decision.objective import Joint, source_weights
from msda_jax.methods.weighting import unadapted_outcome
from msda_jax.model.ensemble import Ensemble
from msda_jax.nn.network import Network, lane_bytes
from msda_jax.ops.class_shares import class_shares
from msda_jax.sites.site import Site
from msda_jax.sites.training import sites_of


def run(problems: Sequence[Problem], workspace: Workspace) -> list[Outcome]:
    sites = sites_of(problems, workspace)
    slots = list(map(_slot, problems, sites))

    def compute(missing: list[int]) -> Iterator[tuple[int, Any]]:
        jobs = [_job(problems[i], sites[i], slots[i]) for i in missing]
        for index, (params, _, curves) in train(jobs, workspace, "Adapting"):
            target, own = problems[missing[index]].target, sites[missing[index]]
            members = tuple(
                site.member.with_params(encoder).calibrated_to(target)
                for site, encoder in zip(own, params["encoders"], strict=True)
            )
            weights = np.asarray(source_weights(params["weights"]))
            yield index, {"members": members, "weights": weights, "curves": curves}

    return list(map(_outcome, problems, sites, workspace.run(slots, compute)))


def _slot(problem: Problem, sites: Sequence[Site]) -> Slot:
    inputs = [(site.digest, problem.target.digest(site.name)) for site in sites]
    settings = (problem.seed, problem.config.decision, problem.config.compute.matmul)
    return Slot(None, "decision", fingerprint(inputs, settings))


def _job(problem: Problem, sites: Sequence[Site], slot: Slot) -> Job:
    settings, target, classes = problem.config.decision, problem.target, len(problem.classes)
    members = [site.member for site in sites]
    shapes = [member.architecture for member in members]
    encoders, frozen = zip(*(member.split() for member in members), strict=True)
    key = key_for(problem.seed, "decision")
    # Rows beyond those that the steps can draw need not reach the device.
    rows = shuffled(key, len(target.x))[: settings.steps * settings.batch]
    numbers = ("learning_rate", "weight_learning_rate", "pseudo_labels")
    even = Ensemble(problem.classes, tuple(members), np.ones(len(members)))
    return Job(
        source=None,
        phase="decision",
        recipe=Joint(
            tuple(Network(shape, matmul_dtype=problem.config.compute.matmul) for shape in shapes),
            tuple(tuple(positions(m.classes, problem.classes).tolist()) for m in members),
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
            "prior": class_shares(even(target.sample(SAMPLE_ROWS)), settings.class_shares),
        },
        rows={"x": len(rows)},
        row_bytes=4 * sum(shape.features for shape in shapes),
        # A lane holds every source, so it fills a CPU as several lanes would.
        model_bytes=max(sum(lane_bytes(shape, settings.batch) for shape in shapes), 2**27),
        slot=slot,
    )


def _outcome(problem: Problem, sites: Sequence[Site], result: dict[str, Any]) -> Outcome:
    start = unadapted_outcome(problem, sites)
    pairs = zip(result["members"], sites, strict=True)
    members = tuple(member.shaped_as(site.member.architecture) for member, site in pairs)
    return dataclasses.replace(
        start,
        model=Ensemble(problem.classes, members, result["weights"]),
        weights=dict(zip(start.weights, result["weights"].tolist(), strict=True)),
        curves=start.curves | {"all sources: adaptation": result["curves"]},
    )
