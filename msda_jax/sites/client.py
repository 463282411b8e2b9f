"""The source's side of CMDA-OT. The same functions serve a local run and a remote site."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from msda_jax.core.architecture import Architecture, Encoder, Variables
from msda_jax.core.arrays import positions, sample_rows, shuffled
from msda_jax.core.fingerprints import fingerprint, key_for
from msda_jax.core.problem import SAMPLE_ROWS, Source
from msda_jax.engine.loop import Job, train
from msda_jax.engine.phases import Slot, Workspace
from msda_jax.engine.supervised import Supervised, initial_variables
from msda_jax.model.scaling import Scaler
from msda_jax.nn.network import Network, lane_bytes
from msda_jax.ops.hierarchical import group_rows, match_groups
from msda_jax.sites.training import training_labels
from msda_jax.sites.transport import Move, Moved, by_mass, transport

PROBE_ROUNDS = 2  # A probe trains for as long as this many rounds.


@dataclasses.dataclass(frozen=True, eq=False)
class ServerMessage:
    """What the target's side tells every source.

    Attributes:
        rows: The target's rows or the centres of groups of them, scaled.
        label: The centre and spread of all the sources' labels, in regression.
        clusters: The cluster of each of `rows`, or -1.
        shares: The class shares of the validation rows.
    """

    classes: tuple[str, ...]
    scaler: Scaler
    rows: np.ndarray
    config: ConfigDict
    seed: int
    label: tuple[float, float] | None = None
    clusters: np.ndarray | None = None
    shares: np.ndarray | None = None
    encoder: Encoder | None = None

    @property
    def architecture(self) -> Architecture:
        widths = (self.encoder.width,) if self.encoder else self.config.client.widths
        outputs = len(self.classes) or 1
        return Architecture(self.rows.shape[1], widths, outputs, encoder=self.encoder)

    @property
    def start(self) -> Variables:
        return initial_variables(self.architecture, key_for(self.seed, "shared start"))

    @functools.cached_property
    def digest(self) -> str:
        own = self.encoder and self.encoder.digest
        return fingerprint(self.classes, self.scaler, self.rows, self.seed, self.label, own)

    def slot(self, source: Source, phase: str, *settings: Any) -> Slot:
        return Slot(source.name, phase, fingerprint(source.digest, self.digest, settings))


class ClientRequest(NamedTuple):
    source: Source
    message: ServerMessage
    payload: dict[str, Any]

    @property
    def labels(self) -> np.ndarray:
        if self.message.label:
            return training_labels(self.source, self.message.label)
        return positions(self.source.classes, self.message.classes)[self.source.y]


def match(requests: Sequence[ClientRequest], workspace: Workspace) -> list[dict[str, Any]]:
    """Names the target's clusters after each source's classes."""

    def compute(missing: list[int]) -> Iterator[tuple[int, Any]]:
        for index, request in enumerate(requests[i] for i in missing):
            source, message, _ = request
            count = len(message.classes)
            own = _groups(source.x, request.labels, count, message.scaler)
            clusters = _groups(
                message.rows, np.asarray(message.clusters), count, message.scaler.identity()
            )
            marks = np.asarray(message.clusters)
            sizes = (
                np.bincount(own, minlength=count) for own in (request.labels, marks[marks >= 0])
            )

            chosen, distance, converged = jax.device_get(match_groups(*own, *clusters, *sizes))
            yield (
                index,
                {"classes": chosen, "distance": float(distance), "converged": bool(converged)},
            )

    slots = [message.slot(source, "match", message.clusters) for source, message, _ in requests]
    return workspace.run(slots, compute)


def guess(requests: Sequence[ClientRequest], workspace: Workspace) -> list[dict[str, Any]]:
    """Fits a ridge to centred rows, with which the target labels its validation rows."""
    from sklearn.linear_model import RidgeCV

    def one(request: ClientRequest) -> dict[str, Any]:
        message, rows = request.message, sample_rows(len(request.source.x), SAMPLE_ROWS)
        x = message.scaler(request.source.x, rows)
        ridge = RidgeCV(np.logspace(-2, 4, 7)).fit(x - x.mean(axis=0), request.labels[rows])
        return {"kernel": ridge.coef_, "bias": float(ridge.intercept_)}

    slots = [request.message.slot(request.source, "guess") for request in requests]
    return workspace.run(slots, lambda missing: enumerate(one(requests[i]) for i in missing))


def _groups(
    x: np.ndarray, labels: np.ndarray, count: int, scaler: Scaler
) -> tuple[np.ndarray, np.ndarray]:
    size = group_rows(count)
    groups, mask = np.zeros((count, size, x.shape[1]), np.float32), np.zeros((count, size), bool)
    for label in np.unique(labels[labels >= 0]):
        rows = np.flatnonzero(labels == label)
        rows = rows[sample_rows(len(rows), size)]
        groups[label, : len(rows)], mask[label, : len(rows)] = scaler(x, rows), True
    return groups, mask


def probe(requests: Sequence[ClientRequest], workspace: Workspace) -> list[dict[str, Any]]:
    """Returns a model of each source's own rows, and of each transport, for the target to score."""
    return [result["reply"] for result in _transported(requests, workspace)]


