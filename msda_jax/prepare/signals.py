"""Turns windows and clips into columns, on the device."""

import dataclasses
import functools
import statistics
from collections.abc import Iterable
from typing import Any

import numpy as np

from msda_jax.core.columns import SIGNAL, FrontEnd, Intake, Raster
from msda_jax.core.errors import InputError
from msda_jax.core.labels import MISSING
from msda_jax.core.notices import Cause
from msda_jax.data.domain import Domain
from msda_jax.data.limits import check_limit
from msda_jax.data.options import ReadOptions
from msda_jax.data.rasters import layout, own_shape
from msda_jax.data.signals.recordings import LEAST_SAMPLES, channel_order
from msda_jax.data.signals.sounds import HIGHEST_RATE
from msda_jax.data.signals.windows import Signals, apart, whole_signals


def signals_of(domain: Domain, options: ReadOptions, front: FrontEnd | None = None) -> Signals:
    """An array is [rows, time, channels] unless `options` say otherwise."""
    if domain.signals:
        return domain.signals
    origin = domain.origin
    if not domain.shape and options.input != SIGNAL and (domain.features or not _is_mono(front)):
        raise InputError(f"{origin}: is a plain table, and signals are needed. Pass --window.")
    shape, _ = layout(own_shape(domain), SIGNAL, origin)
    x = domain.x.reshape(-1, *shape)
    if options.channels == "first" and domain.shape:
        x = x.transpose(0, 2, 1)
    elif not options.channels and shape[0] < shape[1] != (front and len(front.channels)):
        raise InputError(
            f"{origin}: its rows are {shape[0]} x {shape[1]}, so which axis is time? Pass "
            "--channels first for [rows, channels, time], or else --channels last."
        )
    check_limit(origin, "channels", x.shape[2], " Check --channels.")
    check_limit(origin, "samples in a window", x.shape[1])
    return whole_signals(x, [options.rate] * len(x), [str(j + 1) for j in range(x.shape[2])])


def _is_mono(front: FrontEnd | None) -> bool:
    return front is not None and len(front.channels) == 1


def share_between_labels(sources: Iterable[Any]) -> float:
    """Returns the share of recordings' windows that have no one label throughout."""
    recorded = [s for s in sources if isinstance(s, Domain) and s.signals and s.y is not None]
    shares = [
        np.mean(s.y == MISSING) for s in recorded if s.signals and s.signals.times is not None
    ]
    return float(np.mean(shares or [0]))


def apart_and_labelled(domain: Domain) -> Domain:
    """Keeps a source's labelled windows that share no sample, so that no split can part two."""
    if not domain.signals or (times := domain.signals.times) is None:
        return domain
    if domain.y is None:
        raise InputError(
            f"{domain.origin}: no window has one label throughout, and a source needs labels. Give "
            "a label column or a file of start, end and label, or a shorter --window."
        )
    return domain.subset(apart(times, domain.y != MISSING))


def through_front_end(domain: Domain, intake: Intake, options: ReadOptions) -> Domain:
    """Windows that overlap are grouped, so that they count as the few observations they are."""
    assert intake.front
    front = intake.front
    signals = signals_of(domain, options, front)
    order = channel_order(domain.origin, signals.channels, front.channels)
    if (lengths := signals.lengths(front.rate)).max() < LEAST_SAMPLES:
        raise InputError(f"{domain.origin}: its signals have only {lengths.max()} sample(s).")
    x, names = features_of(signals, order, front, intake.raster)
    extra = [name for j, name in enumerate(signals.channels) if j not in order]
    notes = (Cause.EXTRA_COLUMNS(origin=domain.origin, columns=extra),) * bool(extra)
    groups = domain.groups
    times = signals.times
    if groups is None and times is not None:
        units = np.floor(times + 1e-3).astype(np.int64)
        if len(np.unique(units)) < len(units):
            groups = np.array([f"{domain.name} {unit}" for unit in units.tolist()], object)
    return dataclasses.replace(
        domain,
        x=x,
        features=names or None,
        columns=None,
        shape=(),
        signals=None,
        times=times,
        groups=groups,
        notes=(*domain.notes, *notes),
    )


def features_of(
    signals: Signals, order: list[int], front: FrontEnd, raster: Raster | None
) -> tuple[np.ndarray, list[str]]:
    from msda_jax.engine.compilation import compilation_cache  # Tables need no JAX.

    program, names = _program(front, raster)
    x = None
    with compilation_cache():
        for rows, block in signals.blocks(front.rate):
            values = np.asarray(program(block[:, order]))
            x = np.empty((len(signals.stretch), values.shape[1]), "f") if x is None else x
            x[rows] = values[: len(rows)]
    assert x is not None
    x[np.isinf(x)] = np.nan
    return x, names


@functools.cache
def _program(front: FrontEnd, raster: Raster | None) -> tuple[Any, list[str]]:
    import jax

    from msda_jax.engine.cpu.compiling import fast_jit
    from msda_jax.ops.front_ends import features

    def columns(x: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            return features(x, front, raster)[0]

    with np.errstate(all="ignore"):
        _, names = features(np.zeros((1, len(front.channels), LEAST_SAMPLES)), front, raster)
    return fast_jit(columns), names


def as_for_signals(intake: Intake, target: Domain, options: ReadOptions) -> Intake:
    """Records the form of the target's own samples, in which ONNX will take them."""
    signals = signals_of(target, options, intake.front)
    if signals.recorded:
        rates: Any = (signals.recorded, float(min(signals.recorded, HIGHEST_RATE)))
    else:
        rates = (rate := statistics.mode(signals.rates)) and (rate,)
    return dataclasses.replace(
        intake, given=() if target.signals else own_shape(target), rates=rates
    )
