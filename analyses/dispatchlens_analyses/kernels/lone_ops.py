"""Lowers one op on its own, for whoever runs the ops around it in another way."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import dispatchlens_analyses.kernels.ops  # noqa: F401 (registers the lowerings)
from dispatchlens_analyses.kernels.builder import KernelBuilder, Probes
from dispatchlens_analyses.kernels.elements import part_type
from dispatchlens_analyses.kernels.ir import Buffer, Kernel, loads_in
from dispatchlens_analyses.kernels.operands import as_data, as_tensor
from dispatchlens_analyses.kernels.tensors import Memory, Tensor, Value, boxed, buffer_for, places_in
from dispatchlens_analyses.symbolic.nodes import INDEX, Node
from dispatchlens_analyses.symbolic.value_nodes import Complex
from dispatchlens_grammar.tree import Op


class Operand(NamedTuple):
    """A value that an op uses, or that its regions take from outside."""

    name: str
    element: str
    sizes: tuple[int | None, ...] | None
    """None for a scalar. A size is None if it is only known when the op runs."""
    is_memory: bool = False


class LoweredOp(NamedTuple):
    """The statements of an op. They update the memrefs that it writes to."""

    kernel: Kernel
    operands: list[Node | Buffer]
    """The parameter or the buffer that stands for each operand. The unknown sizes of a buffer are parameters too."""
    results: list[tuple[Buffer, str]]
    """The temporary that gets each result, and its element type."""


def lower_op(op: Op, operands: Sequence[Operand]) -> LoweredOp:
    """Returns the IR of an op. Raises `MalformedError`, or `ProgramError` at an op inside that is not supported."""
    builder = KernelBuilder(op, (), Probes(), copied=set())
    ordinals = itertools.count()
    outputs = [*op.view.all("output"), *op.view.all("target")]
    own_names = {*op.view.all("input"), *op.view.all("source"), *outputs}
    stand_ins: list[Node | Buffer] = []
    values: dict[str, Value] = {}
    for position, operand in enumerate(operands):
        if operand.sizes is None:
            values[operand.name] = scalar = _scalar(builder, operand.element, ordinals)
            stand_ins.append(scalar)
            continue
        sizes = [builder.push_constant(next(ordinals), INDEX) if size is None else size for size in operand.sizes]
        buffer = buffer_for(operand.element, sizes)
        if not (operand.is_memory and operand.name in outputs):
            buffer.binding = position  # Only a temporary is ever updated in place.
        places = places_in(buffer, operand.element)
        # The lowerings know the form on tensors. A memref that a region loads from stays one.
        values[operand.name] = Memory(places) if operand.is_memory and operand.name not in own_names else places
        stand_ins.append(buffer)

    results = builder.lower_alone(op, values)
    statements = builder.statements
    temporaries = []
    if any(operand.is_memory and operand.name in outputs for operand in operands):
        for name, result in zip(outputs, results):
            statements.store(as_tensor(values[name], "output"), as_tensor(result, "result"))
    else:
        temporaries = [statements.copy_of(boxed(as_data(result, "result"))) for result in results]
    statements.flush()
    return LoweredOp(builder.kernel, stand_ins, [(_buffer_of(places), places.element) for places in temporaries])


def _scalar(builder: KernelBuilder, element: str, ordinals: Iterator[int]) -> Node:
    part = part_type(element)
    if part is None:
        return builder.push_constant(next(ordinals), element)
    return Complex(_scalar(builder, part, ordinals), _scalar(builder, part, ordinals))


def _buffer_of(places: Tensor) -> Buffer:
    return loads_in([places.value])[0].buffer
