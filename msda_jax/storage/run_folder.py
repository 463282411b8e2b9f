"""A run's folder: claimed by a marker file, and used by one command at a time."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.core.fingerprints import fingerprint
from msda_jax.engine.processes import from_writer, is_writer
from msda_jax.storage import migrate
from msda_jax.storage.checkpoints import Checkpoints
from msda_jax.storage.files import (
    MARKER,
    is_litter,
    replacing,
    replacing_all,
    write_json,
)
from msda_jax.storage.guard import check_not_an_input, check_replaceable, digest_of
from msda_jax.storage.migrate import VERSION, check_version
from msda_jax.storage.remote import mirrored

ROW_KEYS = "checkpoints/rows.npy"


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
    if not path.is_dir() or any(not is_litter(child.name) for child in path.iterdir()):
        raise InputError(f"{path}: exists and is not an msda run. Choose a new or empty folder.")


@dataclasses.dataclass(frozen=True)
class Claim:
    """The run at `place`, and what may be done to it."""

    place: Any
    inputs: Sequence[Any] = ()
    overwrite: bool = False


class RunFolder(Checkpoints):
    """A claimed run: its checkpoints, whose target it is, and the files that it has written."""

    def __init__(self, path: Path, upload: Callable[[], None], claim: Claim) -> None:
        super().__init__(path, upload)
        self.claim = claim

    @property
    def marker(self) -> dict[str, Any]:
        return migrate.marker(self.run, json.loads((self.run / MARKER).read_bytes()))

    def check_files(self, names: Sequence[str]) -> None:
        for name in names if is_writer() else ():
            shown, path = f"{str(self.claim.place).rstrip('/')}/{name}", self.run / name
            check_not_an_input(shown, self.claim.inputs)
            if path.is_dir():
                raise InputError(f"{shown}: is a folder, where the run keeps a file.")
            if path.exists() and not self.claim.overwrite:
                check_replaceable(shown, digest_of(path), self.marker["files"].get(name, ()))

    def target_keys(self) -> np.ndarray | None:
        """Returns a hash of each of the target's rows, as they were when the run last finished."""
        return np.load(path) if (path := self.run / ROW_KEYS).is_file() else None

    def take_for(
        self, name: str, origin: str | None, keys: np.ndarray, files: Sequence[str]
    ) -> None:
        """Refuses another target's run. A target stays itself if its origin or most rows do."""
        if not is_writer():
            return
        marker, before, own = self.marker, self.target_keys(), fingerprint(origin)
        same = marker.get("target", own) == own and (origin or "target" not in marker)
        if "target_name" in marker:
            same = marker.pop("target_name") == name
        if before is not None and len(keys):
            same = same or np.isin(keys, before).mean() > 0.5
        if not (same or self.claim.overwrite):
            raise InputError(
                f"{self.claim.place}: holds a run for another target. Choose another name, or pass "
                "--overwrite."
            )
        self.check_files(files)
        self._target = own
        if not marker["files"]:
            write_json(self.run / MARKER, marker | {"target": own})
            _keep(self.run / ROW_KEYS, keys)
        self._keys = keys

    @contextlib.contextmanager
    def writing(self, names: Sequence[str]) -> Iterator[list[Path]]:
        """Yields the paths at which to write result files, which then replace the old together."""
        self.check_files(names)
        marker = self.marker

        def record(fresh: list[Path]) -> None:
            # Both are listed, so that a kill between two renames leaves no stranger's file.
            _keep(fresh[-1], self._keys)
            for name, path in zip(names, fresh, strict=False):
                there = [digest_of(self.run / name)] if (self.run / name).exists() else []
                own = [digest for digest in there if digest in marker["files"].get(name, ())]
                marker["files"][name] = [*own, digest_of(path)]
            marker.pop("target_name", None)
            write_json(self.run / MARKER, marker | {"target": self._target})

        with replacing_all([self.run / name for name in (*names, ROW_KEYS)], record) as paths:
            yield paths[:-1]


def _keep(place: Path, keys: np.ndarray) -> None:
    with replacing(place) as path, path.open("wb") as file:
        np.save(file, keys)


@contextlib.contextmanager
def claimed(claim: Claim) -> Iterator[RunFolder]:
    with contextlib.ExitStack() as stack:
        path, upload = stack.enter_context(mirrored(claim.place))
        check_usable(path)
        if is_writer():
            if not is_run(path):
                write_json(path / MARKER, {"format": "msda-run", "version": VERSION, "files": {}})
            try:
                stack.enter_context(filelock.FileLock(path / ".lock", timeout=0))
            except filelock.Timeout:
                raise InputError(f"{path}: another msda command is using this run.") from None
        from_writer(b"")  # No host writes before the folder is claimed.
        yield RunFolder(path, upload, claim)
