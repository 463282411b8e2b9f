"""Paths and URLs as users give them. It is light, so that a mistyped one is found at once."""

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msda_jax.core.errors import InputError

TFDS_PREFIX = "tfds:"
VIEW = "{source}"


def check_exists(spec: str) -> None:
    """Takes a file, a folder, `PATH:PART`, a TFDS name, or a path for each source."""
    if spec.startswith(TFDS_PREFIX) or VIEW in spec or is_remote(spec):
        return
    whole, before = Path(spec).expanduser(), without_part(spec)
    if not os.path.exists(whole) and not os.path.exists(before):
        raise InputError(f"{spec}: no such file or folder.")


def is_remote(spec: object) -> bool:
    return bool(re.match(r"\w{2,}://", str(spec)))


@contextlib.contextmanager
def remote_place(url: object) -> Iterator[tuple[Any, str]]:
    """Yields a URL's fsspec file system and path. Each store's library has its own errors."""
    import fsspec

    try:
        yield fsspec.url_to_fs(str(url))
    except FileNotFoundError as error:
        raise InputError(f"{url}: no such file, folder or bucket.") from error
    except Exception as error:
        raise InputError(f"{url}: {error}") from error


@functools.cache
def _downloads() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="msda-")


def fetched(spec: str | os.PathLike[str]) -> str:
    """Returns a local path, to which a URL is downloaded for as long as this process lives."""
    if not is_remote(spec):
        return str(spec)
    with remote_place(spec) as (files, path):
        # Its folder's name tells apart sources that share a file name.
        local = Path(
            tempfile.mkdtemp(dir=_downloads().name), Path(path).parent.name, Path(path).name
        )
        local.parent.mkdir(exist_ok=True)
        files.get(path.rstrip("/"), str(local), recursive=files.isdir(path))
    return str(local)


def without_part(spec: str) -> str:
    """Drops a domain's name, or a TFDS split whose slice may hold a colon of its own."""
    return re.sub(r"\[[^/]*\]$", "", spec).rpartition(":")[0]
