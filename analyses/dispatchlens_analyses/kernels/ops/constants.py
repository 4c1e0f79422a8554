"""Constants: scalars, splats, and tensors whose data the kernel holds."""

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.checks import expect_count
from dispatchlens_analyses.kernels.elements import constant_of, element_type, part_type
from dispatchlens_analyses.kernels.operands import OpReader, complete_shape
from dispatchlens_analyses.kernels.tensors import Data, Tensor, buffer_for, places_in, tensor_of
from dispatchlens_analyses.symbolic.nodes import Node, constant
from dispatchlens_analyses.symbolic.value_nodes import Complex
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.attributes import as_list
from dispatchlens_grammar.values.constants import constant_parts, splat_value, split_constant
from dispatchlens_grammar.values.scalars import scalar_value
from dispatchlens_grammar.values.types import Shaped, shaped_type


@lowers("arith.constant", "complex.constant", "util.unfoldable_constant")
def literal(builder: KernelBuilder, op: OpReader) -> Data:
    text = op.view.require("value")
    element = op.result_element()
    shaped = shaped_type(op.result_type())
    if shaped is None:
        return _scalar_constant(text, element)
    return _tensor_constant(builder, op, text, shaped)


def _scalar_constant(text: str, element: str) -> Node:
    part = part_type(element)
    if part is None:
        return constant(scalar_value(text, element), element)
    # The generic form has the type after the list: `[1.0 : f32, 2.0 : f32] : complex<f32>`.
    parts = as_list(text[: text.rfind("]") + 1])
    expect_count(parts, 2, "parts of a complex constant")
    return Complex(_scalar_constant(parts[0], part), _scalar_constant(parts[1], part))


def _tensor_constant(builder: KernelBuilder, op: OpReader, text: str, shaped: Shaped) -> Tensor:
    element = element_type(shaped.element)
    shape = complete_shape(shaped, [])
    _, value_type = split_constant(text)
    if value_type is not None and element_type(value_type.element) != element:
        raise MalformedError(f"its value holds {value_type.element}, but its type holds {element}")
    if value_type is not None and value_type.shape != shaped.shape:
        raise MalformedError("its value and its type differ in shape")
    splat = splat_value(text)
    if splat is not None:
        return tensor_of(shape, lambda _: constant_of(splat, element))
    contents = constant_parts(text, op.source_op)
    expect_count(contents, 1, "parts of its value")
    decode = contents[0].decode
    if decode is None:
        builder.kernel.elided.append(op.source_op)
    buffer = buffer_for(element, shape)
    buffer.op = op.source_op
    # An elided constant has no bytes, and the compiler makes some up.
    buffer.data = decode or bytes
    return places_in(buffer, element)
