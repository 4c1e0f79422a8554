"""Chooses which loop of a nest, and of each fold in it, runs across the lanes of a vector."""

from collections.abc import Sequence
from dataclasses import dataclass

from dispatchlens_analyses.kernels.ir import Nest, loads_in
from dispatchlens_analyses.symbolic.nodes import Index, Node, bounds, stride_along, walk
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.passes import (
    COSTLY,
    combining_op,
    is_repeatable,
    map_folds,
    strides_along,
    unrolled,
    with_kept_terms,
)
from dispatchlens_hal.compiler.target import Target

SHUFFLED_STRIDES = (2, 3, 4)
_LINE_LANES, _COLLIDING_STRIDE = 16, 256
_WINDOW = 27  # The steps of a fold that are written out: enough for a 5x5 or 3x3x3 window.


@dataclass
class VectorNest(Nest):
    """The last counter runs across `width` lanes. With `is_tiled`, loads along the one before it are transposed."""

    width: int = 1
    is_tiled: bool = False
    may_overlap: bool = False
    # Of the loop before them, so that loads which that loop does not move stay in registers.
    lanes_go_outside: bool = False


def _access_cost(strides: Sequence[Index | None], lanes: int) -> int:
    return sum(1 if stride in (0, 1) else 3 if stride in (*SHUFFLED_STRIDES, -1) else lanes for stride in strides)


def fitted(width: int, extent: Index) -> int:
    """No wider than the loop needs."""
    return min(width, 1 << max(bounds(extent)[1] - 1, 0).bit_length())


def _unrolled_width(lanes: int, extent: Index, most: int) -> int:
    """Several vectors at once, which hides the latency of an accumulation."""
    if not isinstance(extent, int):
        return fitted(lanes * min(most, 4), extent)
    choices = [lanes * count for count in (8, 4, 2) if count <= most and extent >= lanes * count]
    return next((width for width in choices if -extent % width <= extent // 8), fitted(lanes, extent))


def fold_lanes(loop: Node, target: Target) -> tuple[Node, int] | None:
    """The counter and width of a fold that is worth running across lanes."""
    steps = combining_op(loop)
    if target.is_scalar or not steps:
        return None
    terms, extents = [term for _, term in steps], dict(zip(loop.detail.variables, loop.detail.split(loop.args)[0]))
    choices = [counter for counter, extent in extents.items() if bounds(extent)[1] >= 4]
    if not choices:
        return None

    def cost(counter: Node) -> float:
        return (1 + _access_cost(strides_along(terms, counter), target.lanes)) / min(
            bounds(extents[counter])[1], target.lanes
        )

    counter = min(reversed(choices), key=cost)
    is_light = not any(each.op in COSTLY or each.op == "fold" for each in walk(terms))
    is_long = bounds(extents[counter])[1] >= 8 * target.lanes
    return counter, _unrolled_width(target.lanes, extents[counter], (4 if is_long else 2) if is_light else 1)


def _reduces_along_rows(loop: Node, lane: Node, target: Target) -> bool:
    """Whether the fold reads memory better across its own counter than across the nest's."""
    chosen = fold_lanes(loop, target)
    if chosen is None or chosen[1] < min(8, target.lanes):
        return False
    body = loop.detail.split(loop.args)[2]
    return _access_cost(strides_along(body, chosen[0]), target.lanes) < _access_cost(
        strides_along(body, lane), target.lanes
    )


def vectorized(nest: Nest, target: Target) -> Nest:
    if target.is_scalar or not nest.variables or any(storage_bits(store.place.type) < 8 for store in nest.stores):
        return nest
    extents = dict(zip(nest.variables, nest.extents))
    places = [store.place for store in nest.stores]
    has_folds = any(each.op == "fold" for each in walk(nest.roots))
    lane = nest.variables[-1]
    if not has_folds:
        # A short or scattered last loop gives way to one that fills more lanes.
        lane = min(
            reversed(nest.variables),
            key=lambda counter: (
                (1 + 2 * _access_cost(strides_along(places, counter), target.lanes))
                / min(max(bounds(extents[counter])[1], 1), target.lanes)
            ),
        )
    if any(lane not in place.free for place in places):
        return nest
    folds = [each for each in walk(nest.roots) if each.op == "fold" and lane in each.free]
    if any(_reduces_along_rows(loop, lane, target) for loop in folds):
        return nest
    order = [counter for counter in nest.variables if counter is not lane]
    goes_outside = False
    if folds:
        nest = map_folds(
            nest, lambda loop: unrolled(loop, _WINDOW) if lane in loop.free and len(list(walk([loop]))) < 40 else None
        )
        is_looped = any(each.op == "fold" and lane in each.free for each in walk(nest.roots))
        width = _unrolled_width(target.lanes, extents[lane], 4 if is_looped else target.registers // 16)
        fixed = [load for load in loads_in(nest.roots) if order and lane in load.free and order[-1] not in load.free]
        goes_outside = not is_looped and 0 < len(fixed) * width // target.lanes <= target.registers - 6
    else:
        nest = with_kept_terms(nest)
        is_moving = all(store.value.op in ("load", "constant") for store in nest.stores)
        bits = max(storage_bits(store.place.type) for store in nest.stores) if is_moving else 32
        width = fitted(target.vector_bytes * 8 // min(bits, 32), extents[lane])
    across = None if has_folds else _transposed_counter(nest, lane, extents)
    if across:
        order = [*(counter for counter in order if counter is not across), across]
        # Rows that fall into the same few cache sets evict each other, so a square then takes whole lines of them.
        strides = strides_along(transposed_loads(nest, lane, across), lane)
        collides = not places[0].detail.is_temporary and any((each or 1) % _COLLIDING_STRIDE == 0 for each in strides)
        width = fitted(fitted(_LINE_LANES if collides else target.lanes, extents[lane]), extents[across])
    variables = [*order, lane]
    return VectorNest(
        variables,
        [extents[each] for each in variables],
        nest.stores,
        nest.origin,
        width,
        bool(across),
        is_repeatable(nest),
        goes_outside,
    )


def transposed_loads(nest: Nest, lane: Node, across: Node) -> list[Node]:
    """Those that are contiguous along `across` and far apart along the lanes."""
    return [
        load
        for load in loads_in([store.value for store in nest.stores])
        if stride_along(load.args[0], across) == 1
        and stride_along(load.args[0], lane) not in (0, 1, None, *SHUFFLED_STRIDES)
        and storage_bits(load.type) >= 8
    ]


def _transposed_counter(nest: Nest, lane: Node, extents: dict[Node, Index]) -> Node | None:
    choices = (
        counter
        for counter in nest.variables
        if counter is not lane and min(bounds(extents[each])[1] for each in (counter, lane)) >= 4
    )
    return next((counter for counter in choices if transposed_loads(nest, lane, counter)), None)
