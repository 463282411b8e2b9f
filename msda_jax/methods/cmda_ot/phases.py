"""The target's side of CMDA-OT: pseudo-labels, then rounds of averaging.

`coordinate` is a generator: it yields questions and is sent the sources' answers. One driver
answers them in this process, as lanes; another sends them to remote sites. A source that does not
answer is left out from then on.
"""

import dataclasses
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from msda_jax.core.architecture import Variables
from msda_jax.core.arrays import shuffled
from msda_jax.core.errors import InputError
from msda_jax.core.fingerprints import fingerprint, key_for
from msda_jax.core.notices import Cause, Notice
from msda_jax.core.problem import Problem
from msda_jax.engine.phases import Slot, Workspace
from msda_jax.evaluate.graph import graph_of
from msda_jax.evaluate.outcome import Outcome
from msda_jax.evaluate.refinements import clustered
from msda_jax.methods.cmda_ot import clusters
from msda_jax.methods.cmda_ot.averaging import (
    Answers,
    Client,
    average_round,
    client_of,
    shared_label,
)
from msda_jax.methods.cmda_ot.stages import validation_size, vote
from msda_jax.methods.cmda_ot.summary import nearest_clusters, summary_of
from msda_jax.methods.cmda_ot.validation import Validation
from msda_jax.model.ensemble import Ensemble
from msda_jax.model.member import Member
from msda_jax.model.parts import Predictor, followed
from msda_jax.model.scaling import fit_scaler
from msda_jax.nn.encoder import described
from msda_jax.ops.combine import fedavg
from msda_jax.sites.client import ANSWERS, ClientRequest, ServerMessage


class Question(NamedTuple):
    kind: str
    message: ServerMessage
    payloads: Mapping[str, dict[str, Any]]


Dialogue = Generator[Question, Answers, Outcome]


def federate(problems: Sequence[Problem], workspace: Workspace) -> list[Outcome]:
    """Runs CMDA-OT in this process. Like questions of all the problems run together as lanes."""
    sources = [{source.name: source for source in problem.raw_sources} for problem in problems]
    dialogues = [
        coordinate(
            {name: client_of(source) for name, source in by_name.items()},
            problem,
            workspace,
        )
        for problem, by_name in zip(problems, sources, strict=True)
    ]
    waiting = {i: next(dialogue) for i, dialogue in enumerate(dialogues)}
    outcomes = {}
    while waiting:
        kind = min((question.kind for question in waiting.values()), key=list(ANSWERS).index)
        asked = {i: question for i, question in waiting.items() if question.kind == kind}
        requests = [
            ClientRequest(sources[i][name], question.message, payload)
            for i, question in asked.items()
            for name, payload in question.payloads.items()
        ]
        replies = iter(ANSWERS[kind](requests, workspace))
        for i, question in asked.items():
            try:
                waiting[i] = dialogues[i].send({name: next(replies) for name in question.payloads})
            except StopIteration as end:
                outcomes[i] = end.value
                del waiting[i]
    return [outcomes[i] for i in range(len(problems))]


