"""A run's folder: claimed by a marker file, and used by one command at a time."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import filelock

from msda_jax.core.errors import InputError
from msda_jax.engine.processes import is_writer
from msda_jax.storage.checkpoints import Checkpoints
from msda_jax.storage.container import check_version
from msda_jax.storage.files import TEMPORARY, write_json

VERSION = 2
MARKER = "msda-run.json"
MODEL = "model.msda"
RESULTS = "results.json"


def is_run(path: Path) -> bool:
    try:
        marker = json.loads((path / MARKER).read_bytes())
        ours, version = marker["format"] == "msda-run", int(marker["version"])
    except (OSError, ValueError, KeyError, TypeError):
        return False
    check_version(version, VERSION, path)
    return ours


def check_usable(path: Path) -> None:
    if not is_writer() or not path.exists() or is_run(path):
        return
    if not path.is_dir() or any(child.name != MARKER + TEMPORARY for child in path.iterdir()):
        raise InputError(f"{path}: exists and is not an msda run. Choose a new or empty folder.")


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[Checkpoints]:
    check_usable(path)
    with contextlib.ExitStack() as stack:
        if is_writer():
            if not is_run(path):
                write_json(path / MARKER, {"format": "msda-run", "version": VERSION})
            try:
                stack.enter_context(filelock.FileLock(path / ".lock", timeout=0))
            except filelock.Timeout:
                raise InputError(f"{path}: another msda command is using this run.") from None
        yield Checkpoints(path)


def chose_without_rehearsal(path: Path) -> bool:
    """Whether this is a finished version 1 run of `auto`, which must resume as it was."""
    try:
        marker, results = (json.loads((path / name).read_bytes()) for name in (MARKER, RESULTS))
        return (
            marker["version"] == 1 and results["method"] == "auto" and not results.get("rehearsal")
        )
    except (OSError, ValueError, KeyError, TypeError):
        return False
