"""Chooses the register tile of a contraction, by estimating the cycles of every tile that fits."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from dispatchlens_analyses.symbolic.nodes import Index, Node, bounds, ceil_div
from dispatchlens_hal.compiler.nests import is_contiguous_along, strides_along
from dispatchlens_hal.compiler.schedules.contraction.matching import Contraction, largest_stride
from dispatchlens_hal.compiler.steps import PlanError, RegisterTile, require, require_vector_width
from dispatchlens_hal.compiler.target import Target

_MOST_VECTORS = 4
_MOST_ROWS = 14

# The ranges that the integer dot-product instructions take.
_SIGNED_BYTE = range(-128, 128)
_UNSIGNED_BYTE = range(256)
_SIGNED_HALF_WORD = range(-32767, 32768)  # Without -32768, two of whose squares overflow a lane.

# The cost model, in cycles. It is for a core that starts two multiply-adds or two loads in a cycle.
_MULTIPLY_ADDS_PER_CYCLE = 2
_MULTIPLY_ADD_LATENCY = 4
_LOADS_PER_CYCLE = 1.7  # As measured.
_BOOKKEEPING_PER_CYCLE = 12  # Loads and counting take a little from the multiply-adds.
_ADDRESSABLE_ROWS = 8  # Further rows of A find no register for their address.
_SPILLED_ROW_CYCLES = 0.4
_TILE_CYCLES = 30  # To enter and leave the micro-kernel.
_NEARBY_STRIDE = 16  # Elements.
_STRIDED_A_SLOWDOWN = 1.4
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

    @property
    def depth_extents(self) -> list[Index]:
        """The extents of the sum's loops, where the products that share a lane count as one step."""
        outermost, *inner = self.contraction.extents_of(self.contraction.depth)
        if self.tile.products_per_lane > 1:
            outermost = ceil_div(outermost, self.tile.products_per_lane)
        return [outermost, *inner]


class _Candidate(NamedTuple):
    cycles: float
    tile: RegisterTile


def choose(contractions: Sequence[Contraction], target: Target) -> RegisterTile:
    """Returns the tile, and the reading of the nest, that should take the fewest cycles."""
    candidates = (candidate for contraction in contractions for candidate in _candidates(contraction, target))
    return min(candidates, key=attrgetter("cycles")).tile


def _candidates(contraction: Contraction, target: Target) -> Iterator[_Candidate]:
    lanes = target.vector_bytes // contraction.element_bytes
    products_per_lane = _best_products_per_lane(contraction, target)
    packs_a = _must_pack_a(contraction, products_per_lane)
    costs = _CostModel(contraction, lanes, packs_a)

    # Beside the tile, registers hold a row of B, a broadcast element of A, and a product that is not fused.
    spare_registers = 1 if target.is_x86 else 2
    if products_per_lane > 1 and not target.multiplies_bytes:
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
            )
            yield _Candidate(costs.cycles(tile), tile)


def _best_products_per_lane(contraction: Contraction, target: Target) -> int:
    if target.multiplies_bytes and _can_share_a_lane(contraction, 4):
        return 4
    if _can_share_a_lane(contraction, 2):
        return 2
    return 1


def _can_share_a_lane(contraction: Contraction, products: int) -> bool:
    """Returns whether the factors are integers so small that this many of them fit in 32 bits."""
    if contraction.accumulator_type != "i32" or len(contraction.depth) != 1:
        return False
    if products == 4:
        a_is_byte = _lies_in(contraction.a, _SIGNED_BYTE) or _lies_in(contraction.a, _UNSIGNED_BYTE)
        return a_is_byte and _lies_in(contraction.b, _SIGNED_BYTE)
    return products == 2 and _lies_in(contraction.a, _SIGNED_HALF_WORD) and _lies_in(contraction.b, _SIGNED_HALF_WORD)


def _lies_in(value: Node, allowed: range) -> bool:
    least, greatest = bounds(value)
    return least in allowed and greatest in allowed


