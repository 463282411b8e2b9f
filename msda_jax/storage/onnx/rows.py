"""From a table's columns to encoded rows with no gaps, and their scaling."""

import numpy as np

from msda_jax.core.columns import CATEGORY, DATE, TRUTH, Column, Schema, level_key
from msda_jax.core.labels import BLANKS
from msda_jax.model.encoding import UNTICKED
from msda_jax.model.filling import FARTHEST, FILL_STEPS, Imputer
from msda_jax.model.scaling import LabelScale, Projection, RankSteps, Scaler
from msda_jax.storage.onnx.graph import DOUBLE, FLOAT, INTEGER, TEXT, Flow, Graph, Value, emit


def encoded_rows(graph: Graph, schema: Schema) -> Value:
    used = [(name, c) for name, c in zip(schema.names, schema.kinds, strict=True) if c.width]
    if all(column == Column() for _, column in used):
        return graph.input("x", FLOAT, len(used)).cast(DOUBLE)
    parts = [
        _one_hot(graph.input(name, TEXT, 1), column)
        if column.kind == CATEGORY
        else graph.input(name, DOUBLE if column.kind == DATE else FLOAT, 1).cast(DOUBLE)
        for name, column in used
    ]
    for i, (_, column) in enumerate(used):
        if column.ticked and column.kind != CATEGORY:
            parts[i] = (parts[i] > 0.0).cast(DOUBLE)
    return graph.op("Concat", *parts, axis=1)


def _one_hot(cells: Value, column: Column) -> Value:
    """ONNX cannot fold case without a locale, so the usual spellings are listed."""
    other, gap = column.width, column.width + 1
    codes = dict.fromkeys((*BLANKS, "NA", "na"), gap)
    for i, level in enumerate(column.levels):
        key = level_key(level)
        words = {level, key, *(word for word, same in TRUTH.items() if same == key)}
        words |= {f"{key}.0"} if key.lstrip("-").isdigit() else set()
        cased = {
            case(word)
            for word in words
            for case in (str, str.lower, str.upper, str.title, str.capitalize)
        }
        codes |= {
            f"{before}{word}{after}": i
            for word in sorted(cased)
            for before in ("", " ")
            for after in ("", " ", ".")
            if after != "." or level_key(f"{word}.") == key
        }
    if column.cased:
        codes = {
            word: gap if i == gap else column.places([word])[0] % (other + 1)
            for word, i in codes.items()
        }
    if column.ticked:
        cases = (str.lower, str.upper, str.title)
        codes |= {case(word): gap for word in (*UNTICKED, "no", "false") for case in cases}
    found = cells.then(
        "LabelEncoder",
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=other,
    )
    table = np.vstack([np.eye(other), np.zeros(other), np.full(other, np.nan)])
    table = np.array([[1.0], [1], [0]]) if column.ticked else table
    return cells.graph.op("Gather", table, found.then("Reshape", np.array([-1], np.int64)))


def filled(x: Value, imputer: Imputer) -> Value:
    known = x.cast(FLOAT).then("IsNaN").then("Where", 0.0, x)
    missing = (
        x.cast(FLOAT).then("IsNaN").then("Or", (known - imputer.centre).then("Abs") > imputer.limit)
    )
    scaled = (known - imputer.centre) / np.where(imputer.spread > 0, imputer.spread, np.inf)
    z = missing.then("Where", 0.0, scaled.asinh() - imputer.offset)
    if imputer.left.size:
        left, right = x.graph.constant(imputer.left), x.graph.constant(imputer.right)
        for _ in range(FILL_STEPS):
            z = missing.then("Where", z @ left @ right, z)
    grown = (z + imputer.offset).clip(-FARTHEST, FARTHEST).then("Exp")
    guess = (grown - grown.then("Reciprocal")) * (imputer.spread / 2) + imputer.centre
    return missing.then("Where", guess, known)


@emit.register
def _scaled(scaler: Scaler, x: Value, flow: Flow) -> Value:
    x = x if scaler.columns is None else x.columns(scaler.columns)
    z = ((x - scaler.centre) * scaler.factor).clip(-1e15, 1e15).rounded()
    z = z.asinh().rounded() if scaler.kind == "robust" else z
    return ((z - scaler.offset).rounded() * np.float32(scaler.gain)).rounded()


@emit.register
def _rank_steps(part: RankSteps, z: Value, flow: Flow) -> Value:
    steps, width = part.levels.shape
    size = 2 ** (steps - 1).bit_length()
    cuts = np.pad(part.cuts, [(0, size - len(part.cuts)), (0, 0)], constant_values=np.inf)
    table, at = z.graph.constant(cuts.T.ravel()), (z * 0.0).cast(INTEGER) + np.arange(width) * size
    for step in 2 ** np.arange(size.bit_length() - 1)[::-1]:  # A binary search.
        at += (z > table.then("Gather", at + (step - 1))).cast(INTEGER) * step
    return z.graph.op("Gather", np.pad(part.levels, [(0, size - steps), (0, 0)]).T.ravel(), at)


@emit.register
def _projection(part: Projection, z: Value, flow: Flow) -> Value:
    return z @ part.basis


@emit.register
def _label_scale(part: LabelScale, z: Value, flow: Flow) -> Value:
    return z * float(part.spread) + float(part.centre)
