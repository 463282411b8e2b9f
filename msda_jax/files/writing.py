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
MARKER = "msda-run.json"
MODEL = "model.msda"
RESULTS = "results.json"
PREDICTIONS = "predictions.csv"
SEGMENTS = "segments.csv"
RUN_FILES = (MARKER, MODEL, RESULTS, PREDICTIONS, SEGMENTS, "report.html", "sweep.csv")
_FORMULA = re.compile(r"[=@\t\r]|[+-](?![-+|]*$|(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$)")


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


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False).encode())


def cell_text(value: Any) -> str:
    """Returns a value as it stands in a table, where lists and dicts are JSON."""
    return json.dumps(value) if isinstance(value, dict | tuple | list) else str(_inert(value))


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Writes a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(row: Sequence[Any]) -> list[Any]:
        return list(map(_inert, row))

    with (
        replacing(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(inert(header))
        writer.writerows(map(inert, rows))


_LITTER = (".ds_store", "thumbs.db", "desktop.ini", ".gitkeep", ".directory", "lost+found")


def is_litter(name: str) -> bool:
    """File managers and clusters leave these in folders that look empty."""
    return name.lower() in _LITTER or name.startswith("._") or name.endswith(TEMPORARY)
