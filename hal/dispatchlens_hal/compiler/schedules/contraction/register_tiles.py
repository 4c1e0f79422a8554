"""Chooses the register tile of a contraction, by estimating the cycles of every tile that fits."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from dispatchlens_analyses.kernels.ir import Load, loads_in
from dispatchlens_analyses.symbolic.nodes import Index, Node, bounds, ceil_div, free_in, product
from dispatchlens_hal.compiler.dot_products import dot_instruction
from dispatchlens_hal.compiler.nests import is_contiguous_along, stride_of, strides_along
from dispatchlens_hal.compiler.schedules.contraction.factors import Factors, factors_of
from dispatchlens_hal.compiler.schedules.contraction.matching import (
    SHARED_TAPS,
    Contraction,
    largest_stride,
    nominal_size,
)
from dispatchlens_hal.compiler.steps import PlanError, RegisterTile, require, require_vector_width
from dispatchlens_hal.compiler.target import Target

_MOST_VECTORS = 5
_MOST_ROWS = 14
_MOST_SHARING_ROWS = 7  # Each takes two of 16 registers.

_MOST_KEPT_GROWTH = 2  # Weights that packing would blow up further are quicker to read as they are.
_LONGEST_UNPACKED_ROW = 512  # Bytes. Rows of B that lie further apart crowd a few sets of the cache.
_MOST_ROWS_TO_STREAM_B = 8  # So few do not repay packing it.

# The cost model, in cycles. It is for a core that starts two multiply-adds or two loads in a cycle.
_MULTIPLY_ADDS_PER_CYCLE = 2
_MULTIPLY_ADD_LATENCY = 4
_LOADS_PER_CYCLE = 1.6  # Measurements lie between 1.5 and 1.7.
_BOOKKEEPING_PER_CYCLE = 12  # Loads and counting take a little from the multiply-adds.
_ADDRESSABLE_ROWS = 8  # Further rows of A find no register for their address, or no way in their set of L1.
_SPILLED_ROW_CYCLES = 0.4
_TILE_CYCLES = 20  # To enter and leave the micro-kernel.
_ROW_ADDRESS_CYCLES = 2  # To find a row of a tile, if its rows are not evenly spaced.
_STEPS_TO_FIND_ROWS = 3  # The same for all rows, in steps of the sum.
_SECOND_MICRO_KERNEL = 1.02  # A narrower last panel doubles the code, which must gain this much.
_MODEL_ERROR = 1.25  # A tile that is estimated to be this much slower may still win.
_NEARBY_STRIDE = 16  # Elements.
_STRIDED_A_SLOWDOWN = 1.4
_SPILLING_SLOWDOWN = 1.15
_COPY_CYCLES = 3  # To pack a vector of B that lies in order,
_TRANSPOSE_CYCLES = 6  # one that lies along the sum,
_GATHER_CYCLES_PER_LANE = 2  # and any other.
_STORE_CYCLES = 2
_SCATTERED_STORE_CYCLES = 8
_A_ELEMENTS_PACKED_PER_CYCLE = 4


@dataclass(frozen=True)
class TiledContraction:
    """A contraction with its register tile."""

    contraction: Contraction
    tile: RegisterTile
    factors: Factors
    is_packed_ahead: bool = False

    @property
    def streams_b(self) -> bool:
        """Whether B is read where it lies, in the order of memory: a few steps of the sum at a time."""
        return not self.tile.packs_b and has_long_rows(self.contraction, self.factors)

    @property
    def depth_extents(self) -> list[Index]:
        """The extents of the sum's loops, where the products that share a lane count as one step."""
        return _depth_extents(self.contraction, self.factors, self.tile.products_per_lane)


def _depth_extents(contraction: Contraction, factors: Factors, products_per_lane: int) -> list[Index]:
    return [
        ceil_div(extent, products_per_lane if counter is factors.grouped else 1)
        for counter, extent in zip(contraction.depth, contraction.extents_of(contraction.depth))
    ]


