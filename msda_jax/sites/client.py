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
from msda_jax.engine.supervised import initial_variables, variables_of
from msda_jax.engine.tasks import Trained
from msda_jax.model.scaling import Scaler
from msda_jax.ops.hierarchical import group_rows
from msda_jax.sites.stages import PROBE, client_rows, client_task, name_clusters, packed_groups
from msda_jax.sites.training import training_labels
from msda_jax.sites.transport import Move, transport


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
        encoder = self.encoder and self.encoder.digest
        return fingerprint(self.classes, self.scaler, self.rows, self.seed, self.label, encoder)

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

    def one(request: ClientRequest) -> dict[str, Any]:
        message = request.message
        count = len(message.classes)
        cluster_of = np.asarray(message.clusters)
        classes = _groups(request.source.x, request.labels, count, message.scaler)
        clusters = _groups(message.rows, cluster_of, count, message.scaler.identity())
        matching = jax.device_get(name_clusters(classes, request.labels, clusters, cluster_of))
        return {
            "classes": matching.classes,
            "distance": float(matching.distance),
            "converged": bool(matching.converged),
        }

    slots = [r.message.slot(r.source, "match", r.message.clusters) for r in requests]
    return workspace.run(requests, slots, lambda missing: enumerate(map(one, missing)))


def guess(requests: Sequence[ClientRequest], workspace: Workspace) -> list[dict[str, Any]]:
    """Fits a ridge to centred rows, with which the target labels its validation rows."""
    from sklearn.linear_model import RidgeCV

    def one(request: ClientRequest) -> dict[str, Any]:
        message = request.message
        rows = sample_rows(len(request.source.x), SAMPLE_ROWS)
        x = message.scaler(request.source.x, rows)
        ridge = RidgeCV(np.logspace(-2, 4, 7)).fit(x - x.mean(axis=0), request.labels[rows])
        return {"kernel": ridge.coef_, "bias": float(ridge.intercept_)}

    slots = [request.message.slot(request.source, "guess") for request in requests]
    return workspace.run(requests, slots, lambda missing: enumerate(map(one, missing)))


def _groups(
    x: np.ndarray, labels: np.ndarray, count: int, scaler: Scaler
) -> tuple[np.ndarray, np.ndarray]:
    """Packs a sample of each label's rows: a file's first rows may be unlike the rest."""
    members = (np.flatnonzero(labels == label) for label in range(count))
    rows = np.concatenate(
        [indices[sample_rows(len(indices), group_rows(count))] for indices in members]
    )
    return packed_groups(scaler(x, rows), labels[rows], count)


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
    return workspace.run(requests, slots, lambda missing: enumerate(_probed(missing, workspace)))


def _probed(requests: Sequence[ClientRequest], workspace: Workspace) -> Iterator[dict[str, Any]]:
    """Yields each source's options, its own rows first, and a model trained on each."""
    grids = [_moves(request) for request in requests]
    solved = iter(transport(list(itertools.chain(*grids)), workspace))
    moved = [[next(solved) for _ in grid] for grid in grids]
    options = [[None, *((one.x, one.mass) for one in transports)] for transports in moved]
    jobs = [
        client_job(request, rows, request.message.start, PROBE)
        for request, choices in zip(requests, options, strict=True)
        for rows in choices
    ]
    models = iter(_trained(jobs, workspace, "Scoring transports"))
    for grid, transports, choices in zip(grids, moved, options, strict=True):
        reply = {
            "models": [next(models)["variables"] for _ in choices],
            "grid": [
                {"epsilon": move.epsilon, "eta": move.eta, **done.solver}
                for move, done in zip(grid, transports, strict=True)
            ],
        }
        yield {"rows": choices, "reply": reply}


def _moves(request: ClientRequest) -> list[Move]:
    source = request.source
    message = request.message
    settings = message.config.transport
    if settings.keep == "never":
        return []
    counts = np.bincount(source.y)
    shares = message.shares
    wanted = counts if shares is None else shares[positions(source.classes, message.classes)]
    mix = settings.estimate_prior
    mass = (mix * wanted / wanted.sum() + (1 - mix) * counts / counts.sum()) / counts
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
            options["rows"][request.payload["rows"]],
            request.payload["variables"],
            request.payload["round"],
        )
        for request, options in zip(requests, _transported(requests, workspace), strict=True)
    ]
    return _trained(jobs, workspace, f"Round {requests[0].payload['round']}")


def _trained(jobs: Sequence[Job], workspace: Workspace, label: str) -> list[dict[str, Any]]:
    done = dict(train(jobs, workspace, label))

    def answer(trained: Trained) -> dict[str, Any]:
        (losses,) = trained.curves.values()
        return {"variables": variables_of(trained), "loss": float(losses.mean())}

    return [answer(done[lane]) for lane in range(len(jobs))]


def client_job(
    request: ClientRequest, moved: Sequence[np.ndarray] | None, start: Variables, turn: int | str
) -> Job:
    """Builds a round's training, or the probe's, on the `moved` rows and masses or else its own."""
    source = request.source
    message = request.message
    key = key_for(message.seed, source.name, "client", turn)
    order = source.weighted(shuffled(key, len(source.x)))
    x, mass = (source.x, None) if moved is None else moved
    rows = client_rows(order, mass, len(order), message.config, turn)
    scaler = message.scaler if moved is None else message.scaler.identity()
    z = scaler.deferred(x, rows)
    known = np.isin(message.classes, source.classes)
    y = request.labels[rows]
    task = client_task(key, message.architecture, start, z, y, known, message.config, turn)
    return Job(task, source.name, PROBE if turn == PROBE else f"round{turn}")


ANSWERS: dict[str, Callable[[Sequence[ClientRequest], Workspace], list[dict[str, Any]]]] = {
    "match": match,
    "guess": guess,
    "transport": probe,
    "train": train_round,
}
