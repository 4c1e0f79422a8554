"""The schedule for sliding windows that are no contraction: depthwise convolutions and pooling.

Several neighbouring results are summed at once. They share the loads of the filter, and of the inputs where their
windows overlap. The nest's last loop runs across the lanes, and the window slides along the loop before it.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec import structs

from dispatchlens_analyses.kernels.folds import reorderable_updates
from dispatchlens_analyses.kernels.ir import Load, Nest, Statement, Store, counters_for, loads_in
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import (
    Index,
    Node,
    Variable,
    bounds,
    ceil_div,
    minimum,
    nodes_in,
    variable,
    walk,
)
from dispatchlens_analyses.symbolic.value_nodes import Fold, Result
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.nests import (
    VectorNest,
    after_all,
    hint,
    is_repeatable,
    is_sub_byte,
    stride_of,
    with_loops,
    with_replaced,
)
from dispatchlens_hal.compiler.schedules import vectors
from dispatchlens_hal.compiler.schedules.widths import fitted_width
from dispatchlens_hal.compiler.steps import PlanError, SlidingWindow, WhyScalar, require, require_vector_width
from dispatchlens_hal.compiler.target import Target

_LONGEST_SIDE = 32  # Steps.
_LARGEST_NEST = 120  # Nodes.
_LINE_BYTES = 64
_FEWEST_RESULTS = 4
_MOST_RESULTS = 8
_SPARE_REGISTERS = 1  # For the input that is being used.


class Window(NamedTuple):
    """A nest whose only fold runs over a small window."""

    nest: Nest
    loop: Fold
    sides: dict[Variable, int]  # The extent of each of the fold's counters.
    sliding_counter: Variable  # The fold's counter that moves the same way as the nest's last but one.
    stride: int  # The steps of that counter from one result to the next.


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
    sliding = _sliding_counter(loop, position)
    return sliding and Window(nest, loop, sides, *sliding)


def _sliding_counter(loop: Fold, position: Variable) -> tuple[Variable, int] | None:
    """Returns a counter of the fold that moves a load as `position` does, and the window's stride of 1 or 2."""
    for load in loads_in([loop]):
        position_stride = stride_of(load, position)
        if not position_stride:
            continue
        for counter in loop.counters:
            stride = stride_of(load, counter)
            if stride and position_stride in (stride, stride * 2):
                return counter, 1 if position_stride == stride else 2
    return None


def choose(nest: Nest, target: Target) -> SlidingWindow | None:
    """Returns how many neighbours to sum at once, or None if there are too few or the nest is no such window."""
    return next(iter(ranked(nest, target)), None)


