"""Where a workgroup's block of a contraction lies, in terms of the counters of the outer loops."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from dispatchlens_analyses.kernels.ir import Loop, Statement, delinearize, linearize
from dispatchlens_analyses.symbolic.nodes import Index, Variable, ceil_div, maximum, minimum, product, variable
from dispatchlens_hal.compiler.schedules.contraction.register_tiles import TiledContraction
from dispatchlens_hal.compiler.schedules.sharing import pieces
from dispatchlens_hal.compiler.steps import Blocking, require

Point = dict[Variable, Index]  # Values for some counters of the original nest.


def block_length(extent: Index, size: Index, start: Index) -> Index:
    """Returns the length of the block at `start`, which is less than `size` only for the last one."""
    if extent % size == 0 or size == extent:
        return size
    return minimum(size, extent - start)


def rows_per_group(row_count: Index, row_groups: int, strip: int) -> Index:
    """Returns the rows of each group when they are shared out in whole strips."""
    if row_groups == 1:
        return row_count
    return ceil_div(ceil_div(row_count, row_groups), strip) * strip


class Block:
    """The rows, columns and steps of the sum that one workgroup takes on one turn of its loop over the depth."""

    def __init__(self, tiled: TiledContraction, blocking: Blocking) -> None:
        _check(blocking, tiled)
        self.tiled = tiled
        self.contraction = tiled.contraction
        self.tile = tiled.tile
        self.factors = tiled.factors
        self.blocking = blocking
        self.max_panels = blocking.nc // self.tile.nr
        self.whole_depths = tiled.depth_extents
        self._locate_workgroup()
        self._locate_depth()

    def _locate_workgroup(self) -> None:
        """Numbers the workgroups in the order of A's memory, and last by block of columns."""
        contraction = self.contraction
        blocking = self.blocking
        all_rows = contraction.extents[contraction.rows[0]]
        all_columns = contraction.extents[contraction.column]
        self.max_rows = rows_per_group(all_rows, blocking.row_groups, blocking.strip)
        if blocking.mc is not None:
            self.max_rows = minimum(self.max_rows, blocking.mc)
        row_groups = 1 if self.max_rows == all_rows else ceil_div(all_rows, maximum(self.max_rows, 1))
        column_blocks = ceil_div(all_columns, blocking.nc)

        grid = [*contraction.extents_of(contraction.batch), column_blocks]
        rows_axis = 0 if contraction.is_batch_interleaved else len(contraction.batch)
        grid.insert(rows_axis, row_groups)
        self.workgroup_count = product(grid)
        self.workgroup = variable(self.workgroup_count)
        *batch_indices, column_block = delinearize(0 if self.workgroup_count == 1 else self.workgroup, grid)
        row_group = batch_indices.pop(rows_axis)
        self.batch_point: Point = dict(zip(contraction.batch, batch_indices))
        self._column_blocks = [*contraction.extents_of(contraction.b_batch), column_blocks]
        b_indices = [self.batch_point[counter] for counter in contraction.b_batch]
        self._column_block = linearize([*b_indices, column_block], self._column_blocks)

        self.first_column = column_block * blocking.nc
        self.column_count = all_columns
        if column_blocks != 1:
            self.column_count = block_length(all_columns, blocking.nc, self.first_column)
        self.first_row = row_group * self.max_rows
        self.row_count = all_rows
        if row_groups != 1:
            self.row_count = block_length(all_rows, self.max_rows, self.first_row)

    def _locate_depth(self) -> None:
        kc = self.blocking.kc
        whole_depth, *inner_depths = self.whole_depths
        self.depth_block_count = 1 if kc is None else maximum(ceil_div(whole_depth, kc), 1)
        self.depth_block = variable(self.depth_block_count)
        self.first_depth = 0 if kc is None else self.depth_block * kc
        # The extents of the sum's loops in the largest block, and in this one.
        self.max_depths = [whole_depth if kc is None else kc, *inner_depths]
        self.depths = [block_length(whole_depth, self.max_depths[0], self.first_depth), *inner_depths]

    @property
    def is_depth_blocked(self) -> bool:
        return self.blocking.kc is not None

    @property
    def b_block_count(self) -> Index:
        """The blocks that all of B has."""
        return product([*self._column_blocks, self.depth_block_count])

    @property
    def b_block(self) -> Index:
        """Which of those this one is."""
        return self._column_block * self.depth_block_count + self.depth_block

    def over_all(self, body: list[Statement], kind: type[Loop] = Loop) -> Loop:
        """Returns the parallel loop that runs a body for every block."""
        depth_loop = Loop(self.depth_block, self.depth_block_count, body)
        return kind(self.workgroup, self.workgroup_count, [depth_loop], is_parallel=True)

    def with_all_rows(self) -> "Block":
        """Returns the same blocks of B, with one workgroup for each block of columns."""
        tiled = replace(self.tiled, contraction=replace(self.contraction, batch=self.contraction.b_batch))
        return Block(tiled, msgspec.structs.replace(self.blocking, mc=None, row_groups=1))

    @property
    def panel_count(self) -> Index:
        """The panels of this block, of which the last may be partly filled."""
        return ceil_div(self.column_count, self.tile.nr)

    @property
    def strip_lengths(self) -> set[int] | None:
        """The lengths that the strips of all blocks have, or None unless those are known when compiling."""
        all_rows = self.contraction.extents[self.contraction.rows[0]]
        if not isinstance(all_rows, int) or not isinstance(self.max_rows, int) or all_rows == 0:
            return None
        return {length for rows in set(pieces(all_rows, self.max_rows)) for length in pieces(rows, self.blocking.strip)}

    def at_depth(self, indices: Sequence[Index]) -> Point:
        """Returns the batch's and the sum's counters at a step of this block."""
        outermost, *inner = indices
        return self.batch_point | dict(zip(self.contraction.depth, [self.first_depth + outermost, *inner]))

    def at_column(self, offset: Index) -> Point:
        """Returns the column's counter at a column of this block."""
        return {self.contraction.column: self.first_column + offset}


class Strip:
    """Some rows of a block, which are computed together and then stored together."""

    def __init__(self, block: Block, offset: Index) -> None:
        self._rows = block.contraction.rows
        self._first_row = block.first_row + offset
        inner_extents = block.contraction.extents_of(self._rows[1:])
        length = block.row_count if offset == 0 else block_length(block.row_count, block.blocking.strip, offset)
        lengths = block.strip_lengths
        if lengths and len(lengths) == 1:
            (length,) = lengths
        self.shape = [length, *inner_extents]
        # The tiles see all row loops as one, whose rows these count.
        self.inner_rows = product(inner_extents)
        self.flat_offset = offset * self.inner_rows
        self.flat_count = product(self.shape)
        # Each value that `flat_count` can have.
        self.flat_counts = [rows * self.inner_rows for rows in lengths] if lengths else [self.flat_count]

    def at_row(self, indices: Sequence[Index]) -> Point:
        """Returns the rows' counters at a row of this strip."""
        outermost, *inner = indices
        return dict(zip(self._rows, [self._first_row + outermost, *inner]))


def _check(blocking: Blocking, tiled: TiledContraction) -> None:
    sizes = (blocking.nc, blocking.kc, blocking.mc, blocking.strip, blocking.row_groups)
    require(all(size is None or size > 0 for size in sizes), "block sizes must be positive")
    require(blocking.nc % tiled.tile.nr == 0, f"nc must be a multiple of nr, which is {tiled.tile.nr}")
