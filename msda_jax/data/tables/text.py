"""Opens a text file, packed or not."""

import io
import re
import zipfile
from pathlib import Path
from typing import Any

from msda_jax.core.errors import InputError
from msda_jax.data.limits import LIMITS, check_limit

PACKED = (".gz", ".bz2", ".xz", ".zip")


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in PACKED else path


def read_text(path: Path, encoding: str | None = None) -> io.TextIOWrapper:
    """A byte-order mark or valid UTF-8 outranks `encoding`, since sites differ."""
    from bs4.dammit import UnicodeDammit

    _check_size(path)
    with _opened(path) as file:
        text = (
            UnicodeDammit(
                file.read(), user_encodings=["utf-8", encoding or "cp1252"]
            ).unicode_markup
            or ""
        )
    if "\0" in text:
        raise InputError(f"{path}: not a text file. Save it as CSV in UTF-8.")
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")


def _opened(path: Path) -> Any:
    import fsspec

    if path.suffix.lower() != ".zip":
        return fsspec.filesystem("file").open(str(path), compression="infer")
    archive = zipfile.ZipFile(path)
    names = [n for n in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", n)]
    if len(names) != 1:
        raise InputError(f"{path}: holds {len(names)} files, where one table is needed. Unpack it.")
    return archive.open(names[0])


def _check_size(path: Path) -> None:
    """Counts before anything is kept. Blank lines may double the rows, which are checked again."""
    size = lines = 0
    check_limit(path, "bytes", path.stat().st_size)
    with _opened(path) as file:
        while block := file.read(2**24):
            check_limit(path, "bytes", size := size + len(block))
            if (lines := lines + block.count(b"\n")) > 2 * LIMITS["rows"] + 100:
                check_limit(path, "rows", lines)
