"""The schedule for sliding windows that are no contraction: depthwise convolutions and pooling.

Several neighbouring results are summed at once. They share the loads of the filter, and of the inputs where their
windows overlap. The nest's last loop runs across the lanes, and the window slides along the loop before it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.folds import reorderable_updates
from dispatchlens_analyses.kernels.ir import Buffer, Load, Nest, Statement, Store, counters_for, loads_in
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, bounds, nodes_in, variable, walk
from dispatchlens_analyses.symbolic.value_nodes import Fold, Result
from dispatchlens_hal.compiler.decisions import FinishPart
from dispatchlens_hal.compiler.folds import unrolled
from dispatchlens_hal.compiler.nests import (
    VectorNest,
    is_repeatable,
    is_sub_byte,
    stride_of,
    strides_along,
    with_loops,
    with_replaced,
)
from dispatchlens_hal.compiler.passes import Flattener
from dispatchlens_hal.compiler.schedules import vectors
from dispatchlens_hal.compiler.schedules.widths import fitted_width
from dispatchlens_hal.compiler.steps import RepackFilters, SlidingWindow, WhyScalar, require, require_vector_width
from dispatchlens_hal.compiler.target import Target

_LONGEST_SIDE = 32  # Steps.
_LARGEST_NEST = 120  # Nodes.
_FEWEST_RESULTS = 4
_MOST_RESULTS = 8
_REPACKED_FROM_USES = 16  # Of each element of a filter.


class Window(NamedTuple):
    """A nest whose only fold runs over a small window."""

    nest: Nest
    loop: Fold
    sides: dict[Variable, int]  # The extent of each of the fold's counters.
    sliding_counter: Variable  # The fold's counter that moves the same way as the nest's last but one.


def find_window(nest: Nest) -> Window | None:
    """Returns the nest as a sliding window, if it is one."""
    if len(nest.variables) < 2:
        return None
    expressions = list(walk(nest.roots))
    loops = [expression for expression in expressions if isinstance(expression, Fold)]
    if len(loops) != 1 or len(expressions) > _LARGEST_NEST:
        return None
    (loop,) = loops
    position, lane = nest.variables[-2:]
    if lane not in loop.free or not reorderable_updates(loop):
        return None

    sides = {}
    for counter, side in loop.loops.items():
        if not isinstance(side, int) or not 0 < side <= _LONGEST_SIDE:
            return None
        sides[counter] = side
    sliding_counter = _sliding_counter(loop, position)
    if sliding_counter is None:
        return None
    return Window(nest, loop, sides, sliding_counter)


def _sliding_counter(loop: Fold, position: Variable) -> Variable | None:
    """Returns a counter of the fold that moves a load as `position` does, in a window with a stride of 1 or 2."""
    for load in loads_in([loop]):
        position_stride = stride_of(load, position)
        if not position_stride:
            continue
        for counter in loop.counters:
            stride = stride_of(load, counter)
            if stride and position_stride in (stride, stride * 2):
                return counter
    return None


def choose_repacking(window: Window) -> RepackFilters | None:
    """Returns the filters to copy: those whose channels lie apart, beside an input whose channels do not."""
    lane = window.nest.variables[-1]
    loads = loads_in([window.loop])
    if 1 not in strides_along(loads, lane):
        return None
    numbers = [number for number, load in enumerate(loads) if _is_worth_repacking(load, window.nest)]
    return RepackFilters(loads=tuple(numbers)) if numbers else None


def _is_worth_repacking(load: Load, nest: Nest) -> bool:
    if stride_of(load, nest.variables[-1]) in (None, 0, 1) or is_sub_byte(load.type):
        return False
    uses = math.prod(bounds(extent).high for counter, extent in nest.loops.items() if counter not in load.free)
    return uses >= _REPACKED_FROM_USES


def apply_repacking(step: RepackFilters, window: Window, flattener: Flattener) -> list[Nest]:
    """Returns a nest that copies each filter, and last the window's nest, which reads the copies."""
    nest = window.nest
    loads = loads_in([window.loop])
    extents = {**window.sides, **nest.loops}
    copies = []
    for number in step.loads:
        require(0 <= number < len(loads), f"the window has no load {number}")
        load = loads[number]
        used = [counter for counter in extents if counter in load.free]
        shape = [extents[counter] for counter in used]
        packed = flattener.load(Buffer(load.type, tuple(shape)).load(used))
        counters = counters_for(shape)
        copy = Nest(counters, shape, [Store(packed, load)], nest.origin)
        copies.append(copy.substituted(dict(zip(used, counters))))
        nest = with_replaced(nest, [(load, packed)])
    return [*copies, nest]


