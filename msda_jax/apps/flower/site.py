"""`msda join`: answers the server from one source's file."""

import dataclasses
import sys
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.apps.flower.node import LAST_QUESTION, serve_questions
from msda_jax.core.config import load_config
from msda_jax.core.errors import InputError
from msda_jax.core.notices import warn
from msda_jax.core.problem import Source
from msda_jax.data.options import ReadOptions
from msda_jax.engine.compilation import compilation_cache
from msda_jax.engine.phases import Workspace
from msda_jax.methods.cmda_ot.averaging import client_of
from msda_jax.model.encoding import slots_of
from msda_jax.prepare.inputs import read_sources
from msda_jax.prepare.sources import Prepared, prepare
from msda_jax.sites.client import ANSWERS, ClientRequest, ServerMessage
from msda_jax.sites.guards import guard_small_classes


@dataclasses.dataclass
class _Site:
    prepared: Prepared
    own: Source
    workspace: Workspace
    enrolled: Source | None = None
    rows: Any = None

    def answer(self, kind: str, question: dict[str, Any]) -> dict[str, Any]:
        print(
            f"Answering: {kind} {question.get('payload', {}).get('round', '')}".strip(),
            file=sys.stderr,
        )
        schema = self.prepared.reading.schema
        extractors = self.prepared.reading.extractors
        if kind == "describe":
            extractor = extractors.get(self.own.name)
            return {
                "classes": self.own.classes,
                "rows": len(self.own.x),
                "label": client_of(self.own).label,
                "schema": schema,
                "extractor": extractor,
            }
        if kind == LAST_QUESTION:
            return {}
        if "enrol" in question:
            name, classes, wanted, self.rows = question["enrol"]
            # What this site lacks takes the target's centre, which the shared scaling makes zero.
            x = np.tile(question["message"]["scaler"].centre, (len(self.own.x), 1))
            x[:, slots_of(self.own.name, schema, wanted)] = self.own.x
            self.enrolled = Source(name, x, self.own.y, classes, self.own.values)
        if self.enrolled is None or kind not in ANSWERS:
            raise InputError("This run began without this site. Restart the server to include it.")
        message = question["message"]
        message = ServerMessage(
            **message | {"rows": self.rows, "config": load_config(None, message["config"])}
        )
        return ANSWERS[kind](
            [ClientRequest(self.enrolled, message, question["payload"])], self.workspace
        )[0]


@compilation_cache()
def join(
    source: str,
    address: str,
    key: Path,
    certificate: Path,
    wait: float,
    options: ReadOptions,
    task: str | None,
    small: str,
) -> None:
    workspace = Workspace()
    entries = read_sources([source], options)
    prepared = prepare(entries, [], options, load_config(), 0, workspace, task, leaving=True)
    rows, *others = prepared.sources
    if others or not isinstance(rows, Source):
        raise InputError(f"{source}: a site needs the rows of one domain.")
    rows = guard_small_classes(rows, source, small).released()
    warn(prepared.notices)
    serve_questions(address, key, certificate, wait, _Site(prepared, rows, workspace).answer)
