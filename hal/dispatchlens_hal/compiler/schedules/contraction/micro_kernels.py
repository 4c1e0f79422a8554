"""Chooses the shape of the micro-kernel's loop, and builds the fold that accumulates a register tile."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from dispatchlens_analyses.kernels.ir import Load, counters_for, linearize
from dispatchlens_analyses.symbolic.nodes import (
    INDEX,
    Constant,
    Index,
    Node,
    Operation,
    Variable,
    bounds,
    lift,
    product,
    variable,
    walk,
)
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_hal.compiler.folds import unrolled
from dispatchlens_hal.compiler.nests import is_contiguous_along, is_repeatable, stride_of
from dispatchlens_hal.compiler.schedules.contraction.blocks import Block
from dispatchlens_hal.compiler.schedules.contraction.epilogues import epilogue_at
from dispatchlens_hal.compiler.schedules.contraction.matching import Contraction, largest_stride
from dispatchlens_hal.compiler.schedules.contraction.register_tiles import is_evenly_spaced, shares_loads
from dispatchlens_hal.compiler.steps import MicroKernel, require
from dispatchlens_hal.compiler.target import Target

UNROLLED_STEPS = 2
_SMALL_TILE_REGISTERS = 12
_UNROLLED_FROM_TILES = 8  # Down the rows. With fewer, the longer code does not repay compiling it.
_SHORT_WINDOW_SIDES = (2, 3)
_WINDOW_TILE_REGISTERS = 20  # A larger tile leaves no registers for the loads that unrolling moves up.
_MOST_DIRECT_OPS = 10  # Ops of an epilogue that are worth repeating for every register.
_CHEAP_OPS = (
    "addf",
    "mulf",
    "subf",
    "divf",
    "addi",
    "cmpf",
    "select",
    "maximumf",
    "minimumf",
    "maxnumf",
    "minnumf",
    "sitofp",
    "trunci",
    "extui",
    "cmpi",
    "andi",
)
# The op that adds this many products to each lane of an accumulator.
ACCUMULATING_OPS = {1: "multiply_add", 2: "dot2"}


class Product(NamedTuple):
    """The operands that one accumulator multiplies at a step of the sum."""

    a: Node
    b: Node


def choose(block: Block, target: Target) -> MicroKernel:
    """Returns how far to unroll the sum, and whether to store straight from the registers."""
    unrolls_window = _has_short_window(block)
    return MicroKernel(
        unroll=UNROLLED_STEPS if _gains_from_unrolling(block) and not unrolls_window else 1,
        unrolls_window=unrolls_window,
        stores_directly=not block.is_depth_blocked and prefers_direct_stores(block.contraction),
        prefetches_a=_reads_far_rows(block, target),
        prefetches_c=_writes_far_rows(block, target),
    )


def variants(step: MicroKernel, block: Block, target: Target) -> list[MicroKernel]:
    """Returns the micro-kernels that differ from one in a single decision, and fit the block."""
    unrolls = [steps for steps in (2 * step.unroll, step.unroll // 2) if steps and _divides_every_block(block, steps)]
    others = [] if step.unrolls_window else [structs.replace(step, unroll=steps) for steps in unrolls]
    if not block.is_depth_blocked and _can_store_directly(block.contraction):
        others.insert(0, structs.replace(step, stores_directly=not step.stores_directly))
    if block.contraction.stores_in_order:
        others.insert(1, structs.replace(step, prefetches_c=not step.prefetches_c))
    return others


def _reads_far_rows(block: Block, target: Target) -> bool:
    """Returns whether A is large and not packed. The hardware does not prefetch its short rows."""
    contraction = block.contraction
    a = block.factors.a
    if block.tile.packs_a or not isinstance(a, Load) or len(contraction.depth) > 1 or len(contraction.rows) > 1:
        return False
    a_bytes = contraction.nominal_points([*contraction.rows, *contraction.depth]) * contraction.element_bytes
    return a_bytes > target.caches.resident_a_bytes and stride_of(a, contraction.depth[0]) == 1


def _writes_far_rows(block: Block, target: Target) -> bool:
    """Returns whether the results go to lines that are not at hand. Stores would wait for those one after another."""
    contraction = block.contraction
    if not contraction.stores_in_order or block.is_depth_blocked:
        return False
    result_bytes = contraction.nominal_points(contraction.nest.variables) * contraction.element_bytes
    is_own = all(place.buffer.is_temporary for place in contraction.nest.places)
    return result_bytes > (target.caches.l2_bytes if is_own else target.caches.strip_bytes)


def _gains_from_unrolling(block: Block) -> bool:
    """Returns whether the tile is so small that the overhead of its loop matters."""
    tile = block.tile
    is_small = tile.mr * tile.vectors <= _SMALL_TILE_REGISTERS
    is_used_often = block.contraction.nominal_points(block.contraction.rows) >= _UNROLLED_FROM_TILES * tile.mr
    return is_small and is_used_often and _divides_every_block(block, UNROLLED_STEPS)


def _divides_every_block(block: Block, steps: int) -> bool:
    return block.whole_depths[-1] % steps == 0 and block.max_depths[-1] % steps == 0


def _has_short_window(block: Block) -> bool:
    if len(block.depths) < 2 or block.tile.mr * block.tile.vectors > _WINDOW_TILE_REGISTERS:
        return False
    contraction = block.contraction
    if shares_loads(contraction, block.tile.mr):
        return True
    row_stride, step_stride = (
        largest_stride(contraction.a, loops[-1]) for loops in (contraction.rows, contraction.depth)
    )
    if is_evenly_spaced(contraction, block.tile.mr) and 0 < row_stride < step_stride * bounds(block.depths[-1]).high:
        return False  # Neighbouring rows would share their loads, which then take too many registers.
    return block.depths[-1] in _SHORT_WINDOW_SIDES and block.depths[-2] != 1


def _can_store_directly(contraction: Contraction) -> bool:
    """Returns whether a register's lanes are stored side by side, and a row may be stored twice."""
    return contraction.stores_in_order and is_repeatable(contraction.nest)


