"""Chooses whether a nest is a packed product, and with which coding."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec

from dispatchlens_analyses.kernels.ir import loads_in
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_grammar.values.types import is_float, storage_bits
from dispatchlens_hal.compiler.dot_products import BYTE_PRODUCTS, byte_products_for
from dispatchlens_hal.compiler.schedules.contraction.matching import nominal_size
from dispatchlens_hal.compiler.schedules.packed import integers, nibbles, weights
from dispatchlens_hal.compiler.schedules.packed.codings import Coding
from dispatchlens_hal.compiler.schedules.packed.matching import Product
from dispatchlens_hal.compiler.schedules.packed.tiles import FEW_ROWS, ranked_tiles
from dispatchlens_hal.compiler.steps import PackedProduct
from dispatchlens_hal.compiler.target import LANE_BITS, Target

_FEWEST_ROWS_TO_PACK = 4  # That repay packing a B which is no weight, on every launch.
_FEWEST_COLUMNS = 4
_MOST_LOOPS_OF_FLOAT_SUMS = 2  # Groups and their elements. More are a convolution's.
_MOST_GROWTH = 2  # Weights that packing would blow up further are quicker to read as they are.
_RIVAL_TILES = 3


def coding_of(product: Product, instruction: str | None, width: int, reads_subnormals: bool) -> Coding | None:
    """Returns the coding of a product with panels of this many columns, or None if its factors have none."""
    if instruction is not None:
        factors = integers.centered_factors(product)
        return factors and integers.Bytes(product, factors, BYTE_PRODUCTS[instruction], width)
    grouped = grouped_floats(product)
    return float_coding(grouped, width, reads_subnormals) if grouped else None


def grouped_floats(product: Product) -> Product | None:
    """Returns a product of floats with a last loop along which B's scale stays, or None for any other product."""
    if not is_float(product.result.type) or storage_bits(product.result.type) > LANE_BITS:
        return None
    grouped = weights.with_groups(product)
    return grouped if grouped and len(grouped.depth) <= _MOST_LOOPS_OF_FLOAT_SUMS else None


def float_coding(grouped: Product, width: int, reads_subnormals: bool) -> weights.Elements:
    """Returns the coding of a product that `grouped_floats` has returned."""
    in_words = nibbles.nibble_coding(grouped, width, reads_subnormals) or weights.halves_coding(grouped, width)
    return in_words or weights.Elements(grouped, width)


def choose(products: Sequence[Product], target: Target) -> PackedProduct | None:
    """Returns the step for the product whose B is a weight, or else the smallest. It is None if none gains from it."""

    def rank(product: Product) -> tuple[bool, int]:
        return not _is_packed_ahead(product, target), product.nominal_count(product.columns)

    for product in sorted((product.with_whole_vectors(target.lanes) for product in products), key=rank):
        if step := next(_steps_for(product, _instruction_for(product, target), target), None):
            return step
    return None


def _instruction_for(product: Product, target: Target) -> str | None:
    """Returns the fastest way to multiply bytes, if the factors are such. Of equal ones, it takes A as it is."""
    factors = integers.centered_factors(product)
    if factors is None:
        return None
    is_signed = factors[0].range.low < 0
    return min(byte_products_for(target), key=lambda way: (way.cost, way.is_a_signed != is_signed)).name


def rivals(product: Product, step: PackedProduct, target: Target) -> list[PackedProduct]:
    """Returns the steps that a search may try in place of this one, the most promising first."""
    *smaller, tile = step.tiles
    other_blocks = []
    if tile.prefetch_bytes is not None:
        other_blocks.append(msgspec.structs.replace(tile, prefetch_bytes=4 * tile.prefetch_bytes))
    if tile.mc > tile.mr:
        other_blocks.append(msgspec.structs.replace(tile, mc=math.ceil(tile.mc / tile.mr / 2) * tile.mr))
    op = step.instruction and BYTE_PRODUCTS[step.instruction].op
    names = (way.name for way in byte_products_for(target) if way.op == op and way.name != step.instruction)
    return [
        *(msgspec.structs.replace(step, tiles=(*smaller, other)) for other in other_blocks),
        *(rival for name in names for rival in islice(_steps_for(product, name, target), 1)),
        *islice(_steps_for(product, step.instruction, target), 1 + _RIVAL_TILES),
    ]


def _steps_for(product: Product, instruction: str | None, target: Target) -> Iterator[PackedProduct]:
    """Yields the steps that suit a product, the best first."""
    is_ahead = _is_packed_ahead(product, target)
    repays_packing = is_ahead or (instruction and product.nominal_count(product.rows) >= _FEWEST_ROWS_TO_PACK)
    if not repays_packing or product.nominal_count(product.columns) < _FEWEST_COLUMNS:
        return
    coding = coding_of(product, instruction, target.lanes, target.has_fast_subnormals)
    if coding is None or (isinstance(coding, weights.Elements) and not _gains(coding)):
        return
    for tiles in ranked_tiles(coding, target):
        is_streamed = any(tile.kc is None for tile in tiles)
        yield PackedProduct(
            sum_number=product.sum_number,
            swaps_factors=product.swaps_factors,
            instruction=instruction,
            reads_subnormals=target.has_fast_subnormals and is_streamed and isinstance(coding, nibbles.Nibbles),
            lanes=target.lanes,
            panel_vectors=max(tile.vectors for tile in tiles),
            packs_ahead=is_ahead,
            line_bytes=target.caches.line_bytes,
            tiles=tiles,
        )


def _is_packed_ahead(product: Product, target: Target) -> bool:
    factors = integers.centered_factors(product)
    return product.is_weight(factors[1].value if factors else product.b, target.constant_bindings)


def _gains(coding: weights.Elements) -> bool:
    """Returns whether a weight stays small when it is packed, and is quantised or meets few rows."""
    product = coding.product
    source_bytes = max(nominal_size(load.buffer.byte_length) for load in loads_in([product.b]))
    packed_bytes = product.nominal_count([*product.batch, *product.columns]) * coding.column_bytes
    has_few_rows = bounds(product.count(product.rows)).high <= FEW_ROWS
    return packed_bytes <= _MOST_GROWTH * source_bytes and (coding.is_quantized or has_few_rows)
