"""Writes that either finish or leave the old file as it was."""

import contextlib
import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

TEMPORARY = ".msda-tmp"
_FORMULA = re.compile(r"[=@\t\r]|[+-](?!(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$)")


class WriteError(OSError):
    """An OSError whose message is ready for the user."""


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names the file and the cause of a write that fails."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        name = str(path).replace(TEMPORARY, "")
        raise WriteError(
            error.errno,
            f"cannot be written: {error.strerror or error}. Earlier results are whole",
            name,
        ) from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    temporary = path.with_name(path.name + TEMPORARY)
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


@contextlib.contextmanager
def replacing_all(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Replaces none until all are written, so that a run's files always belong together."""
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(replacing(path)) for path in paths[::-1]][::-1]


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False).encode())


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Writes a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(row: Sequence[Any]) -> list[Any]:
        return [f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in row]

    with (
        replacing(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(inert(header))
        writer.writerows(map(inert, rows))
