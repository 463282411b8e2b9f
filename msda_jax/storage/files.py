"""Writes that either finish or leave the old file as it was."""

import contextlib
import csv
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

TEMPORARY = ".msda-tmp"
MARKER, MODEL, RESULTS, PREDICTIONS = (
    "msda-run.json",
    "model.msda",
    "results.json",
    "predictions.csv",
)
RUN_FILES = (MARKER, MODEL, RESULTS, PREDICTIONS, "report.html", "sweep.csv")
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


@contextlib.contextmanager
def replacing_all(
    paths: Sequence[Path], before: Callable[[list[Path]], None]
) -> Iterator[list[Path]]:
    """Replaces all the files or none, so that a run's files always belong together.

    `before` is shown the new files just before they take their places.
    """
    fresh = [path.with_name(path.name + TEMPORARY) for path in paths]
    backups = [path.with_name(f"{path.name}.old{TEMPORARY}") for path in paths]
    done = 0
    try:
        yield fresh
        before(fresh)
        for path, new, backup in zip(paths, fresh, backups, strict=True):
            with writing(path):
                if path.exists():
                    shutil.copy2(path, backup)
                os.replace(new, path)
            done += 1
    except BaseException:
        for path, backup in zip(paths[:done], backups, strict=False):
            os.replace(backup, path) if backup.exists() else path.unlink()
        raise
    finally:
        for path in (*fresh, *backups):
            with contextlib.suppress(OSError):
                path.unlink()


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


_LITTER = (".ds_store", "thumbs.db", "desktop.ini", ".gitkeep", ".directory", "lost+found")


def is_litter(name: str) -> bool:
    """File managers and clusters leave these in folders that look empty."""
    return name.lower() in _LITTER or name.startswith("._") or name.endswith(TEMPORARY)
