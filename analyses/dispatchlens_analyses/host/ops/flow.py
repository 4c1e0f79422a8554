"""The flow dialect, whose tensors are values. The planner gives them places when their commands are submitted."""

from collections.abc import Sequence
from typing import Any

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.arguments import dimension_of, expect
from dispatchlens_analyses.host.commands import BoundRange, Constant, Copy, Dispatch, Fill
from dispatchlens_analyses.host.evaluator import Host, evaluates
from dispatchlens_analyses.host.ops.stream import export_at, read_back
from dispatchlens_analyses.host.values import Allocation, Array, Range, byte_length
from dispatchlens_analyses.kernels.ir import linearize
from dispatchlens_analyses.symbolic.nodes import Index, is_unknown
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import require_shaped, shaped_type, signless


def tensor(host: Host, field: str) -> Array:
    """A tensor that we know nothing of gets the shape that this op states."""
    value, view = host.field(field), host.op.view
    if isinstance(value, Array) and value.shape is not None:
        return value
    shaped = require_shaped(view.optional(f"{field}_type") or view.result_types[0])
    shape = host.shape(shaped, host.sizes(f"{field}_dim") or host.sizes("result_dim"))
    return Array(host.range(field).part(0, byte_length(shape, shaped.element)), shape, shaped.element)


def new_array(host: Host, kind: str, dynamic: list[Index]) -> Array:
    shaped = require_shaped(kind)
    shape = host.shape(shaped, dynamic)
    return Array(host.new_tensor(byte_length(shape, shaped.element)), shape, shaped.element)


def element_offset(array: Array, indices: Sequence[Index]) -> Index:
    return byte_length([linearize(indices, array.shape or ())], array.element or "i8")


@evaluates("hal.tensor.import")
def import_tensor(host: Host, op: Op) -> Any:
    source, shaped = host.field("source"), require_shaped(op.view.result_types[0])
    outer = require_shaped(op.view.attribute("target_encoding"))
    if isinstance(source, Array) and not op.view.all("source_offset"):
        expect(host, source, host.shape(outer, host.sizes("result_dim")), outer.element)
    shape = host.shape(shaped, host.sizes("result_dim"))
    return Array(
        host.range("source").part(sum(host.sizes("source_offset")), byte_length(shape, shaped.element)),
        shape,
        shaped.element,
    )


@evaluates("hal.tensor.export")
def export_tensor(host: Host, op: Op) -> Any:
    shaped = require_shaped(op.view.attribute("source_encoding"))
    return Array(host.range("source"), host.shape(shaped, host.sizes("source_dim")), shaped.element)


@evaluates("hal.tensor.alias")
def alias(host: Host, op: Op) -> Any:
    source = tensor(host, "source")
    target = host.range("target").part(0, source.range.length)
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
def rename(host: Host, op: Op) -> Any:
    shaped = require_shaped(op.view.result_types[0])
    return Array(tensor(host, "source").range, host.shape(shaped, host.sizes("result_dim")), shaped.element)


@evaluates("flow.tensor.clone")
def clone(host: Host, op: Op) -> Any:
    source = tensor(host, "source")
    return Array(host.clone(source.range), source.shape, source.element)


@evaluates("tensor.cast")
def cast(host: Host, op: Op) -> Any:
    return tensor(host, "source")


@evaluates("tensor.dim")
def dimension(host: Host, op: Op) -> Any:
    return dimension_of(host, tensor(host, "source"), host.field("index"))


@evaluates("shapex.make_ranked_shape")
def make_shape(host: Host, op: Op) -> Any:
    return tuple(host.sizes("result_dim"))


@evaluates("shapex.tie_shape")
def tie_shape(host: Host, op: Op) -> Any:
    """The first releases state the size of a result only after the dispatch that makes it."""
    source, shaped = tensor(host, "source"), require_shaped(op.view.one("source_type"))
    if not is_unknown(source.range.length):
        return source
    shape = host.shape(shaped, list(host.field("shape")))
    source.range.allocation.size = byte_length(shape, shaped.element)
    return Array(source.range.allocation.whole, shape, shaped.element)


