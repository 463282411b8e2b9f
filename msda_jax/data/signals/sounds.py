"""WAV, FLAC and OGG files."""

import dataclasses
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from msda_jax.core.errors import InputError
from msda_jax.data.domain import Domain
from msda_jax.data.limits import check_limit
from msda_jax.data.options import ReadOptions
from msda_jax.data.signals.annotations import Spans
from msda_jax.data.signals.clocks import Stretch
from msda_jax.data.signals.recordings import Recording, windowed
from msda_jax.data.signals.windows import resampled, whole_signals

SOUNDS = (".wav", ".flac", ".ogg")
HIGHEST_RATE = 16_000
_CHANNELS = ("sound",)
_STREAMED = 0x7FFF0000  # A writer that cannot know the length states at least this.


def _checked_header(file: Path, cut: bool) -> Any:
    """Reads the header alone, so that a fault in the last file costs no wait."""
    import soundfile

    try:
        header = soundfile.info(file)
    except soundfile.SoundFileError as error:
        raise InputError(f"{file}: a broken or empty sound file. Remove or replace it.") from error
    if not header.frames:
        raise InputError(f"{file}: holds no sound. Remove or replace it.")
    stated = re.search(r"^data : (\d+) \(should be (\d+)", header.extra_info, re.MULTILINE)
    if stated and int(stated[2]) < int(stated[1]) < _STREAMED:
        raise InputError(f"{file}: the sound file is cut short. Remove or replace it.")
    if not cut:
        check_limit(file, "seconds in a clip", int(header.duration), " Pass --window.")
    return header


def _decoded(file: Path) -> Stretch:
    import soundfile

    try:
        with soundfile.SoundFile(file) as sound:
            rate = sound.samplerate
            blocks = sound.blocks(2**20, dtype="float32", always_2d=True)
            samples = np.concatenate([block.mean(axis=1, keepdims=True) for block in blocks])
    except (soundfile.SoundFileError, ValueError) as error:
        raise InputError(f"{file}: a broken sound file. Remove or replace it.") from error
    if not np.isfinite(samples).all():
        raise InputError(f"{file}: some samples are not numbers. Remove or replace it.")
    kept = min(rate, HIGHEST_RATE)
    return Stretch(resampled(samples, rate, kept), 0.0, kept, np.zeros(0, int))


def read_sounds(
    name: str,
    origin: Path,
    files: Sequence[Path],
    labels: Sequence[str],
    spans: Sequence[Spans | None],
    options: ReadOptions,
) -> Domain:
    """Returns a row for each file or, with a window, for each of those."""
    headers = [_checked_header(file, bool(options.window)) for file in files]
    samples = sum(header.duration * min(header.samplerate, HIGHEST_RATE) for header in headers)
    check_limit(origin, "samples", int(samples))
    stretches = list(map(_decoded, files))
    if options.window:
        recordings = [
            Recording(str(file), _CHANNELS, [stretch], None, its and its.on_clock(0, False), label)
            for file, stretch, its, label in zip(files, stretches, spans, labels, strict=True)
        ]
        domain = windowed(name, str(origin), recordings, options)
    else:
        rates = [stretch.rate for stretch in stretches]
        clips = whole_signals([stretch.samples for stretch in stretches], rates, _CHANNELS)
        ids = {"file": np.array(list(map(str, files)), object)}
        x = np.zeros((len(files), 1))
        domain = Domain(name, x, list(labels), ids=ids, origin=str(origin), signals=clips)
    assert domain.signals
    recorded = float(statistics.mode(header.samplerate for header in headers))
    return dataclasses.replace(
        domain, signals=dataclasses.replace(domain.signals, recorded=recorded)
    )
