"""Writes to object stores, such as gs:// and s3://, through a local copy."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from msda_jax.core.errors import InputError
from msda_jax.core.paths import is_remote, remote_place


@contextlib.contextmanager
def mirrored(place: str | os.PathLike[str]) -> Iterator[tuple[Path, Callable[[], None]]]:
    """Yields a folder's local copy, and a function that uploads what has changed in it."""
    if not is_remote(place):
        yield Path(place), lambda: None
        return
    with tempfile.TemporaryDirectory(prefix="msda-") as scratch:
        local = Path(scratch, "run")

        def listing() -> dict[str, tuple[int, int]]:
            found = (p for p in local.rglob("*") if p.is_file() and p.name != ".lock")
            return {
                p.relative_to(local).as_posix(): (p.stat().st_ino, p.stat().st_mtime_ns)
                for p in found
            }

        def upload() -> None:
            now = listing()
            with remote_place(place) as (files, root):
                for name in sorted(now, key=len):  # The marker comes before any checkpoint.
                    if now[name] != known.get(name):
                        files.put_file(str(local / name), f"{root.rstrip('/')}/{name}")
                for name in known.keys() - now.keys():
                    with contextlib.suppress(FileNotFoundError):
                        files.rm_file(f"{root.rstrip('/')}/{name}")
            known.clear()
            known.update(now)

        with remote_place(place) as (files, root):
            files.invalidate_cache()
            if names := files.ls(root, detail=False) if files.exists(root) else []:
                if not any(name.endswith("/msda-run.json") for name in names):
                    raise InputError("exists and is not an msda run. Choose a new or empty folder.")
                files.get(root.rstrip("/"), str(local), recursive=True)
        known = listing()
        yield local, upload
        upload()


@contextlib.contextmanager
def uploaded(place: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields the path at which to write a file or a folder, which is then uploaded if need be."""
    if not is_remote(place):
        yield Path(place)
        return
    with tempfile.TemporaryDirectory(prefix="msda-") as scratch:
        yield (local := Path(scratch, Path(place).name))
        with remote_place(place) as (files, path):
            files.put(f"{local}/" if local.is_dir() else str(local), path, recursive=local.is_dir())
