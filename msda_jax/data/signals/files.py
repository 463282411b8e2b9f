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
from msda_jax.data.signals.annotations import Spans, are_annotations, spans_for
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
) -> list[Domain]:
    """Takes sound files or tables. `labels` are their folders' names, and `read` opens a table."""
    if files[0].suffix.lower() in SOUNDS:
        spans = _Beside(options, read).spans if options.window else lambda _: None
        return [read_sounds(name, origin, files, labels, list(map(spans, files)), options)]
    beside = _Beside(options, read)
    domains: dict[str, list[Recording]] = defaultdict(list)
    samples = 0
    for file, label in zip(files, labels, strict=True):
        if origin.is_dir() and file not in beside.sorted(file.parent)[0]:
            continue
        for table in _tables(read, file, options, Schema(0)):
            if not isinstance(table, Domain) or table.shape or table.signals:
                return [table]  # Its windows are cut already.
            check_limit(origin, "samples", samples := samples + table.x.size)
            recording = recording_of(table, options, beside.spans(file))._replace(label=label)
            domains[table.name if table.split else name].append(recording)
    if not domains:
        raise InputError(f"{origin}: the folder has labels, but no recording.")
    if origin.is_dir():
        beside.check_all_used()
    return [windowed(key, str(origin), members, options) for key, members in domains.items()]


def _tables(read: ReadFile, file: Path, options: ReadOptions, expect: Schema) -> list[Any]:
    with readable(file):
        return read(file, options, expect)


class _Beside:
    """Finds the annotations that lie beside recordings."""

    def __init__(self, options: ReadOptions, read: ReadFile) -> None:
        self._options = options
        self._read = functools.cache(lambda *args: _tables(read, *args)[0])
        self._unused: set[str] = set()
        self.sorted = functools.cache(self._sorted)

    def _sorted(self, folder: Path) -> tuple[list[Path], list[Path]]:
        """Returns a folder's recordings, and its annotations."""
        files = [
            file
            for file in sorted(folder.iterdir())
            if file.name.lower().endswith((*TABLES, *SOUNDS, ".lab"))
            and not file.name.startswith((".", "~$"))
            and unpacked_name(file).stem.lower() not in _NOTES
        ]
        annotations = [file for file in files if are_annotations(file, files, self._options)]
        self._unused |= set(map(str, annotations))
        return [file for file in files if file not in annotations], annotations

    def spans(self, file: Path) -> Spans | None:
        recordings, annotations = self.sorted(file.parent)
        others = [path for path in annotations if path != file]
        spans = spans_for(file, others, len(recordings) == 1, self._options, self._read)
        self._unused -= {spans.origin} if spans else set()
        return spans

    def check_all_used(self) -> None:
        if self._unused:
            raise InputError(
                f"{min(self._unused)}: labels no recording. Name it as its recording is named, "
                "such as walk.labels.csv beside walk.csv."
            )
