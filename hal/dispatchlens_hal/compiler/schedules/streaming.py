"""The schedule for a long sum down the columns of a wide array.

Taking one vector of columns to the bottom would jump a whole row at every step. This schedule keeps a row of partial
sums instead, and adds a few rows to it at a time, so that it reads the array in the order of memory.
"""

from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.folds import folds_in, reorderable_updates
from dispatchlens_analyses.kernels.ir import Buffer, Loop, Nest, Statement, Store, expressions_of
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, bounds, free_in, nodes_in, variable
from dispatchlens_analyses.symbolic.value_nodes import Fold, Result
from dispatchlens_hal.compiler.decisions import FinishPart
from dispatchlens_hal.compiler.nests import VectorNest, with_replaced
from dispatchlens_hal.compiler.steps import StreamRows, require

_ROWS_AT_A_TIME = 8
_FEWEST_ROWS = 64
_FEWEST_VECTORS_IN_A_ROW = 2
# These accumulate in f32, so storing their partial sums would round them early.
_WIDENED_TYPES = ("f16", "bf16")


class ColumnSum(NamedTuple):
    """A vectorized nest whose only fold runs down the column of each lane."""

    nest: VectorNest
    fold: Fold


def find_column_sum(nest: Nest) -> ColumnSum | None:
    """Returns the nest as a sum down columns, if it is one whose rows may be added in any order."""
    if not isinstance(nest, VectorNest):
        return None
    loops = folds_in(expressions_of(nest))
    if len(loops) != 1:
        return None
    (loop,) = loops
    if len(loop.counters) != 1 or free_in(*loop.extents) or nest.variables[-1] not in loop.free:
        return None
    if not reorderable_updates(loop) or any(value.type in _WIDENED_TYPES for value in loop.initial):
        return None
    return ColumnSum(nest, loop)


def choose(column_sum: ColumnSum) -> StreamRows | None:
    """Returns how many rows to add at a time, or None if the array is too short or too narrow to gain."""
    nest = column_sum.nest
    (row_count,) = column_sum.fold.extents
    if bounds(row_count).high < _FEWEST_ROWS:
        return None
    if bounds(nest.extents[-1]).high < _FEWEST_VECTORS_IN_A_ROW * nest.width:
        return None
    return StreamRows(rows=_ROWS_AT_A_TIME)


def apply(step: StreamRows, column_sum: ColumnSum, finish: FinishPart) -> list[Statement]:
    """Returns loops that start the partial sums with the odd rows, add the others in blocks, and store the results."""
    require(step.rows > 0, "at least one row must be added at a time")
    nest = column_sum.nest
    column = nest.variables[-1]
    column_count = nest.extents[-1]
    (row_count,) = column_sum.fold.extents
    partial_sums = [Buffer(value.type, (column_count,)).load([column]) for value in column_sum.fold.initial]

    def adding_rows(first_row: Index, count: Index, start: Sequence[Node]) -> Nest:
        row = variable(count)
        following = substitute(column_sum.fold.following, {column_sum.fold.counters[0]: first_row + row})
        sums = Fold([row], [count], column_sum.fold.accumulators, start, following).results()
        return Nest([column], [column_count], list(map(Store, partial_sums, sums)))

    block_count = row_count // step.rows
    block = variable(block_count)
    odd_rows = finish("odd rows", adding_rows(block_count * step.rows, row_count % step.rows, column_sum.fold.initial))
    block_of_rows = finish("block of rows", adding_rows(block * step.rows, step.rows, partial_sums))
    sums_by_result = {result: partial_sums[result.position] for result in nodes_in(nest.roots, Result)}
    final_stores = with_replaced(nest, sums_by_result.items()).stores
    epilogue = finish("epilogue", Nest([column], [column_count], final_stores, nest.origin))

    body: list[Statement] = [odd_rows, Loop(block, block_count, [block_of_rows]), epilogue]
    for counter, extent in reversed(list(zip(nest.variables[:-1], nest.extents))):
        body = [Loop(counter, extent, body)]
    return body