class _Candidate(NamedTuple):
    cycles: float
    tile: RegisterTile


def choose(contractions: Sequence[Contraction], target: Target) -> RegisterTile:
    """Returns the tile that should take the fewest cycles, for any of the contractions that a nest can be seen as."""
    return ranked(contractions, target)[0]


def ranked(contractions: Sequence[Contraction], target: Target) -> list[RegisterTile]:
    """Returns the best tile of each width, from the one that should take the fewest cycles. None is far behind."""
    candidates = [candidate for contraction in contractions for candidate in _candidates(contraction, target)]
    candidates.sort(key=attrgetter("cycles"))
    tiles: dict[tuple[bool, int, int], RegisterTile] = {}
    for cycles, tile in candidates:
        if cycles <= _MODEL_ERROR * candidates[0].cycles:
            tiles.setdefault((tile.swaps_factors, tile.column_loop, tile.vectors), tile)
    return list(tiles.values())


def _candidates(contraction: Contraction, target: Target) -> Iterator[_Candidate]:
    lanes = target.vector_bytes // contraction.element_bytes
    products_per_lane, factors = _widest_factors(contraction, target)
    packs_a = not isinstance(factors.a, Load)
    costs = _CostModel(contraction, factors, products_per_lane, lanes, target)

    # Beside the tile, registers hold a row of B, a broadcast element of A, and a product that is not fused.
    spare_registers = 1 if target.is_x86 else 2
    if products_per_lane > 1 and contraction.accumulator_type == "i32":
        spare_registers += 1
    for vectors in range(1, _MOST_VECTORS + 1):
        most_rows = min((target.registers - vectors - spare_registers) // vectors, _MOST_ROWS)
        for rows in range(1, most_rows + 1):
            tile = RegisterTile(
                sum_number=contraction.sum_number,
                swaps_factors=contraction.swaps_factors,
                column_loop=contraction.column_loop,
                mr=rows,
                vectors=vectors,
                lanes=lanes,
                products_per_lane=products_per_lane,
                packs_a=packs_a,
                packs_b=_is_worth_packing(contraction, factors, vectors * lanes),
            )
            yield _Candidate(costs.cycles(tile), tile)


def _widest_factors(contraction: Contraction, target: Target) -> tuple[int, Factors]:
    """Returns the most products that the target can add to a lane at once, and the operands for that."""
    if contraction.accumulator_type == "i32":
        counts = [2, 1] if dot_instruction(target, "dot2", "i32") else [1]
    else:
        counts = [2, 1] if target.multiplies_bf16_pairs else [1]
    return next((count, factors) for count in counts if (factors := factors_of(contraction, count)))


def _can_be_read_in_place(contraction: Contraction, factors: Factors, nr: int) -> bool:
    """Returns whether whole vectors can be loaded from where B lies."""
    has_whole_panels = contraction.extents[contraction.column] % nr == 0
    return isinstance(factors.b, Load) and stride_of(factors.b, contraction.column) == 1 and has_whole_panels


def _is_worth_packing(contraction: Contraction, factors: Factors, nr: int) -> bool:
    if not _can_be_read_in_place(contraction, factors, nr):
        return True
    has_few_rows = bounds(product(contraction.extents_of(contraction.rows))).high <= _MOST_ROWS_TO_STREAM_B
    return has_long_rows(contraction, factors) and not (has_few_rows and len(contraction.depth) == 1)


def has_long_rows(contraction: Contraction, factors: Factors) -> bool:
    """Returns whether the steps of the sum lie too far apart in B for a tile to run down all of them."""
    return largest_stride(factors.b, contraction.depth[-1]) * contraction.element_bytes > _LONGEST_UNPACKED_ROW


def can_keep_b(contraction: Contraction, products_per_lane: int, target: Target) -> bool:
    """Returns whether B is made of constants alone, and is not much larger once it is packed."""
    loads = loads_in([contraction.b])
    if not loads or not all(load.buffer.binding in target.constant_bindings for load in loads):
        return False
    sizes = [*contraction.extents_of([*contraction.b_batch, contraction.column, *contraction.depth]), contraction.b]
    if not free_in(*sizes, *(load.buffer.offset for load in loads)) <= contraction.extents.keys():
        return False  # It differs from one turn of an outer loop to the next.
    packed_bits = 8 * contraction.element_bytes // products_per_lane
    packed = packed_bits * contraction.nominal_points([*contraction.b_batch, contraction.column, *contraction.depth])
    return packed <= _MOST_KEPT_GROWTH * 8 * max(nominal_size(load.buffer.byte_length) for load in loads)


def keeps_to_lines(contraction: Contraction, mr: int) -> bool:
    """Returns whether each tile of an image's pixels stays within one line, which makes its rows evenly spaced.

    The last tile of a line then moves back, and repeats some work.
    """
    length = contraction.extents[contraction.rows[-1]]
    if len(contraction.rows) < 2 or not isinstance(length, int) or length < mr:
        return False
    return contraction.nominal_points(contraction.depth) * (-length % mr) <= _STEPS_TO_FIND_ROWS * length


def is_evenly_spaced(contraction: Contraction, mr: int) -> bool:
    """Returns whether the rows of a tile lie a fixed distance apart."""
    return len(contraction.rows) == 1 or keeps_to_lines(contraction, mr)


def shares_loads(contraction: Contraction, mr: int) -> bool:
    """Returns whether a tile keeps an element of A in a register for each row, for the next tap of the row before."""
    return contraction.shared_tap is not None and mr <= _MOST_SHARING_ROWS and is_evenly_spaced(contraction, mr)


class _CostModel:
    """Estimates the cycles of a contraction. What does not depend on the tile's shape is worked out once."""

    def __init__(
        self, contraction: Contraction, factors: Factors, products_per_lane: int, lanes: int, target: Target
    ) -> None:
        self._batches = contraction.nominal_points(contraction.batch)
        self._m = contraction.nominal_points(contraction.rows)
        self._n = contraction.nominal_points([contraction.column])
        self._contraction = contraction
        self._has_dynamic_columns = not isinstance(contraction.extents[contraction.column], int)
        self._line = contraction.nominal_points(contraction.rows[-1:])
        row_stride = largest_stride(contraction.a, contraction.rows[-1])
        self._registers = target.registers
        step_stride = largest_stride(contraction.a, contraction.depth[-1])
        self._slides_along_line = 0 < row_stride < step_stride * contraction.nominal_points(contraction.depth[-1:])
        self._do_rows_collide = row_stride % (2 * target.caches.colliding_stride) == 0
        self._has_one_static_line = contraction.extents_of(contraction.rows) == [self._m]
        depths = list(map(nominal_size, _depth_extents(contraction, factors, products_per_lane)))
        self._k = math.prod(depths)

        # A that is read down its columns takes a new cache line, and soon a new page, at every step.
        packs_a = not isinstance(factors.a, Load)
        step_stride = min(largest_stride(factors.a, counter) for counter in contraction.depth)
        self._reads_a_far_apart = not packs_a and step_stride > _NEARBY_STRIDE
        vectors_in_a_row = math.ceil(self._n / lanes)
        store_cycles = _STORE_CYCLES if contraction.stores_in_order else _SCATTERED_STORE_CYCLES
        self._storing = self._m * vectors_in_a_row * store_cycles
        # The windows of a convolution overlap, and what they share is packed once.
        self._packing_a = self._m * max(depths) / _A_ELEMENTS_PACKED_PER_CYCLE if packs_a else 0
        self._packing_b = 0
        if not can_keep_b(contraction, products_per_lane, target):
            self._packing_b = self._k * vectors_in_a_row * _cycles_to_pack_a_vector(contraction, factors.b, lanes)

    def cycles(self, tile: RegisterTile) -> float:
        whole_panels, last_width = divmod(self._n, tile.nr)
        across = whole_panels * self._tile_cycles(tile.mr, tile.vectors)
        if self._has_dynamic_columns:
            across = (self._n / tile.nr + 1) * self._tile_cycles(tile.mr, tile.vectors)  # The last is masked.
        elif last_width:
            across += self._tile_cycles(tile.mr, math.ceil(last_width / tile.lanes))
            across *= _SECOND_MICRO_KERNEL
        run = self._line if keeps_to_lines(self._contraction, tile.mr) else self._m
        multiplying = self._m // run * math.ceil(run / tile.mr) * across
        packing_b = self._packing_b if tile.packs_b else 0
        return self._batches * (multiplying + packing_b + self._storing + self._packing_a)

    def _tile_cycles(self, rows: int, vectors: int) -> float:
        addresses = 1 if self._has_one_static_line or keeps_to_lines(self._contraction, rows) else rows
        arithmetic = max(rows * vectors / _MULTIPLY_ADDS_PER_CYCLE, _MULTIPLY_ADD_LATENCY)
        loads_of_a = (rows + SHARED_TAPS - 1) / SHARED_TAPS if shares_loads(self._contraction, rows) else rows
        bookkeeping = (loads_of_a + 1.5 * vectors + 2) / _BOOKKEEPING_PER_CYCLE
        loading = (loads_of_a + vectors) / _LOADS_PER_CYCLE
        spilling = max((rows if self._do_rows_collide else addresses) - _ADDRESSABLE_ROWS, 0) * _SPILLED_ROW_CYCLES
        step = max(arithmetic + bookkeeping, loading) + spilling
        if self._reads_a_far_apart:
            step *= _STRIDED_A_SLOWDOWN
        if self._slides_along_line and addresses > 1 and math.gcd(rows, self._line) > 1:
            # Some rows are always neighbours. They share their loads, which then stay in registers that a tile needs.
            step *= _SPILLING_SLOWDOWN if (rows + 1) * vectors + 2 >= self._registers else 1
        return self._k * step + _TILE_CYCLES + addresses * _ROW_ADDRESS_CYCLES


def _cycles_to_pack_a_vector(contraction: Contraction, b: Node, lanes: int) -> int:
    if is_contiguous_along([b], contraction.column):
        return _COPY_CYCLES
    loads = max(len(strides_along([b], contraction.column)), 1)
    if any(set(strides_along([b], counter)) == {1} for counter in contraction.depth):
        return _TRANSPOSE_CYCLES * loads
    return _GATHER_CYCLES_PER_LANE * lanes * loads


def apply(tile: RegisterTile, contractions: Sequence[Contraction]) -> TiledContraction:
    """Returns the contraction that the tile names, with the operands of its micro-kernel."""
    contraction = _contraction_for(tile, contractions)
    require(tile.mr > 0 and tile.vectors > 0, "a register tile must hold at least one register")
    require_vector_width(tile.lanes)
    factors = factors_of(contraction, tile.products_per_lane)
    if factors is None:
        raise PlanError(f"{tile.products_per_lane} of these products do not fit in a lane")
    require(tile.packs_a or isinstance(factors.a, Load), "A must be packed")
    require(tile.packs_b or _can_be_read_in_place(contraction, factors, tile.nr), "B must be packed")
    return TiledContraction(contraction, tile, factors)


def _contraction_for(tile: RegisterTile, contractions: Sequence[Contraction]) -> Contraction:
    for contraction in contractions:
        if (
            contraction.sum_number == tile.sum_number
            and contraction.swaps_factors == tile.swaps_factors
            and contraction.column_loop == tile.column_loop
        ):
            return contraction
    raise PlanError(f"the nest has no contraction that fits the step `{tile}`")
