"""Features of windows of raw samples. Each takes [n, channels, time], in which NaN is inert.

Each yields blocks of [n, channels, k] or [n, k] features beside their names, so that a name and its
number cannot part. A channel with no sample has NaN for its features.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from msda_jax.core.columns import CEPSTRA, COURSE, MEL, STATISTICS, FrontEnd, Raster
from msda_jax.ops.spectra import (
    TINY,
    band_edges,
    cosine_basis,
    largest,
    mean_of,
    mel_filters,
    power_spectra,
    standardised,
    zeroed,
)

Block = tuple[Any, list[str]]

_BANDS = 12
_MOST_PAIRS = 512
_PARTS = 8
_MELS = 26
_SPEECH_RATE = 16_000.0  # Shapes the mel scale of a signal that is not sound.
_LEAST_SOUND_RATE = 4000
_VOICE_PARTS = 5
_VOICE_TERMS = 8
_LOWEST_VOICE = 200.0  # Hz. Below it lie hum, and the pitch that tells speakers apart.
_CONTEXT = np.linspace(-3, 3, 24)  # From the sound's middle, in its own standard deviations.
_CONTEXT_TERMS = 6


def features(x: Any, front: FrontEnd, raster: Raster | None = None) -> tuple[Any, list[str]]:
    """Returns [n, d] features and their names; or, with a `raster`, the network's rows."""
    if raster:
        return network_rows(x, front, raster.shape[0]), []
    xp = x.__array_namespace__()
    blocks = [block for kind in front.kinds for block in _KINDS[kind](x, front)]
    flat = [xp.reshape(values, (-1, len(names))) for values, names in blocks]
    return xp.concat(flat, axis=-1), [name for _, names in blocks for name in names]


def _channels(front: FrontEnd) -> list[str]:
    return [f"channel {name}" if name.isdigit() else name for name in front.channels]


def _each(front: FrontEnd, words: Iterable[str]) -> list[str]:
    return list(map(" ".join, itertools.product(_channels(front), words)))


def _frequency(cycles: float, front: FrontEnd) -> str:
    return np.format_float_positional(cycles * (front.rate or 1), 3, fractional=False, trim="-")


def _unit(front: FrontEnd) -> str:
    return "Hz" if front.rate else "a sample"


def statistics(x: Any, front: FrontEnd) -> Iterator[Block]:
    """Each channel's level, shape and band powers, and how near channels move together."""
    xp = x.__array_namespace__()
    u, mean, spread = standardised(x)
    change = u[..., 1:] - u[..., :-1]
    roughness = xp.sqrt(mean_of(change * change)) + 1e-6
    change = change / roughness
    shapes = {
        "mean": mean,
        "spread": xp.log(spread + TINY),
        "skew": mean_of(u * u * u),
        "kurtosis": xp.log(mean_of(u * u * u * u) + 1e-6),
        "roughness": xp.log(roughness),
        "skew of changes": mean_of(change * change * change),
        "trough": 0.0 * mean - largest(0.0 - u),
        "peak": 0.0 * mean + largest(u),
    }
    yield xp.concat(list(shapes.values()), axis=-1), _each(front, shapes)
    yield _band_powers(u, front)
    names = _channels(front)
    pairs = sorted(itertools.combinations(range(len(names)), 2), key=np.ptp)[:_MOST_PAIRS]
    if pairs:
        places = np.ravel_multi_index(tuple(np.transpose(pairs)), (len(names),) * 2)
        lead = _products(u[..., 1:], change)
        lead = lead - xp.einsum("ncd->ndc", lead)
        for matrix, word in ((_products(u, u), "with"), (lead, "ahead of")):
            values = xp.take(xp.reshape(matrix, (-1, len(names) ** 2)), places, axis=-1)
            yield values, [f"{names[i]} {word} {names[j]}" for i, j in pairs]


