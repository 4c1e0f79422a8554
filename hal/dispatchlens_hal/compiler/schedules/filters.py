"""Copies the filter of a small convolution into the order of its input, so that both are loaded as vectors."""

import math

from dispatchlens_analyses.kernels.folds import folds_in, reorderable_updates
from dispatchlens_analyses.kernels.ir import Buffer, Load, Nest, Statement, Store, counters_for, linearize, loads_in
from dispatchlens_analyses.symbolic.nodes import (
    Index,
    Node,
    Operation,
    Variable,
    bounds,
    free_in,
    product,
    variable,
    walk,
)
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_hal.compiler.nests import AheadLoop, is_sub_byte, stride_of, strides_along, with_replaced
from dispatchlens_hal.compiler.steps import PlanError, RepackFilters, require
from dispatchlens_hal.compiler.target import Target

_REPACKED_FROM_USES = 16  # Of each element of a filter that is no weight.


def _loops_in_order_of_input(nest: Nest) -> tuple[Fold, dict[Variable, Index]] | None:
    """Returns the nest's only fold, and all loops with the one last along which the fold's input is contiguous."""
    folds = folds_in(nest.roots)
    if len(folds) != 1 or not nest.variables or not reorderable_updates(folds[0]) or free_in(*folds[0].extents):
        return None
    (loop,) = folds
    loops = loop.loops | nest.loops
    inputs = [load for load in loads_in([loop]) if load.free >= loops.keys()]
    lane = next((counter for counter in reversed(loops) if 1 in strides_along(inputs, counter)), None)
    if lane is None:
        return None
    extent = loops.pop(lane)
    return loop, loops | {lane: extent}


def choose(nest: Nest, target: Target) -> RepackFilters | None:
    """Returns the filters to copy: those whose channels lie apart, beside an input whose channels do not."""
    found = _loops_in_order_of_input(nest)
    if found is None:
        return None
    loop, extents = found
    loads = loads_in([loop])
    *_, lane = extents

    def is_weight(load: Load) -> bool:
        sizes = (extent for counter, extent in extents.items() if counter in load.free)
        is_steady = free_in(load, load.buffer.offset, *sizes) <= extents.keys() and not load.args[0].is_data
        return is_steady and load.buffer.binding in target.constant_bindings

    def is_worth_repacking(load: Load) -> bool:
        if stride_of(load, lane) in (None, 0, 1) or is_sub_byte(load.type):
            return False
        uses = math.prod(bounds(extent).high for counter, extent in nest.loops.items() if counter not in load.free)
        return uses >= (2 if is_weight(load) else _REPACKED_FROM_USES)

    numbers = tuple(number for number, load in enumerate(loads) if is_worth_repacking(load))
    return (
        RepackFilters(loads=numbers, is_ahead=all(is_weight(loads[number]) for number in numbers)) if numbers else None
    )


def apply(step: RepackFilters, nest: Nest) -> list[Statement]:
    """Returns a nest that copies each filter, and last the given nest, which reads the copies."""
    found = _loops_in_order_of_input(nest)
    if found is None:
        raise PlanError("the nest has no filters that could be repacked")
    loop, extents = found
    loads = loads_in([loop])
    copies: list[Statement] = []
    for number in step.loads:
        require(0 <= number < len(loads), f"the fold has no load {number}")
        load = loads[number]
        used = [counter for counter in extents if counter in load.free]
        shape = [extents[counter] for counter in used]
        value = _converted(load, loop)
        packed = Buffer(value.type, (product(shape),)).load([linearize(used, shape)])
        counters = counters_for(shape)
        copy = Nest(counters, shape, [Store(packed, value)], nest.origin)
        copies.append(copy.substituted(dict(zip(used, counters))))
        nest = with_replaced(nest, [(value, packed)])
    return [AheadLoop(variable(1), 1, copies, is_parallel=True), nest] if step.is_ahead else [*copies, nest]


def _converted(value: Node, loop: Node) -> Node:
    """Returns what a fold converts an element of its filter to, which is then done once, when it is copied."""
    users = [node for node in walk([loop]) if value in node.args]
    is_conversion = len(users) == 1 and isinstance(users[0], Operation) and len(users[0].args) == 1
    return _converted(users[0], loop) if is_conversion else value
