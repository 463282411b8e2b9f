"""Orbax checkpoints, one folder for each source, phase and fingerprint."""

import contextlib
import os
import re
import shutil
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.fingerprints import fingerprint
from msda_jax.core.notices import Cause
from msda_jax.core.processes import host_count, host_index, is_writer
from msda_jax.engine.broadcast import from_writer
from msda_jax.engine.phases import Slot
from msda_jax.files.writing import writing
from msda_jax.storage import container, migrate, trees


class Checkpoints:
    """A `Store` on disk. Only the writer touches it, and passes what it reads to other hosts."""

    def __init__(self, run: Path, upload: Callable[[], None] = lambda: None) -> None:
        self.run = run
        self.root = run.resolve() / "checkpoints"
        self.upload = upload
        self.cautions: set[Cause] = set()
        self.earlier: Checkpoints | None = None  # A run from which to copy phases.

    def folder(self, source: str | None) -> Path:
        if source is None:
            return self.root / "shared"
        # The hash keeps apart names that differ only in case or in punctuation.
        readable = re.sub(r"[^A-Za-z0-9_-]", "_", source)[:40]
        return self.root / "sources" / f"{readable}-{fingerprint(source)[:6]}"

    def path(self, slot: Slot) -> Path:
        return self.folder(slot.source) / f"{slot.phase}-{slot.fingerprint}"

    def load(self, slot: Slot) -> Any | None:
        result = None
        if is_writer():
            self.take_over(slot)
            result = self._read(self.path(slot))
        if host_count() == 1:
            return result
        return container.unpack(from_writer(container.pack("phase", result)), self.root).contents

    def take_over(self, slot: Slot) -> None:
        """A phase keeps its version, and so any caution that goes with that."""
        path = self.path(slot)
        if self.earlier and not path.is_dir() and (found := self.earlier.path(slot)).is_dir():
            fresh = path.with_name(f"{path.name}.new")
            with writing(path):
                shutil.rmtree(fresh, ignore_errors=True)
                shutil.copytree(found, fresh, copy_function=shutil.copyfile)
                fresh.rename(path)

    def _read(self, path: Path) -> Any | None:
        if not path.is_dir():
            return None
        try:
            header = _orbax().metadata(path).custom_metadata
            version = header.get("version", 1)
            arrays = _orbax().restore(path)
            self.cautions.update(migrate.phase_cautions(version))
            return migrate.opened("phase", version, header["contents"], arrays)
        except Exception as error:  # Orbax and its back ends share no error type.
            warnings.warn(f"{path} is unreadable and will be recomputed: {error}", stacklevel=2)
            return None

    def save(self, slot: Slot, result: Any) -> None:
        if not is_writer():
            return
        outline, arrays = trees.split(result)
        path = self.path(slot)
        header = {"version": migrate.VERSION, "contents": outline}
        fresh = path.with_name(f"{path.name}.new{host_index() or ''}")
        arrays = arrays or {"nothing": np.zeros(1)}
        with writing(path):
            try:
                _orbax().save(fresh, arrays, custom_metadata=header, force=True)
            except ValueError as error:  # TensorStore's, for a full disk as for all else.
                code = re.search(r"(?:OS error |os_error_code=')(\d+)", str(error))
                cause = os.strerror(int(code[1])) if code else str(error).partition(" [")[0]
                raise OSError(cause) from error
            try:
                _remove(path)
                fresh.rename(path)
            except OSError:
                if not path.is_dir():  # Otherwise another host has just stored the same result.
                    raise
                shutil.rmtree(fresh)
        self.upload()

    def discard(self, slot: Slot) -> None:
        if is_writer():
            _remove(self.path(slot))

    def prune(self, used: Collection[Slot], sources: Collection[str]) -> None:
        """Deletes outdated results, and all that came from a source that is no longer in the run.

        A current source keeps the phases that this run had no use for: another method may.
        """
        keep = {self.path(slot) for slot in used}
        renewed = {(path.parent, path.name.partition("-")[0]) for path in keep}
        current = {self.folder(name) for name in sources}
        for folder in [self.folder(None), *self.root.glob("sources/*")]:
            for path in list(folder.glob("*")):
                phase = re.split(r"[-.]", path.name)[0]
                if path not in keep and (folder not in current or (folder, phase) in renewed):
                    _remove(path)
            with contextlib.suppress(OSError):
                folder.rmdir()


def _remove(path: Path) -> None:
    """Renames first, so that a kill cannot leave half a checkpoint under a valid name."""
    if path.is_dir():
        doomed = path.with_name(f"{path.name}.old{host_index() or ''}")
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(path.rename(doomed))


def _orbax() -> Any:
    from msda_jax.storage import host_orbax  # Slow to import, and runs in memory never need it.

    return host_orbax.checkpointer(host_index())
