"""Cuts a domain's recordings into labelled windows."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from msda_jax.core.columns import CATEGORY, DATE, UNUSED, plain_name
from msda_jax.core.errors import InputError
from msda_jax.core.labels import MISSING, label_values, some
from msda_jax.core.notices import Cause
from msda_jax.data.domain import Domain
from msda_jax.data.limits import check_limit
from msda_jax.data.options import ReadOptions
from msda_jax.data.signals.annotations import Spans, painted
from msda_jax.data.signals.clocks import (
    Stretch,
    counts_up,
    is_named_as_clock,
    seconds_in,
    stretches_of,
)
from msda_jax.data.signals.windows import Signals, window_classes, window_means, window_starts

LEAST_SAMPLES = 4
_LABEL_SAMPLES = 256  # A window's labels are looked at in about so many places, at most.
_MOST_CLASSES = 20


class Recording(NamedTuple):
    """One file. Its labels are the `spans`, or else its `table`'s, or else its folder's `label`.

    `zero` is the second on its clock from which its windows' times are told.
    """

    file: str
    channels: tuple[str, ...]
    stretches: list[Stretch]
    table: Domain | None = None
    spans: Spans | None = None
    label: str = MISSING
    zero: float = 0.0


def recording_of(table: Domain, options: ReadOptions, spans: Spans | None = None) -> Recording:
    assert options.window
    names = table.schema.names
    kinds = [column.kind for column in table.schema.kinds]
    clock = None if options.rate else _clock(table, options)
    channels = [
        j
        for j, name in enumerate(names)
        if j != clock
        and kinds[j] not in (CATEGORY, UNUSED, DATE)
        and not (is_named_as_clock(name) or counts_up(table.x[:, j]))
    ]
    if not channels:
        raise InputError(f"{table.origin}: no column of numbers is left as a channel.")
    check_limit(table.origin, "channels", len(channels))
    if clock is None:
        numbers = np.arange(len(table.x)) if table.split else table.row_numbers
        times = (numbers - numbers[0]) / (options.rate or 1)
    else:
        times = seconds_in(table, clock)
    parts = None if table.groups is None else _codes(table.groups, {})
    stretches = list(stretches_of(table.origin, table.x, channels, times, parts, options.window))
    if options.rate:
        stretches = [stretch._replace(rate=options.rate) for stretch in stretches]
    dated = clock is not None and kinds[clock] == DATE
    first = float(np.nanmin(times))
    # Only its labels and ids are needed from here on.
    bare = dataclasses.replace(
        table, x=np.zeros((len(times), 1), bool), features=None, columns=None, texts={}
    )
    return Recording(
        table.origin,
        tuple(names[j] for j in channels),
        stretches,
        bare,
        spans and spans.on_clock(first, dated),
        zero=first * dated,
    )


def _clock(table: Domain, options: ReadOptions) -> int:
    names = list(map(plain_name, table.schema.names))
    if options.time_column:
        if (wanted := plain_name(options.time_column)) not in names:
            raise InputError(f"{table.origin}: no column {options.time_column!r} for the time.")
        return names.index(wanted)
    if len(clocks := [j for j, name in enumerate(names) if is_named_as_clock(name)]) != 1:
        raise InputError(f"{table.origin}: --window needs --time-column or --rate.")
    return clocks[0]


def _codes(names: Any, known: dict[str, int]) -> np.ndarray:
    """Numbers the names in order of appearance, and adds them to those `known`."""
    return np.fromiter((known.setdefault(name, len(known)) for name in names), np.int32, len(names))


class _Cut(NamedTuple):
    """A stretch's windows: their `starts`, and their places among its label `codes`."""

    recording: Recording
    stretch: Stretch
    starts: np.ndarray
    codes: np.ndarray
    first: np.ndarray
    length: int