def ranked(nest: Nest, target: Target) -> list[SlidingWindow]:
    """Returns the steps that fit a nest, from the one that should need the fewest loads and sums."""
    window = find_window(nest)
    if window is None or isinstance(vectors.choose_lane(nest, [window.loop], target), WhyScalar):
        return []
    position_count, lane_count = nest.extents[-2:]
    side = window.sides[window.sliding_counter]

    image = _image(window)
    is_far = (
        image is not None
        and not image[0].buffer.is_temporary
        and bounds(image[0].buffer.byte_length).high > target.caches.l1_bytes
    )

    def step_for(results: int) -> SlidingWindow:
        # An unrolled side keeps a row of the filter in registers, beside the accumulators.
        registers = side + results * len(window.loop.accumulators) + _SPARE_REGISTERS
        width = fitted_width(target.lanes, lane_count)
        return SlidingWindow(
            results_at_once=results, width=width, unrolls_side=registers <= target.registers, prefetches=is_far
        )

    def cost(step: SlidingWindow) -> float:
        results = step.results_at_once
        per_group = (results + 1) * (1 if step.unrolls_side else 1.5)
        return per_group * (-(-position_count // results) if isinstance(position_count, int) else 1 / results)

    most = min(_MOST_RESULTS, bounds(position_count).high)
    steps = sorted(map(step_for, range(most, _FEWEST_RESULTS - 1, -1)), key=cost)
    toggled = [structs.replace(best, prefetches=not best.prefetches) for best in steps[:1] if image]
    return [*steps[:1], *toggled, *steps[1:]]


def apply(step: SlidingWindow, nest: Nest) -> list[Statement]:
    """Returns a nest with several results at each point, and one for the positions that are left over, if any are."""
    window = find_window(nest)
    if window is None:
        raise PlanError("the nest is no sliding window")
    *outer, position, lane = nest.variables
    *outer_extents, position_count, lane_count = nest.extents
    obstacle = vectors.obstacle_to_vectors(nest, lane)
    require(obstacle is None, f"the window cannot be vectorized, as {obstacle}")
    results = step.results_at_once
    require(results > 0, "a window must sum at least one result at once")
    require_vector_width(step.width)

    # If it can, the last group moves back to end with the row.
    moves_back = is_repeatable(nest) and bounds(position_count).low >= results
    group_count = ceil_div(position_count, results) if moves_back else position_count // results
    left_over_count = 0 if moves_back else position_count % results
    group, left_over = counters_for([group_count, left_over_count])
    first = minimum(group * results, position_count - results) if moves_back else group * results
    neighbours: list[dict[Variable, Index]] = [{position: first + offset} for offset in range(results)]
    sums = _joint_sums(window, neighbours, step.unrolls_side)
    if step.prefetches:
        sums[0][0] = after_all(_hints(window, first, step), sums[0][0])
    grouped_nest = VectorNest(
        variables=[*outer, group, lane],
        extents=[*outer_extents, group_count, lane_count],
        stores=_stores_of_neighbours(nest, neighbours, sums),
        origin=nest.origin,
        width=step.width,
        may_overlap=is_repeatable(nest),
    )
    left_over_nest = with_loops(
        nest.substituted({position: group_count * results + left_over}),
        {**dict(zip(outer, outer_extents)), left_over: left_over_count, lane: lane_count},
    )
    return [part for part in (grouped_nest, left_over_nest) if 0 not in part.extents]


def _joint_sums(window: Window, neighbours: Sequence[dict[Variable, Index]], unrolls_side: bool) -> list[list[Node]]:
    """Returns each neighbour's results, all from one fold whose innermost loop is the side that slides."""
    loop, sliding = window.loop, window.sliding_counter
    counters = [counter for counter in window.sides if counter is not sliding] + ([] if unrolls_side else [sliding])
    initial = [substitute(loop.initial, neighbour) for neighbour in neighbours]
    accumulators = [[variable(kind=value.type) for value in values] for values in initial]
    sums: list[list[Node]] = [[*values] for values in (accumulators if counters else initial)]

    # The steps go in the order of their inputs, so that each input is used up as soon as it is loaded.
    taps: Sequence[Index] = range(window.sides[sliding]) if unrolls_side else [sliding]
    steps = [(number, tap) for number in range(len(neighbours)) for tap in taps]
    order = []
    for number, tap in sorted(steps, key=lambda step: step[0] * window.stride + bounds(step[1]).low):
        point = {**neighbours[number], sliding: tap, **dict(zip(loop.accumulators, sums[number]))}
        sums[number] = substitute(loop.following, point)
        order += sums[number]
    if unrolls_side:
        sums[0][0] = after_all(order, sums[0][0])
    if not counters:
        return sums

    extents = [window.sides[counter] for counter in counters]
    results = Fold(counters, extents, [*chain(*accumulators)], [*chain(*initial)], [*chain(*sums)]).results()
    count = len(loop.accumulators)
    return [results[start : start + count] for start in range(0, len(results), count)]


def _image(window: Window) -> tuple[Load, Variable] | None:
    """Returns the load of a dense image with its channels last, and the fold's counter that goes down its lines."""
    position, lane = window.nest.variables[-2:]
    others = [counter for counter in window.sides if counter is not window.sliding_counter]
    for load in loads_in([window.loop]):
        is_dense = stride_of(load, lane) == 1 and stride_of(load, position) == window.nest.extents[-1] * window.stride
        if is_dense and others and others[-1] in load.free and not is_sub_byte(load.type):
            return load, others[-1]
    return None


def _hints(window: Window, first: Index, step: SlidingWindow) -> list[Node]:
    """Returns prefetches of the image's next lines, and of the next results' places, which go in the order of memory.

    The loads themselves take a little from each of many pixels, which the processor's own prefetcher cannot follow.
    """
    image = _image(window)
    if image is None:
        raise PlanError("the window has no dense image to prefetch")
    load, down = image
    position, lane = window.nest.variables[-2:]
    corner: dict[Variable, Index] = {**dict.fromkeys(window.sides, 0), position: first, lane: 0}

    def run(access: Load, start: Mapping[Variable, Index], pixels: int, is_for_writing: bool = False) -> list[Node]:
        (index,) = substitute(access.args, start)
        offsets = range(0, pixels * step.width, max(_LINE_BYTES * 8 // storage_bits(access.type), step.width))
        return [hint(access.buffer.load([index + lane * pixels + offset]), is_for_writing) for offset in offsets]

    results = step.results_at_once
    hints = run(window.nest.places[0], corner | {position: first + results}, results, is_for_writing=True)
    for line in range(window.stride):
        hints += run(load, corner | {down: window.sides[down] + line}, results * window.stride)
    return hints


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
