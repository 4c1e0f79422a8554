"""Builds the loops in which the tiles of a packed product run.

```text
parallel for each workgroup:      one matrix of the batch, at most mc rows, a few tiles' columns
  for each nr columns:
    for each kc steps of the sum, or all at once:
      unpack that block of B, unless the tiles do so in registers
      for each mr rows:
        micro-kernel
        epilogue, after the last steps. One that transposes waits for all rows.
```
"""

from dispatchlens_analyses.kernels.effect_nodes import PrefetchHint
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
    flat_position,
    linearize,
)
from dispatchlens_analyses.symbolic.building import compare, select
from dispatchlens_analyses.symbolic.nodes import (
    Index,
    Node,
    ceil_div,
    constant,
    maximum,
    minimum,
    product,
    variable,
)
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.decisions import FinishPart
from dispatchlens_hal.compiler.nests import VectorNest, is_contiguous_along
from dispatchlens_hal.compiler.schedules.packed.codings import Coding, TileRegisters, counters_in, fresh_point
from dispatchlens_hal.compiler.schedules.packed.matching import Point
from dispatchlens_hal.compiler.schedules.packed.non_finite import unless_finite
from dispatchlens_hal.compiler.schedules.packed.operands import Panels
from dispatchlens_hal.compiler.steps import PackedProduct, PanelTile


def block_length(extent: Index, size: Index, start: Index) -> Index:
    """Returns how much of a block lies before the end of its loop."""
    return size if extent % size == 0 else minimum(size, extent - start)


