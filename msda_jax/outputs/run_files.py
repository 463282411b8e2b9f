"""Takes a run's folder for a target, and writes its results there."""

import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.columns import plain_name
from msda_jax.core.fingerprints import fingerprint
from msda_jax.core.processes import is_writer
from msda_jax.data.domain import Domain
from msda_jax.data.images.sets import Images
from msda_jax.data.keys import row_keys
from msda_jax.data.tables.sheets import WORKBOOKS
from msda_jax.engine.phases import Workspace
from msda_jax.evaluate.few_labels import suggested_rows
from msda_jax.files.guard import digest_of
from msda_jax.files.writing import MODEL, PREDICTIONS, RESULTS, SEGMENTS, write_bytes, write_json
from msda_jax.outputs.result import Result
from msda_jax.prepare.setup import Setup
from msda_jax.storage import container
from msda_jax.storage.run_folder import Job, RunFolder, target_keys


def take_run(
    workspace: Workspace, setups: Sequence[Setup], files: Sequence[str]
) -> np.ndarray | None:
    """Takes a run for the targets of `setups`, and returns the keys of its earlier rows."""
    if not isinstance(run := workspace.store, RunFolder):
        return None
    before = target_keys(run.run)
    targets = [setup.rows.domain for setup in setups]
    first = targets[0]
    label = setups[0].reading.options.label_column or "label"
    content = target_content(setups[0].given) if len(setups) == 1 else None
    keys = np.concatenate([row_keys(target) for target in targets])
    classes = sorted({name for setup in setups for name in setup.problem.classes})
    run.take_for(Job(first.name, keys, content, plain_name(label), classes), files)
    return before


def target_content(target: Domain | Images) -> str:
    """Hashes a target as it was given, whichever columns or features are then taken from it."""
    if isinstance(target, Images):
        return fingerprint([zlib.crc32(target.read(i)) for i in range(len(target.paths))])
    if (signals := target.signals) and not os.path.isfile(target.origin):
        return fingerprint(*signals.stretches)
    if target.origin == target.name or not os.path.isfile(target.origin):
        return fingerprint(target.x, [cells.tolist() for cells in target.texts.values()])
    part = target.split or target.origin.lower().endswith(WORKBOOKS)
    return fingerprint(digest_of(Path(target.origin)), target.name * part)


RESULT_FILES = (MODEL, PREDICTIONS, "report.html", RESULTS)


def save_result(
    result: Result,
    setup: Setup,
    workspace: Workspace,
    all_probabilities: bool = False,
    recipe: Any = None,
) -> None:
    summary = result.summary
    predictions = result.predictions
    computed = len(workspace.computed)
    summary["phases"] = {"computed": computed, "reused": len(workspace.results) - computed}
    if not is_writer() or not isinstance(workspace.store, RunFolder):
        return
    from msda_jax.outputs.report.page import render  # Runs in memory need no templates.

    p = predictions.probabilities if predictions.classes else predictions.labels[:, None]
    target = setup.problem.target
    labelled = np.array(summary["target_labels"], int) - 1
    chosen = suggested_rows(target, p, labelled)
    unknown = setup.unknown.representatives(labelled) if setup.unknown else []
    deciding = (summary["rehearsal"] or {}).get("deciding_rows", [])
    wanted = dict.fromkeys([*deciding, *(row + 1 for row in (*unknown, *chosen))])
    summary["suggested_rows"] = [row for row in wanted if row not in summary["target_labels"]][
        : len(chosen)
    ]
    page = render(summary, predictions, target, result.unadapted.ensemble, result.model.ensemble)
    names = (*RESULT_FILES, *[SEGMENTS] * predictions.has_segments)
    with workspace.store.writing(names, recipe) as (model, table, report, results, *segments):
        for path in segments:
            predictions.write_segments(path)
        container.write(model, "model", vars(result.model))
        predictions.write(table, all_probabilities)
        write_bytes(report, page.encode(errors="replace"))
        write_json(results, summary)
    if SEGMENTS not in names:
        workspace.store.remove_result(SEGMENTS)
    workspace.store.prune(workspace.results, result.weights)
