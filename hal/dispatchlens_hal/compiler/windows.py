"""The schedule for sliding windows that are no contraction: depthwise convolutions and pooling.

Several neighbouring results are summed at once. They share the loads of the filter and of the overlap.
"""

import math
from dataclasses import dataclass, replace

from dispatchlens_analyses.kernels.ir import Buffer, Nest, Store, counters_for, loads_in
from dispatchlens_analyses.symbolic.building import fold, substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, bounds, stride_along, variable, walk
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler import passes
from dispatchlens_hal.compiler.target import Target
from dispatchlens_hal.compiler.vectorizing import VectorNest, fitted, vectorized

_LONGEST_SIDE, _LARGEST_BODY = 32, 120  # Steps along one side of a window, and nodes in its nest.
_FEWEST, _MOST = 4, 8  # Results at once.
_REPACKED_FROM = 16  # Uses of each element of a filter.


@dataclass
class Window:
    loop: Node
    sides: dict[Node, int]
    sliding: Node  # The fold's counter that moves the same way as the nest's last but one.


def _find(nest: Nest) -> Window | None:
    nodes = list(walk(nest.roots))
    loops = [each for each in nodes if each.op == "fold"]
    if len(loops) != 1 or len(nest.variables) < 2 or len(nodes) > _LARGEST_BODY:
        return None
    (loop,), (step, lane) = loops, nest.variables[-2:]
    extents = loop.detail.split(loop.args)[0]
    sides = {counter: side for counter, side in zip(loop.detail.variables, extents) if isinstance(side, int)}
    if len(sides) < len(extents) or not all(0 < side <= _LONGEST_SIDE for side in extents) or lane not in loop.free:
        return None
    for load in loads_in([loop]) if passes.combining_op(loop) else ():
        moved = stride_along(load.args[0], step)
        for counter in sides if moved else ():
            if (own := stride_along(load.args[0], counter)) and moved in (own, own * 2):
                return Window(loop, sides, counter)
    return None


def with_filters_repacked(nest: Nest, flatten: passes.Flattener) -> list[Nest]:
    """A filter whose channels lie apart is first copied into the order of the lanes."""
    if not (window := _find(nest)):
        return [nest]
    lane, loads, copies = nest.variables[-1], loads_in([window.loop]), list[Nest]()
    extents = window.sides | dict(zip(nest.variables, nest.extents))
    for load in loads if 1 in passes.strides_along(loads, lane) else ():
        used = [counter for counter in extents if counter in load.free]
        uses = math.prod(bounds(extents[each])[1] for each in nest.variables if each not in used)
        is_apart = stride_along(load.args[0], lane) not in (0, 1, None)
        if is_apart and uses >= _REPACKED_FROM and storage_bits(load.type) >= 8:
            shape = [extents[each] for each in used]
            (place,), counters = flatten([Buffer(load.type, tuple(shape)).load(used)]), counters_for(shape)
            copy = Nest(counters, shape, [Store(place, load)], nest.origin)
            copies.append(copy.substituted(dict(zip(used, counters))))
            nest = passes.replaced(nest, {load: place})
    return [*copies, nest]


def _results_at_once(extent: Index) -> int:
    """One that is left over costs about as much as two of the others."""
    if not isinstance(extent, int):
        return _MOST
    return min(range(_MOST, _FEWEST - 1, -1), key=lambda count: extent // count * (count + 1) + extent % count * 2)


def jammed(nest: Nest, target: Target) -> tuple[VectorNest, Nest] | None:
    """The nest with several results at each point, and the points that are left over."""
    window = None if target.is_scalar else _find(nest)
    if not window or bounds(nest.extents[-2])[1] < _FEWEST or not isinstance(vectorized(nest, target), VectorNest):
        return None
    loop, (*outer, step, lane), (*outer_extents, extent, width) = window.loop, nest.variables, nest.extents
    count = _results_at_once(extent)
    block, rest = counters_for([extent // count, extent % count])
    points: list[dict[Node, Index]] = [{step: block * count + place} for place in range(count)]

    _, initial, following = loop.detail.split(loop.args)
    owns = [{each: variable(kind=each.type) for each in loop.detail.accumulators} for _ in points]
    order = sorted(window.sides, key=lambda counter: counter is window.sliding)
    results = fold(
        order,
        [window.sides[each] for each in order],
        [each for own in owns for each in own.values()],
        [each for point in points for each in substitute(initial, point)],
        [each for point, own in zip(points, owns) for each in substitute(following, point | own)],
    )
    # Written out, a side keeps a row of the filter and the overlap in registers.
    if 2 * (side := window.sides[window.sliding]) + len(results) <= target.registers:
        results = passes.unrolled(results[0].args[0], side)

    marks = {each: variable(kind=each.type) for each in walk(nest.roots) if each.op == "result"}
    ending, stores = passes.replaced(nest, marks), list[Store]()
    for place, point in enumerate(points):
        sums = {mark: results[place * len(initial) + each.detail] for each, mark in marks.items()}
        stores += ending.substituted(point | sums).stores
    extents, lanes = [*outer_extents, extent // count, width], fitted(target.lanes, width)
    whole = VectorNest([*outer, block, lane], extents, stores, nest.origin, lanes, False, passes.is_repeatable(nest))
    left = nest.substituted({step: extent // count * count + rest})
    return whole, replace(left, variables=[*outer, rest, lane], extents=[*outer_extents, extent % count, width])
