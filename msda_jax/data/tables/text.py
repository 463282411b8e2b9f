"""Opens a text file, packed or not."""

import io
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.data.limits import LIMITS, check_limit

PACKED = (".gz", ".bz2", ".xz", ".zip")


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in PACKED else path


def read_text(path: Path, encoding: str | None = None, one_way: bool = False) -> io.TextIOWrapper:
    """A byte-order mark or valid UTF-8 outranks `encoding`, since sites differ.

    With `one_way`, no stray byte may decide how the other lines are read.
    """
    from bs4.dammit import UnicodeDammit

    _check_size(path)
    # Plain ASCII reads alike in the default encodings, so it need not be held.
    telling = b"".join(b for b in _blocks(path) if encoding or not b.isascii() or b"\0" in b)
    codecs = [encoding] if one_way and encoding else ["utf-8", encoding or "cp1252"]
    decoded = UnicodeDammit(telling or b" ", user_encodings=codecs)
    if "\0" in (decoded.unicode_markup or ""):
        raise InputError(f"{path}: not a text file. Save it as CSV in UTF-8.")
    marked = decoded.detector.sniffed_encoding  # Then the codec must be one that drops the mark.
    codec = json.detect_encoding(telling) if marked else decoded.original_encoding
    if one_way and not marked and (encoding or not telling.decode(errors="ignore").isascii()):
        codec = codecs[0]
    return io.TextIOWrapper(_opened(path), codec)


def pads_quotes(path: Path) -> bool:
    return any(b" " in block and re.search(rb' \0?"', block) for block in _blocks(path))


def _opened(path: Path) -> Any:
    import fsspec

    if path.suffix.lower() != ".zip":
        return fsspec.filesystem("file").open(str(path), compression="infer")
    archive = zipfile.ZipFile(path)
    names = [n for n in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", n)]
    if len(names) != 1:
        raise InputError(f"{path}: holds {len(names)} files, where one table is needed. Unpack it.")
    return archive.open(names[0])


def _blocks(path: Path) -> Iterator[bytes]:
    with _opened(path) as file:
        yield from iter(lambda: file.read(2**18), b"")


def _check_size(path: Path) -> None:
    """Counts before anything is kept. Blank lines may double the rows, which are checked again."""
    size = lines = 0
    check_limit(path, "bytes", path.stat().st_size)
    for block in _blocks(path):
        check_limit(path, "bytes", size := size + len(block))
        lines += int(np.count_nonzero(np.frombuffer(block, "u1") == ord("\n")))
        if lines > 2 * LIMITS["rows"] + 100:
            check_limit(path, "rows", lines)
