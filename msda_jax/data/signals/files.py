"""Reads recordings from files, each with the labels that lie beside it."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from msda_jax.core.columns import Schema
from msda_jax.core.errors import InputError, readable
from msda_jax.data.domain import Domain
from msda_jax.data.limits import check_limit
from msda_jax.data.options import ReadOptions
from msda_jax.data.signals.annotations import Folder
from msda_jax.data.signals.recordings import Recording, recording_of, windowed
from msda_jax.data.signals.sounds import SOUNDS, read_sounds
from msda_jax.data.tables.sheets import WORKBOOKS
from msda_jax.data.tables.text import PACKED, unpacked_name

TABLES = (".csv", ".tsv", ".txt", ".dat", ".parquet", ".pq", ".jsonl", *WORKBOOKS, *PACKED)
_NOTES = ("readme", "license", "licence", "notes")

ReadFile = Callable[[Path, ReadOptions, Schema | None], list[Any]]


def read_recordings(
    name: str,
    origin: Path,
    files: Sequence[Path],
    labels: Sequence[str],
    options: ReadOptions,
    read: ReadFile,
) -> list[Any]:
    """Takes sound files or tables. `labels` are their folders' names, and `read` opens a table."""
    read_table = functools.cache(lambda *args: _tables(read, *args)[0])
    folder_at = functools.cache(lambda place: Folder(_listing(place), options, read_table))
    if files[0].suffix.lower() in SOUNDS:
        spans = [folder_at(f.parent).spans_for(f) if options.window else None for f in files]
        return [read_sounds(name, origin, files, labels, spans, options)]
    domains: dict[str, list[Recording]] = defaultdict(list)
    annotations = []
    samples = 0
    for file, label in zip(files, labels, strict=True):
        folder = folder_at(file.parent)
        if origin.is_dir() and (_is_aside(file) or folder.are_annotations(file)):
            annotations += [] if _is_aside(file) or folder.are_predictions(file) else [file]
            continue
        for table in _tables(read, file, options, Schema(0)):
            if not isinstance(table, Domain) or table.shape or table.signals:
                return [table]  # It is cut already, or has no time.
            check_limit(origin, "samples", samples := samples + table.x.size)
            recording = recording_of(table, options, folder.spans_for(file))._replace(label=label)
            domains[table.name if table.split else name].append(recording)
    if unused := [file for file in annotations if file not in folder_at(file.parent).used]:
        raise InputError(
            f"{unused[0]}: labels no recording. Name it as its recording is named, such as "
            "walk.labels.csv beside walk.csv."
        )
    if not domains:
        raise InputError(f"{origin}: the folder has no recording.")
    return [windowed(key, str(origin), members, options) for key, members in domains.items()]


def _is_aside(file: Path) -> bool:
    return file.name.startswith((".", "~$")) or unpacked_name(file).stem.lower() in _NOTES


def _listing(folder: Path) -> list[Path]:
    suffixes = (*TABLES, *SOUNDS, ".lab")
    files = sorted(folder.iterdir())
    return [file for file in files if file.name.lower().endswith(suffixes) and not _is_aside(file)]


def _tables(read: ReadFile, file: Path, options: ReadOptions, expect: Schema) -> list[Any]:
    with readable(file):
        return read(file, options, expect)
