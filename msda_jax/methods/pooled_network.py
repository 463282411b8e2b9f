"""One convolutional network for all sources' pictures or signals, and its adaptation.

Each batch is of one source, so each domain is normalised by its own statistics. On the target the
head is frozen, and the loss is information maximisation (Liang et al. 2020) plus the agreement of
an augmented row with its confident plain prediction (Sohn et al. 2020).
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from msda_jax.core.arrays import Tree, positions, sample_rows
from msda_jax.core.fingerprints import fingerprint, key_for
from msda_jax.core.problem import SAMPLE_ROWS, TASKS, Problem, Source, truth_of
from msda_jax.engine.loop import SCAN_STEPS, Job, train_phase
from msda_jax.engine.phases import Slot, Workspace
from msda_jax.engine.supervised import (
    InTurn,
    Supervised,
    batch_in_turn,
    initial_variables,
    state_of,
)
from msda_jax.engine.tasks import NetworkRecipe, Task, settings_of, task_data
from msda_jax.evaluate.outcome import Outcome
from msda_jax.methods.protocol import Method
from msda_jax.model.member import Member
from msda_jax.model.scaling import fit_scaler, label_scale
from msda_jax.nn.network import Network, architecture_for, batch_forward, varied
from msda_jax.nn.steps import State, Step, descent_step, weighted_sum
from msda_jax.ops import information
from msda_jax.ops.class_shares import class_shares
from msda_jax.sites.streams import Epochs

_ADAPTING_RATE = 0.25  # Of the rate of training.


@dataclasses.dataclass(frozen=True)
class _Consistent(NetworkRecipe):
    def turn(
        self, data: Tree, carry: Tree, key: Array, progress: Array
    ) -> tuple[Step, tuple[Any, ...]]:
        def loss(params: Tree, carry: Tree, x: Array) -> Any:
            plain, changed = (
                batch_forward(self.network, params, data["frozen"], rows).logits
                for rows in (x, varied(self.network.architecture, key, x))
            )
            p = jax.nn.softmax(plain)
            terms = information.information_terms(p, data["prior"])
            terms["consistency"] = information.inconsistency(p, changed)
            return weighted_sum(terms, data["settings"]), (carry, terms)

        step = descent_step(loss, self.optimizer(data["settings"], progress))
        return step, (data["x"][batch_in_turn(data, progress)],)

    def optimizer(self, settings: Tree, progress: Array | float) -> Any:
        return super().optimizer({"learning_rate": settings["learning_rate"] * (1 - progress)}, 0)


def _start(problem: Problem) -> Member:
    x = problem.target.x
    classes = problem.classes
    sources = problem.raw_sources
    shape = architecture_for(x.shape[1], (), len(classes) or 1, False, problem.encoder)
    label = None if classes else label_scale(np.concatenate([truth_of(s, ()) for s in sources]))
    variables = initial_variables(shape, key_for(problem.seed, "pooled start"))
    return Member(
        "pooled/network",
        classes,
        shape,
        fit_scaler(x, "none", encoder=shape.encoder),
        variables,
        label,
    )


def _training(problem: Problem, member: Member) -> Job:
    config = problem.config
    sources = problem.raw_sources
    batch = config.raw.batch
    key = key_for(problem.seed)
    drawn = [source.weighted(np.arange(len(source.x))) for source in sources]
    epochs = {i: Epochs(s, s.every, batch, key) for i, s in enumerate(sources) if s.every}
    steps = max([config.raw.steps, *(len(sources) * own.steps for own in epochs.values())])

    def truth(source: Source, y: np.ndarray) -> np.ndarray:
        if member.label:
            return (y - member.label[0]) / member.label[1]
        return positions(source.classes, problem.classes)[y]

    def stream(first: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng([*key, first])
        rounds, turns = np.divmod(first + np.arange(SCAN_STEPS), len(sources))
        picks = np.array([rng.choice(drawn[i], batch) for i in turns])
        x = np.stack([sources[i].x[rows] for i, rows in zip(turns, picks, strict=True)])
        y = np.empty(picks.shape, float if member.label else int)
        for i in np.unique(turns):
            source = sources[i]
            own = turns == i
            labels = (source.y if source.values is None else source.values)[picks[own]]
            if i in epochs:
                x[own], labels = epochs[i].batches(rounds[own][0], own.sum())
            y[own] = truth(source, labels)
        return {"x": x, "y": y}

    recipe = InTurn(Network(member.architecture, 0.0, config.compute.matmul), config.raw.batch)
    numbers = settings_of(config.source, Supervised.SETTINGS)
    numbers |= {"learning_rate": config.raw.learning_rate, "steps": steps}
    known = np.ones(member.architecture.classes, bool)
    data = task_data(key_for(problem.seed, "network"), numbers, known=known)
    task = Task(recipe, steps, state_of(member.variables), data)
    return Job(task, None, "network", stream=stream)


def _adapting(problem: Problem, member: Member) -> Job:
    config = problem.config
    x = problem.target.x

    def stream(first: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng([*key_for(problem.seed), first])
        return {"x": x[rng.integers(len(x), size=(SCAN_STEPS, config.raw.batch))]}

    recipe = _Consistent(Network(member.architecture, 0.0, config.compute.matmul), config.raw.batch)
    numbers = {
        "learning_rate": _ADAPTING_RATE * config.raw.learning_rate,
        "consistency": config.raw.consistency,
        "steps": config.raw.adapt_steps,
    }
    encoder, frozen = member.split()
    prior = class_shares(member(problem.target.sample(SAMPLE_ROWS)), config.adapt.class_shares)
    data = task_data(key_for(problem.seed, "network_adapt"), numbers, frozen=frozen, prior=prior)
    task = Task(recipe, config.raw.adapt_steps, State(encoder, None, {}), data)
    return Job(task, None, "network_adapt", stream=stream)


def run(problems: Sequence[Problem], workspace: Workspace) -> list[Outcome]:
    def phase(
        name: str, job_of: Any, members: Sequence[Member], inputs: Sequence[Any]
    ) -> list[Member]:
        requests = list(zip(problems, members, strict=True))
        slots = [
            Slot(
                None, name, fingerprint(member, p.seed, p.config.raw, p.config.compute.matmul, more)
            )
            for (p, member), more in zip(requests, inputs, strict=True)
        ]
        jobs = functools.partial(itertools.starmap, job_of)
        label = f"{name.capitalize()} networks"
        params = train_phase(requests, slots, workspace, label, jobs, lambda _, done: done.params)
        return list(map(Member.with_params, members, params))

    rows = [([s.digest for s in p.raw_sources], p.config.source) for p in problems]
    trained = phase("training", _training, list(map(_start, problems)), rows)
    normalised = [m.calibrated_to(p.target) for m, p in zip(trained, problems, strict=True)]
    adapted = normalised
    if problems and problems[0].classes:
        targets = [(p.target.digest(""), p.config.adapt.class_shares) for p in problems]
        adapted = phase("adapting", _adapting, normalised, targets)
    return list(map(_outcome, problems, trained, normalised, adapted))


def _outcome(problem: Problem, trained: Member, normalised: Member, adapted: Member) -> Outcome:
    sources = problem.raw_sources
    pooled = np.vstack([s.x[sample_rows(len(s.x), 1000 // len(sources) + 1)] for s in sources])
    unadapted = trained.calibrated(pooled, problem.target.release)
    adapted = adapted.calibrated_to(problem.target)
    weights = {source.name: 1 / len(sources) for source in sources}
    return Outcome(
        adapted,
        unadapted,
        weights,
        alternatives={"unadapted": unadapted, "normalised": normalised, "adapted": adapted},
    )


METHOD = Method("network", run, uses=("encoder",), tasks=TASKS)
