"""From raw samples to a front end's columns."""

import itertools

import numpy as np

from msda_jax.core.columns import Schema
from msda_jax.data.signals.windows import ratio_of
from msda_jax.ops.front_ends import features
from msda_jax.ops.spectra import largest
from msda_jax.outputs.onnx.graph import DOUBLE, FLOAT, Graph, Value
from msda_jax.outputs.onnx.tensors import Tensor


def signal_rows(graph: Graph, schema: Schema, channels_first: bool) -> Value:
    """The input has the axes of the target's own array, or else is [rows, time, channels]."""
    intake = schema.intake
    assert intake
    assert intake.front
    count = len(intake.front.channels)
    if len(intake.given) == 1:
        x = Tensor(graph.input("x", FLOAT, "time"))[..., None, :].value
    elif channels_first:
        x = graph.input("x", FLOAT, count, "time")
    else:
        x = graph.input("x", FLOAT, "time", count).then("Transpose", perm=[0, 2, 1])
    samples = Tensor(x.cast(DOUBLE))
    for given, wanted in itertools.pairwise([*(intake.rates or ()), intake.front.rate]):
        if (ratio := ratio_of(given, wanted)) != 1:
            samples = _resampled(samples, ratio.numerator, ratio.denominator)
    rows, _ = features(samples, intake.front, intake.raster)
    return rows.value.columns(schema.used).rounded()


def _resampled(x: Tensor, up: int, down: int) -> Tensor:
    """Mirrors `windows.resampled`, with the filter that SciPy's `resample_poly` designs."""
    from scipy.signal import firwin

    xp = x.__array_namespace__()
    half = 10 * max(up, down)
    kernel = up * firwin(2 * half + 1, 1 / max(up, down), window=("kaiser", 5.0))
    taps = np.arange(-(half // up) - 1, half // up + 2)
    phases = np.pad(kernel, 2 * up)[2 * up + half + np.arange(up)[:, None] - up * taps]

    count = Tensor(x.shape[-1].value.cast(DOUBLE))
    steps = Tensor(x.value.graph.op("Range", 0.0, (count * up).value, float(down)))
    before = xp.floor((steps + 0.5) / up)
    places = xp.minimum(xp.maximum(before[..., None] + taps.astype(float), 0.0), count - 1.0)
    weights = xp.take(phases, xp.astype(steps - before * up, np.int64), axis=0)
    offset = (largest(x) - largest(0.0 - x)) / 2.0
    near = xp.take(x - offset, xp.astype(places, np.int64), axis=-1)
    return (near * weights).sum(axis=-1) + offset
