"""The stream dialect before scheduling. Its resources are still values, like the tensors of flow.

The `stream.tensor` ops address elements by their indices, and the `stream.async` ops address bytes.
"""

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import IMMEDIATE, Copy, Fill
from dispatchlens_analyses.host.constants import constant_value
from dispatchlens_analyses.host.evaluator import Host, evaluates
from dispatchlens_analyses.host.operands import region_of, result_type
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
from dispatchlens_analyses.host.values import Range, byte_length
from dispatchlens_analyses.kernels.encodings import tiling_of
from dispatchlens_analyses.symbolic.nodes import Index
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import require_shaped, resource_lifetime


@evaluates("stream.tensor.sizeof")
def size_of(host: Host, op: Op) -> Value:
    shaped = require_shaped(op.view.attribute("encoding"))
    shape = host.shape(shaped, "result_dim")
    if tiling := tiling_of(shaped):
        shape = tiling.packed_shape(shape)
    return byte_length(shape, shaped.element)


@evaluates("stream.tensor.constant", "stream.async.constant")
def constant(host: Host, op: Op) -> Value:
    return constant_value(op.view.require("value"), result_type(op), op)


@evaluates("stream.tensor.empty", "stream.tensor.splat", "stream.async.alloca", "stream.async.splat")
def create(host: Host, op: Op) -> Value:
    result = host.new_tensor(host.size("result_size"))
    if op.view.all("scalar"):
        host.enqueue(Fill(op, host.times, result, host.pattern()))
    return result


@evaluates(
    "stream.tensor.clone", "stream.async.clone", "stream.async.transfer", "stream.async.cast", "stream.async.barrier"
)
def same_value(host: Host, op: Op) -> Value:
    """Gives the operand itself. Values are immutable, so a clone needs no copy."""
    return host.resource("source")


@evaluates("stream.tensor.slice")
def slice_tensor(host: Host, op: Op) -> Value:
    return take_slice(host, encoded_tensor(host, "source"), host.size("result_size"))


@evaluates("stream.tensor.update")
def update_tensor(host: Host, op: Op) -> Value:
    return put_slice(host, host.resource("source"), encoded_tensor(host, "target"))


@evaluates("stream.tensor.encode")
def encode(host: Host, op: Op) -> Value:
    if tiling_of(require_shaped(op.view.attribute("result_encoding"))):
        raise ProgramError("this change of layout has no kernel yet; dump a later pass", op)
    return host.resource("source")


@evaluates("stream.tensor.fill", "stream.tensor.store")
def fill_tensor(host: Host, op: Op) -> Value:
    return _with_elements_set(host, indexed_offset(host, encoded_tensor(host, "target")))


@evaluates("stream.tensor.load")
def load_element(host: Host, op: Op) -> Value:
    source = encoded_tensor(host, "source")
    return host.read_back(source.range, indexed_offset(host, source), result_type(op))


@evaluates("stream.async.store")
def store_bytes(host: Host, op: Op) -> Value:
    return _with_elements_set(host, host.size("target_offset"))


@evaluates("stream.async.slice")
def slice_bytes(host: Host, op: Op) -> Value:
    return host.clone(host.subrange("source", "result_size"))


@evaluates("stream.async.fill")
def fill_bytes(host: Host, op: Op) -> Value:
    result = host.clone(host.resource("target"))
    host.enqueue(Fill(op, host.times, _changed_part(host, result), host.pattern()))
    return result


@evaluates("stream.async.update", "stream.async.copy")
def copy_bytes(host: Host, op: Op) -> Value:
    result = host.clone(host.resource("target"))
    changed = _changed_part(host, result)
    source = host.resource("source").part(host.size_or_zero("source_offset"), changed.length)
    host.enqueue(Copy(op, host.times, source, changed))
    return result


@evaluates("stream.async.dispatch", "stream.tensor.dispatch")
def dispatch(host: Host, op: Op) -> list[Value]:
    size_names = iter(op.view.all("operand_size"))
    # Only the async form says which part of each resource it binds.
    windows = zip(host.sizes("operand_offset"), host.sizes("operand_length"))
    tensors = {}
    for position, (name, operand_type) in enumerate(zip(op.view.all("operand"), operand_types(host))):
        if resource_lifetime(operand_type):
            resource = host.resource_named(name, next(size_names, None))
            offset, length = next(windows, (0, resource.length))
            tensors[position] = TensorOperand(resource, offset, length)
    return list(dispatch_on_values(host, tensors, host.sizes("result_size")))


@evaluates("stream.async.execute")
def execute(host: Host, op: Op) -> list[Value]:
    return [*host.run(region_of(op), host.operands("operand")), IMMEDIATE]


def _with_elements_set(host: Host, offset: Index) -> Range:
    """Returns a clone of the op's target that holds its scalar from a byte offset on: once, or as its lengths say."""
    pattern = host.pattern()
    result = host.clone(host.resource("target"))
    filled = result.part(offset, byte_length(host.sizes("length"), pattern.type))
    host.enqueue(Fill(host.op, host.times, filled, pattern))
    return result


def _changed_part(host: Host, result: Range) -> Range:
    """Returns the bytes of a result that the op names as `%target[%offset to %end]`."""
    offset = host.size("target_offset")
    return result.part(offset, host.size("target_end") - offset)
