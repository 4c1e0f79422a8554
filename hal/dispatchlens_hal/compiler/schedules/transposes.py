"""Takes a large transpose through square tiles, and prefetches each while the one before it is moved.

Without tiles, either the loads or the stores would touch a new page for every cache line.
"""

from dispatchlens_analyses.kernels.effect_nodes import PrefetchHint
from dispatchlens_analyses.kernels.folds import folds_in
from dispatchlens_analyses.kernels.ir import Load, Nest, Statement, Store, counters_for
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import Variable, bounds, ceil_div, minimum
from dispatchlens_hal.compiler.nests import is_contiguous_along, is_repeatable, transposed_loads, with_loops
from dispatchlens_hal.compiler.steps import PlanError, TransposeTiles, require
from dispatchlens_hal.compiler.target import Target

_SIDES = (64, 32)
_MOST_REPEATED = 8  # At most one element in this many is moved twice, where the last tile moves back.


def _transposed_loop(nest: Nest) -> Variable | None:
    """Returns the loop along which the nest loads, if it stores along its last one and may visit a point twice."""
    if len(nest.variables) < 2 or folds_in(nest.roots) or not is_repeatable(nest):
        return None
    *others, lane = nest.variables
    if not is_contiguous_along(nest.places, lane):
        return None
    return next((counter for counter in others if transposed_loads(nest, lane, counter)), None)


def choose(nest: Nest, target: Target) -> TransposeTiles | None:
    """Returns the side of the tiles, or None unless the nest transposes a matrix that is too large for L2."""
    across = _transposed_loop(nest)
    if across is None:
        return None
    rows, columns = bounds(nest.loops[across]).low, bounds(nest.extents[-1]).low
    if bounds(nest.places[0].buffer.bytes_of(rows * columns)).low <= target.caches.l2_bytes:
        return None
    sides = (side for side in _SIDES if all(-length % side <= length // _MOST_REPEATED for length in (rows, columns)))
    return next((TransposeTiles(side=side) for side in sides if side <= min(rows, columns)), None)


def apply(step: TransposeTiles, nest: Nest) -> list[Statement]:
    """Returns the nest with loops over the tiles, and inside them two loops over the points of one."""
    across, side = _transposed_loop(nest), step.side
    if across is None:
        raise PlanError("the nest is no transpose")
    lane = nest.variables[-1]
    loops = nest.loops
    rows, columns = loops.pop(across), loops.pop(lane)
    require(0 < side <= min(bounds(rows).low, bounds(columns).low), "a tile must fit inside its matrix")
    extents = [ceil_div(rows, side), ceil_div(columns, side), side, side]
    counters = counters_for(extents)
    tile_row, tile_column, row, column = counters
    top, left = minimum(tile_row * side, rows - side), minimum(tile_column * side, columns - side)

    # With the two loops swapped, the prefetches run along the lines that the next tile loads.
    next_loads = substitute(transposed_loads(nest, lane, across), {across: top + column, lane: left + side + row})
    tiled = nest.substituted({across: top + row, lane: left + column})
    (place, value), *other_stores = tiled.stores
    for wanted in (*next_loads, place.buffer.load([place.args[0] + side])):
        value = PrefetchHint(value, wanted.expect(Load))
    tiled.stores = [Store(place, value), *other_stores]
    return [with_loops(tiled, loops | dict(zip(counters, extents)))]