class TileLoops:
    """The loops of one of a packed product's tiles."""

    def __init__(self, coding: Coding, step: PackedProduct, tile: PanelTile, finish: FinishPart) -> None:
        self._coding = coding
        self._product = matrices = coding.product
        self._tile = tile
        self._lanes = step.lanes
        self._line_bytes = step.line_bytes
        self._nr = tile.vectors * step.lanes
        self._finish = finish

        self._all_rows = matrices.count(matrices.rows)
        self._all_columns = matrices.count(matrices.columns)
        self._column_tiles = ceil_div(self._all_columns, self._nr)
        row_blocks = ceil_div(self._all_rows, tile.mc)
        grid = [matrices.count(matrices.batch), row_blocks, ceil_div(self._column_tiles, tile.column_tiles)]
        self._workgroup_count = product(grid)
        self._workgroup = variable(self._workgroup_count)
        matrix, row_block, self._column_block = delinearize(self._workgroup, grid)
        self._matrix = matrices.point(matrices.batch, matrix)

        # Blocks of a dynamic size are evened out at run time, unless there is only one tile of rows.
        mc: Index = tile.mc
        if not isinstance(self._all_rows, int) and tile.mc > tile.mr:
            mc = minimum(ceil_div(ceil_div(self._all_rows, maximum(row_blocks, 1)), tile.mr) * tile.mr, mc)
        self._first_row = row_block * mc
        self._row_count = self._all_rows if row_blocks == 1 else minimum(mc, self._all_rows - self._first_row)
        if isinstance(mc, int) and self._all_rows % mc == 0:
            self._row_count = mc
        self._row_tiles = ceil_div(self._row_count, tile.mr)

        self._outer_loop, self._outer_steps = next(iter(coding.depth.items()))
        self._depth_blocks = 1 if tile.kc is None else maximum(ceil_div(self._outer_steps, tile.kc), 1)
        self._depth_block = variable(self._depth_blocks)
        self._stores_in_order = is_contiguous_along(matrices.nest.places, matrices.columns[-1])
        self._holds_all_rows = self._depth_blocks != 1 or not self._stores_in_order
        self._sums = Buffer(coding.kind, (tile.mc + tile.mr if self._holds_all_rows else tile.mr, self._nr))

    def build(self, is_used: Index) -> Loop:
        """Returns the loop over the workgroups, of which there are none where `is_used` is 0 and not 1."""
        count = self._tile.column_tiles
        first = self._column_block * count
        tile_count = block_length(self._column_tiles, count, first)
        number = variable(tile_count)
        body = self._down_the_rows((first + number) * self._nr)
        return Loop(
            self._workgroup, self._workgroup_count * is_used, [Loop(number, tile_count, body)], is_parallel=True
        )

    def _down_the_rows(self, first_column: Index) -> list[Statement]:
        mr = self._tile.mr
        row_tile, lane = counters_for([self._row_tiles, self._lanes])
        rows = [self._first_row + row_tile * mr + row for row in range(mr)]
        if self._all_rows % mr != 0:
            rows = [minimum(row, self._all_rows - 1) for row in rows]
        offsets = [vector * self._lanes + lane for vector in range(self._tile.vectors)]
        registers = TileRegisters([self._at_row(row) for row in rows], [first_column + offset for offset in offsets])
        held = [self._held(row_tile * mr, row, offset) for row in range(mr) for offset in offsets]
        nothing = constant(0, self._coding.kind)

        unpacking: list[Statement] = []
        if self._tile.kc is None:

            def on_load(load: Node, point: Point) -> Node:
                steps = [point[counter] for counter in self._coding.depth]
                return self._with_prefetch(load, first_column, row_tile, steps, list(self._coding.depth.values()))

            sums = self._coding.streamed_sums(registers, [nothing] * len(held), on_load)
        else:
            initial = [select(compare("eq", self._depth_block, 0), nothing, place) for place in held]
            nest, sums = self._unpacked_sums(registers, first_column, row_tile, initial, self._tile.kc)
            unpacking.append(self._finish("unpack B", nest))
        stores = list(map(Store, held, sums))
        micro_kernel = VectorNest([lane], [self._lanes], stores, self._product.nest.origin, width=self._lanes)

        body: list[Statement] = [self._finish("micro-kernel", micro_kernel)]
        if self._tile.kc is None and self._coding.is_quantized:
            body += self._again_unless_finite(row_tile * mr, first_column)
        after: list[Statement] = []
        if self._stores_in_order:
            count = mr if self._all_rows % mr == 0 else minimum(mr, self._row_count - row_tile * mr)
            is_last = compare("eq", self._depth_block, self._depth_blocks - 1)
            body.append(Branch(is_last, [self._epilogue(row_tile * mr, count, first_column)]))
        else:
            after.append(self._epilogue(0, self._row_count, first_column))
        tiles = Loop(row_tile, self._row_tiles, body)
        return [Loop(self._depth_block, self._depth_blocks, [*unpacking, tiles]), *after]

    def _again_unless_finite(self, first_row: Index, first_column: Index) -> list[Statement]:
        """Returns statements that sum a tile again with B dequantised, one register at a time, if it is not finite."""
        tile, coding = self._tile, self._coding
        row, vector, lane = counters_for([tile.mr, tile.vectors, self._lanes])
        offset = vector * self._lanes + lane
        at_row = self._at_row(minimum(self._first_row + first_row + row, self._all_rows - 1))
        register = TileRegisters([at_row], [first_column + offset])
        (total,) = coding.dequantized_sums(register, [constant(0, coding.kind)], lambda load, _point: load)
        store = Store(self._held(first_row, row, offset), total)
        extents = [tile.mr, tile.vectors, self._lanes]
        again = VectorNest([row, vector, lane], extents, [store], self._product.nest.origin, width=self._lanes)
        shape = [tile.mr, block_length(self._all_columns, self._nr, first_column)]
        return unless_finite(
            shape, lambda point: self._held(first_row, *point), [self._finish("sum again", again)], self._finish
        )

    def _at_row(self, row: Index) -> Point:
        return self._matrix | self._product.point(self._product.rows, row)

    def _held(self, first_row: Index, row: Index, column: Index) -> Load:
        """Returns where a sum waits for the epilogue, or for the next block of the depth."""
        return self._sums.load([first_row + row if self._holds_all_rows else row, column])

    def _unpacked_sums(
        self, registers: TileRegisters, first_column: Index, row_tile: Node, initial: list[Node], kc: int
    ) -> tuple[Nest, list[Node]]:
        """Returns the nest that unpacks a block of B, and a tile's sums over that block."""
        coding = self._coding
        first_step = self._depth_block * kc if self._depth_blocks != 1 else 0
        steps = self._outer_steps if self._depth_blocks == 1 else block_length(self._outer_steps, kc, first_step)
        loops = coding.depth | {self._outer_loop: steps}
        largest = (coding.depth | {self._outer_loop: kc}).values()
        unpacked = Buffer(coding.kind, (*largest, coding.costs.operands, self._nr))

        def in_whole_sum(step: Point) -> Point:
            return self._matrix | step | {self._outer_loop: first_step + step[self._outer_loop]}

        def places(step: Point, column: Index) -> list[Load]:
            return [unpacked.load([*step.values(), number, column]) for number in range(coding.costs.operands)]

        step, column = fresh_point(loops), variable(self._nr)
        point = in_whole_sum(step)
        values = coding.b_operands(coding.panels.at(point, first_column + column), point, first_column + column)
        stores = list(map(Store, places(step, column), values))
        unpacking = Nest([*counters_in(step), column], [*loops.values(), self._nr], stores, self._product.nest.origin)

        step = fresh_point(loops)
        a = [list(coding.a_operands(row | in_whole_sum(step))) for row in registers.rows]
        b = [places(step, column - first_column) for column in registers.columns]
        a[0][0] = self._with_prefetch(a[0][0], first_column, row_tile, list(step.values()), list(largest), first_step)
        return unpacking, coding.sums(step, list(loops.values()), a, b, initial)

    def _with_prefetch(
        self,
        value: Node,
        first_column: Index,
        row_tile: Node,
        step: list[Index],
        extents: list[Index],
        first_step: Index = 0,
    ) -> Node:
        """Returns a value of a step with prefetches of the panels, which all lie in the order in which they are used.

        A lone tile looks a fixed distance ahead. Several tiles share the prefetching of the block after theirs.
        """
        panels = self._coding.panels
        assert isinstance(panels, Panels)
        start: Point = self._matrix | dict.fromkeys(self._coding.depth, 0) | {self._outer_loop: first_step}
        block_start = flat_position(panels.at(start, first_column))
        turn, turns = linearize(step, extents), product(extents)
        element_bytes = storage_bits(panels.buffer.element) // 8
        line = self._line_bytes // element_bytes
        share = ceil_div(panels.width, self._tile.mc // self._tile.mr)
        if self._tile.prefetch_bytes is not None:
            ahead = block_start + turn * panels.width + self._tile.prefetch_bytes // element_bytes
            share = self._nr
        else:
            ahead = block_start + turns * panels.width + (row_tile * turns + turn) * share
        assert isinstance(share, int)
        for offset in range(0, share, line):
            value = PrefetchHint(value, panels.buffer.load([*[0] * (len(panels.buffer.shape) - 1), ahead + offset]))
        return value

    def _epilogue(self, first_row: Index, row_count: Index, first_column: Index) -> Nest:
        """Returns the nest that finishes and stores the sums of some of the workgroup's rows."""
        matrices = self._product
        column_count = block_length(self._all_columns, self._nr, first_column)
        # With a loop over the vectors, the lanes stay within the last of several loops over the columns.
        shape = [column_count] if len(matrices.columns) == 1 else [column_count // self._lanes, self._lanes]
        row, *columns = counters_for([row_count, *shape])
        offset = linearize(columns, shape)
        at_row = self._at_row(self._first_row + first_row + row)
        value = self._coding.finished(self._held(first_row, row, offset), at_row, first_column + offset)
        stores = matrices.stores_at(at_row | matrices.point(matrices.columns, first_column + offset), value)
        loops = [(row, row_count), *zip(columns, shape)]
        counters, extents = zip(*(loops if self._stores_in_order else [*loops[1:], loops[0]]))
        return self._finish("epilogue", Nest(counters, extents, stores, matrices.nest.origin))
