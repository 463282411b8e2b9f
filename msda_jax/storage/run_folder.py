"""A run's folder: claimed by a marker file, and used by one command at a time."""

import contextlib
import csv
import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.core.labels import folded
from msda_jax.core.processes import is_writer
from msda_jax.engine.broadcast import from_writer
from msda_jax.files.guard import check_not_an_input, check_replaceable, digest_of
from msda_jax.files.remote import mirrored
from msda_jax.files.switch import replacing_all, settle
from msda_jax.files.writing import (
    MARKER,
    MODEL,
    RESULTS,
    cell_text,
    is_litter,
    replacing,
    write_json,
)
from msda_jax.storage import migrate
from msda_jax.storage.checkpoints import Checkpoints
from msda_jax.storage.migrate import VERSION, check_version

ROW_KEYS = "checkpoints/rows.npy"
RECIPE = "checkpoints/recipe.json"


def is_run(path: Path) -> bool:
    try:
        marker = json.loads((path / MARKER).read_bytes())
        ours = marker["format"] == "msda-run"
        version = int(marker["version"])
    except (OSError, ValueError, KeyError, TypeError):
        return False
    check_version(version, path)
    return ours


def check_finished(path: Path) -> None:
    if not is_run(path) or not (path / RESULTS).exists():
        raise InputError(f"{path}: not a finished msda run.")


def target_keys(run: Path) -> np.ndarray | None:
    """Returns a hash of each of the target's rows, as they were when the run last finished."""
    return np.load(path) if (path := run / ROW_KEYS).is_file() else None


def check_whole(run: Path) -> None:
    """Refuses a run with files of two writings. A store cannot switch them in one step."""
    listed = json.loads((run / MARKER).read_bytes()).get("files", {})
    ages = {
        digests.index(digest)
        for name, digests in listed.items()
        if name in (MODEL, RESULTS) and len(set(digests)) == 2 and (run / name).is_file()
        if (digest := digest_of(run / name)) in digests
    }
    if len(ages) > 1:
        raise InputError(f"{run}: was stopped while writing. Run its command again to finish it.")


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


class Job(NamedTuple):
    """Whose a run is.

    Attributes:
        name, keys: The target's name, and a hash of each of its rows.
        content: A hash of it as it was given, which stays when it is read in another way.
        label: The column of labels.
        classes: Those of the sources; none in regression.
    """

    name: str
    keys: np.ndarray
    content: str | None
    label: str
    classes: Sequence[str]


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
            shown = f"{str(self.claim.place).rstrip('/')}/{name}"
            path = self.run / name
            check_not_an_input(shown, self.claim.inputs)
            if path.is_dir():
                raise InputError(f"{shown}: is a folder, where the run keeps a file.")
            if path.exists() and not self.claim.overwrite:
                check_replaceable(shown, digest_of(path), self.marker["files"].get(name, ()))

    def remove_result(self, name: str) -> None:
        """Removes a result file that the new results lack, unless the user has changed it."""
        path = self.run / name
        if path.is_file() and digest_of(path) in self.marker["files"].get(name, ()):
            path.unlink()

    def take_for(self, job: Job, files: Sequence[str]) -> None:
        """Refuses the run of another target, or of another task."""
        if not is_writer():
            return
        marker = self.marker
        self._keys = job.keys
        if not self._is_of_target(marker, job):
            self.refuse("a run for another target")
        label = marker.get("label", job.label)
        classes = marker.get("classes", job.classes)
        shared = len({*map(folded, classes)} & {*map(folded, job.classes)})
        if label != job.label or ((classes or job.classes) and not shared):
            self.refuse("a run for other labels")
        self.check_files(files)
        self._facts = {"content": job.content, "label": job.label, "classes": list(job.classes)}
        if not marker["files"]:
            write_json(self.run / MARKER, marker | self._facts)
            _keep(self.run / ROW_KEYS, job.keys)

    def _is_of_target(self, marker: dict[str, Any], job: Job) -> bool:
        """A target stays itself if its file does, or if it still has most of its rows."""
        if job.content and marker.get("content") == job.content:
            return True
        if (before := target_keys(self.run)) is None or not (len(before) and len(job.keys)):
            return marker.get("target_name", job.name) == job.name
        return bool(np.isin(before, job.keys).mean() > 0.5)

    def refuse(self, held: str) -> None:
        if not self.claim.overwrite:
            raise InputError(
                f"{self.claim.place}: holds {held}. Choose another name, or pass --overwrite."
            )

    def check_covers(self, table: str, cases: Sequence[Mapping[str, Any]]) -> None:
        """Refuses to replace a `table` that has a line for none of the new `cases`."""
        if not is_writer() or not (self.run / table).is_file():
            return
        with (self.run / table).open(encoding="utf-8", newline="") as file:
            lines = list(csv.DictReader(file))
        texts = [{key: cell_text(value) for key, value in case.items()} for case in cases]
        keys = [key for key in texts[0] if lines and key in lines[0]]
        new = {tuple(case[key] for key in keys) for case in texts}
        if lost := sum(tuple(line[key] for key in keys) not in new for line in lines):
            self.refuse(f"{lost} line(s) of {table} that this command would not write again")

    @contextlib.contextmanager
    def writing(self, names: Sequence[str], recipe: Any = None) -> Iterator[list[Path]]:
        """Yields the paths at which to write result files, which then replace the old together.

        The `recipe` names paths and rows, so it is kept among the checkpoints.
        """
        self.check_files(names)
        marker = self.marker

        def record(fresh: list[Path]) -> None:
            # Both are listed, so that a kill between two renames leaves no stranger's file.
            _keep(fresh[-1], self._keys)
            write_json(fresh[-2], recipe)
            for name, path in zip(names, fresh, strict=False):
                there = [digest_of(self.run / name)] if (self.run / name).exists() else []
                ours = [digest for digest in there if digest in marker["files"].get(name, ())]
                marker["files"][name] = [*ours, digest_of(path)]
            marker.pop("target_name", None)
            write_json(self.run / MARKER, marker | self._facts | {"version": VERSION})

        with replacing_all(
            [self.run / name for name in (*names, RECIPE, ROW_KEYS)], record
        ) as paths:
            yield paths[:-2]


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
            settle(path)
        from_writer(b"")  # No host writes before the folder is claimed.
        yield RunFolder(path, upload, claim)
