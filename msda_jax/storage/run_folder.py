"""A run's folder: claimed by a marker file, and used by one command at a time."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from msda_jax.core.errors import InputError
from msda_jax.engine.processes import from_writer, is_writer
from msda_jax.storage.checkpoints import Checkpoints
from msda_jax.storage.files import TEMPORARY, write_json
from msda_jax.storage.migrate import VERSION, check_version
from msda_jax.storage.remote import mirrored

MARKER = "msda-run.json"
MODEL = "model.msda"
RESULTS = "results.json"
_OWN_FILES = (MARKER, MODEL, RESULTS, "predictions.csv", "sweep.csv")
_LITTER = (".ds_store", "thumbs.db", "desktop.ini", ".gitkeep", ".directory", "lost+found")


def is_run(path: Path) -> bool:
    try:
        marker = json.loads((path / MARKER).read_bytes())
        ours, version = marker["format"] == "msda-run", int(marker["version"])
    except (OSError, ValueError, KeyError, TypeError):
        return False
    check_version(version, path)
    return ours


def check_usable(path: Path) -> None:
    if not is_writer() or not path.exists() or is_run(path):
        return
    if not path.is_dir() or any(not _is_litter(child.name) for child in path.iterdir()):
        raise InputError(f"{path}: exists and is not an msda run. Choose a new or empty folder.")


def _is_litter(name: str) -> bool:
    """File managers and clusters leave these in folders that look empty."""
    return name.lower() in _LITTER or name.startswith("._") or name.endswith(TEMPORARY)


def check_not_a_runs(path: Path) -> None:
    if path.name.lower() in _OWN_FILES and is_run(path.parent):
        raise InputError(f"{path}: this is the run's own file. Choose another name.")


@contextlib.contextmanager
def claimed(out: str | os.PathLike[str]) -> Iterator[Checkpoints]:
    with contextlib.ExitStack() as stack:
        path, upload = stack.enter_context(mirrored(out))
        check_usable(path)
        if is_writer():
            if not is_run(path):
                write_json(path / MARKER, {"format": "msda-run", "version": VERSION})
            try:
                stack.enter_context(filelock.FileLock(path / ".lock", timeout=0))
            except filelock.Timeout:
                raise InputError(f"{path}: another msda command is using this run.") from None
        from_writer(b"")  # No host writes before the folder is claimed.
        yield Checkpoints(path, upload)
