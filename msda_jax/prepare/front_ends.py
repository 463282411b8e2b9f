"""Chooses what signals become: which features, at which rate; or the network's samples."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from msda_jax.core.arrays import one_hot, sample_rows
from msda_jax.core.columns import (
    CEPSTRA,
    COURSE,
    FRONT_ENDS,
    MEL,
    NETWORK,
    SIGNAL,
    STATISTICS,
    FrontEnd,
    Intake,
    Raster,
)
from msda_jax.core.errors import InputError
from msda_jax.core.labels import MISSING, folded, label_values
from msda_jax.data.domain import Domain
from msda_jax.data.options import ReadOptions
from msda_jax.evaluate.metrics import points
from msda_jax.evaluate.rehearsal import NOTABLE
from msda_jax.prepare.signals import signals_of, through_front_end

LONGEST_FOR_NETWORK = 1024
_LEAST_FOR_MELS = 2048
_SOUND_FRAME = 0.032  # Seconds.
_LONGEST_FRAME = 512
_TRIAL_ROWS = 3000
_MOST_TRIED_CLASSES = 200


def choose_intake(
    sources: Mapping[str, Domain], targets: Sequence[Any], options: ReadOptions, settings: Any
) -> Intake:
    """Labels have a say only if there are `targets`: else a source may yet become one."""
    each = [signals_of(domain, options) for domain in sources.values()]
    recorded = [t.signals for t in targets if isinstance(t, Domain) and t.signals]
    rates = [rate for signals in (*each, *recorded) for rate in set(signals.rates) if rate]
    rate = (settings.rate or min(rates)) if rates else None
    length = int(np.median(np.concatenate([signals.lengths(rate) for signals in each])))
    channels = each[0].channels
    if settings.front_end == NETWORK:
        averaged = math.ceil(length / LONGEST_FOR_NETWORK)
        raster = Raster(SIGNAL, (length // averaged, len(channels)))
        return Intake(raster, front=FrontEnd((), channels, rate, averaged))
    sound = all(signals.sound for signals in each)
    frame = round(_SOUND_FRAME * rate) if sound and rate else length // 2
    spectral = sound or length >= _LEAST_FOR_MELS
    front = FrontEnd((), channels, rate, int(np.clip(frame, 4, _LONGEST_FRAME)))
    if settings.front_end in FRONT_ENDS:
        if settings.front_end in (MEL, CEPSTRA) and not spectral:
            raise InputError(
                f"signals.front_end={settings.front_end} needs sound, or windows of "
                f"{_LEAST_FOR_MELS} samples or more."
            )
        kinds: tuple[str, ...] = (settings.front_end,)
    elif targets and len(sources) > 1:
        tried = [STATISTICS, *[COURSE] * (not sound), *[MEL, CEPSTRA] * spectral]
        kinds = _best_kinds(list(sources.values()), front, tried, options)
    else:
        kinds = (MEL, CEPSTRA) if sound else (STATISTICS,)
    return Intake(front=front._replace(kinds=kinds))


def _best_kinds(
    sources: Sequence[Domain], front: FrontEnd, tried: Sequence[str], options: ReadOptions
) -> tuple[str, ...]:
    """Takes the best kind, and then any that adds to it, as each source is left out in turn."""
    samples = []
    for source in sources:
        if source.y is None:
            return tuple(tried[:1])  # Such a source is refused later.
        rows = np.flatnonzero(source.y != MISSING)
        samples.append(source.subset(rows[sample_rows(len(rows), _TRIAL_ROWS // len(sources) + 2)]))
    answers = _answers([sample.y for sample in samples])
    columns = {}
    for kind in tried:
        intake = Intake(front=front._replace(kinds=(kind,)))
        columns[kind] = [through_front_end(sample, intake, options).x for sample in samples]

    def score(kinds: Sequence[str]) -> float:
        x = list(map(np.hstack, zip(*(columns[kind] for kind in kinds), strict=True)))
        shared = np.split(scaled(np.vstack(x)), np.cumsum(list(map(len, x)))[:-1])
        own = list(map(scaled, x))
        return max(_left_out_points(shared, answers), _left_out_points(own, answers))

    alone = {kind: score([kind]) for kind in tried}
    first, *others = sorted(tried, key=lambda kind: -alone[kind])
    chosen = [first]
    best = alone[first]
    for kind in others:
        if (together := score([*chosen, kind])) > best + NOTABLE:
            chosen.append(kind)
            best = together
    return tuple(kind for kind in tried if kind in chosen)


def _answers(labels: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Returns one-hot classes or, for many different numbers, those."""
    every = np.concatenate(labels)
    names, codes = np.unique(list(map(folded, every)), return_inverse=True)
    values = label_values(every)
    if len(names) > 20 and not np.isnan(values).all() and np.nansum(values % 1):
        answers = np.nan_to_num(values - np.nanmean(values))[:, None]
    else:
        count = min(max(len(names), 2), _MOST_TRIED_CLASSES)
        answers = one_hot(codes % count, count)
    return np.split(answers, np.cumsum(list(map(len, labels)))[:-1])


def scaled(x: np.ndarray) -> np.ndarray:
    known = np.ma.masked_invalid(x.astype(float))
    return np.arcsinh(((known - known.mean(axis=0)) / known.std(axis=0)).filled(0))


def _left_out_points(x: Sequence[np.ndarray], answers: Sequence[np.ndarray]) -> float:
    """Scores a ridge, which is quick enough to be fitted for every choice and every source."""
    keep = sample_rows(x[0].shape[1], 1024)
    x = [np.c_[rows[:, keep], np.full(len(rows), 100)] for rows in x]  # An all but free bias.
    gram = sum(rows.T @ rows for rows in x) + len(keep) / 2 * np.eye(len(keep) + 1)
    moments = sum(rows.T @ y for rows, y in zip(x, answers, strict=True))
    scores = []
    for rows, y in list(zip(x, answers, strict=True))[:12]:
        p = rows @ np.linalg.solve(gram - rows.T @ rows, moments - rows.T @ y)
        quantity = y.shape[1] == 1
        scores.append(
            points("rmse", p, y[:, 0]) if quantity else points("accuracy", p, y.argmax(1))
        )
    return float(np.mean(scores))


def with_encoder_input(config: ConfigDict, encoder: Any) -> ConfigDict:
    """A user's encoder is shown the samples themselves, unless a front end was named for it."""
    return (
        with_network(config)
        if encoder is not None and config.signals.front_end == "best"
        else config
    )


def with_network(config: ConfigDict) -> ConfigDict:
    changed = copy.deepcopy(config)
    changed.signals.front_end = NETWORK
    return changed
