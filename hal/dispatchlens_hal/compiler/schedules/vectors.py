"""The schedule for any nest: one of its loops runs across the lanes of a vector, or else it stays scalar."""

import math
from collections.abc import Sequence

from msgspec import structs

from dispatchlens_analyses.kernels.folds import folds_in
from dispatchlens_analyses.kernels.ir import Load, Nest, loads_in
from dispatchlens_analyses.symbolic.nodes import Constant, Node, Variable, bounds, walk
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.folds import map_folds, unrollable_extents, unrolled
from dispatchlens_hal.compiler.nests import (
    COSTLY_OPS,
    VectorNest,
    is_repeatable,
    is_sub_byte,
    transposed_loads,
)
from dispatchlens_hal.compiler.schedules.reductions import best_lanes
from dispatchlens_hal.compiler.schedules.widths import access_cost, fitted_width, interleaved_width
from dispatchlens_hal.compiler.steps import (
    PartStep,
    Scalar,
    Vectorize,
    WhyScalar,
    require,
    require_vector_width,
)
from dispatchlens_hal.compiler.target import LANE_BITS, MIB, Target

_MAX_UNROLLED_STEPS = 27  # Enough for a 5x5 or a 3x3x3 window.
_SMALL_FOLD_NODES = 40  # Only a fold of fewer nodes is unrolled.
_NARROWEST_ROW_REDUCTION = 8  # Lanes.
_REGISTERS_PER_LOOPED_FOLD = 4
_REGISTERS_PER_UNROLLED_FOLD = 16  # The estimate for each register of results.
_REGISTERS_PER_COSTLY_OP = 4
_SPARE_REGISTERS = 6  # Left for the work when a filter stays in registers.
_MOST_BYTES_PACKED_BY_SCALARS = 2 * MIB
_SMALLEST_SQUARE = 4  # The side of a square that is worth transposing.


def choose(part: str, nest: Nest, target: Target) -> PartStep:
    """Returns how to vectorize a nest, or why it stays scalar."""
    folds = folds_in(nest.roots)
    lane = choose_lane(nest, folds, target)
    if isinstance(lane, WhyScalar):
        return Scalar(part=part, reason=lane)
    if any(lane in loop.free for loop in folds):
        return _choose_with_fold_in_each_lane(part, nest, lane, target)

    across = None if folds else _transposed_counter(nest, lane)
    if across is not None:
        return Vectorize(
            part=part,
            loop=nest.variables.index(lane),
            width=fitted_width(fitted_width(target.lanes, nest.loops[lane]), nest.loops[across]),
            transposed_with=nest.variables.index(across),
        )
    width = fitted_width(_elementwise_width(nest, target), nest.loops[lane])
    if not folds and len(nest.stores) == 1 and any(part.op in COSTLY_OPS for part in walk(nest.roots)):
        # Such an op is one long chain of instructions, and several registers hide each other's latency.
        width = interleaved_width(width, nest.loops[lane], _REGISTERS_PER_COSTLY_OP)
    return Vectorize(part=part, loop=nest.variables.index(lane), width=width)


