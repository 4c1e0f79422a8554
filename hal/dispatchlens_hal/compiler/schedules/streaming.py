"""The schedule for a long sum down the columns of a wide array.

Taking one vector of columns to the bottom would jump a whole row at every step. This schedule keeps a row of partial
sums instead, and adds a few rows to it at a time, so that it reads the array in the order of memory.
"""

from collections.abc import Sequence

from dispatchlens_analyses.kernels.folds import folds_in, reorderable_updates
from dispatchlens_analyses.kernels.ir import Buffer, Loop, Nest, Statement, Store, expressions_of
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, bounds, free_in, nodes_in, variable
from dispatchlens_analyses.symbolic.value_nodes import Fold, Result
from dispatchlens_hal.compiler.nests import with_replaced
from dispatchlens_hal.compiler.schedules import vectors
from dispatchlens_hal.compiler.steps import PlanError, StreamRows, Vectorize, require
from dispatchlens_hal.compiler.target import Target

_ROWS_AT_A_TIME = 8
_FEWEST_ROWS = 64
_FEWEST_VECTORS_IN_A_ROW = 2
# These accumulate in f32, so storing their partial sums would round them early.
_WIDENED_TYPES = ("f16", "bf16")


def _column_sum(nest: Nest) -> Fold | None:
    """Returns the nest's only fold if it runs down the column of each point, and may add its rows in any order."""
    loops = folds_in(expressions_of(nest))
    if len(loops) != 1 or not nest.variables:
        return None
    (loop,) = loops
    if len(loop.counters) != 1 or free_in(*loop.extents) or nest.variables[-1] not in loop.free:
        return None
    if not reorderable_updates(loop) or any(value.type in _WIDENED_TYPES for value in loop.initial):
        return None
    return loop


def choose(nest: Nest, target: Target) -> StreamRows | None:
    """Returns how many rows to add at a time, or None unless the array is long and wide enough to gain."""
    loop = _column_sum(nest)
    if loop is None or bounds(loop.extents[0]).high < _FEWEST_ROWS:
        return None
    plain = vectors.choose("body", nest, target)
    if not isinstance(plain, Vectorize) or bounds(nest.extents[-1]).high < _FEWEST_VECTORS_IN_A_ROW * plain.width:
        return None
    return StreamRows(rows=_ROWS_AT_A_TIME)


def apply(step: StreamRows, nest: Nest) -> list[Statement]:
    """Returns loops that start the partial sums with the odd rows, add the others in blocks, and store the results."""
    require(step.rows > 0, "at least one row must be added at a time")
    loop = _column_sum(nest)
    if loop is None:
        raise PlanError("the nest is no sum down columns")
    column = nest.variables[-1]
    column_count = nest.extents[-1]
    (row_count,) = loop.extents
    partial_sums = [Buffer(value.type, (column_count,)).load([column]) for value in loop.initial]

    def adding_rows(first_row: Index, count: Index, start: Sequence[Node]) -> Nest:
        row = variable(count)
        following = substitute(loop.following, {loop.counters[0]: first_row + row})
        sums = Fold([row], [count], loop.accumulators, start, following).results()
        return Nest([column], [column_count], list(map(Store, partial_sums, sums)))

    block_count = row_count // step.rows
    block = variable(block_count)
    odd_rows = adding_rows(block_count * step.rows, row_count % step.rows, loop.initial)
    block_of_rows = adding_rows(block * step.rows, step.rows, partial_sums)
    sums_by_result = {result: partial_sums[result.position] for result in nodes_in(nest.roots, Result)}
    final_stores = with_replaced(nest, sums_by_result.items()).stores
    epilogue = Nest([column], [column_count], final_stores, nest.origin)

    body: list[Statement] = [odd_rows, Loop(block, block_count, [block_of_rows]), epilogue]
    for counter, extent in reversed(list(zip(nest.variables[:-1], nest.extents))):
        body = [Loop(counter, extent, body)]
    return body
