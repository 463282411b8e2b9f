"""From raw samples to a front end's columns."""

from msda_jax.core.columns import Schema
from msda_jax.ops.front_ends import features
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
    rows, _ = features(Tensor(x.cast(DOUBLE)), intake.front, intake.raster)
    return rows.value.columns(
        [j for j, column in enumerate(schema.kinds) if column.width]
    ).rounded()
