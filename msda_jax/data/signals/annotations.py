"""Labels in a file beside a recording, as spans of time."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msda_jax.core.columns import DATE, Schema, plain_name
from msda_jax.core.errors import InputError, readable
from msda_jax.data.domain import Domain
from msda_jax.data.options import ReadOptions
from msda_jax.data.signals.clocks import seconds_in
from msda_jax.data.tables.text import read_text, unpacked_name

ReadTable = Callable[[Path, ReadOptions, Schema], Domain]

_TEXTS = (".csv", ".tsv", ".txt", ".lab")
_WORD = re.compile(r"[\W_]*(labels?|annotations?|events)[\W_]*", re.IGNORECASE)
_START = "(start|begin|onset)"
_END = "(end|stop|offset)"
_LABELS = ("label", "annotation", "class", "activity", "trial_type", "description")
_FILES = ("file", "filename", "file_name", "recording", "path")


class Spans(NamedTuple):
    """Each one's `start` and `end` in seconds, which count from 1970 if they are `dated`."""

    origin: str
    start: np.ndarray
    end: np.ndarray
    labels: np.ndarray
    dated: bool

    def on_clock(self, first: float, dated: bool) -> "Spans":
        """Moves them to a recording's own clock, which starts at the second `first`."""
        if self.dated and not dated:
            raise InputError(f"{self.origin}: has timestamps, but its recording has seconds.")
        if self.dated or not (dated or self.end.max(initial=0) <= first):
            return self
        return self._replace(start=self.start + first, end=self.end + first)


def _stem(path: Path) -> str:
    return unpacked_name(path).stem.casefold()


def _header(path: Path, options: ReadOptions) -> list[str] | None:
    """Returns the names in a line near the top that has a start and an end."""
    with readable(path), read_text(path, options.encoding) as text:
        lines = text.read(2**12).splitlines()[:10]
    for line in lines:
        names = [plain_name(cell.strip(' "')) for cell in re.split("[,;\t|]", line)]
        if _place(names, _START) is not None and _place(names, f"{_END}|duration") is not None:
            return names
    return None


def _place(names: Sequence[str], word: str) -> int | None:
    pattern = rf"({word})(_?time)?_?\(?(s|sec|seconds)?\)?"
    return next((j for j, name in enumerate(names) if re.fullmatch(pattern, name)), None)


class Folder:
    """A folder's files, of which some are recordings and some their annotations."""

    def __init__(self, files: Sequence[Path], options: ReadOptions, read: ReadTable) -> None:
        self._options = options
        self._read = read
        self._stems = Counter(map(_stem, files))
        self._by_subject: dict[str, list[Path]] = defaultdict(list)
        for file in files:
            self._by_subject[_WORD.sub("", _stem(file))].append(file)
        self.used: set[Path] = set()

    def are_annotations(self, path: Path) -> bool:
        """Without a header, as Audacity writes them, they are known by their name."""
        if unpacked_name(path).suffix.lower() not in _TEXTS:
            return False
        twin = self._stems[_stem(path)] > 1 and path.suffix.lower() in (".txt", ".lab")
        subject = _WORD.sub("", _stem(path))
        named = subject != _stem(path) and subject in self._stems
        return named or twin or bool(_header(path, self._options))

    def are_predictions(self, path: Path) -> bool:
        return self.are_annotations(path) and "prediction" in (_header(path, self._options) or ())

    def _about(self, subject: str, recording: Path) -> list[Path]:
        others = (path for path in self._by_subject.get(subject, ()) if path != recording)
        return [p for p in others if self.are_annotations(p) and not self.are_predictions(p)]

    def spans_for(self, recording: Path) -> Spans | None:
        """Looks for a file of the recording's name, and then for one that serves the folder."""
        named = self._about(_stem(recording), recording)
        if len(named) > 1:
            raise InputError(
                f"{named[0]} and {named[1].name} both label {recording.name}. Keep one."
            )
        lone = len(self._by_subject.keys() - {""}) == 1
        for path in named or self._about("", recording):
            if spans := _read_spans(
                path, recording, bool(named) or lone, self._options, self._read
            ):
                self.used.add(path)
                return spans
        return None


def _read_spans(
    path: Path, recording: Path, its_own: bool, options: ReadOptions, read: ReadTable
) -> Spans | None:
    names = _header(path, options) or []
    wanted = (plain_name(options.label_column or "label"), *_LABELS)
    plain = ReadOptions(
        label_column=next((name for name in wanted if name in names), None),
        id_column=next((name for name in _FILES if name in names), None),
        decimal=options.decimal,
        encoding=options.encoding,
    )
    table = read(path, plain, Schema(0 if names else 2))
    if table.y is None or table.x.shape[1] < 2:
        raise InputError(f"{path}: needs the columns start, end and label.")
    if plain.id_column:
        files = [Path(cell.replace("\\", "/")) for cell in next(iter(table.ids.values()))]
        own = [_stem(recording) in (_stem(file), file.name.casefold()) for file in files]
        if not any(own):
            return None
        table = table.subset(np.flatnonzero(own))
    elif not its_own:
        raise InputError(f"{path}: which recording does it label? Add a column named file.")
    columns = list(map(plain_name, table.schema.names)) if names else ["start", "end"]
    first = _place(columns, _START) or 0
    start = seconds_in(table, first)
    if (last := _place(columns, _END)) is None:
        end = start + seconds_in(table, _place(columns, "duration") or 0)
    else:
        end = seconds_in(table, last)
    if not (sound := end >= start).all():
        raise InputError(f"{table.place(int(sound.argmin()))}: needs a start, and an end after it.")
    return Spans(str(path), start, end, table.y, table.schema.kinds[first].kind == DATE)


def painted(spans: Spans, codes: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Returns the code at each of the rising `times`: -1 outside the spans, or where two differ."""
    cells = np.full(len(times), -1, np.int32)
    firsts, lasts = np.searchsorted(times, [spans.start, spans.end])
    for first, last, code in zip(firsts, lasts, codes, strict=True):
        part = cells[first:last]
        part[:] = np.where((part == -1) | (part == code), code, -2)
    return cells.clip(-1)
