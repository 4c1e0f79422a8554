"""The schedule for a few rows times a B that is no weight, and whose columns each lie in one run of memory.

Packing such a B would take longer than the product. So the lanes run along the sum: each takes one word of a vector,
and sums its own share as if that were a matrix of a batch. A is packed in the order in which the lanes meet it.

```text
parallel for each workgroup:      one matrix of the batch, some blocks of columns
  for each block:
    for each tile of a few columns and rows:
      micro-kernel, which leaves a vector for each result
    add up the lanes, and the last steps of the sum, which fill no vector
    epilogue
```
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from dispatchlens_analyses.kernels.effect_nodes import PrefetchHint
from dispatchlens_analyses.kernels.elements import cast
from dispatchlens_analyses.kernels.folds import reduction
from dispatchlens_analyses.kernels.ir import (
    Buffer,
    Load,
    Loop,
    Nest,
    Statement,
    Store,
    counters_for,
    delinearize,
    loads_in,
)
from dispatchlens_analyses.symbolic.building import build, substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, bounds, ceil_div, minimum, product, variable
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.decisions import FinishPart
from dispatchlens_hal.compiler.nests import VectorNest, is_sub_byte, stride_of
from dispatchlens_hal.compiler.schedules.packed import choosing, weights
from dispatchlens_hal.compiler.schedules.packed.codings import TileRegisters
from dispatchlens_hal.compiler.schedules.packed.loops import block_length
from dispatchlens_hal.compiler.schedules.packed.matching import Point, Product
from dispatchlens_hal.compiler.schedules.packed.nibbles import Nibbles
from dispatchlens_hal.compiler.schedules.packed.non_finite import unless_finite
from dispatchlens_hal.compiler.schedules.packed.tiles import FEW_ROWS
from dispatchlens_hal.compiler.schedules.packed.weights import NOTHING, Elements
from dispatchlens_hal.compiler.steps import ProductInPlace
from dispatchlens_hal.compiler.target import LANE_BITS, Target

_FEWEST_COLUMNS = 16  # That repay packing A.
_FEWEST_STEPS = 128  # A shorter sum spends its time on adding up the lanes.
_LEAST_SHARE_IN_VECTORS = 0.75
_MOST_ROWS_IN_A_TILE = 4
_MOST_COLUMNS_IN_A_TILE = 4
_COLUMNS_IN_A_BLOCK = 48
_BYTES_PER_WORKGROUP = 64 << 10
_WORKGROUPS_PER_THREAD = 4


class Reading(NamedTuple):
    """A product whose sum is shared out among the lanes, but for the last steps of one loop."""

    whole: Product
    coding: Elements
    cut: Variable
    first_left_over: Index


def reading_of(matrices: Product, lanes: int, reads_subnormals: bool) -> Reading | None:
    """Returns how the lanes read B, or None unless it is one array of floats or of scaled integers along the sum."""
    grouped = choosing.grouped_floats(matrices.with_one_column_loop())
    source = grouped and weights.source_of(weights.scaled_form(grouped.b).element)
    if grouped is None or not isinstance(source, Load) or stride_of(source, grouped.depth[-1]) != 1:
        return None
    if source.args[0].is_data:
        return None  # The next columns cannot be prefetched without reading their indices.
    for per_word in (LANE_BITS // storage_bits(source.type), 1):
        if per_word and (shares := _shared_out(grouped, source, lanes, per_word)):
            shared, cut, first_left_over = shares
            coding = choosing.float_coding(shared, lanes, reads_subnormals)
            first, *others = loads_in([coding.panels.at({}, 0)])
            if coding.costs.operands == per_word and not others and not is_sub_byte(first.type):
                return Reading(grouped, coding, cut, first_left_over)
    return None


def _shared_out(whole: Product, source: Load, lanes: int, per_word: int) -> tuple[Product, Variable, Index] | None:
    """Returns the product with a loop over the lanes, the loop that they share, and its first step that none takes."""
    *groups, last = whole.depth
    length = whole.extents[last]
    per_vector = lanes * per_word
    lane = variable(lanes)
    is_short = isinstance(length, int) and 0 < length < per_vector
    if not is_short:
        cut, first_left_over = last, length // per_vector * per_vector
        steps: dict[Variable, Index] = {group: whole.extents[group] for group in groups}
        step = variable(length // per_vector * per_word)
        point: Point = {last: step // per_word * per_vector + lane * per_word + step % per_word}
        steps[step] = length // per_vector * per_word
    elif groups and per_vector % length == length % per_word == 0 and stride_of(source, groups[0]) == length:
        # A vector holds several groups, and so each word of it has its own scale.
        cut, count, words = groups[0], per_vector // length, length // per_word
        first_left_over = whole.extents[cut] // count * count
        vector, step = counters_for([whole.extents[cut] // count, per_word])
        point = {cut: vector * count + lane // words, last: lane % words * per_word + step}
        steps = {vector: whole.extents[cut] // count, step: per_word}
    else:
        return None
    a, b = substitute([whole.a, whole.b], point)
    extents = whole.extents | steps | {lane: lanes}
    return replace(whole, a=a, b=b, extents=extents, depth=list(steps), lane=lane), cut, first_left_over


def choose(products: Sequence[Product], target: Target) -> ProductInPlace | None:
    """Returns the step for the product with the most columns, or None if none gains from it."""
    for matrices in sorted(products, key=lambda each: -each.nominal_count(each.columns)):
        rows = matrices.count(matrices.rows)
        if not isinstance(rows, int) or rows > FEW_ROWS or matrices.nominal_count(matrices.depth) < _FEWEST_STEPS:
            continue
        reading = reading_of(matrices, target.lanes, target.has_fast_subnormals)
        if reading and _gains(reading):
            return _step_for(reading, rows, target)
    return None


def _gains(reading: Reading) -> bool:
    whole = reading.whole
    in_vectors = bounds(reading.first_left_over).high / max(bounds(whole.extents[reading.cut]).high, 1)
    return whole.nominal_count(whole.columns) >= _FEWEST_COLUMNS and in_vectors >= _LEAST_SHARE_IN_VECTORS


def _step_for(reading: Reading, rows: int, target: Target) -> ProductInPlace:
    whole, coding = reading.whole, reading.coding
    mr = math.ceil(rows / math.ceil(rows / _MOST_ROWS_IN_A_TILE))
    # A column takes a register for its word, and for each row one for the sum and one for that of a group.
    per_column = 1 + mr * (1 + coding.is_quantized)
    nr = max(min((target.registers - coding.costs.masks - 2) // per_column, _MOST_COLUMNS_IN_A_TILE), 1)
    block_bytes = _COLUMNS_IN_A_BLOCK * target.lanes * coding.column_bytes
    blocks = math.ceil(whole.nominal_count(whole.columns) / _COLUMNS_IN_A_BLOCK)
    all_blocks = blocks * whole.nominal_count(whole.batch)
    fair_share = all_blocks // (target.threads * _WORKGROUPS_PER_THREAD)
    return ProductInPlace(
        sum_number=whole.sum_number,
        swaps_factors=whole.swaps_factors,
        reads_subnormals=target.has_fast_subnormals and isinstance(coding, Nibbles),
        lanes=target.lanes,
        mr=mr,
        nr=nr,
        tiles_per_block=_COLUMNS_IN_A_BLOCK // nr,
        blocks=blocks if target.threads == 1 else max(min(_BYTES_PER_WORKGROUP // block_bytes, fair_share), 1),
        prefetches=all_blocks * block_bytes >= target.caches.streamed_bytes,
    )


def rivals(step: ProductInPlace, target: Target) -> list[ProductInPlace]:
    """Returns the steps that a search may try in place of this one."""
    widths = [nr for nr in (step.nr // 2, 2 * step.nr) if 0 < nr <= _COLUMNS_IN_A_BLOCK]
    others = [msgspec.structs.replace(step, nr=nr, tiles_per_block=_COLUMNS_IN_A_BLOCK // nr) for nr in widths]
    return [msgspec.structs.replace(step, prefetches=not step.prefetches), *others]


class InPlaceLoops:
    """The loops of a product that reads B where it lies."""

    def __init__(self, reading: Reading, step: ProductInPlace, finish: FinishPart) -> None:
        self._reading = reading
        self._whole = whole = reading.whole
        self._step = step
        self._finish = finish
        self._rows = whole.count(whole.rows)
        self._columns = whole.count(whole.columns)
        self._block_width = step.tiles_per_block * step.nr
        self._block_count = ceil_div(self._columns, self._block_width)
        self._grid = [whole.count(whole.batch), ceil_div(self._block_count, step.blocks)]
        self._workgroup = variable(product(self._grid))
        matrix, self._share = delinearize(self._workgroup, self._grid)
        self._matrix = whole.point(whole.batch, matrix)
        self._vectors = Buffer("f32", (self._rows + step.mr, self._block_width, step.lanes))
        self._sums = Buffer("f32", (self._rows, self._block_width))

    def build(self) -> Loop:
        """Returns the loop over the workgroups."""
        first = self._share * self._step.blocks
        count = block_length(self._block_count, self._step.blocks, first)
        block = variable(count)
        body = self._block((first + block) * self._block_width)
        return Loop(self._workgroup, product(self._grid), [Loop(block, count, body)], is_parallel=True)

    def _block(self, first_column: Index) -> list[Statement]:
        step, whole, reading = self._step, self._whole, self._reading
        width = block_length(self._columns, self._block_width, first_column)
        tile_counts = [ceil_div(width, step.nr), ceil_div(self._rows, step.mr)]
        tile, row_tile = counters_for(tile_counts)
        micro_kernel = self._finish(
            "micro-kernel", self._micro_kernel(first_column, tile * step.nr, row_tile * step.mr)
        )
        statements: list[Statement] = [Loop(tile, tile_counts[0], [Loop(row_tile, tile_counts[1], [micro_kernel])])]

        shape = [self._rows, width]
        row, column = counters = counters_for(shape)
        point = self._at_row(row) | whole.point(whole.columns, first_column + column)
        place = self._sums.load(counters)

        def summing(part: str, value: Node) -> Nest:
            return self._finish(part, Nest(counters, shape, [Store(place, value)], whole.nest.origin))

        total = reduction("addf", NOTHING, [step.lanes], lambda lane: self._vectors.load([row, column, *lane]))
        statements.append(summing("add lanes", total))
        if reading.first_left_over != whole.extents[reading.cut]:
            statements.append(summing("last steps", self._plain_sum(point, reading.first_left_over, place)))
        if reading.coding.is_quantized:
            again = summing("sum again", self._plain_sum(point, 0, NOTHING))
            statements += unless_finite(shape, self._sums.load, [again], self._finish)
        return [*statements, self._finish("epilogue", Nest(counters, shape, whole.stores_at(point, place)))]

    def _at_row(self, row: Index) -> Point:
        return self._matrix | self._whole.point(self._whole.rows, row)

    def _plain_sum(self, point: Point, first: Index, initial: Node) -> Node:
        """Returns the sum as the program has it, from one step of the loop that the lanes share."""
        whole, cut = self._whole, self._reading.cut
        loops = dict(zip(whole.depth, whole.extents_of(whole.depth))) | {cut: whole.extents[cut] - first}
        term = build("mulf", "f32", cast(whole.a, "f32"), cast(whole.b, "f32"))

        def term_at(counters: list[Variable]) -> Node:
            step: Point = dict(zip(loops, counters))
            return substitute([term], point | step | {cut: first + step[cut]})[0]

        return reduction("addf", initial, list(loops.values()), term_at)

    def _micro_kernel(self, block_start: Index, first_column: Index, first_row: Index) -> Nest:
        step, coding = self._step, self._reading.coding
        lane = coding.product.lane
        assert lane is not None
        rows = [self._at_row(row) | {lane: lane} for row in _clamped(first_row, step.mr, self._rows)]
        columns = _clamped(block_start + first_column, step.nr, self._columns)
        # The last tile prefetches itself, as a prefetch from a page that is not mapped is very slow.
        next_tile = minimum(block_start + first_column + step.nr, self._columns - step.nr)

        def with_prefetches(value: Node, point: Point) -> Node:
            for number in range(step.nr * step.prefetches):
                (place,) = loads_in([coding.panels.at(point | {lane: 0}, next_tile + number)])
                value = PrefetchHint(value, place)
            return value

        places = [
            self._vectors.load([first_row + row, first_column + column, lane])
            for row in range(step.mr)
            for column in range(step.nr)
        ]
        sums = coding.streamed_sums(TileRegisters(rows, columns), [NOTHING] * len(places), with_prefetches)
        return VectorNest([lane], [step.lanes], list(map(Store, places, sums)), self._whole.nest.origin, step.lanes)


def _clamped(first: Index, count: int, end: Index) -> list[Index]:
    """Returns the rows or the columns of a tile. Past the end, the last one is repeated."""
    return [first + number if end % count == 0 else minimum(first + number, end - 1) for number in range(count)]