def _must_pack_a(contraction: Contraction, products_per_lane: int) -> bool:
    """Returns whether A does not already lie in memory as the micro-kernel needs it."""
    a = contraction.a
    return products_per_lane > 1 or a.op != "load" or a.type != contraction.accumulator_type


class _CostModel:
    """Estimates the cycles of a contraction. What does not depend on the tile's shape is worked out once."""

    def __init__(self, contraction: Contraction, lanes: int, packs_a: bool) -> None:
        self._batches = contraction.nominal_points(contraction.batch)
        self._m = contraction.nominal_points(contraction.rows)
        self._n = contraction.nominal_points([contraction.column])
        self._k = contraction.nominal_points(contraction.depth)

        # A that is read down its columns takes a new cache line, and soon a new page, at every step.
        self._reads_a_far_apart = not packs_a and largest_stride(contraction.a, contraction.depth[-1]) > _NEARBY_STRIDE
        vectors_in_a_row = math.ceil(self._n / lanes)
        store_cycles = _STORE_CYCLES if contraction.stores_in_order else _SCATTERED_STORE_CYCLES
        self._packing_b = self._k * vectors_in_a_row * _cycles_to_pack_a_vector(contraction, lanes)
        self._storing = self._m * vectors_in_a_row * store_cycles
        self._packing_a = self._m * self._k / _A_ELEMENTS_PACKED_PER_CYCLE if packs_a else 0

    def cycles(self, tile: RegisterTile) -> float:
        tile_count = math.ceil(self._m / tile.mr) * math.ceil(self._n / tile.nr)
        multiplying = tile_count * (self._k * self._cycles_per_step(tile) + _TILE_CYCLES)
        return self._batches * (multiplying + self._packing_b + self._storing + self._packing_a)

    def _cycles_per_step(self, tile: RegisterTile) -> float:
        arithmetic = max(tile.mr * tile.vectors / _MULTIPLY_ADDS_PER_CYCLE, _MULTIPLY_ADD_LATENCY)
        bookkeeping = (tile.mr + 1.5 * tile.vectors + 2) / _BOOKKEEPING_PER_CYCLE
        loading = (tile.mr + tile.vectors) / _LOADS_PER_CYCLE
        spilling = max(tile.mr - _ADDRESSABLE_ROWS, 0) * _SPILLED_ROW_CYCLES
        cycles = max(arithmetic + bookkeeping, loading) + spilling
        return cycles * _STRIDED_A_SLOWDOWN if self._reads_a_far_apart else cycles


def _cycles_to_pack_a_vector(contraction: Contraction, lanes: int) -> int:
    if is_contiguous_along([contraction.b], contraction.column):
        return _COPY_CYCLES
    if any(strides_along([contraction.b], counter) == [1] for counter in contraction.depth):
        return _TRANSPOSE_CYCLES
    return _GATHER_CYCLES_PER_LANE * lanes


def apply(tile: RegisterTile, contractions: Sequence[Contraction]) -> TiledContraction:
    """Returns the reading of the nest that the tile is for."""
    contraction = _reading_named_by(tile, contractions)
    require(tile.mr > 0 and tile.vectors > 0, "a register tile must hold at least one register")
    require_vector_width(tile.lanes)
    if tile.products_per_lane != 1:
        fits = _can_share_a_lane(contraction, tile.products_per_lane)
        require(fits, f"{tile.products_per_lane} of these products do not fit in a lane")
    require(tile.packs_a or not _must_pack_a(contraction, tile.products_per_lane), "A must be packed")
    return TiledContraction(contraction, tile)


def _reading_named_by(tile: RegisterTile, contractions: Sequence[Contraction]) -> Contraction:
    for contraction in contractions:
        if (
            contraction.sum_number == tile.sum_number
            and contraction.swaps_factors == tile.swaps_factors
            and contraction.column_loop == tile.column_loop
        ):
            return contraction
    raise PlanError(f"the nest has no contraction that fits the step `{tile}`")
