"""Operations on tensor values, which the flow dialect and the stream dialect before scheduling share."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.host.commands import BoundRange, Constant, Copy, Dispatch
from dispatchlens_analyses.host.evaluator import Host
from dispatchlens_analyses.host.operands import require_count
from dispatchlens_analyses.host.values import Array, Range, byte_length
from dispatchlens_analyses.kernels.ir import linearize
from dispatchlens_analyses.symbolic.nodes import Index
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.types import require_shaped


class TensorOperand(NamedTuple):
    """An operand of a dispatch that is no scalar, and the part of it that the dispatch binds."""

    range: Range
    offset: Index
    length: Index

    @classmethod
    def bound_whole(cls, tensor: Range) -> "TensorOperand":
        return cls(tensor, 0, tensor.length)


def encoded_tensor(host: Host, field: str) -> Array:
    """Returns an operand as the tensor that the current op's attribute `<field>_encoding` says it holds."""
    shaped = require_shaped(host.op.view.require(f"{field}_encoding"))
    return Array(host.resource(field), host.shape(shaped, f"{field}_dim"), shaped.element)


def indexed_offset(host: Host, array: Array) -> Index:
    """Returns the byte offset of the element of an array that the current op's indices name."""
    position = linearize(host.sizes("index"), array.shape or ())
    return byte_length([position], array.element or "i8")


def take_slice(host: Host, source: Array, length: Index) -> Range:
    """Returns a new tensor that holds `length` bytes of the source, from the current op's indices on."""
    result = host.new_tensor(length)
    sliced = source.range.part(indexed_offset(host, source), length)
    host.enqueue(Copy(host.op, host.times, sliced, result))
    return result


def put_slice(host: Host, source: Range, target: Array) -> Range:
    """Returns a clone of the target that holds the source at the current op's indices."""
    result = host.clone(target.range)
    updated = result.part(indexed_offset(host, target), source.length)
    host.enqueue(Copy(host.op, host.times, source, updated))
    return result


def operand_types(host: Host) -> Sequence[str]:
    """Returns the type of each operand of the current op, which is a dispatch."""
    view = host.op.view
    require_count(view.all("operand_type"), len(view.all("operand")), "operand type")
    return view.all("operand_type")


def dispatch_on_values(host: Host, tensors: Mapping[int, TensorOperand], result_sizes: Sequence[Index]) -> list[Range]:
    """Queues the current op as a dispatch, and returns its results.

    `tensors` are the operands that are not scalars, by position. A result that is tied to an operand is written in
    place, so the dispatch gets a clone of that operand.
    """
    ties = _ties(host, len(result_sizes))
    clones: dict[int, Range] = {}
    for position in ties:
        if position is None:
            continue
        if position not in tensors:
            raise MalformedError(f"a result is tied to operand {position}, which is no tensor")
        clones[position] = host.clone(tensors[position].range)

    bindings = []
    for position, tensor in tensors.items():
        bound = clones.get(position, tensor.range).part(tensor.offset, tensor.length)
        bindings.append(BoundRange(bound, "rw" if position in clones else "ro"))
    results = []
    for position, size in zip(ties, result_sizes):
        if position is None:
            results.append(host.new_tensor(size))
            bindings.append(BoundRange(results[-1], "wo"))
        else:
            results.append(clones[position])

    dispatch = Dispatch(
        host.op,
        host.times,
        export=host.dispatched_export(),
        workload=host.sizes("workload"),
        constants=_scalar_operands(host, tensors),
        bindings=bindings,
        dimensions=host.sizes("operand_dim") + host.sizes("result_dim"),
    )
    host.enqueue(dispatch)
    return results


def _ties(host: Host, result_count: int) -> list[int | None]:
    """Returns for each result the position of the operand that it is tied to, or None."""
    stated = host.op.view.ties[:result_count]
    return [*stated, *[None] * (result_count - len(stated))]


def _scalar_operands(host: Host, tensors: Mapping[int, TensorOperand]) -> list[Constant]:
    typed_names = zip(host.op.view.all("operand"), operand_types(host))
    return [
        host.constant_named(name, operand_type)
        for position, (name, operand_type) in enumerate(typed_names)
        if position not in tensors
    ]
