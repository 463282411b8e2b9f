"""Paths and URLs as users give them. It is light, so that a mistyped one is found at once."""

import contextlib
import functools
import os
import posixpath
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msda_jax.core.errors import InputError

TFDS_PREFIX = "tfds:"
VIEW = "{source}"
_DOWNLOADED: dict[str, str] = {}  # Each local copy's URL.


def check_exists(spec: str) -> None:
    """Takes a file, a folder, `PATH:PART`, a TFDS name, or a path for each source."""
    if spec.startswith(TFDS_PREFIX) or VIEW in spec or is_remote(spec):
        return
    whole = Path(spec).expanduser()
    before = without_part(spec)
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


def scratch_folder() -> str:
    """Returns a new folder that lasts as long as this process."""
    return tempfile.mkdtemp(dir=_downloads().name)


def _protocols(files: Any) -> tuple[str, ...]:
    return (files.protocol,) if isinstance(files.protocol, str) else tuple(files.protocol)


def fetched(spec: str | os.PathLike[str]) -> str:
    """Returns a local path, to which a URL is downloaded for as long as this process lives."""
    if not is_remote(spec):
        return str(spec)
    with remote_place(spec) as (files, path):
        if "file" in _protocols(files):
            return path
        # Its folder's name tells apart sources that share a file name.
        named = Path(path.partition("?")[0] if "://" in path else path)
        local = Path(scratch_folder(), named.parent.name, named.name)
        download(files, path, local)
    _DOWNLOADED[str(local)] = str(spec)
    return str(local)


def download(files: Any, path: str, local: Path) -> None:
    """Copies a file or a folder by exact names: fsspec's `get` takes [ and ? for patterns."""
    is_folder = "://" not in path and files.isdir(path)  # A web page is a folder of its links.
    root = path.rstrip("/")
    for name in files.find(root) if is_folder else [path]:
        place = local / name[len(root) + 1 :] if is_folder else local
        place.parent.mkdir(parents=True, exist_ok=True)
        files.get_file(name, str(place))


def without_part(spec: str) -> str:
    """Drops a domain's name, or a TFDS split whose slice may hold a colon of its own."""
    return re.sub(r"\[[^/]*\]$", "", spec).rpartition(":")[0]


def located(spec: object) -> str:
    """Returns one name for all the ways to write a path or a URL, and for a URL's local copy."""
    path = _DOWNLOADED.get(str(spec), str(spec))
    if is_remote(path):
        with remote_place(path) as (files, path):
            if "file" not in (protocols := _protocols(files)):
                return path if "://" in path else f"{protocols[0]}://{_plain(path)}"
    return os.path.realpath(Path(path).expanduser())


def absolute(spec: str) -> str:
    """Returns an input's name from any folder. A link is not followed, since it names a source."""
    if spec.startswith(TFDS_PREFIX) or is_remote(spec):
        return spec
    return os.path.abspath(os.path.expanduser(spec))


def _plain(path: str) -> str:
    return posixpath.normpath(path).lstrip("/")


def names_a_part(spec: str) -> bool:
    """Says if a path is `FILE:PART`, and no file with a colon in its name."""
    return ":" in re.sub(r"^\w+:[/\\]+[^/]*", "", spec) and not os.path.exists(located(spec))


def exists(spec: object) -> bool:
    if not is_remote(spec):
        return os.path.exists(str(spec))
    with remote_place(spec) as (files, path):
        files.invalidate_cache()
        return files.exists(path)


def is_at(file: str, spec: str) -> bool:
    """Says if an input, which may be `PATH:PART` or a path for each source, reads `file`."""
    file = located(file)
    for whole in (spec, without_part(spec)) if names_a_part(spec) else (spec,):
        pattern = ".+".join(map(re.escape, (whole := located(whole)).split(VIEW)))
        both = os.path.exists(file) and os.path.exists(whole)
        if re.fullmatch(pattern, file) or (both and os.path.samefile(file, whole)):
            return True
    return False


PathLike = str | os.PathLike[str]