def _cut(
    recording: Recording,
    stretch: Stretch,
    starts: np.ndarray,
    seconds: float,
    known: dict[str, int],
) -> _Cut:
    stride = max(int(seconds * stretch.rate) // _LABEL_SAMPLES, 1)
    places = np.arange(0, len(stretch.samples), stride)
    table = recording.table
    if spans := recording.spans:
        times = stretch.start + (places + 0.25) / stretch.rate  # No rounding moves an edge.
        codes = painted(spans, _codes(spans.labels, known), times).clip(0)
    elif table and table.y is not None:
        codes = _codes(table.y[stretch.rows[places]], known)
    else:
        codes = _codes([recording.label], known).repeat(len(places))
    first = np.round(starts * stretch.rate / stride).astype(int)
    return _Cut(recording, stretch, starts, codes, first, round(seconds * stretch.rate / stride))


def _labels(cuts: Sequence[_Cut], names: np.ndarray) -> np.ndarray:
    """A window's label is its one class, or the mean of a quantity."""
    codes = np.concatenate([window_classes(c.codes, c.first, c.length) for c in cuts]).clip(0)
    values = label_values(names)
    numeric = len(names) > _MOST_CLASSES + 1 and np.isnan(values).mean() < 0.5
    if numeric and (np.nansum(values % 1) or np.mean(codes > 0) < 0.25):
        return np.concatenate([window_means(values[c.codes], c.first, c.length) for c in cuts])
    return names[codes]


def _in_one_order(recordings: Sequence[Recording]) -> list[Recording]:
    first = recordings[0]
    ordered = []
    for recording in recordings:
        order = channel_order(recording.file, recording.channels, first.channels)
        if order != list(range(len(recording.channels))):
            moved = [s._replace(samples=s.samples[:, order]) for s in recording.stretches]
            recording = recording._replace(stretches=moved)
        ordered.append(recording)
    return ordered


def channel_order(origin: str, given: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Matches channels by name, or by place where either side has only numbers."""
    if any(all(map(str.isdigit, names)) for names in (given, wanted)):
        if len(given) != len(wanted):
            raise InputError(f"{origin}: has {len(given)} channels, not {len(wanted)}.")
        return list(range(len(wanted)))
    places = {plain_name(name): j for j, name in enumerate(given)}
    if lacking := [name for name in wanted if plain_name(name) not in places]:
        raise InputError(
            f"{origin}: lacks the channel {some(lacking)}. Rename its columns, or pass that name "
            "to --drop-column."
        )
    return [places[plain_name(name)] for name in wanted]


def windowed(
    name: str, origin: str, recordings: Sequence[Recording], options: ReadOptions
) -> Domain:
    """Returns a row for each window. Sound that is shorter than one is padded."""
    assert options.window
    seconds = options.window
    step = options.step or seconds / 2
    sound = recordings[0].table is None
    known = {MISSING: 0}
    cuts = []
    total = 0
    for recording in _in_one_order(recordings):
        for stretch in recording.stretches:
            _check_window(recording.file, seconds, step, stretch.rate)
            duration = max(len(stretch.samples) / stretch.rate, sound * seconds)
            total += max(int((duration - seconds) / step) + 1, 0)
            check_limit(origin, "windows", total, " Raise --step.")
            if len(starts := window_starts(duration, seconds, step)):
                cuts.append(_cut(recording, stretch, starts, seconds, known))
    if not cuts:
        raise InputError(f"{origin}: no stretch without a gap is as long as {seconds:g} seconds.")
    counts = [len(cut.starts) for cut in cuts]
    signals = Signals(
        [cut.stretch.samples for cut in cuts],
        [cut.stretch.rate for cut in cuts],
        recordings[0].channels,
        np.arange(len(cuts)).repeat(counts),
        np.concatenate([cut.starts for cut in cuts]),
        seconds,
    )
    starts = np.concatenate([c.starts + (c.stretch.start - c.recording.zero) for c in cuts])
    ids = {
        "file": np.array([cut.recording.file for cut in cuts], object).repeat(counts),
        "start": starts.round(4),
        "end": (starts + seconds).round(4),
    }
    used = {cut.recording.file for cut in cuts}
    short = [recording.file for recording in recordings if recording.file not in used]
    carried = _carried(cuts, seconds)
    carried["ids"] = ids | {k: v for k, v in carried["ids"].items() if k not in ids}
    return Domain(
        name,
        np.zeros((len(starts), 1)),
        _labels(cuts, np.array(list(known), object)),
        origin=origin,
        signals=signals,
        notes=(Cause.SHORT_RECORDINGS(files=short),) * bool(short),
        **carried,
    )


def _check_window(file: str, seconds: float, step: float, rate: float) -> None:
    if seconds * rate < LEAST_SAMPLES or step * rate < 0.999:
        raise InputError(
            f"{file}: has a sample every {1 / rate:g} seconds, too few for windows of {seconds:g} "
            f"seconds in steps of {step:g}. Times and windows are both in seconds."
        )
    check_limit(file, "samples in a window", int(seconds * rate), " Lower --window.")


def _carried(cuts: Sequence[_Cut], seconds: float) -> dict[str, Any]:
    """A window has the ids, the group and the weight of its middle row."""
    middles = []
    for cut in cuts:
        if (table := cut.recording.table) is None:
            return {"ids": {}}
        places = ((cut.starts + seconds / 2) * cut.stretch.rate).astype(int)
        middles.append((table, cut.stretch.rows[places]))
    first = middles[0][0]
    shared = [name for name in first.ids if all(name in table.ids for table, _ in middles)]
    fields: dict[str, Any] = {
        "ids": {n: np.concatenate([table.ids[n][rows] for table, rows in middles]) for n in shared},
        "dropped": tuple({name for table, _ in middles for name in table.dropped}),
        "split": first.split,
    }
    for field in ("groups", "weights"):
        if all(getattr(table, field) is not None for table, _ in middles):
            fields[field] = np.concatenate([getattr(table, field)[rows] for table, rows in middles])
    return fields


def as_windows(domain: Any, options: ReadOptions) -> Any:
    """Cuts a table in memory, if a window was asked for and it is not cut already."""
    if not options.window or not isinstance(domain, Domain) or domain.signals or domain.shape:
        return domain
    return windowed(domain.name, domain.origin, [recording_of(domain, options)], options)
