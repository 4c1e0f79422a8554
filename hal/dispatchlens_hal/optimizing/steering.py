"""Finds the inputs that a call uses as indices, divisors or loop bounds. Arbitrary values would break such a call."""

from collections.abc import Iterator, Sequence

from dispatchlens_analyses.effects.costs import Access, cost_of
from dispatchlens_analyses.effects.span_maps import SpanMap
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch, Readback, Submission
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.kernels.ir import Kernel, Load, Loop, Repeat, all_statements, expressions_of, loads_in
from dispatchlens_analyses.symbolic.nodes import Index, Node, walk

_DIVISIONS = ("divsi", "divui", "remsi", "remui", "ceildivsi", "ceildivui", "floordivsi", "floordiv", "mod")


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
