"""The flow dialect, whose tensors are values. The planner gives them places when their commands are submitted."""

from collections.abc import Iterator

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.arguments import dimension_of, expect_shape
from dispatchlens_analyses.host.commands import Copy, Fill
from dispatchlens_analyses.host.evaluator import Host, evaluates
from dispatchlens_analyses.host.operands import result_type, take_shape
from dispatchlens_analyses.host.ssa_values import Value
from dispatchlens_analyses.host.tensors import (
    TensorOperand,
    dispatch_on_values,
    encoded_tensor,
    indexed_offset,
    operand_types,
    put_slice,
    take_slice,
)
from dispatchlens_analyses.host.values import Array, Range, byte_length, opaque_range
from dispatchlens_analyses.symbolic.nodes import Index
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import Shaped, require_shaped, shaped_type, signless


@evaluates("hal.tensor.import")
def import_tensor(host: Host, op: Op) -> Value:
    source = host.operand("source")
    shape, element = _result_shape(host)
    # The caller's view of the tensor may differ from the function's, as in being unsigned.
    external = require_shaped(op.view.attribute("target_encoding"))
    if isinstance(source, Array) and not op.view.all("source_offset"):
        expect_shape(host, source, host.shape(external, "result_dim"), external.element)
    imported = host.resource("source").part(host.size_or_zero("source_offset"), byte_length(shape, element))
    return Array(imported, shape, element)


@evaluates("hal.tensor.export", "stream.tensor.export")
def export_tensor(host: Host, op: Op) -> Value:
    return encoded_tensor(host, "source")


@evaluates("hal.tensor.alias")
def alias(host: Host, op: Op) -> Value:
    source = tensor_operand(host, "source")
    target = host.resource("target").part(0, source.range.length)
    host.enqueue(Copy(op, host.times, source.range, target))
    return Array(target, source.shape, source.element)


@evaluates(
    "flow.tensor.tie_shape",
    "flow.tensor.transfer",
    "flow.tensor.barrier",
    "flow.tensor.reshape",
    "flow.tensor.bitcast",
    "flow.tensor.encode",
)
def reinterpret(host: Host, op: Op) -> Value:
    """Gives the same bytes the type of the result."""
    shape, element = _result_shape(host)
    return Array(tensor_operand(host, "source").range, shape, element)


@evaluates("flow.tensor.clone")
def clone(host: Host, op: Op) -> Value:
    source = tensor_operand(host, "source")
    return Array(host.clone(source.range), source.shape, source.element)


@evaluates("tensor.cast")
def cast(host: Host, op: Op) -> Value:
    return tensor_operand(host, "source")


@evaluates("tensor.dim")
def dimension(host: Host, op: Op) -> Value:
    axis = host.operand("index")
    if not isinstance(axis, int):
        raise ProgramError("only a run decides which dimension this is", op)
    return dimension_of(host, tensor_operand(host, "source"), axis)


@evaluates("flow.tensor.empty", "flow.tensor.alloca", "flow.tensor.splat", "tensor.empty")
def create(host: Host, op: Op) -> Value:
    shape, element = _result_shape(host)
    result = host.new_tensor(byte_length(shape, element))
    if scalar := op.view.optional("scalar"):
        host.enqueue(Fill(op, host.times, result, host.constant_named(scalar, element)))
    return Array(result, shape, element)


@evaluates("flow.tensor.load", "tensor.extract")
def load(host: Host, op: Op) -> Value:
    source = tensor_operand(host, "source")
    return host.read_back(source.range, indexed_offset(host, source), source.element or "")


@evaluates("flow.tensor.store")
def store(host: Host, op: Op) -> Value:
    target = tensor_operand(host, "target")
    element = signless(target.element or "")
    result = host.clone(target.range)
    stored = result.part(indexed_offset(host, target), byte_length([1], element))
    host.enqueue(Fill(op, host.times, stored, host.constant_named(op.view.one("scalar"), element)))
    return Array(result, target.shape, target.element)


@evaluates("flow.tensor.slice")
def slice_tensor(host: Host, op: Op) -> Value:
    shape, element = _result_shape(host)
    result = take_slice(host, tensor_operand(host, "source"), byte_length(shape, element))
    return Array(result, shape, element)


@evaluates("flow.tensor.update")
def update(host: Host, op: Op) -> Value:
    target = tensor_operand(host, "target")
    source = tensor_operand(host, "source")
    return Array(put_slice(host, source.range, target), target.shape, target.element)


@evaluates("flow.dispatch", "flow.dispatch.workgroups")
def dispatch(host: Host, op: Op) -> list[Value]:
    operand_dimensions = iter(host.sizes("operand_dim"))
    tensors = {}
    for position, (name, operand_type) in enumerate(zip(op.view.all("operand"), operand_types(host))):
        if shaped := shaped_type(operand_type):
            tensors[position] = TensorOperand.bound_whole(_dispatch_operand(host, name, shaped, operand_dimensions))

    result_dimensions = iter(host.sizes("result_dim"))
    result_types = [require_shaped(text) for text in op.view.result_types]
    elements = [shaped.element for shaped in result_types]
    shapes = [take_shape(shaped, result_dimensions) for shaped in result_types]
    results = dispatch_on_values(host, tensors, list(map(byte_length, shapes, elements)))
    return [Array(result, shape, element) for result, shape, element in zip(results, shapes, elements)]


def _dispatch_operand(host: Host, name: str, shaped: Shaped, dynamic_sizes: Iterator[Index]) -> Range:
    """Returns the bytes of a tensor that a dispatch takes, and uses up the dynamic sizes of its type."""
    stated_size = byte_length(take_shape(shaped, dynamic_sizes), shaped.element)
    value = host.value_named(name)
    if isinstance(value, Array):
        return value.range
    if host.machine.is_exact:
        raise ProgramError(f"{name} is not a tensor", host.op)
    return opaque_range(stated_size)


def _result_shape(host: Host) -> tuple[list[Index], str]:
    """Returns the shape and the element type of the current op's result."""
    shaped = require_shaped(result_type(host.op))
    return host.shape(shaped, "result_dim"), shaped.element


def tensor_operand(host: Host, field: str) -> Array:
    """Returns an operand that is a tensor. One that we know nothing of gets the shape that the op states."""
    value = host.operand(field)
    if isinstance(value, Array) and value.shape is not None:
        return value
    # An op that keeps the type of its operand states it only once, as that of its result.
    view = host.op.view
    shaped = require_shaped(view.optional(f"{field}_type") or result_type(host.op))
    shape = host.shape(shaped, f"{field}_dim" if view.all(f"{field}_dim") else "result_dim")
    return Array(host.resource(field).part(0, byte_length(shape, shaped.element)), shape, shaped.element)
