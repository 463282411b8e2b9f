"""Pictures and signals: their resizing, and the small convolutional encoder."""

import math

import numpy as np

from msda_jax.core.architecture import Variables
from msda_jax.core.columns import IMAGE, Intake, Raster
from msda_jax.data.rasters import colouring, layout, resizing
from msda_jax.model.forward import folded_norm
from msda_jax.outputs.onnx.graph import DOUBLE, FLOAT, Graph, Value


def _shaped(x: Value, *shape: int) -> Value:
    return x.then("Reshape", np.array([-1, *shape], np.int64))


def resized_rows(graph: Graph, intake: Intake) -> Value:
    """The input has the shape of the target's own array."""
    assert intake.raster
    (kind, wanted) = intake.raster
    x = graph.input("x", FLOAT, *intake.given).cast(DOUBLE)
    shape, channels_first = layout(intake.given, kind, "")
    if kind != IMAGE:
        return _shaped(
            graph.op("MatMul", resizing(shape[0], wanted[0]), _shaped(x, *shape)), math.prod(wanted)
        )
    x = _shaped(x, *shape).then("Transpose", perm=[0, 2, 3, 1] if channels_first else [0, 1, 2, 3])
    height, width, channels = np.roll(shape, -int(channels_first)).tolist()
    x = x.then("Einsum", resizing(height, wanted[0]), equation="nhwc,ih->niwc")
    x = x.then("Einsum", resizing(width, wanted[1]), equation="niwc,jw->nijc") @ colouring(channels)
    x = _shaped(x, math.prod(wanted))
    across = np.array([1], np.int64)
    lifted = x - x.then("ReduceMin", across)
    stretched = lifted / lifted.then("ReduceMax", across).then("Max", 1e-12)
    if not intake.span:
        return stretched
    x = (x - intake.span[0]) / (intake.span[1] - intake.span[0])
    change = (stretched - x) / 2.0
    return x + change - change.then("ReduceMean", across)


def small_encoder(x: Value, raster: Raster, params: Variables, stats: Variables) -> Value:
    from msda_jax.nn.small import LAYERS

    def normalised(x: Value, name: str) -> Value:
        factor, term = folded_norm(params[name], stats[name])
        return x * factor + term

    def activated(x: Value, name: str) -> Value:
        return normalised(x, name).cast(FLOAT).then("Elu").cast(DOUBLE)

    x = normalised(_shaped(x, *raster.shape), "input")
    axes = len(raster.shape) - 1
    for i, (_, stride) in enumerate(LAYERS[raster.kind]):
        kernel = x.graph.constant(np.moveaxis(params[f"conv{i}"], (-1, -2), (0, 1)).copy()).cast(
            FLOAT
        )
        x = x.cast(FLOAT).then("Transpose", perm=[0, axes + 1, *range(1, axes + 1)])
        x = x.then(
            "Conv", kernel, strides=[stride] * axes, pads=[len(params[f"conv{i}"]) // 2] * 2 * axes
        )
        x = activated(
            x.then("Transpose", perm=[0, *range(2, axes + 2), 1]).cast(DOUBLE), f"norm{i}"
        )
    x = (
        x.then("Flatten")
        if raster.kind == IMAGE
        else x.then("ReduceMean", np.array([1], np.int64), keepdims=0)
    )
    return activated(x @ params["dense"]["kernel"], "norm")
