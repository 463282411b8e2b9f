"""One convolutional network for all sources' pictures or signals, and its adaptation.

Each batch is of one source, so each domain is normalised by its own statistics. On the target the
head is frozen, and the loss is information maximisation (Liang et al. 2020) plus the agreement of
an augmented row with its confident plain prediction (Sohn et al. 2020).
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from msda_jax.core.arrays import Tree, sample_rows
from msda_jax.core.fingerprints import fingerprint, key_for
from msda_jax.core.problem import SAMPLE_ROWS, TASKS, Problem, truth_of
from msda_jax.engine.loop import SCAN_STEPS, Job, Recipe, train
from msda_jax.engine.phases import Slot, Workspace
from msda_jax.engine.supervised import Supervised, initial_variables
from msda_jax.evaluate.outcome import Outcome
from msda_jax.methods.protocol import Method
from msda_jax.model.member import Member
from msda_jax.model.scaling import fit_scaler, label_scale
from msda_jax.nn.network import Network, architecture_for, batch_forward, lane_bytes, varied
from msda_jax.nn.steps import Step, descent_step
from msda_jax.ops import information
from msda_jax.ops.class_shares import class_shares

_ADAPTING_RATE = 0.25  # Of the rate of training.


@dataclasses.dataclass(frozen=True)
class _InTurn(Supervised):
    """Takes each step's batch from the scan's worth of rows in `x` and `y`."""

    def rows(self, data: Tree, carry: Tree, key: Array, progress: Array) -> Array:
        return _batch_of(data, progress)


def _batch_of(data: Tree, progress: Array) -> Array:
    return (progress * data["settings"]["steps"]).round().astype(int) % SCAN_STEPS


@dataclasses.dataclass(frozen=True)
class _Consistent(Recipe):
    network: Network

    def turn(
        self, data: Tree, carry: Tree, key: Array, progress: Array
    ) -> tuple[Step, tuple[Any, ...]]:
        def loss(params: Tree, carry: Tree, x: Array) -> Any:
            plain, changed = (
                batch_forward(self.network, params, data["frozen"], own)[1]
                for own in (x, varied(self.network.architecture, key, x))
            )
            p = jax.nn.softmax(plain)
            terms = {
                "entropy": information.entropy(p).mean(),
                "diversity": information.share_mismatch(p, data["prior"]),
                "consistency": information.inconsistency(p, changed),
            }
            return sum(data["settings"].get(name, 1) * own for name, own in terms.items()), (
                carry,
                terms,
            )

        return descent_step(loss, self.optimizer(data["settings"], progress)), (
            data["x"][_batch_of(data, progress)],
        )

    def optimizer(self, settings: Tree, progress: Array | float) -> Any:
        return super().optimizer({"learning_rate": settings["learning_rate"] * (1 - progress)}, 0)


def _start(problem: Problem) -> Member:
    x, classes, sources = problem.target.x, problem.classes, problem.raw_sources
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


def _job(
    problem: Problem, member: Member, phase: str, steps: int, settings: dict[str, float], **own: Any
) -> Job:
    size = lane_bytes(member.architecture, problem.config.raw.batch)
    return Job(
        None,
        phase,
        steps=steps,
        key=key_for(problem.seed, phase),
        settings=settings | {"steps": steps},
        rows={},
        row_bytes=0,
        model_bytes=size,
        **own,
    )


def _training(problem: Problem, member: Member) -> Job:
    config, sources = problem.config, problem.raw_sources
    truths = [truth_of(source, problem.classes) for source in sources]
    truths = [(y - member.label[0]) / member.label[1] if member.label else y for y in truths]

    drawn = [source.weighted(np.arange(len(source.x))) for source in sources]

    def stream(first: int) -> dict[str, np.ndarray]:
        rng, turns = (
            np.random.default_rng([*key_for(problem.seed), first]),
            (first + np.arange(SCAN_STEPS)) % len(sources),
        )
        picks = [(i, rng.choice(drawn[i], config.raw.batch)) for i in turns]
        return {
            "x": np.stack([sources[i].x[rows] for i, rows in picks]),
            "y": np.stack([truths[i][rows] for i, rows in picks]),
        }

    numbers = {name: config.source[name] for name in Supervised.SETTINGS} | {
        "learning_rate": config.raw.learning_rate
    }
    return _job(
        *(problem, member, "network", config.raw.steps, numbers),
        recipe=_InTurn(Network(member.architecture, 0.0, config.compute.matmul), config.raw.batch),
        params=member.variables["params"],
        carry={"batch_stats": member.variables["batch_stats"]},
        data=lambda: {"known": np.ones(member.architecture.classes, bool)},
        stream=stream,
    )


def _adapting(problem: Problem, member: Member) -> Job:
    config, x, (encoder, frozen) = problem.config, problem.target.x, member.split()
    prior = class_shares(member(problem.target.sample(SAMPLE_ROWS)), config.adapt.class_shares)

    def stream(first: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng([*key_for(problem.seed), first])
        return {"x": x[rng.integers(len(x), size=(SCAN_STEPS, config.raw.batch))]}

    numbers = {
        "learning_rate": _ADAPTING_RATE * config.raw.learning_rate,
        "consistency": config.raw.consistency,
    }
    return _job(
        *(problem, member, "network_adapt", config.raw.adapt_steps, numbers),
        recipe=_Consistent(Network(member.architecture, 0.0, config.compute.matmul)),
        params=encoder,
        carry={},
        data=lambda: {"frozen": frozen, "prior": prior},
        stream=stream,
    )


def run(problems: Sequence[Problem], workspace: Workspace) -> list[Outcome]:
    def phase(
        name: str, make: Any, members: Sequence[Member], inputs: Sequence[Any]
    ) -> list[Member]:
        def compute(missing: list[int]) -> Iterator[tuple[int, Any]]:
            jobs = [make(problems[i], members[i]) for i in missing]
            for index, done in train(jobs, workspace, f"{name.capitalize()} networks"):
                yield index, done.params

        own = zip(problems, members, inputs, strict=True)
        slots = [
            Slot(None, name, fingerprint(m, p.seed, p.config.raw, p.config.compute.matmul, more))
            for p, m, more in own
        ]
        return [
            m.with_params(params)
            for m, params in zip(members, workspace.run(slots, compute), strict=True)
        ]

    rows = [([s.digest for s in p.raw_sources], p.config.source) for p in problems]
    trained = phase("training", _training, list(map(_start, problems)), rows)
    adapted = normalised = [
        m.calibrated_to(p.target) for m, p in zip(trained, problems, strict=True)
    ]
    if problems and problems[0].classes:
        adapted = phase(
            "adapting",
            _adapting,
            normalised,
            [(p.target.digest(""), p.config.adapt.class_shares) for p in problems],
        )
    return list(map(_outcome, problems, trained, normalised, adapted))


def _outcome(problem: Problem, trained: Member, normalised: Member, adapted: Member) -> Outcome:
    sources = problem.raw_sources
    pooled = np.vstack([s.x[sample_rows(len(s.x), 1000 // len(sources) + 1)] for s in sources])
    unadapted, adapted = (
        trained.calibrated(pooled, problem.target.release),
        adapted.calibrated_to(problem.target),
    )
    weights = {source.name: 1 / len(sources) for source in sources}
    return Outcome(
        adapted,
        unadapted,
        weights,
        alternatives={"unadapted": unadapted, "normalised": normalised, "adapted": adapted},
    )


METHOD = Method("network", run, uses=("encoder",), tasks=TASKS)