def prefers_direct_stores(contraction: Contraction) -> bool:
    """Returns whether finished sums can go straight to their places, through an epilogue that is light enough."""
    if not _can_store_directly(contraction):
        return False
    epilogue = epilogue_at(contraction, {}, variable(kind=contraction.accumulator_type))
    values = [store.value for store in epilogue.stores]
    ops = [part.op for part in walk(values) if part.type != INDEX and not isinstance(part, Constant | Variable | Load)]
    if len(ops) > _MOST_DIRECT_OPS or any(op not in _CHEAP_OPS for op in ops):
        return False
    return is_contiguous_along(values, contraction.column)


def check(step: MicroKernel, block: Block) -> None:
    """Raises `PlanError` if the step does not fit the block."""
    require(step.unroll > 0, "a turn must take at least one step")
    require(_divides_every_block(block, step.unroll), f"the sum's blocks are no multiple of {step.unroll} steps")
    if step.unrolls_window:
        is_static = isinstance(block.depths[-1], int)
        require(is_static and step.unroll == 1, "only a whole loop of a static length can be written out")
    if step.stores_directly:
        can_store = not block.is_depth_blocked and _can_store_directly(block.contraction)
        require(can_store, "these results cannot be stored straight from the registers")


def loop_extents(step: MicroKernel, block: Block) -> list[Index]:
    """Returns the extents of the sum's loops, with unrolled steps as one more loop."""
    if step.unroll == 1:
        return block.depths
    return [*block.depths[:-1], block.depths[-1] // step.unroll, step.unroll]


def turn_extents(step: MicroKernel, block: Block) -> list[Index]:
    """Returns the extents of the loops that remain in the code, since they are not unrolled."""
    extents = loop_extents(step, block)
    return extents[:-1] if step.unroll > 1 or step.unrolls_window else extents


def accumulate(
    block: Block,
    counters: Sequence[Variable],
    extents: Sequence[Index],
    products: Sequence[Product],
    initial: Sequence[Node],
) -> Fold:
    """Returns a fold that has an accumulator for each of the products."""
    kind = block.contraction.accumulator_type
    op = ACCUMULATING_OPS[block.tile.products_per_lane]
    accumulators = [variable(kind=kind) for _ in products]
    following = [Operation(op, kind, a, b, accumulator) for (a, b), accumulator in zip(products, accumulators)]
    return Fold(counters, extents, accumulators, initial, following)


class SumLoops:
    """The micro-kernel's loops over the steps of a block."""

    def __init__(self, step: MicroKernel, block: Block) -> None:
        self._block = block
        self._extents = loop_extents(step, block)
        self._counters = counters_for(self._extents)
        turns = turn_extents(step, block)
        self._unrolls_last_loop = len(turns) < len(self._extents)

        self.unroll = step.unroll
        self.turn_count = product(turns)
        self.turn = linearize(self._counters[: len(turns)], turns)
        # The index along each of the block's `depths`.
        self.depth_indices: Sequence[Index] = self._counters
        if step.unroll > 1:
            innermost = lift(linearize(self._counters[-2:], self._extents[-2:]))
            self.depth_indices = [*self._counters[:-2], innermost]

    def sums(self, products: Sequence[Product], initial: Sequence[Node]) -> list[Node]:
        """Returns the sum of each of the products over the block."""
        loop = accumulate(self._block, self._counters, self._extents, products, initial)
        return unrolled(loop, bounds(self._extents[-1]).high) if self._unrolls_last_loop else loop.results()
