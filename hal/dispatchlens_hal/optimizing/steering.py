"""Finds out which integers a call can take: arbitrary ones break an index, a divisor, a loop bound or a shift."""

from collections.abc import Iterator, Sequence

from dispatchlens_analyses.effects.costs import Access, cost_of
from dispatchlens_analyses.effects.span_maps import SpanMap
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch, Readback, Submission
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.kernels.ir import (
    Kernel,
    Load,
    Loop,
    Repeat,
    all_expressions,
    all_statements,
    expressions_of,
    loads_in,
)
from dispatchlens_analyses.symbolic.nodes import Index, Node, Operation, nodes_in, walk
from dispatchlens_grammar.values.types import is_float

_DIVISIONS = ("divsi", "divui", "remsi", "remui", "ceildivsi", "ceildivui", "floordivsi", "floordiv", "mod")
_SHIFTS = ("shli", "shrsi", "shrui")
_PLAIN_FLOAT_OPS = ("addf", "subf", "mulf", "negf", "extf", "select")  # Right to the last bit for any operands.


def steering_inputs(run: DryRun) -> set[int]:
    """Returns the positions of the array inputs that an index, a divisor, a loop or the host code depends on."""
    sources: SpanMap[frozenset[int]] = SpanMap()  # The inputs that each run of bytes was computed from.
    positions = [position for position, parameter in enumerate(run.parameters) if not parameter.is_scalar]
    for position, allocation in zip(positions, run.inputs):
        sources.assign(allocation.whole, frozenset([position]))

    def sources_of(reads: Sequence[Access]) -> frozenset[int]:
        return frozenset().union(*(inputs for read in reads for inputs in sources.at(read.range)))

    steering: set[int] = set()
    for event in run.events:
        if isinstance(event, Readback):
            steering.update(*sources.at(event.source.placed))
        for command in event.commands if isinstance(event, Submission) else ():
            accesses = cost_of(command).accesses
            reads = [access for access in accesses if not access.is_write]
            steering |= sources_of(_steering_reads(command, reads))
            made_from = sources_of(reads)
            for access in accesses:
                if access.is_write and access.is_exact:
                    sources.assign(access.range, made_from)
                elif access.is_write:
                    sources.update(access.range, frozenset(), made_from.union)
    return steering


def is_defined_for_large_integers(run: DryRun) -> bool:
    """Returns whether no kernel of a call shifts by data, or approximates, compares or narrows a float."""
    try:
        kernels = {dispatch.export.kernel for dispatch, *_ in run.dispatches.values() if dispatch.export}
    except ProgramError:
        return False
    operations = (node for kernel in kernels for node in nodes_in(all_expressions(kernel.statements), Operation))
    return all(map(_is_defined_everywhere, operations))


def _is_defined_everywhere(operation: Operation) -> bool:
    if operation.op in _SHIFTS:
        return not operation.args[1].is_data
    return operation.op in _PLAIN_FLOAT_OPS or not any(is_float(operand.type) for operand in operation.args)


def _steering_reads(command: Command, reads: Sequence[Access]) -> Sequence[Access]:
    if not isinstance(command, Dispatch):
        return ()
    if command.export is None:
        return reads
    try:
        kernel = command.export.kernel
    except ProgramError:
        return reads
    bindings: set[int | None] = set()
    for value in _steering_values(kernel):
        if isinstance(value, Node) and value.is_data:
            bindings |= {load.buffer.binding for load in loads_in([value])} or {None}
    # A value that has passed through a temporary or an accumulator may come from any binding.
    return reads if None in bindings else [read for read in reads if read.binding in bindings]


def _steering_values(kernel: Kernel) -> Iterator[Index]:
    for statement in all_statements(kernel.statements):
        expressions = expressions_of(statement)
        if isinstance(statement, Loop | Repeat):
            yield from expressions
        for expression in walk(expressions):
            if isinstance(expression, Load):
                yield from expression.args
            elif expression.op in _DIVISIONS:
                yield expression.args[1]
