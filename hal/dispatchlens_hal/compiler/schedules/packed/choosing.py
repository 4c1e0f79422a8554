"""Chooses whether a nest is a packed product, and then its tiles and blocks, by estimating their cycles."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.ir import loads_in
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_grammar.values.types import is_float, storage_bits
from dispatchlens_hal.compiler.dot_products import BYTE_PRODUCTS, byte_product_for
from dispatchlens_hal.compiler.schedules.contraction.matching import nominal_size
from dispatchlens_hal.compiler.schedules.packed import integers, weights
from dispatchlens_hal.compiler.schedules.packed.codings import Coding
from dispatchlens_hal.compiler.schedules.packed.matching import Product
from dispatchlens_hal.compiler.steps import PackedProduct, PanelTile
from dispatchlens_hal.compiler.target import Target

_FEW_ROWS = 8  # Plain floats with more rows go to the contraction schedule.
_FEWEST_ROWS_TO_PACK = 4  # That repay packing a B which is no weight, on every launch.
_FEWEST_COLUMNS = 4
_MOST_LOOPS_OF_FLOAT_SUMS = 2  # Groups and their elements. More are a convolution's.
_ROW_CLASSES = (1, _FEW_ROWS, None)  # The most rows of each tile, where their number is dynamic.
_MOST_VECTORS = 4
_MOST_ROWS = 8  # Further rows find no register for their address.

_INSTRUCTIONS_PER_CYCLE = 2
_LOADS_PER_CYCLE = 1.7
_BOOKKEEPING_PER_CYCLE = 12
_LATENCY = 4  # Of an instruction that accumulates.
_TILE_CYCLES = 40  # To enter and leave the micro-kernel.

_CYCLES_PER_WORKGROUP = 12_000
_WORKGROUPS_PER_THREAD = 8
_FEWEST_ROWS_PER_BLOCK = 24  # When rows are cut only to give all threads work.
_PREFETCH_BYTES = 2048
_FEWEST_TILES_TO_SHARE_PREFETCHES = 4


def coding_of(product: Product, instruction: str | None, width: int) -> Coding | None:
    """Returns the coding of a product with panels of this many columns, or None if its factors have none."""
    if instruction is not None:
        factors = integers.centered_factors(product)
        return factors and integers.Bytes(product, factors, BYTE_PRODUCTS[instruction], width)
    is_single = is_float(product.result.type) and storage_bits(product.result.type) <= 32
    grouped = weights.with_groups(product) if is_single else None
    return weights.coding_for(grouped, width) if grouped else None


def choose(products: Sequence[Product], target: Target) -> PackedProduct | None:
    """Returns the step for the product whose B is a weight, or else the smallest. It is None if none gains from it."""

    def rank(product: Product) -> tuple[bool, int]:
        return not _is_packed_ahead(product, target), product.nominal_count(product.columns)

    for product in sorted((product.with_whole_vectors(target.lanes) for product in products), key=rank):
        instruction = None if is_float(product.result.type) else byte_product_for(target).name
        if product.nominal_count(product.columns) < _FEWEST_COLUMNS:
            continue
        is_ahead = _is_packed_ahead(product, target)
        has_many_rows = product.nominal_count(product.rows) >= _FEWEST_ROWS_TO_PACK
        coding = coding_of(product, instruction, target.lanes) if is_ahead or (instruction and has_many_rows) else None
        if coding and _gains(coding):
            vectors, tiles = _tiles(coding, target)
            return PackedProduct(
                sum_number=product.sum_number,
                swaps_factors=product.swaps_factors,
                instruction=instruction,
                lanes=target.lanes,
                panel_vectors=vectors,
                packs_ahead=is_ahead,
                line_bytes=target.caches.line_bytes,
                tiles=tiles,
            )
    return None


def _is_packed_ahead(product: Product, target: Target) -> bool:
    factors = integers.centered_factors(product)
    return product.is_weight(factors[1].value if factors else product.b, target.constant_bindings)


def _gains(coding: Coding) -> bool:
    if not isinstance(coding, weights.Elements):
        return True
    product = coding.product
    source_bytes = max(nominal_size(load.buffer.byte_length) for load in loads_in([product.b]))
    packed_bytes = nominal_size(coding.panels.buffer.bytes_of(product.count([*product.batch, *product.columns])))
    packed_bytes *= math.prod(map(nominal_size, coding.depth.values()))
    has_few_rows = bounds(product.count(product.rows)).high <= _FEW_ROWS
    is_matmul = len(product.depth) <= _MOST_LOOPS_OF_FLOAT_SUMS + isinstance(coding, weights.Nibbles)
    return is_matmul and packed_bytes <= 2 * source_bytes and (coding.is_quantized or has_few_rows)


class _Shape(NamedTuple):
    cycles: float  # For all rows and columns of one matrix.
    mr: int
    vectors: int
    unpacks_first: bool


def _tiles(coding: Coding, target: Target) -> tuple[int, tuple[PanelTile, ...]]:
    """Returns the vectors in a panel, and a tile for each class of sizes that the rows can be in."""
    row_count = coding.product.count(coding.product.rows)
    if isinstance(row_count, int):
        shape = _best_shape(coding, max(row_count, 1), range(1, _MOST_VECTORS + 1), target)
        return shape.vectors, (_blocked(coding, shape, max(row_count, 1), None, target),)
    tiles = []
    low, high = bounds(row_count)
    for most_rows in _ROW_CLASSES:
        if most_rows is None or low <= most_rows:
            is_last = most_rows is None or high <= most_rows
            rows = min(most_rows or nominal_size(row_count), max(high, 1))
            shape = _best_shape(coding, rows, (1, 2, _MOST_VECTORS), target)
            tiles.append(_blocked(coding, shape, rows, None if is_last else most_rows, target))
            if is_last:
                break
    return max(tile.vectors for tile in tiles), tuple(tiles)


def _best_shape(coding: Coding, rows: int, vector_counts: Sequence[int], target: Target) -> _Shape:
    costs = coding.costs
    columns = coding.product.nominal_count(coding.product.columns)
    steps = math.prod(map(nominal_size, coding.depth.values()))
    shapes = []
    for vectors in vector_counts:
        for unpacks_first in {False, costs.unpacking_to_memory > 0}:
            unpacking = 0 if unpacks_first else costs.unpacking
            spare = (vectors + 1) * costs.operands_at_once
            if unpacking:
                spare += costs.temporaries + (vectors if costs.operands > costs.operands_at_once else 0)
            elif coding.kind == "i32":
                spare += costs.temporaries
            for mr in range(1, min((target.registers - spare) // vectors, _MOST_ROWS) + 1):
                arithmetic = vectors * (mr * costs.multiplying + unpacking) / _INSTRUCTIONS_PER_CYCLE
                loads = mr * costs.operands + vectors * (costs.operands if unpacks_first else 1)
                latency = _LATENCY * (costs.operands if coding.kind == "f32" else 1)
                step = max(arithmetic, loads / _LOADS_PER_CYCLE, latency) + (loads + 2) / _BOOKKEEPING_PER_CYCLE
                cycles = math.ceil(rows / mr) * (steps * step + _TILE_CYCLES)
                cycles += unpacks_first * steps * vectors * costs.unpacking_to_memory / _INSTRUCTIONS_PER_CYCLE
                cycles *= math.ceil(columns / (vectors * target.lanes))
                shapes.append(_Shape(cycles, mr, vectors, unpacks_first))
    return min(shapes)


def _blocked(coding: Coding, shape: _Shape, rows: int, most_rows: int | None, target: Target) -> PanelTile:
    product = coding.product
    outer_steps, *inner_steps = map(nominal_size, coding.depth.values())
    step_bytes = 4 * coding.costs.operands * math.prod(inner_steps)  # Of a row or a column, in the outermost loop.
    nr = shape.vectors * target.lanes
    kc = None
    if shape.unpacks_first:
        kc = _even_block(outer_steps, max(target.caches.strip_bytes // (nr * step_bytes), 1))

    # A block of rows stays in L2 while the panels pass. A convolution's windows overlap, and take less.
    row_bytes = outer_steps * step_bytes if product.rows[1:] == [] else step_bytes
    row_tiles = math.ceil(rows / shape.mr)
    row_blocks = math.ceil(rows * (row_bytes + 4 * nr) / target.caches.block_bytes)
    matrices = product.nominal_count(product.batch)
    column_tiles = math.ceil(product.nominal_count(product.columns) / nr)
    wanted = min(target.threads * _WORKGROUPS_PER_THREAD, int(matrices * shape.cycles / _CYCLES_PER_WORKGROUP))
    wanted = 1 if target.threads == 1 else max(wanted, 1)

    def is_uneven(workgroups: int) -> bool:
        return workgroups < wanted and (workgroups < target.threads or workgroups % target.threads != 0)

    while is_uneven(matrices * row_blocks * column_tiles) and rows >= (row_blocks + 1) * _FEWEST_ROWS_PER_BLOCK:
        row_blocks += 1
    block_tiles = max(math.ceil(row_tiles / row_blocks), min(row_tiles, _FEWEST_ROWS_PER_BLOCK // shape.mr))
    column_blocks = math.ceil(wanted / (matrices * row_blocks) / target.threads) * target.threads
    shares_prefetches = shape.unpacks_first or block_tiles >= _FEWEST_TILES_TO_SHARE_PREFETCHES
    return PanelTile(
        most_rows=most_rows,
        mr=shape.mr,
        vectors=shape.vectors,
        kc=kc,
        mc=block_tiles * shape.mr,
        column_tiles=column_tiles if wanted == 1 else max(column_tiles // column_blocks, 1),
        prefetch_bytes=None if shares_prefetches else _PREFETCH_BYTES,
    )


def _even_block(extent: int, largest: int) -> int:
    return math.ceil(extent / math.ceil(extent / largest))
