"""Takes a chain of nests through its rows a block at a time, so that the tables between them stay in the cache.

Attention is such a chain, in a parallel loop over its heads. Without blocks, its scores would grow with the square of
the sequence.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dispatchlens_analyses.kernels.ir import (
    Buffer,
    Load,
    Loop,
    Nest,
    Statement,
    all_statements,
    delinearize,
    expressions_of,
    loads_in,
)
from dispatchlens_analyses.symbolic.building import rewrite
from dispatchlens_analyses.symbolic.nodes import (
    Index,
    Node,
    bounds,
    ceil_div,
    free_in,
    lift,
    minimum,
    product,
    total,
    variable,
)
from dispatchlens_hal.compiler.nests import VectorNest, with_loops
from dispatchlens_hal.compiler.steps import RowBlocks, require
from dispatchlens_hal.compiler.target import Target

_LEAST_ROWS = 96  # That the cache may ask for. A product packs its other factor again for each block.
_ROW_MULTIPLE = 12  # Whole register tiles of 3, 4 or 6 rows.
_PACKING_ROWS = 8  # That packing costs about as much as this many rows.


class Chain(NamedTuple):
    """A parallel loop over nests whose first loops go through the same rows. No row reads what another writes."""

    loop: Loop
    nests: Sequence[Nest]
    rows: Index
    tables: Sequence[Buffer]
    """The temporaries that only these nests use. Their first axis is the rows."""


def find_chain(loop: Loop, kernel_statements: Sequence[Statement]) -> Chain | None:
    """Returns a loop as a chain, if it is one with enough rows to cut."""
    nests = [each for each in loop.body if isinstance(each, Nest) and not isinstance(each, VectorNest) and each.extents]
    if not loop.is_parallel or loop.is_stated or len(nests) < max(len(loop.body), 2):
        return None
    rows = nests[0].extents[0]
    extents = [extent for nest in nests for extent in nest.extents]
    if free_in(*extents) or lift(rows).is_data or any(nest.extents[0] != rows for nest in nests):
        return None
    if bounds(rows).high <= _LEAST_ROWS:
        return None

    written = dict.fromkeys(place.buffer for nest in nests for place in nest.places)
    row_axes = {buffer: _row_axes(buffer, nests) for buffer in written}
    if not all(row_axes.values()):
        return None
    others = (each for each in all_statements(kernel_statements) if all(each is not nest for nest in nests))
    shared = {access.buffer for each in others for access in loads_in(expressions_of(each))}
    tables = [buffer for buffer in written if buffer.is_temporary and buffer not in shared]
    return Chain(loop, nests, rows, tables) if tables and all(0 in row_axes[table] for table in tables) else None


def _row_axes(buffer: Buffer, nests: Sequence[Nest]) -> set[int]:
    """Returns the axes of a buffer that every access indexes with just its row. Another view of it allows none."""
    axes = set(range(len(buffer.shape)))
    for nest in nests:
        for access in loads_in(nest.roots):
            if access.buffer is buffer:
                axes &= {axis for axis, index in enumerate(access.args) if index is nest.variables[0]}
            elif access.buffer.storage == buffer.storage:
                return set()
    return axes


def choose(chain: Chain, target: Target) -> RowBlocks:
    """Returns blocks whose tables fill at most half of L2, and that give the threads equal shares."""
    row_bytes = total(table.bytes_of(product(table.shape[1:])) for table in chain.tables)
    fitting = target.caches.l2_bytes // 2 // max(row_bytes, 1) if isinstance(row_bytes, int) else 0
    most = max(fitting, _LEAST_ROWS)
    rows = chain.rows
    if not isinstance(rows, int):
        return RowBlocks(rows=most - most % _ROW_MULTIPLE)
    turns = max(bounds(chain.loop.extent).low, 1)

    def cost(block: int) -> int:
        return math.ceil(turns * math.ceil(rows / block) / target.threads) * (block + _PACKING_ROWS)

    fewest = math.ceil(rows / most)
    return RowBlocks(rows=min((_even_block(rows, fewest + more) for more in range(target.threads)), key=cost))


def ranked(chain: Chain, target: Target) -> list[RowBlocks]:
    """Returns the chosen blocks, and then smaller and larger ones."""
    chosen = choose(chain, target).rows
    sizes = [chosen, chosen // 2, chosen * 2, chosen // 4]
    if isinstance(rows := chain.rows, int):
        return [RowBlocks(rows=_even_block(rows, math.ceil(rows / size))) for size in sizes if size]
    return [RowBlocks(rows=size + -size % _ROW_MULTIPLE) for size in sizes]


def _even_block(rows: int, count: int) -> int:
    block = math.ceil(rows / count)
    return block if rows % count == 0 else min(block + -block % _ROW_MULTIPLE, rows)


def apply(step: RowBlocks, chain: Chain) -> Loop:
    """Returns a parallel loop with a turn for each block of each turn of the chain's, and tables of one block."""
    block = step.rows
    require(block > 0, "a block must have at least one row")
    grid = [chain.loop.extent, ceil_div(chain.rows, block)]
    counter = variable(product(grid))
    turn, number = delinearize(counter, grid)
    first_row = number * block
    length = block if chain.rows % block == 0 else minimum(block, chain.rows - first_row)
    tables = {table: replace(table, shape=(block, *table.shape[1:])) for table in chain.tables}

    def in_block(_: Node, node: Node) -> Node:
        if not isinstance(node, Load) or node.buffer not in tables:
            return node
        return tables[node.buffer].load([node.args[0] - first_row, *node.args[1:]])

    body: list[Statement] = []
    for nest in chain.nests:
        row = variable(length)
        (old_row, _), *inner_loops = nest.loops.items()
        moved = nest.substituted({chain.loop.counter: turn, old_row: first_row + row})
        body.append(with_loops(moved.with_roots(rewrite(moved.roots, in_block)), {row: length} | dict(inner_loops)))
    return Loop(counter, product(grid), body, is_parallel=True)