def choose(window: Window, target: Target) -> SlidingWindow | None:
    """Returns how many neighbours to sum at once, or None if there are too few or the nest cannot be vectorized."""
    position_count, lane_count = window.nest.extents[-2:]
    if bounds(position_count).high < _FEWEST_RESULTS:
        return None
    if isinstance(vectors.choose_lane(window.nest, [window.loop], target), WhyScalar):
        return None
    results_at_once = _results_at_once(position_count)
    # An unrolled side keeps a row of the filter and the overlapping inputs in registers, beside the accumulators.
    accumulators = results_at_once * len(window.loop.accumulators)
    registers = 2 * window.sides[window.sliding_counter] + accumulators
    return SlidingWindow(
        results_at_once=results_at_once,
        width=fitted_width(target.lanes, lane_count),
        unrolls_side=registers <= target.registers,
    )


def _results_at_once(position_count: Index) -> int:
    if not isinstance(position_count, int):
        return _MOST_RESULTS

    def cost(results: int) -> int:
        # A result that is left over costs about as much as two of the others.
        groups, left_over = divmod(position_count, results)
        return groups * (results + 1) + left_over * 2

    return min(range(_MOST_RESULTS, _FEWEST_RESULTS - 1, -1), key=cost)


def apply(step: SlidingWindow, window: Window, finish: FinishPart) -> list[Statement]:
    """Returns a nest with several results at each point, and a nest for the positions that are left over."""
    nest = window.nest
    *outer, position, lane = nest.variables
    *outer_extents, position_count, lane_count = nest.extents
    obstacle = vectors.obstacle_to_vectors(nest, lane)
    require(obstacle is None, f"the window cannot be vectorized, as {obstacle}")
    require(step.results_at_once > 0, "a window must sum at least one result at once")
    require_vector_width(step.width)

    group_count = position_count // step.results_at_once
    left_over_count = position_count % step.results_at_once
    group, left_over = counters_for([group_count, left_over_count])
    neighbours: list[dict[Variable, Index]] = [
        {position: group * step.results_at_once + offset} for offset in range(step.results_at_once)
    ]
    sums = _joint_sums(window, neighbours, step.unrolls_side)
    grouped_nest = VectorNest(
        variables=[*outer, group, lane],
        extents=[*outer_extents, group_count, lane_count],
        stores=_stores_of_neighbours(nest, neighbours, sums),
        origin=nest.origin,
        width=step.width,
        may_overlap=is_repeatable(nest),
    )
    left_over_nest = with_loops(
        nest.substituted({position: group_count * step.results_at_once + left_over}),
        {**dict(zip(outer, outer_extents)), left_over: left_over_count, lane: lane_count},
    )
    parts = {"window": grouped_nest, "left-over results": left_over_nest}
    return [finish(name, part) for name, part in parts.items() if 0 not in part.extents]


def _joint_sums(window: Window, neighbours: Sequence[dict[Variable, Index]], unrolls_side: bool) -> list[list[Node]]:
    """Returns each neighbour's results, all from one fold whose innermost loop is the side that slides."""
    loop = window.loop
    renamings: list[dict[Variable, Variable]] = [
        {accumulator: variable(kind=accumulator.type) for accumulator in loop.accumulators} for _ in neighbours
    ]
    accumulators = [accumulator for renaming in renamings for accumulator in renaming.values()]
    initial = [value for neighbour in neighbours for value in substitute(loop.initial, neighbour)]
    following = []
    for neighbour, renaming in zip(neighbours, renamings):
        following += substitute(loop.following, {**neighbour, **renaming})

    counters = [counter for counter in window.sides if counter is not window.sliding_counter]
    counters.append(window.sliding_counter)
    joint = Fold(counters, [window.sides[counter] for counter in counters], accumulators, initial, following)
    results = unrolled(joint, window.sides[window.sliding_counter]) if unrolls_side else joint.results()
    count = len(loop.accumulators)
    return [results[start : start + count] for start in range(0, len(results), count)]


def _stores_of_neighbours(
    nest: Nest, neighbours: Sequence[dict[Variable, Index]], sums: Sequence[Sequence[Node]]
) -> list[Store]:
    """Returns the nest's stores once for each neighbour, with that neighbour's sums in place of the fold."""
    placeholders = {result: variable(kind=result.type) for result in nodes_in(nest.roots, Result)}
    epilogue = with_replaced(nest, placeholders.items())
    stores = []
    for neighbour, neighbour_sums in zip(neighbours, sums):
        values = {placeholder: neighbour_sums[result.position] for result, placeholder in placeholders.items()}
        stores += epilogue.substituted({**neighbour, **values}).stores
    return stores
