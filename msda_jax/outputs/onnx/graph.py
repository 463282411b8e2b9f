"""Builds an ONNX graph from arithmetic on its values. All numbers are doubles unless cast."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from msda_jax.core.errors import InputError
from msda_jax.model.parts import Part

BOOLEAN = TensorProto.BOOL
DOUBLE = TensorProto.DOUBLE
FLOAT = TensorProto.FLOAT
INTEGER = TensorProto.INT64
TEXT = TensorProto.STRING


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []

    def input(self, name: str, kind: int, *shape: int | str) -> "Value":
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))
        return Value(self, name)

    def constant(self, values: Any) -> "Value":
        array = np.asarray(values)
        name = f"msda/constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        # Single precision is stored as it is, which halves the file.
        return Value(self, name).cast(DOUBLE) if array.dtype == np.float32 else Value(self, name)

    def op(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> "Value":
        """Adds a node, and returns its first output."""
        names = [(v if isinstance(v, Value) else self.constant(v)).name for v in inputs]
        made = [f"msda/value{len(self.nodes)}.{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, made, **attributes))
        return Value(self, made[0])

    def serialised(self, results: Mapping[str, "Result"], notes: dict[str, str]) -> bytes:
        outputs = []
        for name, (value, kind, width) in results.items():
            name += "_out" * any(given.name == name for given in self.inputs)
            self.nodes.append(helper.make_node("Identity", [value.name], [name]))
            outputs.append(helper.make_tensor_value_info(name, kind, ["rows", width]))
        graph = helper.make_graph(self.nodes, "msda", self.inputs, outputs, self.constants)
        sets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 3)]
        model = helper.make_model(graph, opset_imports=sets, ir_version=9, producer_name="msda_jax")
        helper.set_model_props(model, notes)
        return model.SerializeToString()


def _binary(kind: str) -> Callable[["Value", Any], "Value"]:
    return lambda left, right: left.then(kind, right)


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    graph: Graph
    name: str

    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("Add", "Sub", "Mul", "Div"))
    __matmul__, __gt__, __lt__ = map(_binary, ("MatMul", "Greater", "Less"))

    def then(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def cast(self, kind: int) -> "Value":
        return self.then("Cast", to=kind)

    def rounded(self) -> "Value":
        """Rounds where NumPy holds single precision, so that thresholds cut at the same place."""
        return self.cast(FLOAT).cast(DOUBLE)

    def columns(self, indices: Any) -> "Value":
        return self.then("Gather", np.asarray(indices, np.int64), axis=1)

    def row_sums(self) -> "Value":
        return self.then("ReduceSum", np.array([1], np.int64))

    def normalised(self) -> "Value":
        return self / self.row_sums()

    def clip(self, low: float, high: float) -> "Value":
        return self.then("Max", float(low)).then("Min", float(high))

    def asinh(self) -> "Value":
        """onnxruntime's own is for single precision alone."""
        size = self.then("Abs") + (self * self + 1.0).then("Sqrt")
        return self.then("Sign") * size.then("Log")


Result = tuple[Value, int, int]  # An output, its type and its width.


def total(values: Iterable[Value]) -> Value:
    return functools.reduce(Value.__add__, values)


@functools.singledispatch
def emit(part: Part, z: Value, flow: Any) -> Value:
    """Mirrors a part's `transform`. Each kind of part registers its own."""
    raise InputError(f"ONNX cannot hold a {type(part).__name__}.")


class Flow:
    """What a `Batch` is to NumPy: rows on their way through parts, each of which is built once."""

    def __init__(self, x: Value) -> None:
        self._found: dict[tuple[Part, ...], Value] = {(): x}

    def through(self, *parts: Part) -> Value:
        if parts not in self._found:
            self._found[parts] = emit(parts[-1], self.through(*parts[:-1]), self)
        return self._found[parts]
