"""Takes a large transpose through tiles, and prefetches the loads of each while the one before it is moved.

Without tiles, either the loads or the stores would touch a new page for every cache line. The tiles follow the rows
that are loaded, and each stores runs of several lines.
"""

from dispatchlens_analyses.kernels.effect_nodes import PrefetchHint
from dispatchlens_analyses.kernels.folds import folds_in
from dispatchlens_analyses.kernels.ir import Load, Nest, Statement, Store, counters_for
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import Variable, bounds, ceil_div, minimum
from dispatchlens_hal.compiler.nests import is_contiguous_along, is_repeatable, transposed_loads, with_loops
from dispatchlens_hal.compiler.steps import PlanError, TransposeTiles, require
from dispatchlens_hal.compiler.target import Target

_LOADED_RUN = 16  # A cache line of f32.
_STORED_RUNS = (64, 32)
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
    """Returns the size of the tiles, or None unless the nest transposes a matrix that is too large for L2."""
    across = _transposed_loop(nest)
    if across is None:
        return None
    rows, columns = bounds(nest.loops[across]).low, bounds(nest.extents[-1]).low
    if bounds(nest.places[0].buffer.bytes_of(rows * columns)).low <= target.caches.l2_bytes:
        return None
    stored = next((run for run in _STORED_RUNS if _divides_well(run, columns)), None)
    return TransposeTiles(loaded=_LOADED_RUN, stored=stored) if stored and _divides_well(_LOADED_RUN, rows) else None


def _divides_well(run: int, length: int) -> bool:
    return run <= length and -length % run <= length // _MOST_REPEATED


def apply(step: TransposeTiles, nest: Nest) -> list[Statement]:
    """Returns the nest with loops over the tiles, and inside them two loops over the points of one."""
    across, height, width = _transposed_loop(nest), step.loaded, step.stored
    if across is None:
        raise PlanError("the nest is no transpose")
    lane = nest.variables[-1]
    loops = nest.loops
    rows, columns = loops.pop(across), loops.pop(lane)
    fits = 0 < height <= bounds(rows).low and 0 < width <= bounds(columns).low
    require(fits, "a tile must fit inside its matrix")
    extents = [ceil_div(columns, width), ceil_div(rows, height), height, width]
    counters = counters_for(extents)
    tile_column, tile_row, row, column = counters
    top, left = minimum(tile_row * height, rows - height), minimum(tile_column * width, columns - width)

    # A vector starts at every few columns, and its rows prefetch the lines between those.
    next_point = {across: top + height, lane: left + column + row}
    tiled = nest.substituted({across: top + row, lane: left + column})
    (place, value), *other_stores = tiled.stores
    for wanted in substitute(transposed_loads(nest, lane, across), next_point):
        value = PrefetchHint(value, wanted.expect(Load))
    tiled.stores = [Store(place, value), *other_stores]
    return [with_loops(tiled, loops | dict(zip(counters, extents)))]
