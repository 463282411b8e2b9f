"""Writes to object stores, such as gs:// and s3://, through a local copy."""

import contextlib
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from msda_jax.core.errors import InputError
from msda_jax.core.paths import download, fetched, is_remote, located, remote_place
from msda_jax.core.processes import is_writer
from msda_jax.files.writing import MARKER, is_litter

_LOCK = ".msda-lock"
_BEAT_SECONDS = 30
_STALE_SECONDS = 180


def _put(files: Any, local: Path, path: str) -> None:
    files.makedirs(path.rpartition("/")[0], exist_ok=True)
    files.put_file(str(local), path)


@contextlib.contextmanager
def _locked(place: object) -> Iterator[None]:
    """Holds a lock object in a store. Its holder renews it, so that a killed one's soon lapses."""
    with remote_place(place) as (files, root):
        lock = f"{root.rstrip('/')}/{_LOCK}"
        ended = threading.Event()
        files.makedirs(root, exist_ok=True)
        if files.exists(lock) and time.time() - float(files.cat_file(lock) or 0) > _STALE_SECONDS:
            files.rm_file(lock)
        try:
            files.pipe_file(lock, str(time.time()).encode(), mode="create")
        except FileExistsError:
            raise InputError(
                "another msda command is using this run. If that one was killed, its lock lapses "
                f"within {_STALE_SECONDS // 60} minutes."
            ) from None

    def renew() -> None:
        while not ended.wait(_BEAT_SECONDS):
            with contextlib.suppress(OSError):
                files.pipe_file(lock, str(time.time()).encode())

    (holder := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        holder.join()
        with contextlib.suppress(OSError):
            files.rm_file(lock)


@contextlib.contextmanager
def mirrored(place: str | os.PathLike[str]) -> Iterator[tuple[Path, Callable[[], None]]]:
    """Yields a folder's local copy, and a function that uploads what has changed in it."""
    if not is_remote(located(place)):
        yield Path(fetched(place)), lambda: None
        return
    with tempfile.TemporaryDirectory(prefix="msda-") as scratch:
        local = Path(scratch, "run")

        def listing() -> dict[str, tuple[int, int]]:
            paths = (p for p in local.rglob("*") if p.is_file() and p.name not in (".lock", _LOCK))
            return {
                p.relative_to(local).as_posix(): (p.stat().st_ino, p.stat().st_mtime_ns)
                for p in paths
            }

        def upload() -> None:
            now = listing()
            with remote_place(place) as (files, root):
                for name in sorted(now, key=len):  # The marker comes before any checkpoint.
                    if now[name] != known.get(name):
                        _put(files, local / name, f"{root.rstrip('/')}/{name}")
                for name in known.keys() - now.keys():
                    with contextlib.suppress(FileNotFoundError):
                        files.rm_file(f"{root.rstrip('/')}/{name}")
            known.clear()
            known.update(now)

        with remote_place(place) as (files, root):
            files.invalidate_cache()
            listed = files.ls(root, detail=False) if files.exists(root) else []
            names = {name.rstrip("/").rpartition("/")[2] for name in listed} - {_LOCK}
            if MARKER not in names and not all(map(is_litter, names)):
                raise InputError("exists and is not an msda run. Choose a new or empty folder.")
        with _locked(place) if is_writer() else contextlib.nullcontext():
            if MARKER in names:
                with remote_place(place) as (files, root):
                    download(files, root, local)
            known = listing()
            yield local, upload
            upload()


@contextlib.contextmanager
def uploaded(place: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields the path at which to write a file, which is then uploaded if need be."""
    if not is_remote(located(place)):
        yield Path(fetched(place))
        return
    with tempfile.TemporaryDirectory(prefix="msda-") as scratch:
        yield (local := Path(scratch, Path(place).name))
        with remote_place(place) as (files, path):
            _put(files, local, path)
