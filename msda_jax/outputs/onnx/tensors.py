"""An array namespace whose functions add nodes to a graph, for kernels that are written once."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from msda_jax.outputs.onnx.graph import INTEGER, Value


def _node(kind: str, *inputs: Any, **attributes: Any) -> "Tensor":
    graph = next(item.value.graph for item in inputs if isinstance(item, Tensor))
    plain = (float(item) if isinstance(item, int) else item for item in inputs)
    values = (item.value if isinstance(item, Tensor) else item for item in plain)
    return Tensor(graph.op(kind, *values, **attributes))


def _integers(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def _applying(kind: str) -> Callable[..., "Tensor"]:
    return lambda *inputs: _node(kind, *inputs)


def _reflected(kind: str) -> Callable[..., "Tensor"]:
    return lambda right, left: _node(kind, left, right)


@dataclasses.dataclass(frozen=True, eq=False)
class Tensor:
    value: Value

    __array_ufunc__ = None  # So that NumPy leaves `array - tensor` to us.
    __add__, __sub__, __mul__, __truediv__ = map(_applying, ("Add", "Sub", "Mul", "Div"))
    __radd__, __rsub__, __rmul__, __rtruediv__ = map(_reflected, ("Add", "Sub", "Mul", "Div"))
    __matmul__, __gt__, __pow__ = map(_applying, ("MatMul", "Greater", "Pow"))

    @property
    def shape(self) -> "Sizes":
        return Sizes(self)

    def __array_namespace__(self) -> "Namespace":
        return Namespace()

    def __getitem__(self, index: tuple[Any, ...]) -> "Tensor":
        """Takes `...` and then a new axis, or a slice of the last."""
        _, part, *rest = index
        if part is None:
            return _node("Unsqueeze", self, _integers(-1 - len(rest)))
        ends = _integers(part.start or 0), _integers(part.stop or 2**62)
        return _node("Slice", self, *ends, _integers(-1))

    def sum(self, axis: int, keepdims: bool = False) -> "Tensor":
        return _node("ReduceSum", self, _integers(axis), keepdims=int(keepdims))

    def max(self, axis: int, keepdims: bool = False) -> "Tensor":
        return _node("ReduceMax", self, _integers(axis), keepdims=int(keepdims))


@dataclasses.dataclass(frozen=True)
class Sizes:
    """A tensor's shape, whose entries are known only when the graph runs."""

    tensor: Tensor

    def __getitem__(self, axis: int) -> Tensor:
        return _node("Gather", _node("Shape", self.tensor), np.int64(axis))


class Namespace:
    abs, exp, floor, log, sqrt = map(
        staticmethod, map(_applying, ("Abs", "Exp", "Floor", "Log", "Sqrt"))
    )
    isnan, where, maximum, minimum = map(
        staticmethod, map(_applying, ("IsNaN", "Where", "Max", "Min"))
    )

    def arange(self, start: int, stop: Tensor, step: int) -> Tensor:
        return _node("Range", np.int64(start), stop, np.int64(step))

    def astype(self, x: Tensor, _: type[np.integer]) -> Tensor:
        return _node("Cast", x, to=INTEGER)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return _node("Concat", *parts, axis=axis)

    def cumsum(self, x: Tensor, axis: int) -> Tensor:
        return _node("CumSum", x, np.int64(axis))

    def einsum(self, equation: str, *parts: Tensor) -> Tensor:
        return _node("Einsum", *parts, equation=equation)

    def reshape(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return _node("Reshape", x, _integers(*shape))

    def take(self, x: Any, places: Any, axis: int) -> Tensor:
        return _node("Gather", x, places, axis=axis)

    def take_along_axis(self, x: Tensor, places: Tensor, axis: int) -> Tensor:
        return _node("GatherElements", x, places, axis=axis)
