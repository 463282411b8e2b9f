"""From a table's columns to encoded rows with no gaps, and their scaling."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from msda_jax.core.columns import CATEGORY, DATE, TRUTH, Column, Schema, level_key
from msda_jax.core.errors import InputError
from msda_jax.core.labels import BLANKS
from msda_jax.model.encoding import UNTICKED
from msda_jax.model.filling import FARTHEST, FILL_STEPS, Imputer
from msda_jax.model.scaling import LabelScale, Projection, RankSteps, Scaler, UnitRows
from msda_jax.outputs.onnx.graph import DOUBLE, FLOAT, INTEGER, TEXT, Flow, Graph, Value, emit
from msda_jax.outputs.onnx.rasters import resized_rows

_FLOAT_REACH = 1000


def encoded_rows(graph: Graph, schema: Schema, imputer: Imputer) -> Value:
    """Inputs are single precision, unless that would blur a column, as it does a time stamp."""
    if schema.intake and schema.intake.raster:
        return resized_rows(graph, schema.intake)
    if schema.intake:
        raise InputError("ONNX cannot hold a sentence encoder's tokenizer. Use msda predict.")
    fine = (abs(imputer.centre) > _FLOAT_REACH * imputer.spread) & (imputer.spread > 0)
    used = [
        entry
        for entry in zip(schema.names, schema.kinds, schema.starts, strict=False)
        if entry[1].width
    ]
    if all(column == Column() for _, column, _ in used):
        return graph.input("x", DOUBLE if fine.any() else FLOAT, len(used)).cast(DOUBLE)

    def read(name: str, column: Column, start: int) -> Value:
        if column.kind == CATEGORY:
            return _one_hot(graph.input(name, TEXT, 1), column)
        cells = graph.input(name, DOUBLE if column.kind == DATE or fine[start] else FLOAT, 1).cast(
            DOUBLE
        )
        return (cells > 0.0).cast(DOUBLE) if column.ticked else cells

    return graph.op("Concat", *(read(*entry) for entry in used), axis=1)


def _one_hot(cells: Value, column: Column) -> Value:
    def among(words: Iterable[str], cased: bool = False) -> Value:
        pattern = rf"{'' if cased else '(?i)'}\s*(?:{'|'.join(map(_spellings, words))})\s*"
        return cells.then("RegexFullMatch", pattern=pattern)

    if column.ticked:
        return among([*BLANKS, *UNTICKED, "no", "false"]).then("Not").cast(DOUBLE)
    keys = list(map(level_key, column.levels))
    hits = []
    for level, key in zip(column.levels, keys, strict=True):
        words = [level, key, *(word for word, same in TRUTH.items() if same == key)]
        hits.append(among([level], cased=True) if keys.count(key) > 1 else among(words))
    gaps = among(BLANKS, cased=True)
    gaps = gaps if "na" in keys else gaps.then("Or", among(["na"]))
    return gaps.then("Where", np.nan, cells.graph.op("Concat", *hits, axis=1).cast(DOUBLE))


def _spellings(word: str) -> str:
    """A pattern for what `level_key` takes as this word, but for letter case."""
    if re.fullmatch(r"-?\d+", word):
        return rf"\+?{word}(?:\.0*)?"
    forms = {unicodedata.normalize(form, word) for form in ("NFC", "NFD")}
    either = "|".join(r"\s+".join(map(re.escape, form.split())) for form in sorted(forms))
    return f"(?:{either})" + r"\.?" * (bool(word) and level_key(f"{word}.") == level_key(word))


def filled(x: Value, imputer: Imputer) -> Value:
    known = x.cast(FLOAT).then("IsNaN").then("Where", 0.0, x)
    missing = (
        x.cast(FLOAT).then("IsNaN").then("Or", (known - imputer.centre).then("Abs") > imputer.limit)
    )
    scaled = (known - imputer.centre) / np.where(imputer.spread > 0, imputer.spread, np.inf)
    z = missing.then("Where", 0.0, scaled.asinh() - imputer.offset)
    if imputer.left.size:
        left = x.graph.constant(imputer.left)
        right = x.graph.constant(imputer.right)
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
    table = z.graph.constant(cuts.T.ravel())
    at = (z * 0.0).cast(INTEGER) + np.arange(width) * size
    for step in 2 ** np.arange(size.bit_length() - 1)[::-1]:  # A binary search.
        at += (z > table.then("Gather", at + (step - 1))).cast(INTEGER) * step
    return z.graph.op("Gather", np.pad(part.levels, [(0, size - steps), (0, 0)]).T.ravel(), at)


@emit.register
def _projection(part: Projection, z: Value, flow: Flow) -> Value:
    return z @ part.basis


@emit.register
def _label_scale(part: LabelScale, z: Value, flow: Flow) -> Value:
    return z * float(part.spread) + float(part.centre)


@emit.register
def _unit_rows(part: UnitRows, z: Value, flow: Flow) -> Value:
    sizes = z.then("Abs") * part.whole.astype(float)
    roots = z.then("Sign") * sizes.then("Sqrt") / (sizes.row_sums().then("Sqrt") + 1e-12)
    return roots + z * (~part.whole).astype(float)
