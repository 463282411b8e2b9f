"""The members' vote, its smoothing and its calibration."""

import json
from collections.abc import Sequence

import numpy as np

from msda_jax.core.arrays import positions
from msda_jax.core.errors import InputError
from msda_jax.core.voting import COMPLETION_STEPS
from msda_jax.data.rows import Reading
from msda_jax.diagnostics.calibration import FLOOR, Calibration
from msda_jax.nn import correction, neighbourhood
from msda_jax.nn.correction import Correction
from msda_jax.nn.ensemble import Ensemble
from msda_jax.nn.neighbourhood import Smoother
from msda_jax.storage.onnx.graph import DOUBLE, Graph, Value, total
from msda_jax.storage.onnx.members import member_outputs, near
from msda_jax.storage.onnx.rows import encoded_rows, filled, scaled


def to_onnx(
    ensemble: Ensemble, reading: Reading, calibration: Calibration | None, classes: Sequence[str]
) -> bytes:
    """The output has the probabilities of `classes`, in that order, or the predicted value."""
    extractors = reading.extractors.values()
    if (
        reading.per_source
        or len({e.backbone for e in extractors}) > 1
        or any(e.tuned for e in extractors)
    ):
        raise InputError("Each source has its own view of the data, and ONNX takes one table.")
    assert reading.imputer
    graph = Graph()
    x = filled(encoded_rows(graph, reading.schema), reading.imputer)
    p = _vote([member_outputs(x, m, ensemble.classes) for m in ensemble.members], ensemble)
    if ensemble.smoother:
        p = _smoothed(x, p, ensemble.smoother)
    if calibration and calibration.power != 1:
        p = (p + FLOOR).then("Pow", calibration.power).normalised()
    if calibration and calibration.correction:
        p = _corrected(x, p, calibration.correction)
    if classes:
        p = p.columns(positions(classes, ensemble.classes))
    schema = reading.schema
    used = [name for name, column in zip(schema.names, schema.kinds, strict=True) if column.width]
    notes = {"classes": json.dumps(classes), "columns": json.dumps(used)}
    return graph.serialised(
        p, "probabilities" if classes else "prediction", len(classes) or 1, notes
    )


def _vote(votes: Sequence[Value], ensemble: Ensemble) -> Value:
    weights, known = ensemble.weights.astype(float) + 1e-9, ensemble.known.astype(float)
    mean = total(p * w for p, w in zip(votes, weights / weights.sum(), strict=True))
    if known.all():
        return mean
    parts = [p * (w / (weights @ known + 1e-30)) for p, w in zip(votes, weights, strict=True)]
    mean = mean * 0.0 + 1 / known.shape[1]
    masks = [mean.graph.constant(own[:, None]) for own in known]
    for _ in range(COMPLETION_STEPS):
        mean = total(p * (mean @ mask) for p, mask in zip(parts, masks, strict=True)).normalised()
    return mean


def _smoothed(x: Value, p: Value, smoother: Smoother) -> Value:
    around = smoother.neighbourhood
    z, anchors = scaled(x, around.scaler) @ around.basis, around.anchors
    length = ((z * z).row_sums() + around.height**2).then("Sqrt")
    similarity = (z @ anchors[:, :-1].T + around.height * anchors[:, -1]) / length
    similarity = (similarity < neighbourhood.SAME_ROW).then("Where", similarity, -2.0)
    count = min(neighbourhood.LINKS, len(anchors) - 1)
    nearest = similarity.then("TopK", np.array([count + 1], np.int64), outputs=2)
    reach = nearest.columns([count - 1, count]).row_sums() / 2.0
    links = (similarity > reach.then("Min", around.reach)).cast(DOUBLE)
    own = p.then("Pow", float(neighbourhood.SHARPNESS)).normalised()
    return (own + links @ smoother.probabilities * float(smoother.strength)).normalised()


def _corrected(x: Value, p: Value, process: Correction) -> Value:
    outputs, z = process.weights.shape[1], scaled(x, process.scaler) @ process.basis
    alike = near(z, process.points, process.gamma) + correction.common_error(outputs)
    weights = correction.doubt(process.predictions)[:, None] * process.weights
    if outputs == 1:
        return p + alike @ weights
    alike += p @ (correction.ALIKE * process.predictions.T)
    doubt = ((p * p).row_sums() * -1.0 + (1 + correction.LEAST_DOUBT)).then("Sqrt")
    return (p + alike @ weights * doubt).then("Max", p * correction.LEAST_KEPT).normalised()