def other_widths(step: PartStep, nest: Nest, target: Target) -> list[PartStep]:
    """Returns the step with narrower and with wider vectors, where the nest has enough work for that to matter."""
    if not isinstance(step, Vectorize) or not any(
        isinstance(part, Fold) or part.op in COSTLY_OPS for part in walk(nest.roots)
    ):
        return []
    widest = min(_REGISTERS_PER_LOOPED_FOLD * target.lanes, bounds(nest.extents[step.loop]).high)
    widths = (step.width // 2, step.width * 2)
    return [structs.replace(step, width=width) for width in widths if target.lanes <= width <= widest]


def choose_once(part: str, nest: Nest, target: Target) -> PartStep:
    """Returns how to run a nest that prepares weights. For few, vectors take longer to compile than they save."""
    if all(
        bounds(load.buffer.byte_length).high <= _MOST_BYTES_PACKED_BY_SCALARS
        for load in loads_in(nest.roots)
        if not load.buffer.is_temporary
    ):
        return Scalar(part=part, reason=WhyScalar.RUNS_ONCE)
    return choose(part, nest, target)


def choose_lane(nest: Nest, folds: Sequence[Fold], target: Target) -> Variable | WhyScalar:
    """Returns the counter that should run across the lanes, or why none should. `folds` are those of the nest."""
    if target.is_scalar:
        return WhyScalar.SCALAR_KERNEL
    if not nest.variables:
        return WhyScalar.SINGLE_POINT
    lane = nest.variables[-1] if folds else _cheapest_counter_to_store_along(nest, target)
    obstacle = obstacle_to_vectors(nest, lane)
    if obstacle is not None:
        return obstacle
    if any(lane in loop.free and _reduces_along_rows(loop, lane, target) for loop in folds):
        return WhyScalar.REDUCES_ALONG_ROWS
    return lane


def obstacle_to_vectors(nest: Nest, lane: Variable) -> WhyScalar | None:
    """Returns why the nest's stores cannot be made with this counter across the lanes, or None if they can."""
    places = nest.places
    if any(is_sub_byte(place.type) for place in places):
        return WhyScalar.SUB_BYTE_STORES
    if any(lane not in place.free for place in places):
        return WhyScalar.SHARED_PLACE
    return None


def _cheapest_counter_to_store_along(nest: Nest, target: Target) -> Variable:
    """Returns the last counter, unless its loop is short or scattered and another one fills the lanes better."""
    extents = nest.loops
    places = nest.places

    def cost_per_element(counter: Variable) -> float:
        filled_lanes = min(max(bounds(extents[counter]).high, 1), target.lanes)
        return (1 + 2 * access_cost(places, counter, target.lanes)) / filled_lanes

    return min(reversed(nest.variables), key=cost_per_element)


def _reduces_along_rows(loop: Fold, lane: Variable, target: Target) -> bool:
    """Returns whether a fold reads memory better across its own counter than across the nest's."""
    fold_lanes = best_lanes(loop, target)
    if fold_lanes is None or fold_lanes.width < min(_NARROWEST_ROW_REDUCTION, target.lanes):
        return False
    body = loop.following
    return access_cost(body, fold_lanes.counter, target.lanes) < access_cost(body, lane, target.lanes)


def _choose_with_fold_in_each_lane(part: str, nest: Nest, lane: Variable, target: Target) -> Vectorize:
    unrolled_steps: list[int] = []

    def unroll_if_small(loop: Fold) -> list[Node] | None:
        unrolled_steps.append(_steps_to_unroll(loop, lane))
        return _unrolled_by(loop, unrolled_steps[-1])

    # The width depends on what is left once the small folds are unrolled.
    nest = map_folds(nest, unroll_if_small)
    is_looped = any(lane in loop.free for loop in folds_in(nest.roots))
    registers = _REGISTERS_PER_LOOPED_FOLD if is_looped else target.registers // _REGISTERS_PER_UNROLLED_FOLD
    width = interleaved_width(target.lanes, nest.loops[lane], registers)
    return Vectorize(
        part=part,
        loop=nest.variables.index(lane),
        width=width,
        unrolled_steps=tuple(unrolled_steps) if any(unrolled_steps) else (),
        lanes_go_outside=not is_looped and _filter_fits_in_registers(nest, width, target),
    )


def _steps_to_unroll(loop: Fold, lane: Variable) -> int:
    if lane not in loop.free or len(list(walk([loop]))) >= _SMALL_FOLD_NODES:
        return 0
    extents = unrollable_extents(loop, _MAX_UNROLLED_STEPS)
    if loop.counters and not extents:
        return 0
    return math.prod(extents)


def _unrolled_by(loop: Fold, steps: int) -> list[Node] | None:
    return unrolled(loop, steps) if steps else None


def _filter_fits_in_registers(nest: Nest, width: int, target: Target) -> bool:
    """Returns whether there are vector loads that the last loop but one does not move, and few enough to hold."""
    if len(nest.variables) < 2:
        return False
    row, lane = nest.variables[-2:]
    steady_loads = [load for load in loads_in(nest.roots) if lane in load.free and row not in load.free]
    registers = len(steady_loads) * width // target.lanes
    return 0 < registers <= target.registers - _SPARE_REGISTERS


def _elementwise_width(nest: Nest, target: Target) -> int:
    """Returns the lanes of one register. A nest that only moves narrow elements needs no 32 bits for each."""
    bits = LANE_BITS
    if all(isinstance(store.value, Load | Constant) for store in nest.stores):
        bits = min(max(storage_bits(place.type) for place in nest.places), LANE_BITS)
    return target.vector_bytes * 8 // bits


def _transposed_counter(nest: Nest, lane: Variable) -> Variable | None:
    """Returns a counter along which some load is contiguous that the lanes would have to gather."""
    extents = nest.loops
    for counter in nest.variables:
        side = min(bounds(extents[counter]).high, bounds(extents[lane]).high)
        if counter is not lane and side >= _SMALLEST_SQUARE and transposed_loads(nest, lane, counter):
            return counter
    return None


def apply(step: PartStep, nest: Nest) -> Nest:
    """Returns the nest as a `VectorNest`, with its loops reordered and its folds rewritten, or else unchanged."""
    if not isinstance(step, Vectorize):
        return nest
    _check(step, nest)
    if step.unrolled_steps:
        steps = iter(step.unrolled_steps)
        nest = map_folds(nest, lambda loop: _unrolled_by(loop, next(steps, 0)))

    innermost = [step.loop] if step.transposed_with is None else [step.transposed_with, step.loop]
    order = [position for position in range(len(nest.variables)) if position not in innermost] + innermost
    return VectorNest(
        variables=[nest.variables[position] for position in order],
        extents=[nest.extents[position] for position in order],
        stores=nest.stores,
        origin=nest.origin,
        width=step.width,
        is_tiled=step.transposed_with is not None,
        may_overlap=is_repeatable(nest),
        lanes_go_outside=step.lanes_go_outside,
    )


def _check(step: Vectorize, nest: Nest) -> None:
    loops = range(len(nest.variables))
    require(step.loop in loops, f"{step.part} has no loop {step.loop}")
    require_vector_width(step.width)
    obstacle = obstacle_to_vectors(nest, nest.variables[step.loop])
    require(obstacle is None, f"{step.part} cannot be vectorized along loop {step.loop}, as {obstacle}")
    if step.lanes_go_outside:
        require(len(loops) > 1, f"{step.part} has no loop for the lanes to go outside of")
    if step.transposed_with is not None:
        is_other_loop = step.transposed_with in loops and step.transposed_with != step.loop
        require(is_other_loop, f"{step.part} has no other loop {step.transposed_with}")
        require(not folds_in(nest.roots), "a nest with a fold cannot be transposed")
