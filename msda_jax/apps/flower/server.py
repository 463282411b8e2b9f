"""`msda serve`: drives the same dialogue as the local method, with remote sites."""

import dataclasses
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from msda_jax.apps.flower.link import Link
from msda_jax.apps.flower.node import LAST_QUESTION
from msda_jax.core.columns import Schema, plain_name
from msda_jax.core.config import flatten, load_config
from msda_jax.core.errors import InputError
from msda_jax.core.labels import shared_spellings
from msda_jax.core.notices import Cause
from msda_jax.core.problem import CLASSIFICATION, REGRESSION
from msda_jax.data.domain import Domain
from msda_jax.data.options import ReadOptions
from msda_jax.data.views import read_views
from msda_jax.engine.compilation import compilation_cache
from msda_jax.evaluate.outcome import Outcome
from msda_jax.methods.cmda_ot.averaging import Answers, Client
from msda_jax.methods.cmda_ot.phases import Dialogue, Question, coordinate
from msda_jax.model.columns import check_names
from msda_jax.model.encoding import slots_of
from msda_jax.model.reading import Reading
from msda_jax.nn.network import fits
from msda_jax.outputs.result import Result, conclude
from msda_jax.outputs.run_files import RESULT_FILES, save_result, take_run
from msda_jax.prepare.intake import common_intake
from msda_jax.prepare.layout import common_layout, united
from msda_jax.prepare.setup import set_up, with_validation
from msda_jax.prepare.sources import Prepared
from msda_jax.storage.run_folder import Claim
from msda_jax.storage.workspaces import open_workspace

_FAREWELL_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class Listening:
    """Where to listen, how long to wait for sites to join, and how long for each answer."""

    address: str
    keys: Path
    wait: float
    timeout: float


@compilation_cache()
def serve(
    target: str,
    listening: Listening,
    *,
    config: ConfigDict,
    seed: int,
    claim: Claim,
    validation: str | None,
    options: ReadOptions,
    task: str | None = None,
) -> Result:
    if config.federation.algorithm == "peer-to-peer":
        raise InputError("peer-to-peer averaging runs in one process only: use msda adapt.")
    if config.federation.send == "default":
        config = load_config(config, {"federation.send": "summary"})
    # A bad file should fail before the sites are up.
    table = read_views(target, [], options, Schema(0)).get(None)
    link = Link(listening.keys)
    with (
        open_workspace(claim, config, progress=True) as workspace,
        link.listening(listening.address),
    ):
        described = _gather(link, listening)
        reading = _reading(described, options, table)
        views = read_views(target, [], options, reading.schema)
        setup = set_up(Prepared((), reading), views, config, seed, workspace)
        take_run(workspace, [setup], RESULT_FILES)
        _check_one_task(described, task)
        spelling = shared_spellings([site["classes"] for site in described.values()])
        clients = {
            name: Client(
                tuple(spelling[label] for label in site["classes"]), site["rows"], site.get("label")
            )
            for name, site in described.items()
        }
        setup = with_validation(
            setup, validation, list(dict.fromkeys(spelling.values())), workspace
        )
        dialogue = coordinate(clients, setup.problem, workspace)
        outcome = _converse(dialogue, link, clients, reading.schema, listening.timeout)
        outcome.warnings.extend(
            Cause.SITE_ABSENT(source=name) for name in link.nodes if name not in clients
        )
        result = conclude("cmda-ot", setup, outcome)
        save_result(result, setup, workspace)
        link.ask(LAST_QUESTION, {name: {} for name in link.online()}, _FAREWELL_SECONDS)
    return result


def _gather(link: Link, listening: Listening) -> Answers:
    print(f"Listening on {listening.address} for {', '.join(link.nodes)}", file=sys.stderr)
    deadline = time.monotonic() + listening.wait
    while len(link.online()) < len(link.nodes) and time.monotonic() < deadline:
        time.sleep(0.1)
    described = link.ask("describe", {name: {} for name in link.online()}, listening.timeout)
    if not described:
        raise InputError(f"No site joined within {listening.wait:g} s.")
    return dict(sorted(described.items()))


def _reading(described: Answers, options: ReadOptions, target: object) -> Reading:
    schemas = {f"Site {name}": site["schema"] for name, site in described.items()}
    # The target breaks a tie, so that the odd site is the one that is named.
    known = set(map(plain_name, target.schema.names)) if isinstance(target, Domain) else set()
    layout = common_layout(
        sorted(schemas.values(), key=lambda s: len(set(map(plain_name, s.names)) ^ known))
    )
    for origin, site_schema in schemas.items():
        check_names(origin, site_schema, layout, strict=True)
    schema = united(layout, schemas)
    for origin, site_schema in schemas.items():
        slots_of(origin, site_schema, schema)  # Refuses a column that is a category only here.
    extractors = {name: site["extractor"] for name, site in described.items() if site["extractor"]}
    if len({extractor.backbone for extractor in extractors.values()}) > 1:
        raise InputError("The sites use different backbones, and cmda-ot needs one feature space.")
    intakes = {site_schema.intake for site_schema in schemas.values()}
    if any(intake and intake.front for intake in intakes):
        schema = dataclasses.replace(schema, intake=common_intake(intakes))
    return Reading(schema, extractors, options)


def _check_one_task(described: Answers, task: str | None) -> None:
    for name, site in described.items():
        site_task = CLASSIFICATION if site["classes"] else REGRESSION
        if site_task != (task := task or site_task):
            raise InputError(
                f"Site {name} has labels for {site_task}, not {task}. Give all one --task."
            )


def _converse(
    dialogue: Dialogue, link: Link, clients: Mapping[str, Client], schema: Schema, timeout: float
) -> Outcome:
    question = next(dialogue)
    first = True
    while True:
        message = {
            f.name: getattr(question.message, f.name) for f in dataclasses.fields(question.message)
        }
        message["config"] = dict(flatten(question.message.config.to_dict()))
        target_rows = message.pop("rows")
        del message["encoder"]  # No code travels.
        asked = {}
        for name, payload in question.payloads.items():
            enrol = {"enrol": (name, clients[name].classes, schema, target_rows)} if first else {}
            asked[name] = {"message": message, "payload": payload, **enrol}
        title = f"round {payload['round']}" if question.kind == "train" else question.kind
        print(f"Asking {len(asked)} sites: {title}", file=sys.stderr)
        answers = link.ask(question.kind, asked, timeout)
        try:
            question = dialogue.send({n: a for n, a in answers.items() if _is_sound(question, a)})
        except StopIteration as end:
            return end.value
        first = False


def _is_sound(question: Question, answer: dict[str, Any]) -> bool:
    """One site's broken model must not spoil the average."""
    if question.kind == "guess":
        ridge = np.append(answer["kernel"], answer["bias"])
        return len(ridge) == question.message.rows.shape[1] + 1 and bool(np.isfinite(ridge).all())
    if question.kind == "match":
        return True
    models = answer.get("models") or [answer["variables"]]
    finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(models))
    return finite and all(fits(model, question.message.architecture) for model in models)