@evaluates("flow.tensor.empty", "flow.tensor.alloca", "flow.tensor.splat", "tensor.empty")
def create(host: Host, op: Op) -> Any:
    result = new_array(host, op.view.result_types[0], host.sizes("result_dim"))
    for value in host.fields("scalar"):
        host.enqueue(Fill(op, host.times, result.range, Constant(value, signless(result.element or ""))))
    return result


@evaluates("flow.tensor.load", "tensor.extract")
def load(host: Host, op: Op) -> Any:
    source = tensor(host, "source")
    return read_back(host, source.range, element_offset(source, host.sizes("index")), source.element or "")


@evaluates("flow.tensor.store")
def store(host: Host, op: Op) -> Any:
    target = tensor(host, "target")
    result, kind = host.clone(target.range), signless(target.element or "")
    place = result.part(element_offset(target, host.sizes("index")), byte_length([1], kind))
    host.enqueue(Fill(op, host.times, place, Constant(host.field("scalar"), kind)))
    return Array(result, target.shape, target.element)


def take_slice(host: Host, source: Array, length: Index) -> Range:
    result = host.new_tensor(length)
    host.enqueue(
        Copy(host.op, host.times, source.range.part(element_offset(source, host.sizes("index")), length), result)
    )
    return result


def put_slice(host: Host, source: Range, target: Array) -> Range:
    result = host.clone(target.range)
    host.enqueue(
        Copy(host.op, host.times, source, result.part(element_offset(target, host.sizes("index")), source.length))
    )
    return result


@evaluates("flow.tensor.slice")
def slice_(host: Host, op: Op) -> Any:
    shaped = require_shaped(op.view.result_types[0])
    shape = host.shape(shaped, host.sizes("result_dim"))
    return Array(take_slice(host, tensor(host, "source"), byte_length(shape, shaped.element)), shape, shaped.element)


@evaluates("flow.tensor.update")
def update(host: Host, op: Op) -> Any:
    target = tensor(host, "target")
    return Array(put_slice(host, tensor(host, "source").range, target), target.shape, target.element)


def dispatch_values(
    host: Host, op: Op, operands: dict[int, Range], sizes: Sequence[Index], windows: dict[int, tuple[Index, Index]]
) -> list[Range]:
    """Records a dispatch on values, and gives its results.

    `operands` are those that are not scalars, by position; `windows` the offset and length bound of any of them.
    """
    view = op.view
    ties = [*view.ties, *[None] * len(sizes)][: len(sizes)]
    tied = {position: host.clone(operands[position]) for position in ties if position is not None}
    results = [host.new_tensor(size) if position is None else tied[position] for position, size in zip(ties, sizes)]
    bindings = [
        BoundRange(place.part(*windows.get(position, (0, place.length))), "rw" if position in tied else "ro")
        for position, place in (operands | tied).items()
    ]
    bindings += [BoundRange(result, "wo") for result, position in zip(results, ties) if position is None]
    typed = enumerate(zip(host.fields("operand"), view.all("operand_type"), strict=True))
    constants = [Constant(value, signless(kind)) for position, (value, kind) in typed if position not in operands]
    dimensions = host.sizes("operand_dim") + host.sizes("result_dim")
    host.enqueue(
        Dispatch(op, host.times, export_at(host, op), host.sizes("workload"), constants, bindings, None, dimensions)
    )
    return results


@evaluates("flow.dispatch", "flow.dispatch.workgroups")
def dispatch(host: Host, op: Op) -> Any:
    operands, dynamic = {}, host.sizes("operand_dim")
    for position, (name, kind) in enumerate(zip(op.view.all("operand"), op.view.all("operand_type"))):
        if shaped := shaped_type(kind):
            size, value = byte_length(host.shape(shaped, dynamic), shaped.element), host.get(name)
            if not isinstance(value, Array) and host.machine.is_exact:
                raise ProgramError(f"{name} is not a tensor", op)
            operands[position] = value.range if isinstance(value, Array) else Allocation(size, "opaque", None).whole
    dynamic, types = host.sizes("result_dim"), [require_shaped(kind) for kind in op.view.result_types]
    shapes = [host.shape(shaped, dynamic) for shaped in types]
    places = dispatch_values(
        host, op, operands, [byte_length(shape, shaped.element) for shape, shaped in zip(shapes, types)], {}
    )
    return [Array(place, shape, shaped.element) for place, shape, shaped in zip(places, shapes, types)]