def coordinate(
    clients: Mapping[str, Client],
    problem: Problem,
    workspace: Workspace,
) -> Dialogue:
    """Runs the target's side. It knows the sources only as `clients`."""
    target = problem.target
    given = problem.validation
    config = problem.config
    if target.too_few:
        raise InputError(f"{target.name}: cmda-ot would give away so few rows. Use auto.")
    encoder = None if problem.encoder is None else described(problem.encoder, target.x.shape[1])
    classes = tuple(dict.fromkeys(c for name in sorted(clients) for c in clients[name].classes))
    scaler = fit_scaler(target.x, config.scaling, target.release, encoder)
    rows = scaler(target.x)
    label = shared_label(clients[name] for name in sorted(clients))
    log = _Log({name: {"rows": clients[name].rows} for name in sorted(clients)})
    log.details["sent"] = sent = "summary" if config.federation.send == "summary" else "rows"
    shown = summary_of(target, scaler) if sent == "summary" else rows
    message = ServerMessage(classes, scaler, shown, config, problem.seed, label, encoder=encoder)

    if given is not None:
        validation = Validation(message, scaler(given.x), ClientRequest(given, message, {}).labels)
        log.details["validation"] = {"rows": len(given.x), "labels": "given"}
    elif label:
        validation = yield from _pseudo_values(message, rows, log)
    else:
        validation = yield from _pseudo_label(message, rows, log, workspace)
    if classes and config.transport.estimate_prior:
        counts = np.bincount(validation.labels, minlength=len(classes)) + 0.5
        message = dataclasses.replace(message, shares=counts / counts.sum())

    probes = yield from log.ask("transport", message, {name: {} for name in log.present})
    chosen = {}
    for name, reply in probes.items():
        chosen[name], report = validation.choose(reply, clients[name].classes)
        log.sources[name] |= report
        if not all(attempt["converged"] for attempt in reply["grid"]):
            log.warnings.append(Cause.UNCONVERGED_TRANSPORT(source=name))

    state: dict[str, Any] = {"models": dict.fromkeys(chosen, message.start), "moments": None}
    settings = config.federation
    # The probes' weights stand for the sites' rows, of which not even a hash travels.
    labelled = (validation.rows, validation.labels)
    inputs = (probes, chosen, labelled, message.digest, config.client, config.compute.matmul)
    chain = fingerprint(inputs, settings.algorithm, settings.weighting)
    history = []
    for number in range(1, settings.rounds + 1):
        slot = Slot(None, f"round{number:03d}", chain)
        if (done := workspace.find(slot)) is None:
            present = [name for name in log.present if name in state["models"]]
            payloads = {
                n: {"round": number, "variables": state["models"][n], "rows": chosen[n]}
                for n in present
            }
            trained = yield from log.ask("train", message, payloads)
            done = average_round(validation, clients, trained, state)
            workspace.keep(slot, done)
        state = done
        history.append(done)

    weights = log.record_rounds(history)
    final = fedavg(list(state["models"].values()), np.ones(len(state["models"])))

    def ensemble(models: Mapping[str, Variables]) -> Ensemble:
        members = tuple(
            Member(name, classes, message.architecture, scaler, jax.device_get(variables), label)
            for name, variables in models.items()
        )
        return Ensemble(classes, members, np.full(len(members), 1 / len(members)))

    unadapted = ensemble({name: reply["models"][0] for name, reply in probes.items()})
    restricted = tuple(m.restricted(clients[m.source].classes) for m in unadapted.members)
    curves = {
        f"{name}: rounds": {
            "squared_error" if label else "cross_entropy": np.array(
                [r["losses"][name] for r in history if name in r["losses"]]
            )
        }
        for name in history[0]["losses"]
    }
    model: Predictor = ensemble({"federation": final})
    if classes and settings.refine:
        p = model((graph := graph_of(target)).sample)
        model = followed(model, clustered(graph, p, p.mean(axis=0, dtype=float)))
    return Outcome(
        model,
        dataclasses.replace(unadapted, members=restricted),
        *(weights, log.sources, log.details, log.warnings, curves),
    )


