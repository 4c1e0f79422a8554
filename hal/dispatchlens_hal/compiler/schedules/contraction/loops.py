"""Builds the loops of a contraction whose sizes are all decided.

```text
parallel for each workgroup:      one matrix of the batch, nc columns, at most mc rows
  for each kc steps of the sum:
    pack B, unless it was packed ahead
    for each strip of rows:
      pack A, if it must be
      for each mr rows:
        for each panel:           nr columns
          micro-kernel
      epilogue, after the last steps of the sum
```
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from dispatchlens_analyses.kernels.effect_nodes import After
from dispatchlens_analyses.kernels.ir import (
    Branch,
    Buffer,
    Load,
    Loop,
    Nest,
    Statement,
    Store,
    counters_for,
    delinearize,
    linearize,
    reads_of,
)
from dispatchlens_analyses.symbolic.building import compare, select, substitute
from dispatchlens_analyses.symbolic.nodes import (
    INDEX,
    Index,
    Node,
    Operation,
    Variable,
    bounds,
    ceil_div,
    constant,
    lift,
    minimum,
    product,
    variable,
)
from dispatchlens_hal.compiler.decisions import FinishPart
from dispatchlens_hal.compiler.nests import VectorNest, after_all, hint, is_sub_byte, with_loops
from dispatchlens_hal.compiler.schedules.contraction import prefetching
from dispatchlens_hal.compiler.schedules.contraction.blocks import Block, Point, Strip
from dispatchlens_hal.compiler.schedules.contraction.epilogues import epilogue_at
from dispatchlens_hal.compiler.schedules.contraction.micro_kernels import Product, SumLoops
from dispatchlens_hal.compiler.schedules.contraction.packing import PackedA, PackedB
from dispatchlens_hal.compiler.schedules.contraction.register_tiles import keeps_to_lines
from dispatchlens_hal.compiler.steps import MicroKernel, Prefetch

_LINE_BYTES = 64


class _TileRow(NamedTuple):
    """One row of a register tile."""

    number: Index  # Within the strip.
    indices: Sequence[Index]  # The same along each of the strip's loops.
    point: Point


class _TileCounters(NamedTuple):
    tile: Variable  # Which `mr` rows of the strip.
    panel: Index
    lane: Variable


class ContractionLoops:
    """Owns a contraction's temporary buffers, and builds the loops that fill and read them."""

    def __init__(
        self,
        block: Block,
        packed_b: PackedB,
        micro_kernel: MicroKernel,
        prefetch: Prefetch | None,
        finish: FinishPart,
    ) -> None:
        self._block = block
        self._contraction = block.contraction
        self._tile = block.tile
        self._factors = block.factors
        self._micro_kernel = micro_kernel
        self._prefetch = prefetch
        self._finish = finish
        self._keeps_to_lines = not block.is_depth_blocked and keeps_to_lines(block.contraction, block.tile.mr)

        kind = self._contraction.accumulator_type
        inner_rows = product(self._contraction.extents_of(self._contraction.rows[1:]))
        self._packed_a = PackedA(block)
        self._packed_b = packed_b
        # Partial sums must last from one block of the depth to the next. Finished ones last only for their strip.
        held_rows = block.max_rows if block.is_depth_blocked else block.blocking.strip
        self._sums = Buffer(kind, (held_rows * inner_rows + self._tile.mr, block.blocking.nc + self._tile.lanes))

    def build(self) -> Loop:
        """Returns the parallel loop over the workgroups."""
        block = self._block
        packing = [] if block.tiled.is_packed_ahead else self._packed_b.fill(block, self._finish)
        return block.over_all([*packing, self._strips()])

    def _strips(self) -> Loop:
        block = self._block
        strip_length = block.blocking.strip
        strip_count = 1 if strip_length == block.row_count else ceil_div(block.row_count, strip_length)
        strip_number = variable(strip_count)
        strip = Strip(block, offset=0 if strip_count == 1 else strip_number * strip_length)
        return Loop(strip_number, strip_count, self._strip_body(strip))

    def _strip_body(self, strip: Strip) -> list[Statement]:
        block = self._block
        body = self._packed_a.fill(strip, self._finish)

        tile_count = ceil_div(strip.flat_count, self._tile.mr)
        if self._keeps_to_lines:
            tile_count = product(strip.shape[:-1]) * ceil_div(strip.shape[-1], self._tile.mr)
        tile_number = variable(tile_count)
        body.append(Loop(tile_number, tile_count, self._across_panels(strip, tile_number)))

        if not self._micro_kernel.stores_directly:
            epilogue = self._epilogue_nest(strip)
            is_last_block = compare("eq", block.depth_block, block.depth_block_count - 1)
            body.append(Branch(is_last_block, [self._finish("epilogue", epilogue)]))
        return body

    def _across_panels(self, strip: Strip, tile_number: Variable) -> list[Statement]:
        """Returns the micro-kernels for `mr` rows. A last panel that is narrower gets one of its own."""
        block, tile = self._block, self._tile

        def micro_kernel(step: MicroKernel, panel: Index, width: Index) -> Nest:
            counters = _TileCounters(tile_number, panel, variable(tile.lanes))
            return self._finish("micro-kernel", self._micro_kernel_nest(step, strip, counters, width))

        all_columns = self._contraction.extents[self._contraction.column]
        last_width = all_columns % tile.nr
        if isinstance(all_columns, int) and 0 < all_columns < tile.nr:
            return [micro_kernel(self._micro_kernel, 0, all_columns)]
        # A buffer has room for the lanes past the last column.
        saves_registers = isinstance(last_width, int) and last_width <= tile.nr - tile.lanes
        is_last_apart = last_width != 0 and (self._micro_kernel.stores_directly or saves_registers)
        panel_count = block.column_count // tile.nr if is_last_apart else block.panel_count
        panel = variable(panel_count)
        statements: list[Statement] = [Loop(panel, panel_count, [micro_kernel(self._micro_kernel, panel, tile.nr)])]
        if is_last_apart:
            short_code = msgspec.structs.replace(self._micro_kernel, unroll=1, unrolls_window=False)
            has_last = compare("ne", block.column_count, panel_count * tile.nr)
            statements.append(Branch(has_last, [micro_kernel(short_code, panel_count, last_width)]))
        return statements

    def _micro_kernel_nest(self, step: MicroKernel, strip: Strip, counters: _TileCounters, width: Index) -> VectorNest:
        """Returns a nest over the lanes of one register, with a store for each register that `width` columns take."""
        tile = self._tile
        loops = SumLoops(step, self._block)
        rows = self._tile_rows(strip, counters.tile)
        starts = range(0, min(bounds(width).high, tile.nr), tile.lanes)  # Within the panel.
        columns = [start + counters.lane for start in starts]

        a_values = [self._packed_a.at(strip, row.indices, loops.depth_indices) for row in rows]
        b_values = [self._packed_b.at(self._block, counters.panel, loops.depth_indices, column) for column in columns]
        if self._prefetch is not None:
            turns_before = self._tiles_before(strip, counters) * loops.turn_count
            wanted = prefetching.apply(self._prefetch, self._block, self._packed_b.panels, turns_before, loops.turn)
            a_values[0] = After(hint(wanted), a_values[0])  # Unrolled steps share the hint.
        if self._micro_kernel.prefetches_a:
            a_values[-1] = After(hint(self._in_next_tile(strip, counters, loops)), a_values[-1])

        # From here on, every list has an entry for each register, row by row.
        registers = [(row, column) for row in rows for column in columns]
        panel_start = counters.panel * tile.nr
        held = [self._held_sum(strip, row.number, panel_start + column) for row, column in registers]
        initial = list(map(self._initial_sum, held))
        if step.prefetches_c:
            per_line = max(_LINE_BYTES // self._contraction.element_bytes // tile.lanes, 1)
            points = [(row.point, panel_start + column) for row in rows for column in columns[::per_line]]
            initial[0] = after_all(self._result_hints(points), initial[0])
        sums = loops.sums([Product(a, b) for a in a_values for b in b_values], initial)

        stores = []
        live_lanes = []
        for (row, column), place, value in zip(registers, held, sums):
            if step.stores_directly:
                stores += self._epilogue_at(row.point, panel_start + column, value).stores
                live_lanes += [minimum(width - (column - counters.lane), tile.lanes)] * len(
                    self._contraction.nest.stores
                )
            else:
                stores.append(Store(place, value))
        return VectorNest(
            [counters.lane],
            [tile.lanes],
            stores,
            self._contraction.nest.origin,
            width=tile.lanes,
            may_overlap=step.stores_directly,
            live_lanes=() if width == tile.nr else live_lanes,
        )

    def _result_hints(self, points: Sequence[tuple[Point, Index]]) -> list[Node]:
        """Returns prefetches of the memory that the epilogue writes and streams through, at some rows and columns."""
        contraction, block = self._contraction, self._block
        epilogue = epilogue_at(contraction, {}, variable(kind=contraction.accumulator_type))
        streams = [load for load in reads_of(epilogue) if load.free >= {contraction.column, *contraction.rows}]
        places = [
            place for place in (*epilogue.places, *streams) if not place.args[0].is_data and not is_sub_byte(place.type)
        ]
        hints = [hint(place, is_for_writing=place in epilogue.places) for place in places]
        return [
            moved
            for row, column in points
            for moved in substitute(hints, block.batch_point | row | block.at_column(column))
        ]

    def _tile_rows(self, strip: Strip, tile_number: Node) -> list[_TileRow]:
        """Returns the rows of a tile. The last tile moves back to end with the strip, or else repeats its last row."""
        mr = self._tile.mr
        if self._keeps_to_lines:
            *lines, length = strip.shape
            *line, tile_in_line = delinearize(tile_number, [*lines, ceil_div(length, mr)])
            points = [[*line, minimum(tile_in_line * mr, length - mr) + row] for row in range(mr)]
            return [_TileRow(linearize(point, strip.shape), point, strip.at_row(point)) for point in points]

        first = tile_number * mr
        is_ragged = any(count % mr != 0 for count in strip.flat_counts)
        # Partial sums would be added to twice.
        moves_back = not self._block.is_depth_blocked and all(bounds(count).low >= mr for count in strip.flat_counts)
        if is_ragged and moves_back:
            first = minimum(first, strip.flat_count - mr)
        numbers = [first + row for row in range(mr)]
        if is_ragged and not moves_back:
            numbers = [minimum(number, strip.flat_count - 1) for number in numbers]
        indices = [delinearize(number, strip.shape) for number in numbers]
        return [_TileRow(number, row, strip.at_row(row)) for number, row in zip(numbers, indices)]

    def _in_next_tile(self, strip: Strip, counters: _TileCounters, loops: SumLoops) -> Load:
        """Returns the element of A to prefetch. Successive turns cycle through the rows of the next tile."""
        row_mask = (1 << (self._tile.mr - 1).bit_length()) - 1
        row = (counters.tile + 1) * self._tile.mr + Operation("andi", INDEX, lift(loops.turn), lift(row_mask))
        return self._packed_a.at(strip, [row], [loops.turn * loops.unroll]).expect(Load)

    def _tiles_before(self, strip: Strip, counters: _TileCounters) -> Index:
        """Returns how many tiles have been computed since B was packed."""
        tiles_above = strip.flat_offset // self._tile.mr + counters.tile
        return tiles_above * self._block.panel_count + counters.panel

    def _held_sum(self, strip: Strip, row: Index, column: Index) -> Load:
        """Returns where a sum waits for the epilogue, or for the next block of the depth."""
        first_row = strip.flat_offset if self._block.is_depth_blocked else 0
        return self._sums.load([first_row + row, column])

    def _initial_sum(self, held: Node) -> Node:
        """Returns the sum of the blocks before this one."""
        nothing = constant(0, self._contraction.accumulator_type)
        return select(compare("eq", self._block.depth_block, 0), nothing, held)

    def _epilogue_at(self, row: Point, column: Index, value: Node) -> Nest:
        return epilogue_at(self._contraction, self._block.batch_point | row | self._block.at_column(column), value)

    def _epilogue_nest(self, strip: Strip) -> Nest:
        """Returns the nest that finishes and stores a strip's sums, with its loops in the original nest's order."""
        contraction = self._contraction
        rows = counters_for(strip.shape)
        column = variable(self._block.column_count)
        value = self._held_sum(strip, linearize(rows, strip.shape), column)
        nest = self._epilogue_at(strip.at_row(rows), column, value)

        loop_for = dict(zip(contraction.rows, zip(rows, strip.shape)))
        loop_for[contraction.column] = (column, self._block.column_count)
        loops = [loop_for[counter] for counter in contraction.nest.variables if counter in loop_for]
        return with_loops(nest, dict(loops))
