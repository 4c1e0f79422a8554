"""Copies the filter of a sliding window into the order of the lanes, so that its channels are loaded as vectors."""

import math

from dispatchlens_analyses.kernels.ir import Buffer, Load, Nest, Statement, Store, counters_for, linearize, loads_in
from dispatchlens_analyses.symbolic.nodes import Node, Operation, bounds, free_in, product, variable, walk
from dispatchlens_hal.compiler.nests import AheadLoop, is_sub_byte, stride_of, strides_along, with_replaced
from dispatchlens_hal.compiler.schedules.windows import find_window
from dispatchlens_hal.compiler.steps import PlanError, RepackFilters, require
from dispatchlens_hal.compiler.target import Target

_REPACKED_FROM_USES = 16  # Of each element of a filter that is no weight.


def choose(nest: Nest, target: Target) -> RepackFilters | None:
    """Returns the filters to copy: those whose channels lie apart, beside an input whose channels do not."""
    window = find_window(nest)
    loads = loads_in([window.loop]) if window else []
    if window is None or 1 not in strides_along(loads, nest.variables[-1]):
        return None
    extents = {**window.sides, **nest.loops}

    def is_weight(load: Load) -> bool:
        sizes = (extent for counter, extent in extents.items() if counter in load.free)
        is_steady = free_in(load, load.buffer.offset, *sizes) <= extents.keys() and not load.args[0].is_data
        return is_steady and load.buffer.binding in target.constant_bindings

    def is_worth_repacking(load: Load) -> bool:
        if stride_of(load, nest.variables[-1]) in (None, 0, 1) or is_sub_byte(load.type):
            return False
        uses = math.prod(bounds(extent).high for counter, extent in nest.loops.items() if counter not in load.free)
        return uses >= _REPACKED_FROM_USES or is_weight(load)

    numbers = tuple(number for number, load in enumerate(loads) if is_worth_repacking(load))
    return (
        RepackFilters(loads=numbers, is_ahead=all(is_weight(loads[number]) for number in numbers)) if numbers else None
    )


def apply(step: RepackFilters, nest: Nest) -> list[Statement]:
    """Returns a nest that copies each filter, and last the window's nest, which reads the copies."""
    window = find_window(nest)
    if window is None:
        raise PlanError("the nest has no window whose filters could be repacked")
    loads = loads_in([window.loop])
    extents = {**window.sides, **nest.loops}
    copies: list[Statement] = []
    for number in step.loads:
        require(0 <= number < len(loads), f"the window has no load {number}")
        load = loads[number]
        used = [counter for counter in extents if counter in load.free]
        shape = [extents[counter] for counter in used]
        value = _converted(load, window.loop)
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
