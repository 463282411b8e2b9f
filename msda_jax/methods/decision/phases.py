"""DECISION (Ahmed et al. 2021): adapt all source models at once, and learn their weights."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from msda_jax.core.arrays import positions, shuffled
from msda_jax.core.fingerprints import fingerprint, key_for
from msda_jax.core.problem import SAMPLE_ROWS, Problem
from msda_jax.engine.loop import Job, train_phase
from msda_jax.engine.phases import Slot, Workspace
from msda_jax.engine.tasks import Task, Trained, settings_of, task_data
from msda_jax.evaluate.outcome import Outcome
from msda_jax.methods.decision.objective import Joint, source_weights
from msda_jax.methods.weighting import unadapted_outcomes
from msda_jax.model.ensemble import Ensemble
from msda_jax.nn.network import Network
from msda_jax.nn.steps import State
from msda_jax.ops.class_shares import class_shares
from msda_jax.sites.site import Site
from msda_jax.sites.training import sites_of


class _Request(NamedTuple):
    problem: Problem
    sites: Sequence[Site]


def run(problems: Sequence[Problem], workspace: Workspace) -> list[Outcome]:
    sites = sites_of(problems, workspace)
    requests = list(map(_Request, problems, sites))
    slots = list(map(_slot, problems, sites))
    jobs = functools.partial(map, _job)
    results = train_phase(requests, slots, workspace, "Adapting", jobs, _result)
    unadapted = unadapted_outcomes(problems, sites, workspace.layout)
    return list(map(_outcome, unadapted, sites, results))


def _slot(problem: Problem, sites: Sequence[Site]) -> Slot:
    inputs = [(site.digest, problem.target.digest(site.name)) for site in sites]
    settings = (problem.seed, problem.config.decision, problem.config.compute.matmul)
    return Slot(None, "decision", fingerprint(inputs, settings))


def _job(request: _Request) -> Job:
    problem, sites = request
    settings = problem.config.decision
    target = problem.target
    members = [site.member for site in sites]
    matmul = problem.config.compute.matmul
    recipe = Joint(
        tuple(Network(member.architecture, matmul_dtype=matmul) for member in members),
        tuple(tuple(positions(m.classes, problem.classes).tolist()) for m in members),
        len(problem.classes),
        settings.batch,
    )
    encoders, frozen = zip(*(member.split() for member in members), strict=True)
    params = {"encoders": list(encoders), "weights": np.zeros(len(members), np.float32)}
    width = sum(member.architecture.embedding for member in members)
    state = State(params, None, {"centroids": np.zeros((recipe.classes, width))})

    key = key_for(problem.seed, "decision")
    # Rows beyond those that the steps can draw need not reach the device.
    rows = shuffled(key, len(target.x))[: settings.steps * settings.batch]
    views = [member.scaler.deferred(target.view(member.source), rows) for member in members]
    even = Ensemble(problem.classes, tuple(members), np.ones(len(members)))
    prior = class_shares(even(target.sample(SAMPLE_ROWS)), settings.class_shares)
    numbers = settings_of(settings, ("learning_rate", "weight_learning_rate", "pseudo_labels"))
    data = task_data(key, numbers, {"x": views}, frozen=list(frozen), prior=prior)
    return Job(Task(recipe, settings.steps, state, data), None, "decision", _slot(*request))


def _result(request: _Request, trained: Trained) -> dict[str, Any]:
    members = tuple(
        site.member.with_params(encoder).calibrated_to(request.problem.target)
        for site, encoder in zip(request.sites, trained.params["encoders"], strict=True)
    )
    weights = np.asarray(source_weights(trained.params["weights"]))
    return {"members": members, "weights": weights, "curves": trained.curves}


def _outcome(start: Outcome, sites: Sequence[Site], result: dict[str, Any]) -> Outcome:
    pairs = zip(result["members"], sites, strict=True)
    members = tuple(member.shaped_as(site.member.architecture) for member, site in pairs)
    return dataclasses.replace(
        start,
        model=Ensemble(start.model.classes, members, result["weights"]),
        weights=dict(zip(start.weights, result["weights"].tolist(), strict=True)),
        curves=start.curves | {"all sources: adaptation": result["curves"]},
    )
