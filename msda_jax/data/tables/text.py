"""Opens a text file, packed or not."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from msda_jax.core.errors import InputError
from msda_jax.data.limits import LIMITS, check_limit

PACKED = (".gz", ".bz2", ".xz", ".zip")
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BLOCK_BYTES = 2**24
_HEAD_BYTES = 2**22


class Text(NamedTuple):
    data: bytes
    encoding: str

    def lines(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.data), self.encoding.replace("utf-8", "utf-8-sig"))


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in PACKED else path


def read_text(path: Path) -> Text:
    from bs4.dammit import UnicodeDammit

    data = _unpacked(path)
    encoding = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).original_encoding or "utf-8"
    text = Text(data, re.sub("(utf-(16|32)).e", r"\1", encoding))  # These codecs drop the BOM.
    if "\0" in text.lines().read(_HEAD_BYTES):
        raise InputError(f"{path}: not a text file. Save it as CSV in UTF-8.")
    return text


def _unpacked(path: Path) -> bytes:
    suffix = path.suffix.lower()
    if suffix not in PACKED:
        check_limit(path, "bytes", path.stat().st_size)
        data = path.read_bytes()
        if data.count(b"\n", 0, _HEAD_BYTES) * len(data) > _HEAD_BYTES * LIMITS["rows"]:
            _check_lines(path, data.count(b"\n"))
        return data
    whole, lines = io.BytesIO(), 0
    with _only_member(path) if suffix == ".zip" else _OPENERS[suffix](path) as file:
        while block := file.read(_BLOCK_BYTES):
            whole.write(block)
            check_limit(path, "bytes", whole.tell())
            _check_lines(path, lines := lines + block.count(b"\n"))
    return whole.getvalue()


def _check_lines(path: Path, lines: int) -> None:
    """Blank lines may double the count, so the exact check follows the parsing."""
    if lines > 2 * LIMITS["rows"] + 100:
        check_limit(path, "rows", lines)


def _only_member(path: Path) -> Any:
    archive = zipfile.ZipFile(path)
    names = [n for n in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", n)]
    if len(names) != 1:
        raise InputError(f"{path}: holds {len(names)} files, where one table is needed. Unpack it.")
    return archive.open(names[0])
