"""The outputs: probabilities or values, and what a `Decision` makes of them."""

from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import positions
from msda_jax.model.decision import Decision
from msda_jax.outputs.onnx.graph import BOOLEAN, DOUBLE, TEXT, Result, Value

_ACROSS = np.array([1], np.int64)


def value_outputs(value: Value, decision: Decision, bounds: bool) -> dict[str, Result]:
    outputs = {"prediction": (value, DOUBLE, 1)}
    if bounds and decision.cutoff is not None:
        outputs["interval"] = value + decision.cutoff * np.r_[-1.0, 1.0], DOUBLE, 2
    return outputs


def class_outputs(
    raw: Value, known: Sequence[str], classes: Sequence[str], decision: Decision, sets: bool
) -> dict[str, Result]:
    """`raw` holds the probabilities of the classes `own`. The outputs' order is `classes`."""
    point = decision.point
    order = positions(classes, known)
    p = raw
    sought = np.arange(len(known)) == (point.positive if point else -1)
    if point and point.prevalence:
        p = (p * np.where(sought, point.factor, 1.0)).normalised()
    scores = p if decision.weights is None else p * decision.weights.astype(float)
    if thresholded := point is not None and point.threshold is not None:
        reached = p.columns([point.positive]).then("GreaterOrEqual", point.threshold)
        scores = p.graph.op("Where", sought, reached.then("Where", np.inf, -1.0), scores)
    choice = scores.then("ArgMax", axis=1)

    outputs = {"probabilities": (p.columns(order), DOUBLE, len(known))}
    moved = thresholded or decision.weights is not None  # Or the likeliest class is the answer.
    if moved and point:
        outputs["flagged"] = choice.then("Equal", np.int64(point.positive)), BOOLEAN, 1
    if decision.weights is not None and (len(known) > 2 or not point):
        outputs["prediction"] = p.graph.op("Gather", np.array(known, object), choice), TEXT, 1
    if sets and decision.cutoff is not None:
        likeliest = raw.then("Equal", raw.then("ReduceMax", _ACROSS))
        near = (raw * -1.0 + 1.0).then("LessOrEqual", decision.cutoff)
        held = likeliest.then("Or", near).then("Or", choice.then("Equal", np.arange(len(known))))
        outputs["set"] = held.columns(order), BOOLEAN, len(known)
    return outputs