@dataclasses.dataclass
class _Log:
    """Who is still answering, and what is to be reported."""

    sources: dict[str, dict[str, Any]]
    details: dict[str, Any] = dataclasses.field(default_factory=dict)
    warnings: list[Notice | str] = dataclasses.field(default_factory=list)

    @property
    def present(self) -> list[str]:
        return [name for name, facts in self.sources.items() if "lost_in" not in facts]

    def ask(
        self, kind: str, message: ServerMessage, payloads: Mapping[str, dict[str, Any]]
    ) -> Generator[Question, Answers, Answers]:
        answers = yield Question(kind, message, payloads)
        if not answers:
            raise InputError(
                "No site answered. Start the sites and run the command again to resume."
            )
        for name in payloads.keys() - answers.keys():
            self._lose(name, f"round {payloads[name]['round']}" if kind == "train" else kind)
        return dict(sorted(answers.items()))

    def _lose(self, name: str, phase: str) -> None:
        if name in self.present:
            self.sources[name]["lost_in"] = phase
            self.warnings.append(Cause.SITE_LOST(source=name, phase=phase))

    def record_rounds(self, history: Sequence[dict[str, Any]]) -> dict[str, float]:
        """Notes each source's weight and score in each round, and returns the last weights."""
        for number, done in enumerate(history, start=1):
            if done["all_zero"]:
                self.warnings.append(Cause.ZERO_SCORES(round=number))
            for name, facts in self.sources.items():
                facts.setdefault("round_weights", []).append(done["weights"].get(name, 0.0))
                facts.setdefault("round_scores", []).append(done["scores"].get(name))
                if name not in done["weights"]:
                    self._lose(name, f"round {number}")
        return {name: facts["round_weights"][-1] for name, facts in self.sources.items()}


def _pseudo_values(
    message: ServerMessage, rows: np.ndarray, log: _Log
) -> Generator[Question, Answers, Validation]:
    """Clusters seldom follow a quantity, so the sources' mean guess takes the vote's place."""
    size = validation_size(len(rows), 2, message.config.clusters.share)
    share = rows[shuffled(key_for(message.seed, "clusters"), len(rows))[:size]]
    ridges = yield from log.ask("guess", message, {name: {} for name in log.present})
    log.details["validation"] = {"rows": size, "labels": "guessed"}
    guesses = [(share - rows.mean(axis=0)) @ r["kernel"] + r["bias"] for r in ridges.values()]
    return Validation(message, share, np.mean(guesses, axis=0))


def _pseudo_label(
    message: ServerMessage, rows: np.ndarray, log: _Log, workspace: Workspace
) -> Generator[Question, Answers, Validation]:
    settings = message.config.clusters
    count = len(message.classes)
    key = key_for(message.seed, "clusters")
    size = validation_size(len(rows), count, settings.share)
    share = rows[picked := shuffled(key, len(rows))[:size]]
    slot = Slot(None, "clusters", fingerprint(share, count, settings, message.seed))
    clustering = workspace.once(
        slot, lambda: clusters.spectral_clusters(share, count, settings.neighbours, int(key[0]))
    )
    if message.rows is rows:
        marks = np.full(len(rows), -1)
        marks[picked] = clustering["labels"]
    else:
        marks = nearest_clusters(message.rows, share, clustering["labels"])
    asked = dataclasses.replace(message, clusters=marks)
    matches = yield from log.ask("match", asked, {name: {} for name in log.present})
    ballots = np.array([answer["classes"] for answer in matches.values()])
    distances = np.array([answer["distance"] for answer in matches.values()])
    winners = vote(ballots, distances, count)

    def named(indices: np.ndarray) -> list[str | None]:
        return [message.classes[i] if i >= 0 else None for i in indices]

    labels = winners[clustering["labels"]]
    agreement = []
    for name, answer in matches.items():
        cast = answer["classes"][clustering["labels"]]
        agreement.extend((cast == labels)[cast >= 0])
        log.sources[name] |= {"vote": named(answer["classes"]), "distance": answer["distance"]}
        if not answer["converged"]:
            log.warnings.append(Cause.UNCONVERGED_MATCH(source=name))
    log.details["validation"] = {
        "rows": size,
        "labels": "voted",
        "neighbours": clustering["neighbours"],
        "silhouette": clustering["silhouette"],
        "cluster_classes": named(winners),
        "vote_agreement": float(np.mean(agreement)) if agreement else 0.0,
    }
    if log.details["validation"]["vote_agreement"] < 0.75:
        log.warnings.append(Cause.WEAK_PSEUDO_LABELS())
    if (labels < 0).all():
        raise InputError("No source could name a cluster. Give labelled rows with --validation.")
    return Validation(message, share[labels >= 0], labels[labels >= 0])
