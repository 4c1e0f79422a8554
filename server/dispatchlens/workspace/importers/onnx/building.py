"""What an expansion builds its nodes with.

An expansion is a function that replaces one op. After the `Builder`, its positional parameters are the op's inputs,
and its keyword-only parameters are the attributes that it supports, unless it takes all and checks them itself. It
returns the op's outputs, or None to leave the node to IREE.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import TensorProto, helper

from dispatchlens.workspace.importers.onnx.drafts import Draft
from dispatchlens.workspace.importers.onnx.graphs import OWN_DOMAIN
from dispatchlens.workspace.importers.onnx.shapes import Shape, Types, inferred_outputs, shape_of
from dispatchlens.workspace.importers.onnx.tensors import Tensor, numpy_type

Operand: TypeAlias = "Value | float | Sequence[int] | np.ndarray"
Size: TypeAlias = "Value | int"
"""A dynamic size is a tensor of one int64."""
Outputs: TypeAlias = "Value | Sequence[Value | None] | None"
Expansion: TypeAlias = Callable[..., Outputs]

_FOLDED_OPS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Cast": lambda x, to: x.astype(numpy_type(to)),
    "Reshape": lambda x, shape, allowzero: x.reshape(shape),
}


class UnsupportedError(Exception):
    """A node uses its op in a way that the expansion does not cover."""


def refuse_given(**options: object) -> None:
    """Raises `UnsupportedError` for the first of these inputs and attributes that is present and not zero."""
    for name, value in options.items():
        if value:
            raise UnsupportedError(f"its `{name}` is not supported")


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """A tensor in the graph. Arithmetic on it adds nodes."""

    builder: Builder
    name: str
    element: int
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __add__(self, other: Operand) -> Value:
        return self.builder.op("Add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self.builder.op("Sub", self, other)

    def __mul__(self, other: Operand) -> Value:
        return self.builder.op("Mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return self.builder.op("Div", self, other)

    def __matmul__(self, other: Value) -> Value:
        return self.builder.op("MatMul", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def plus(self, other: Value | None) -> Value:
        """Adds an optional input."""
        return self if other is None else self + other.cast(self.element)

    def cast(self, element: int) -> Value:
        return self if element == self.element else self.builder.op("Cast", self, to=element)

    def widened(self) -> Value:
        """Returns half-precision values in f32, in which ONNX Runtime computes the inside of a fused op."""
        return self.cast(TensorProto.FLOAT) if self.element in (TensorProto.FLOAT16, TensorProto.BFLOAT16) else self

    def size(self, axis: int) -> Size:
        size = self.shape[axis]
        if size is not None:
            return size
        return self.builder.op("Gather", self.builder.op("Shape", self), [axis % self.rank])

    def sizes(self) -> list[Size]:
        return [self.size(axis) for axis in range(self.rank)]

    def static_size(self, axis: int) -> int:
        size = self.shape[axis]
        if size is None:
            raise UnsupportedError(f"axis {axis % self.rank} of '{self.name}' must have a static size")
        return size

    def reshape(self, *sizes: Size) -> Value:
        shape = tuple(size if isinstance(size, int) else None for size in sizes)
        if None not in shape:
            return (
                self
                if shape == self.shape
                else self.builder.op("Reshape", self, np.array(shape, np.int64), allowzero=1)
            )
        parts = ([size] if isinstance(size, int) else size for size in sizes)
        target = self.builder.op("Concat", *parts, axis=0)
        return self.builder.op("Reshape", self, target, allowzero=1, result=(self.element, shape))

    def transpose(self, *order: int) -> Value:
        return self.builder.op("Transpose", self, perm=order)

    def unsqueeze(self, *axes: int) -> Value:
        return self.builder.op("Unsqueeze", self, axes)

    def slice(self, axis: int, start: Size, stop: Size) -> Value:
        bounds = ([bound] if isinstance(bound, int) else bound for bound in (start, stop))
        if isinstance(start, int) and isinstance(stop, int):
            return self.builder.op("Slice", self, *bounds, [axis])
        shape = tuple(None if other == axis % self.rank else size for other, size in enumerate(self.shape))
        return self.builder.op("Slice", self, *bounds, [axis], result=(self.element, shape))

    def take(self, indices: Operand, axis: int = 0) -> Value:
        return self.builder.op("Gather", self, indices, axis=axis)


class Builder:
    """Collects the nodes that replace one node. They all have its name."""

    def __init__(self, draft: Draft, types: Types, makers: Mapping[str, onnx.NodeProto], node: onnx.NodeProto) -> None:
        self._makers = makers
        self._draft = draft
        self._types = types
        self._node = node
        self.nodes: list[onnx.NodeProto] = []

    def value(self, name: str) -> Value:
        return Value(self, name, self._types[name].tensor_type.elem_type, shape_of(self._types[name]))

    def stored(self, value: Value | None) -> Tensor | None:
        """Returns the data of a constant, in the type that the model gave it."""
        return self._draft.constants.get(value.name) if value else None

    def maker_of(self, value: Value) -> onnx.NodeProto | None:
        """Returns the node that made a value before anything was expanded."""
        return self._makers.get(value.name)

    def has_output(self, position: int) -> bool:
        return any(self._node.output[position : position + 1])

    def stated_shape(self, position: int) -> Shape | None:
        """Returns the shape that the model states for one of the node's outputs."""
        stated = self._types.get(self._node.output[position]) if self.has_output(position) else None
        return None if stated is None else shape_of(stated)

    def constant(self, tensor: Tensor, stays_packed: bool = False) -> Value:
        name = self._draft.names.fresh(tensor.name)
        self._types[name] = self._draft.add_constant(name, tensor, stays_packed)
        return self.value(name)

    def op(
        self, op_type: str, *inputs: Operand | None, result: tuple[int, Shape] | None = None, **attributes: Any
    ) -> Value:
        """Adds a node with one output, whose type is inferred unless `result` gives it.

        A number takes the type of the last value among the inputs, and a list is of int64.
        """
        element = next((value.element for value in inputs[::-1] if isinstance(value, Value)), TensorProto.INT64)
        names = ["" if operand is None else self._as_value(operand, element).name for operand in inputs]
        if (folded := self._folded(op_type, names, attributes)) is not None:
            return self._as_value(folded, element)
        output = self._draft.names.fresh(f"{self._node.name}/{op_type}")
        node = helper.make_node(op_type, names, [output], self._node.name, **attributes)
        self.nodes.append(node)
        if result:
            self._types[output] = helper.make_tensor_type_proto(*result)
        else:
            self._types[output] = inferred_outputs(node, self._types, self._draft)[output]
        return self.value(output)

    def _folded(self, op_type: str, names: Sequence[str], attributes: Mapping[str, Any]) -> np.ndarray | None:
        """Returns the f32 result of simple arithmetic on small constants. IREE would compile a kernel to find it."""
        if op_type not in _FOLDED_OPS or not all(map(self._draft.is_small_constant, names)):
            return None
        arrays = [self._draft.constants[name].array() for name in names]
        with np.errstate(all="ignore"):
            result = np.asarray(_FOLDED_OPS[op_type](*arrays, **attributes))
        return result if result.dtype == np.float32 and result.size <= max(array.size for array in arrays) else None

    def own_op(
        self, op_type: str, *inputs: Value, results: Sequence[tuple[int, Shape]], **attributes: Any
    ) -> list[Value]:
        """Adds a node of one of `LINALG_OPS`, whose outputs have these types."""
        outputs = [self._draft.names.fresh(f"{self._node.name}/{op_type}") for _ in results]
        names = [value.name for value in inputs]
        self.nodes.append(helper.make_node(op_type, names, outputs, self._node.name, domain=OWN_DOMAIN, **attributes))
        for output, result in zip(outputs, results):
            self._types[output] = helper.make_tensor_type_proto(*result)
        return list(map(self.value, outputs))

    def range(self, size: Size) -> Value:
        """Returns 0, 1, … up to a size, in int64."""
        if isinstance(size, int):
            return self.op("Range", 0, size, 1)
        return self.op("Range", 0, self.op("Squeeze", size, [0]), 1)

    def _as_value(self, operand: Operand, element: int) -> Value:
        if isinstance(operand, Value):
            return operand
        if not isinstance(operand, np.ndarray):
            operand = np.array(operand, np.int64 if isinstance(operand, Sequence) else numpy_type(element))
        return self.constant(Tensor.of(f"{self._node.name}/constant", operand))
