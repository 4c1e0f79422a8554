"""Finds the weights of integer products that were bytes before the program widened them.

IREE subtracts a weight's zero points ahead of a call, in i32: when it compiles, or else in an initializer. The product
then sees only wide integers. Their narrow range follows from the data in the file, or from the initializer's kernel.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.dry_runs import dry_run, value_after_loading
from dispatchlens_analyses.host.segments import Role, Segment
from dispatchlens_analyses.host.values import Range, typical_span
from dispatchlens_analyses.kernels.effect_nodes import Narrow
from dispatchlens_analyses.kernels.folds import folds_in, product_operands
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, Buffer, Load, Nest, all_statements, loads_in
from dispatchlens_analyses.model.functions import enclosing_function
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.symbolic.intervals import Interval
from dispatchlens_analyses.symbolic.nodes import Node, bounds
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_hal.graph.graphs import Task, View, with_accesses
from dispatchlens_hal.graph.indexing import indices_in, order_in_memory

_WIDE_TYPES = {"i16": "<i2", "i32": "<i4", "i64": "<i8"}
_BYTE_SPAN = 255


def with_weights_narrowed(tasks: Sequence[Task], program: Program, segment: Segment) -> list[Task]:
    """Returns the tasks with each load of such a weight by a product marked as `Narrow`."""

    def narrowed(task: Task) -> Task:
        marks: dict[Node, Node] = {}
        for load, counters in _wide_factors(task):
            memory = _loaded_range(program, segment, load.buffer)
            if memory and (mark := _narrow(program, memory, load, counters)):
                marks[load] = mark
        return (
            replace(task, statements=with_accesses(task.statements, lambda load: marks.get(load, load)))
            if marks
            else task
        )

    return list(map(narrowed, tasks))


def _wide_factors(task: Task) -> Iterator[tuple[Load, Collection[Node]]]:
    """Yields the loads of wide integers in the task's products, each with the counters of its sum."""
    for nest in (statement for statement in all_statements(task.statements) if isinstance(statement, Nest)):
        for loop in folds_in(nest.roots):
            factors = product_operands(loop) or ()
            yield from ((load, loop.counters) for load in loads_in(factors) if load.type in _WIDE_TYPES)


def _loaded_range(program: Program, segment: Segment, view: Buffer) -> Range | None:
    """Returns a weight's bytes as the initializers know them, or None for any other buffer."""
    if not isinstance(view, View) or view.tensor.role is not Role.WEIGHT or not view.tensor.home or not view.is_whole:
        return None
    home = view.tensor.home
    name = segment.resources[home.allocation].name
    function = enclosing_function(segment.members[0])
    assert function
    loads = [op for op in function.find("util.global.load") if name in op.results]
    variable, *others = {program.lookup(op.view.require("global"), op) for op in loads}
    value = value_after_loading(program, variable) if variable and not others else None
    return value.part(home.offset, home.length) if isinstance(value, Range) else None


class _Write(NamedTuple):
    """Bytes that an initializer may write, and the nest that does if it is all of a kernel."""

    memory: Range
    nest: Nest | None = None


def _narrow(program: Program, memory: Range, load: Load, counters: Collection[Node]) -> Narrow | None:
    runs = [dry_run(program, initializer) for initializer in program.initializers]
    if any(run.gaps or run.failure for run in runs) or not isinstance(memory.offset, int):
        return None
    writes = [write for run in runs for command in run.commands for write in _writes_of(command, memory)]
    match [write for write in writes if _may_overlap(write.memory, memory)]:
        case []:
            return _narrow_by_data(memory, load, counters)
        case [_Write(written, Nest() as nest)] if written == memory:
            return _narrow_by_formula(nest, load)
    return None


def _may_overlap(written: Range, memory: Range) -> bool:
    if written.allocation is not memory.allocation:
        return written.allocation.kind == "opaque"
    is_known = isinstance(written.offset, int) and isinstance(written.length, int)
    return not is_known or typical_span(written).overlaps(typical_span(memory))


def _writes_of(command: Command, memory: Range) -> list[_Write]:
    """Returns what a command writes. A kernel says so more exactly than its bindings, where that matters."""
    stated = [_Write(bound.range) for bound in command.ranges if bound.access != "ro"]
    if not isinstance(command, Dispatch) or command.export is None or command.times != 1:
        return stated
    if not any(_may_overlap(write.memory, memory) for write in stated):
        return []
    try:
        kernel = command.export.kernel
    except ProgramError:
        return stated
    given = enumerate(command.constants, GRID_SLOTS)
    values = {kernel.parameters[slot]: each.value for slot, each in given if slot in kernel.parameters}
    writes = []
    for nest in (statement for statement in all_statements(kernel.statements) if isinstance(statement, Nest)):
        for buffer in (place.buffer for place in nest.places):
            if buffer.binding is None:
                continue
            if buffer.binding >= len(command.bindings):
                return stated
            start, length = (evaluate(size, values) for size in (buffer.offset, buffer.byte_length))
            is_alone = len(kernel.statements) == len(nest.stores) == 1 and kernel.statements[0] is nest
            writes.append(
                _Write(command.bindings[buffer.binding].range.part(start, length), nest if is_alone else None)
            )
    return writes


def _narrow_by_formula(nest: Nest, load: Load) -> Narrow | None:
    """Marks a weight that a nest fills with a byte plus a zero point."""
    ((place, value),) = nest.stores
    order = order_in_memory(nest, place)
    if order is None or value.type != load.type or not all(isinstance(extent, int) for extent in nest.extents):
        return None
    span = bounds(value)
    if span.high - span.low <= _BYTE_SPAN:
        return Narrow(load, span, [])
    if value.op not in ("addi", "subi") or span.high - span.low > 2 * _BYTE_SPAN:
        return None
    zero, byte = sorted(value.args, key=lambda term: len(term.free))
    if bounds(byte).high - bounds(byte).low > _BYTE_SPAN:
        return None
    indices = indices_in([nest.loops[counter] for counter in order], load)
    return Narrow(load, span, [index for counter, index in zip(order, indices) if counter in zero.free])


def _narrow_by_data(memory: Range, load: Load, counters: Collection[Node]) -> Narrow | None:
    """Marks a weight that the file holds, if the elements of each sum span no more than a byte."""
    wanted = typical_span(memory)
    for part in memory.allocation.contents:
        if part.decode and part.offset <= wanted.start < wanted.end <= part.offset + part.length:
            data = memoryview(part.decode())[wanted.start - part.offset : wanted.end - part.offset]
            elements = np.frombuffer(data, _WIDE_TYPES[load.type]).reshape(
                [bounds(size).high for size in load.buffer.shape]
            )
            span = Interval(int(elements.min()), int(elements.max()))
            summed = tuple(axis for axis, index in enumerate(load.args) if not index.free.isdisjoint(counters))
            if span.high - span.low <= 2 * _BYTE_SPAN and np.ptp(elements, summed).max() <= _BYTE_SPAN:
                return Narrow(load, span, [index for axis, index in enumerate(load.args) if axis not in summed])
    return None
