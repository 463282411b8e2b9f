"""Gives a task's sources to `adapt` as bundles, in place of their rows."""

import os
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

import msda_jax
from corpus.tasks import NATURAL, Task, arguments_of


def as_bundles(task: Task, folder: Path, epsilon: float | None) -> dict[str, Any]:
    """Returns the arguments of `adapt`, with private bundles or, with no `epsilon`, moments.

    Those of natural tasks are kept in `folder`, since a site exports once for all targets. The
    public schema comes from the target, so private ones are exported for each.
    """
    arguments = arguments_of(task)
    given, options = arguments["sources"], msda_jax.ReadOptions(group_column=task.data.group_column)
    sources = given if isinstance(given, dict) else {domain.name: domain for domain in given}
    folder /= task.data.name if task.kind == NATURAL and not epsilon else task.name
    how: dict[str, Any] = {"moments": True, "small": "drop", "task": task.data.task}
    if epsilon:
        classes = sorted(set(pd.concat(task.sources).label))
        how = {"epsilon": epsilon, "schema": folder / "schema.json"}
        msda_jax.schema(
            arguments["target"], classes, how["schema"], options=options, overwrite=True
        )
    paths = [folder / f"{name}.msda" for name in sources]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MSDA_LEDGER"] = os.path.join(scratch, "ledger.jsonl")
        for (name, source), path in zip(sources.items(), paths, strict=True):
            if not path.exists():
                msda_jax.export(_named(name, source, scratch), path, options=options, **how)
    return arguments | {"sources": paths}


def _named(name: str, source: Any, folder: str) -> Any:
    if isinstance(source, pd.DataFrame):
        source.to_parquet(path := Path(folder, f"{name}.parquet"), index=False)
        return path
    return source