def _transported(requests: Sequence[ClientRequest], workspace: Workspace) -> list[dict[str, Any]]:
    slots = [
        message.slot(
            source,
            "transport",
            message.config.transport,
            message.config.client,
            message.config.compute.matmul,
            message.shares,
        )
        for source, message, _ in requests
    ]

    def compute(missing: list[int]) -> Iterator[tuple[int, Any]]:
        wanted = [requests[i] for i in missing]
        grids = [_moves(request) for request in wanted]
        moved = iter(transport(list(itertools.chain(*grids)), workspace))
        options: list[list[Moved | None]] = [[None, *(next(moved) for _ in g)] for g in grids]
        jobs = [
            client_job(request, option and option[:2], request.message.start, "probe")
            for request, own in zip(wanted, options, strict=True)
            for option in own
        ]
        models = iter(_trained(jobs, workspace, "Scoring transports"))
        for i, (grid, (_, *own)) in enumerate(zip(grids, options, strict=True)):
            pairs = [(move, done) for move, done in zip(grid, own, strict=True) if done]
            reply = {
                "models": [next(models)["variables"] for _ in range(1 + len(own))],
                "grid": [{"epsilon": m.epsilon, "eta": m.eta, **done.solver} for m, done in pairs],
            }
            yield i, {"rows": [None, *(done[:2] for _, done in pairs)], "reply": reply}

    return workspace.run(slots, compute)


def _moves(request: ClientRequest) -> list[Move]:
    source, message, _ = request
    settings = message.config.transport
    if settings.keep == "never":
        return []
    counts = np.bincount(source.y)
    shares = message.shares
    found = counts if shares is None else shares[positions(source.classes, message.classes)]
    mix = settings.estimate_prior
    mass = (mix * found / found.sum() + (1 - mix) * counts / counts.sum()) / counts
    key = key_for(message.seed, source.name, "blocks")
    return [
        Move(source, message.scaler, message.rows, mass, epsilon, eta, settings, key)
        for epsilon, eta in itertools.product(settings.epsilon, settings.eta)
    ]


def train_round(requests: Sequence[ClientRequest], workspace: Workspace) -> list[dict[str, Any]]:
    """Trains each client from the model in its payload, on the rows that the target chose."""
    jobs = [
        client_job(
            request,
            own["rows"][request.payload["rows"]],
            request.payload["variables"],
            request.payload["round"],
        )
        for request, own in zip(requests, _transported(requests, workspace), strict=True)
    ]
    return _trained(jobs, workspace, f"Round {requests[0].payload['round']}")


def _trained(jobs: Sequence[Job], workspace: Workspace, label: str) -> list[dict[str, Any]]:
    done = dict(train(jobs, workspace, label))
    return [
        {
            "variables": {"params": params, **carry},
            "loss": float(next(iter(curves.values())).mean()),
        }
        for params, carry, curves in (done[i] for i in range(len(jobs)))
    ]


def client_job(
    request: ClientRequest, moved: Sequence[np.ndarray] | None, start: Variables, turn: int | str
) -> Job:
    """Builds a round's training, or the probe's, on the transported rows or else the originals."""
    source, message, _ = request
    settings, architecture = message.config.client, message.architecture
    key = key_for(message.seed, source.name, "client", turn)
    gradient_only = turn != "probe" and message.config.federation.algorithm == "fedsgd"
    steps = settings.steps * PROBE_ROUNDS if turn == "probe" else settings.steps
    steps, batch = (1, 8 * settings.batch) if gradient_only else (steps, settings.batch)

    def data() -> dict[str, Any]:
        # Rows beyond those that the steps can draw need not reach the device.
        rows = source.weighted(shuffled(key, len(source.x)))
        rows = (rows if moved is None else rows[by_mass(moved[1][rows], len(rows))])[
            : steps * batch
        ]
        x = message.scaler(source.x, rows) if moved is None else moved[0][rows]
        return {
            "x": x,
            "y": request.labels[rows],
            "known": np.isin(message.classes, source.classes),
        }

    numbers = {name: settings[name] for name in Supervised.SETTINGS}
    network = Network(architecture, settings.dropout, message.config.compute.matmul)
    return Job(
        source=source.name,
        phase="probe" if turn == "probe" else f"round{turn}",
        recipe=Supervised(network, batch, "gradient" if gradient_only else "cosine"),
        steps=steps,
        key=key,
        params=start["params"],
        carry={"batch_stats": start["batch_stats"]},
        settings=numbers | {"learning_rate": learning_rate(message)},
        data=data,
        rows=dict.fromkeys("xy", min(len(source.x), steps * batch)),
        row_bytes=4 * architecture.features,
        model_bytes=lane_bytes(architecture, batch),
    )


def learning_rate(message: ServerMessage) -> float:
    """Adam moves every weight alike, so a wider input needs a smaller step for the same effect."""
    return message.config.client.learning_rate / message.architecture.features**0.5


ANSWERS: dict[str, Callable[[Sequence[ClientRequest], Workspace], list[dict[str, Any]]]] = {
    "match": match,
    "guess": guess,
    "transport": probe,
    "train": train_round,
}
