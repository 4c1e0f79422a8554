"""Chooses the register tiles of a packed product and their blocks, by estimating their cycles."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_hal.compiler.schedules.contraction.matching import nominal_size
from dispatchlens_hal.compiler.schedules.packed.codings import Coding
from dispatchlens_hal.compiler.steps import PanelTile
from dispatchlens_hal.compiler.target import LANE_BITS, Target

FEW_ROWS = 8
_ROW_CLASSES = (1, FEW_ROWS)  # The most rows of each tile but the last, where their number is dynamic.
_MOST_VECTORS = 4
_MOST_VECTORS_OF_ONE_ROW = 8
_MOST_ROWS = 8  # Further rows find no register for their address.

_INSTRUCTIONS_PER_CYCLE = 2
_LOADS_PER_CYCLE = 1.7
_BOOKKEEPING_PER_CYCLE = 8
_LATENCY = 4  # Of an instruction that accumulates.
_TILE_CYCLES = 40  # To enter and leave the micro-kernel.
_MEMORY_BYTES_PER_CYCLE = 4

_SHARED_FROM_CYCLES = 10_000
_CYCLES_PER_WORKGROUP = 8000
_WORKGROUPS_PER_THREAD = 4
_FEWEST_ROWS_PER_BLOCK = 32  # When rows are cut only to give all threads work.
_FEWEST_ROWS_TO_UNPACK_AGAIN = 64  # Fewer lose more by unpacking B once again than they gain from L2.
_PREFETCH_BYTES = 2048
_FEWEST_TILES_TO_SHARE_PREFETCHES = 4


class _Shape(NamedTuple):
    cycles: float  # For all rows and columns of one matrix.
    mr: int
    vectors: int
    unpacks_first: bool


def ranked_tiles(coding: Coding, target: Target) -> Iterator[tuple[PanelTile, ...]]:
    """Yields ways to tile a product, the best first. Each has a tile for each class of sizes that the rows can be in.

    They differ in the tile for the most rows.
    """
    row_count = coding.product.count(coding.product.rows)
    low, high = bounds(row_count)
    limits = [limit for limit in _ROW_CLASSES if low <= limit < high]
    # Tiles that share panels must divide them.
    counts = [count for count in range(1, _MOST_VECTORS_OF_ONE_ROW + 1) if not limits or count.bit_count() == 1]
    smaller = [_blocked(coding, min(_shapes(coding, limit, counts, target)), limit, limit, target) for limit in limits]
    rows = max(nominal_size(row_count), low)
    for shape in sorted(_shapes(coding, rows, counts, target)):
        yield (*smaller, _blocked(coding, shape, rows, None, target))


def _shapes(coding: Coding, rows: int, vector_counts: Sequence[int], target: Target) -> Iterator[_Shape]:
    """Yields every tile that fits in the registers."""
    costs = coding.costs
    columns = coding.product.nominal_count(coding.product.columns)
    steps = coding.nominal_steps
    for unpacks_first in (False, True) if costs.unpacking_to_memory else (False,):
        unpacking = 0 if unpacks_first else costs.unpacking
        for vectors in vector_counts:
            for mr in range(1, _most_rows(coding, vectors, unpacking > 0, target) + 1):
                arithmetic = vectors * (mr * costs.multiplying + unpacking) + mr * costs.broadcasting
                loads = mr * costs.operands + vectors * (costs.operands if unpacks_first else 1)
                latency = _LATENCY * (costs.operands if coding.kind == "f32" else 1)
                step = max(arithmetic / _INSTRUCTIONS_PER_CYCLE, loads / _LOADS_PER_CYCLE, latency)
                cycles = math.ceil(rows / mr) * (steps * (step + (loads + 2) / _BOOKKEEPING_PER_CYCLE) + _TILE_CYCLES)
                cycles += unpacks_first * steps * vectors * costs.unpacking_to_memory / _INSTRUCTIONS_PER_CYCLE
                yield _Shape(cycles * math.ceil(columns / (vectors * target.lanes)), mr, vectors, unpacks_first)


def _most_rows(coding: Coding, vectors: int, is_unpacking: bool, target: Target) -> int:
    costs = coding.costs
    if vectors > _MOST_VECTORS:  # A lone row uses each vector of B once, straight from memory.
        return int(costs.broadcasting > 0 and not is_unpacking)
    spare = (vectors + 1) * costs.operands_at_once + costs.temporaries
    if is_unpacking and costs.operands > costs.operands_at_once:
        spare += vectors + costs.masks
    return min((target.registers - spare) // vectors, _MOST_ROWS)


def _blocked(coding: Coding, shape: _Shape, rows: int, most_rows: int | None, target: Target) -> PanelTile:
    product = coding.product
    outer_steps, *inner_steps = map(nominal_size, coding.depth.values())
    # What a row or a column has for one step of the outermost loop.
    step_bytes = LANE_BITS // 8 * coding.costs.operands * math.prod(inner_steps)
    nr = shape.vectors * target.lanes
    matrices = product.nominal_count(product.batch)
    column_tiles = math.ceil(product.nominal_count(product.columns) / nr)
    cycles = max(shape.cycles, column_tiles * nr * coding.column_bytes / _MEMORY_BYTES_PER_CYCLE)
    threads = target.threads if matrices * cycles >= _SHARED_FROM_CYCLES else 1

    # A block of rows stays in L2 while the panels pass. A convolution's windows overlap, and take less.
    row_bytes = step_bytes if len(product.rows) > 1 and inner_steps else outer_steps * step_bytes
    row_blocks = math.ceil(rows * (row_bytes + nr * LANE_BITS // 8) / target.caches.block_bytes)
    if shape.unpacks_first:
        row_blocks = min(row_blocks, max(rows // _FEWEST_ROWS_TO_UNPACK_AGAIN, 1))
    while not _is_even(matrices * row_blocks * column_tiles, threads) and rows > row_blocks * _FEWEST_ROWS_PER_BLOCK:
        row_blocks += 1
    row_tiles = math.ceil(math.ceil(rows / shape.mr) / row_blocks)
    row_tiles = max(row_tiles, math.ceil(min(rows, _FEWEST_ROWS_PER_BLOCK) / shape.mr))

    side_by_side = math.ceil(_CYCLES_PER_WORKGROUP * column_tiles * row_blocks / cycles)
    side_by_side = min(side_by_side, max(column_tiles // (threads * _WORKGROUPS_PER_THREAD), 1))
    shares_prefetches = shape.unpacks_first or row_tiles >= _FEWEST_TILES_TO_SHARE_PREFETCHES
    steps_in_l1 = max(target.caches.strip_bytes // (nr * step_bytes), 1)
    return PanelTile(
        most_rows=most_rows,
        mr=shape.mr,
        vectors=shape.vectors,
        kc=math.ceil(outer_steps / math.ceil(outer_steps / steps_in_l1)) if shape.unpacks_first else None,
        mc=row_tiles * shape.mr,
        column_tiles=column_tiles if threads == 1 else side_by_side,
        prefetch_bytes=None if shares_prefetches else _PREFETCH_BYTES,
    )


def _is_even(workgroups: int, threads: int) -> bool:
    """Returns whether the threads end at about the same time."""
    return workgroups % threads == 0 or workgroups >= 2 * _WORKGROUPS_PER_THREAD * threads
