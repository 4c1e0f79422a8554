"""The stream dialect before scheduling. Its resources are still values, like the tensors of flow."""

from typing import Any

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Constant, Copy, Fill
from dispatchlens_analyses.host.evaluator import Host, evaluates
from dispatchlens_analyses.host.ops.flow import dispatch_values, element_offset, put_slice, take_slice
from dispatchlens_analyses.host.ops.scalar import constant_value
from dispatchlens_analyses.host.ops.stream import read_back
from dispatchlens_analyses.host.values import Array, byte_length
from dispatchlens_analyses.model.encodings import tiling_of
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import require_shaped, resource_lifetime, signless


def _encoded(host: Host, field: str) -> Array:
    shaped = require_shaped(host.op.view.attribute(f"{field}_encoding"))
    return Array(host.range(field), host.shape(shaped, host.sizes(f"{field}_dim")), shaped.element)


def _pattern(host: Host) -> Constant:
    return Constant(host.field("scalar"), signless(host.op.view.one("scalar_type")))


@evaluates("stream.tensor.sizeof")
def size_of(host: Host, op: Op) -> Any:
    shaped = require_shaped(op.view.attribute("encoding"))
    shape, tiling = host.shape(shaped, host.sizes("result_dim")), tiling_of(shaped)
    return byte_length(tiling.packed_shape(shape) if tiling else shape, shaped.element)


@evaluates("stream.tensor.constant", "stream.async.constant")
def literal(host: Host, op: Op) -> Any:
    return constant_value(op.view.require("value"), op.view.result_types[0], op)


@evaluates("stream.tensor.empty", "stream.tensor.splat", "stream.async.alloca", "stream.async.splat")
def create(host: Host, op: Op) -> Any:
    result = host.new_tensor(host.size("result_size"))
    if op.view.all("scalar"):
        host.enqueue(Fill(op, host.times, result, _pattern(host)))
    return result


@evaluates(
    "stream.tensor.clone", "stream.async.clone", "stream.async.transfer", "stream.async.cast", "stream.async.barrier"
)
def same_value(host: Host, op: Op) -> Any:
    return host.range("source")


@evaluates("stream.tensor.slice")
def slice_tensor(host: Host, op: Op) -> Any:
    return take_slice(host, _encoded(host, "source"), host.size("result_size"))


@evaluates("stream.tensor.update")
def update_tensor(host: Host, op: Op) -> Any:
    return put_slice(host, host.range("source"), _encoded(host, "target"))


@evaluates("stream.tensor.encode")
def encode(host: Host, op: Op) -> Any:
    if tiling_of(require_shaped(op.view.attribute("result_encoding"))):
        raise ProgramError("this change of layout has no kernel yet; dump a later pass", op)
    return host.range("source")


@evaluates("stream.tensor.fill", "stream.tensor.store", "stream.async.store")
def fill_elements(host: Host, op: Op) -> Any:
    pattern, result = _pattern(host), host.clone(host.range("target"))
    start = sum(host.sizes("target_offset"))
    if op.name != "stream.async.store":
        start = element_offset(_encoded(host, "target"), host.sizes("index"))
    host.enqueue(Fill(op, host.times, result.part(start, byte_length(host.sizes("length"), pattern.type)), pattern))
    return result


@evaluates("stream.tensor.load")
def load(host: Host, op: Op) -> Any:
    source = _encoded(host, "source")
    return read_back(host, source.range, element_offset(source, host.sizes("index")), op.view.result_types[0])


@evaluates("stream.async.slice")
def slice_bytes(host: Host, op: Op) -> Any:
    return host.clone(host.range("source").part(host.size("source_offset"), host.size("result_size")))


@evaluates("stream.async.fill", "stream.async.update", "stream.async.copy")
def change(host: Host, op: Op) -> Any:
    result = host.clone(host.range("target"))
    place = result.part(host.size("target_offset"), host.size("target_end") - host.size("target_offset"))
    if op.view.all("scalar"):
        host.enqueue(Fill(op, host.times, place, _pattern(host)))
    else:
        host.enqueue(
            Copy(op, host.times, host.range("source").part(sum(host.sizes("source_offset")), place.length), place)
        )
    return result


@evaluates("stream.async.dispatch", "stream.tensor.dispatch")
def dispatch(host: Host, op: Op) -> Any:
    names, sizes = op.view.all("operand"), iter(op.view.all("operand_size"))
    positions = [position for position, kind in enumerate(op.view.all("operand_type")) if resource_lifetime(kind)]
    operands = {position: host.resource(names[position], next(sizes, None)) for position in positions}
    windows = dict(zip(positions, zip(host.sizes("operand_offset"), host.sizes("operand_length"))))
    return dispatch_values(host, op, operands, host.sizes("result_size"), windows)


@evaluates("stream.async.execute")
def execute(host: Host, op: Op) -> Any:
    return [*host.run(op.regions[0], host.fields("operand")), frozenset()]
