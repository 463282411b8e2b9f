"""The `.msda` file: safetensors, whose metadata holds a kind, a version and a checksum."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from msda_jax.core.errors import InputError
from msda_jax.files.writing import write_bytes
from msda_jax.storage import migrate, trees
from msda_jax.storage.migrate import VERSION, check_version

MAX_BYTES = {"bundle": 2**30, "model": 2**34}


class Unpacked(NamedTuple):
    kind: str
    contents: Any
    version: int


def _checksum(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def pack(kind: str, tree: Any) -> bytes:
    outline, arrays = trees.split(tree)
    header = {"kind": kind, "version": VERSION, "contents": outline}
    metadata = {"msda": json.dumps(header | {"sha256": _checksum(header, arrays)})}
    return safetensors.numpy.save(arrays, metadata)


def unpack(data: bytes, origin: str | Path) -> Unpacked:
    with intact(origin):
        arrays = safetensors.numpy.load(data)
        header_end = 8 + int.from_bytes(data[:8], "little")
        header = json.loads(json.loads(data[8:header_end])["__metadata__"]["msda"])
        check_version(version := header["version"], origin)
        if header.pop("sha256") != _checksum(header, arrays):
            raise InputError(f"{origin}: the checksum fails, so the file was altered or damaged.")
        contents = migrate.opened(header["kind"], version, header["contents"], arrays)
        return Unpacked(header["kind"], contents, version)


@contextlib.contextmanager
def intact(origin: object) -> Iterator[None]:
    """Whatever goes wrong in taking up a stranger's file is the file's fault."""
    try:
        with np.errstate(all="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{origin}: truncated, damaged or not an msda file ({error}).") from error


def _check_size(path: Path, kind: str, size: int) -> None:
    if size > MAX_BYTES[kind]:
        raise InputError(
            f"{path}: too large at {size:,} bytes; a {kind}'s limit is {MAX_BYTES[kind]:,}."
        )


def write(path: Path, kind: str, tree: Any) -> None:
    data = pack(kind, tree)
    _check_size(path, kind, len(data))
    write_bytes(path, data)


def read(path: Path, *kinds: str) -> Unpacked:
    """Reads a file of one of the `kinds`, the last of which sets the size limit."""
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    _check_size(path, kinds[-1], path.stat().st_size)
    unpacked = unpack(path.read_bytes(), path)
    if unpacked.kind not in kinds:
        raise InputError(f"{path}: this is a {unpacked.kind}, and a {kinds[0]} is needed here.")
    return unpacked


def kind_of(path: Path) -> str | None:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return json.loads(file.metadata()["msda"])["kind"]
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError):
        return None