def _products(first: Any, second: Any) -> Any:
    """Returns [n, channels, channels] mean products, over the samples that both have."""
    xp = first.__array_namespace__()
    held = [xp.where(xp.isnan(side), 0.0, 1.0) for side in (first, second)]
    total = xp.einsum("nct,ndt->ncd", zeroed(first), zeroed(second))
    return total / xp.einsum("nct,ndt->ncd", *held)


def _band_powers(u: Any, front: FrontEnd) -> Block:
    """Welch's spectrum, as the log of each band's share."""
    xp = u.__array_namespace__()
    power, weights = power_spectra(u, front.frame, front.frame // 2)
    spectrum = _averaged(power, weights)
    edges = band_edges(front.frame, _BANDS)
    members = np.eye(len(edges) - 1).repeat(np.diff(edges), axis=0)
    bands = spectrum @ members
    shares = bands / (bands.sum(axis=-1, keepdims=True) + TINY)
    ends = [_frequency(cycles, front) for cycles in ((edges - 0.5) / front.frame).clip(0, 0.5)]
    words = [f"power {low}-{high} {_unit(front)}" for low, high in itertools.pairwise(ends)]
    return xp.log(shares + 1e-5), _each(front, words)


def _averaged(frames: Any, weights: Any) -> Any:
    shares = weights / weights.sum(axis=-1, keepdims=True)
    return (frames * shares[..., None]).sum(axis=-2)


def _in_parts(frames: Any, weights: Any, count: int) -> Any:
    """Averages [n, channels, frames, k] in `count` soft parts, which share the weight equally."""
    xp = frames.__array_namespace__()
    weights = weights / weights.sum(axis=-1, keepdims=True)
    places = count * (xp.cumsum(weights, axis=-1) - weights / 2.0)
    near = xp.maximum(1.0 - xp.abs(places[..., None] - (np.arange(count) + 0.5)), 1e-6)
    near = near * weights[..., None]
    return xp.einsum("nctp,nctk->nckp", near / near.sum(axis=-2, keepdims=True), frames)


def course(x: Any, front: FrontEnd) -> Iterator[Block]:
    """What happens when, as in a gesture: the level and the activity in each part of a window."""
    xp = x.__array_namespace__()
    u, _, _ = standardised(x)
    held = xp.where(xp.isnan(u), 0.0, 1.0)
    u = zeroed(u)[..., None]
    parts = _in_parts(xp.concat([u, xp.abs(u)], axis=-1), held, _PARTS)
    words = [f"{word} [{i + 1}]" for word in ("course", "activity") for i in range(_PARTS)]
    yield parts, _each(front, words)


def _mel_frames(x: Any, front: FrontEnd, width: float, lowest: float) -> tuple[Any, Any, Any, Any]:
    """Returns mel powers and energies, both at most 1; the frames' weights; and the mels' centres.

    Nothing below `lowest` Hz counts.
    """
    rate = front.rate if front.rate and front.rate >= _LEAST_SOUND_RATE else _SPEECH_RATE
    u, _, _ = standardised(x)
    power, weights = power_spectra(u, front.frame, front.frame * 5 // 16)
    filters, centres = mel_filters(front.frame, rate, _MELS, width)
    hertz = np.fft.rfftfreq(front.frame, 1 / rate)
    power = power * (hertz >= lowest).astype(float)
    emphasis = np.hypot(1, hertz / 500)  # High frequencies are faint in most sounds.
    bands = power @ (emphasis[:, None] * filters)
    energy = power.sum(axis=-1)
    bands = bands / (largest(bands.max(axis=-1))[..., None] + TINY)
    return bands, energy / (largest(energy) + TINY), weights, centres / rate


def mel(x: Any, front: FrontEnd) -> Iterator[Block]:
    """For lasting sounds: each mel band's mean level, and how much that varies."""
    xp = x.__array_namespace__()
    bands, _, weights, centres = _mel_frames(x, front, 1, 0.0)
    levels = xp.log(bands + 1e-6)
    mean = _averaged(levels, weights)
    apart = levels - mean[..., None, :]
    places = [f"at {_frequency(cycles, front)} {_unit(front)}" for cycles in centres]
    relative = mean - mean_of(mean)
    yield relative, _each(front, (f"level {place}" for place in places))
    varying = xp.sqrt(_averaged(apart * apart, weights) + 1e-6)
    yield varying, _each(front, (f"variation {place}" for place in places))


def cepstra(x: Any, front: FrontEnd) -> Iterator[Block]:
    """For words and other events: the spectrum's shape through a sound, and its coarse surround.

    The parts follow the sound's loudness, so neither its pace nor the silence around it counts.
    """
    xp = x.__array_namespace__()
    bands, energy, weights, _ = _mel_frames(x, front, 3, _LOWEST_VOICE)
    noise = xp.minimum(xp.maximum(2.0 * _least(energy, weights), 1e-3), 0.05)
    loudness = (xp.maximum(xp.sqrt(energy) - xp.sqrt(noise), 0.0) + 1e-9) * weights

    terms = xp.log(bands + 1e-3) @ cosine_basis(_MELS, _VOICE_TERMS)
    mean = _averaged(terms, loudness)[..., None]
    parts = xp.concat([mean, _in_parts(terms, loudness, _VOICE_PARTS) - mean], axis=-1)
    yield parts, _each(front, _numbered("cepstrum", _VOICE_TERMS, _VOICE_PARTS + 1))

    # Bursts and hisses before and after a word are too faint to get a part of their own.
    terms = xp.log(bands / 1e-4 + 1.0) @ cosine_basis(_MELS, _CONTEXT_TERMS)
    time = xp.cumsum(0.0 * energy + 1.0, axis=-1)[..., None]
    time = time - _averaged(time, loudness)[..., None]
    length = xp.sqrt(_averaged(time * time, loudness)) + 1.0
    yield xp.log(length), _each(front, ["length"])
    apart = (time / length[..., None] - _CONTEXT) / (_CONTEXT[1] - _CONTEXT[0])
    near = xp.exp(-2.0 * apart * apart) * weights[..., None]
    near = near / (near.sum(axis=-2, keepdims=True) + 1e-2)
    surround = xp.einsum("nctp,nctk->nckp", near, terms)
    yield surround, _each(front, _numbered("surround", _CONTEXT_TERMS, len(_CONTEXT)))
    broad = xp.take(surround, np.arange(2), axis=-2)
    yield broad[..., 2:] - broad[..., :-2], _each(front, _numbered("onset", 2, len(_CONTEXT) - 2))


def _least(energy: Any, weights: Any) -> Any:
    xp = energy.__array_namespace__()
    return 0.0 - largest(xp.where(weights > 0.5, 0.0 - energy, -1.0))


def _numbered(word: str, terms: int, parts: int) -> list[str]:
    return [f"{word} {term} [{part + 1}]" for term in range(terms) for part in range(parts)]


def network_rows(x: Any, front: FrontEnd, length: int) -> Any:
    """Returns flat [length, channels] rows. Time is never stretched: it is cropped or repeated."""
    xp = x.__array_namespace__()
    held = xp.where(xp.isnan(x), 0.0, 1.0)
    count = xp.maximum(largest(xp.cumsum(0.0 * held + 1.0, axis=-1) * held), 1.0)
    places = np.arange(float(length * front.frame))
    places = places - count * xp.floor((places + 0.5) / count)
    samples = xp.take_along_axis(x, xp.astype(places, np.int32), axis=-1)
    runs = mean_of(xp.reshape(samples, (-1, len(front.channels), length, front.frame)))
    return xp.reshape(xp.einsum("nctk->ntc", runs), (-1, length * len(front.channels)))


_KINDS = {STATISTICS: statistics, COURSE: course, MEL: mel, CEPSTRA: cepstra}
