"""The members' vote, its smoothing and its calibration."""

import json
from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import positions
from msda_jax.core.errors import InputError
from msda_jax.core.voting import COMPLETION_STEPS
from msda_jax.model import correction, smoothing
from msda_jax.model.correction import Correction
from msda_jax.model.decision import Decision
from msda_jax.model.ensemble import Ensemble
from msda_jax.model.novelty import NewClasses, Novelty
from msda_jax.model.parts import Pipeline, Predictor
from msda_jax.model.reading import Reading
from msda_jax.model.refinement import Refinement, Temperature
from msda_jax.model.smoothing import Smoother
from msda_jax.outputs.onnx.decision import class_outputs, value_outputs
from msda_jax.outputs.onnx.graph import DOUBLE, Flow, Graph, Value, emit, total
from msda_jax.outputs.onnx.learners import near
from msda_jax.outputs.onnx.rows import encoded_rows, filled
from msda_jax.outputs.onnx.signals import signal_rows


def to_onnx(
    model: Predictor,
    reading: Reading,
    classes: Sequence[str],
    decision: Decision,
    sets: bool = False,
    novelty: Novelty | None = None,
) -> bytes:
    """The first output has the probabilities of `classes`, in that order, or the predicted value.

    Others follow if the likeliest class is not the decision, with `sets`, and with `novelty`.
    """
    if reading.has_views:
        raise InputError("Each source has its own view of the data, and ONNX takes one table.")
    assert reading.imputer
    graph = Graph()
    schema = reading.schema
    if front := schema.intake and schema.intake.front:
        x = signal_rows(graph, schema, reading.options.channels == "first")
    else:
        x = encoded_rows(graph, schema, reading.imputer)
    flow = Flow(filled(x, reading.imputer))
    p = flow.through(model)
    names = schema.names
    used = [names[j] for j in schema.used]
    notes = {"classes": json.dumps(classes), "columns": json.dumps(used)}
    if front:
        rates = (schema.intake and schema.intake.rates) or [front.rate]
        signal = {"rate": rates[0], "window": reading.options.window}
        notes |= {name: repr(value) for name, value in signal.items() if value}
        notes["columns"] = json.dumps(front.channels)
    if not classes:
        return graph.serialised(value_outputs(p, decision, sets), notes)
    if point := decision.point:
        notes["positive"] = model.classes[point.positive]
        notes |= {} if point.threshold is None else {"threshold": repr(point.threshold)}
    outputs = class_outputs(p, model.classes, classes, decision, sets)
    if novelty:
        outputs["novelty"] = flow.through(novelty), DOUBLE, 1
        notes |= {"unknown": decision.unknown} if decision.unknown else {}
    return graph.serialised(outputs, notes)


@emit.register
def _pipeline(part: Pipeline, x: Value, flow: Flow) -> Value:
    return flow.through(*part.parts)


@emit.register
def _refinement(part: Refinement, p: Value, flow: Flow) -> Value:
    logits = (p + Refinement.FLOOR).then("Log") + part.bias
    if part.scaler is not None:
        logits += flow.through(part.scaler) @ part.kernel
    return logits.then("Softmax")


@emit.register
def _temperature(part: Temperature, p: Value, flow: Flow) -> Value:
    return (p + Temperature.FLOOR).then("Pow", float(part.inverse)).normalised()


@emit.register
def _vote(ensemble: Ensemble, x: Value, flow: Flow) -> Value:
    def vote(member: Predictor) -> Value:
        p = flow.through(member)
        classes = ensemble.classes
        if member.classes == classes:
            return p
        return p @ np.eye(len(classes), dtype="f")[positions(member.classes, classes)]

    votes = list(map(vote, ensemble.members))
    weights = ensemble.weights.astype(float) + 1e-9
    known = ensemble.known.astype(float)
    mean = total(p * w for p, w in zip(votes, weights / weights.sum(), strict=True))
    if known.all():
        return mean
    parts = [p * (w / (weights @ known + 1e-30)) for p, w in zip(votes, weights, strict=True)]
    mean = mean * 0.0 + 1 / known.shape[1]
    masks = [mean.graph.constant(member_known[:, None]) for member_known in known]
    for _ in range(COMPLETION_STEPS):
        mean = total(p * (mean @ mask) for p, mask in zip(parts, masks, strict=True)).normalised()
    return mean


@emit.register
def _smoothed(smoother: Smoother, p: Value, flow: Flow) -> Value:
    around = smoother.neighbourhood
    z = flow.through(around.scaler) @ around.basis
    anchors = around.anchors
    length = ((z * z).row_sums() + around.height**2).then("Sqrt")
    similarity = (z @ anchors[:, :-1].T + around.height * anchors[:, -1]) / length
    similarity = (similarity < smoothing.SAME_ROW).then("Where", similarity, -2.0)
    count = min(smoothing.LINKS, len(anchors) - 1)
    nearest = similarity.then("TopK", np.array([count + 1], np.int64), outputs=2)
    reach = nearest.columns([count - 1, count]).row_sums() / 2.0
    links = (similarity > reach.then("Min", around.reach)).cast(DOUBLE)
    sharpened = p.then("Pow", float(smoothing.SHARPNESS)).normalised()
    return (sharpened + links @ smoother.probabilities * float(smoother.strength)).normalised()


@emit.register
def _corrected(part: Correction, p: Value, flow: Flow) -> Value:
    change = p @ part.alike + part.common
    if len(part.centres):
        change += (
            near(flow.through(part.scaler) @ part.basis, part.centres, part.gamma) @ part.weights
        )
    if len(part.common) == 1:
        return p + change
    doubt = ((p * p).row_sums() * -1.0 + (1 + correction.LEAST_DOUBT)).then("Sqrt")
    return (p + change * doubt).then("Max", p * correction.LEAST_KEPT).normalised()


@emit.register
def _novelty(part: Novelty, x: Value, flow: Flow) -> Value:
    z = flow.through(part.scaler)
    projected = z @ part.basis
    alike = emit(part.logits, projected, flow).then("Sigmoid") * float(part.presence)
    centres = part.logits.landmarks
    squares = (z * z).row_sums() + np.sum(centres**2, axis=1) - projected @ (2 * centres.T)
    ratio = (squares.then("ReduceMin", np.array([1], np.int64)) / float(part.reach)).clip(0, 1e9)
    odds = ratio.then("Pow", Novelty.STEEPNESS)
    return alike.then("Max", odds / (odds + 1.0))


@emit.register
def _new_classes(part: NewClasses, p: Value, flow: Flow) -> Value:
    shares = emit(part.shares, flow.through(part.scaler) @ part.basis, flow)
    new = shares.columns(np.arange(1, len(part.shares.bias)))
    return (p * shares.columns([0])).then("Concat", new, axis=1)
