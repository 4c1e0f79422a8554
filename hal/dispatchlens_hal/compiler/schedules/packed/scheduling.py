"""Takes a packed product through its stages: B's panels, A's rows, and the tiles."""

from collections.abc import Callable, Sequence
from functools import partial

from dispatchlens_analyses.kernels.ir import Loop, Nest, Statement
from dispatchlens_analyses.symbolic.nodes import Index, variable
from dispatchlens_hal.compiler.decisions import Decisions, FinishPart
from dispatchlens_hal.compiler.dot_products import BYTE_PRODUCTS
from dispatchlens_hal.compiler.nests import AheadLoop
from dispatchlens_hal.compiler.schedules.contraction.size_classes import is_above
from dispatchlens_hal.compiler.schedules.packed import choosing, in_place, minimal_filtering
from dispatchlens_hal.compiler.schedules.packed.loops import TileLoops
from dispatchlens_hal.compiler.schedules.packed.matching import Product, find_products
from dispatchlens_hal.compiler.schedules.packed.operands import Panels
from dispatchlens_hal.compiler.steps import (
    MinimalFiltering,
    PackedProduct,
    PlanError,
    ProductInPlace,
    require,
    require_vector_width,
)

# Schedules plain nests, across the threads if that pays.
Spread = Callable[[Sequence[Statement]], list[Statement]]


def schedule_packed_product(nest: Nest, decisions: Decisions, finish: FinishPart, spread: Spread) -> list[Statement]:
    """Returns the statements of a nest as a packed product, or none if it gets another schedule."""
    products = list(find_products(nest))
    if products and (filtering := decisions.step(MinimalFiltering, partial(minimal_filtering.choose, products))):
        return _minimal_filtering(filtering, products, finish, spread)
    step = decisions.step(PackedProduct, partial(choosing.choose, products)) if products else None
    if step is None:
        return []
    product = _checked_product(step, products)
    coding = choosing.coding_of(product, step.instruction, step.panel_vectors * step.lanes, step.reads_subnormals)
    if coding is None:
        raise PlanError(f"the factors of this product do not fit the step `{step}`")
    decisions.offer(partial(choosing.rivals, product, step))

    in_order = (*coding.first_panels, coding.panels, *coding.side_panels)
    all_panels = [each for each in in_order if isinstance(each, Panels)]
    panel = variable(all_panels[0].count)
    packing: list[Statement] = [finish("pack B", each.filling(panel)) for each in all_panels]
    packing_loop = AheadLoop if step.packs_ahead else Loop
    statements: list[Statement] = [packing_loop(panel, all_panels[0].count, packing, is_parallel=True)]

    streamed = [0, *(tile.most_rows for tile in step.tiles if tile.kc is None)]
    statements += spread([rows.filling() for rows in coding.packed_rows(most_streamed_rows=streamed[-1])])

    row_count = product.count(product.rows)
    has_more_rows: Index = 1
    for tile in step.tiles:
        has_enough_rows = has_more_rows
        has_more_rows = 0 if tile.most_rows is None else is_above(row_count, tile.most_rows)
        statements.append(TileLoops(coding, step, tile, finish).build(is_used=has_enough_rows - has_more_rows))
    return statements


def _minimal_filtering(
    step: MinimalFiltering, products: list[Product], finish: FinishPart, spread: Spread
) -> list[Statement]:
    require_vector_width(step.lanes)
    require(min(step.mr, step.vectors, step.lines, step.panels) > 0, "the sizes of a tile must be positive")
    convolution = minimal_filtering.convolution_of(_named_product(step, products))
    if convolution is None:
        raise PlanError(f"this product is no convolution that fits the step `{step}`")
    loops = minimal_filtering.FilteringLoops(convolution, step, finish)
    return [loops.filters(), *spread([loops.pixels.filling()]), loops.workgroups()]


def schedule_in_place(nest: Nest, decisions: Decisions, finish: FinishPart, spread: Spread) -> list[Statement]:
    """Returns the statements of a nest as a product that reads B where it lies, or none if it gets another schedule."""
    products = list(find_products(nest))
    step = decisions.step(ProductInPlace, partial(in_place.choose, products)) if products else None
    if step is None:
        return []
    require_vector_width(step.lanes)
    require(min(step.mr, step.nr, step.tiles_per_block, step.blocks) > 0, "the sizes of a tile must be positive")
    reading = in_place.reading_of(_named_product(step, products), step.lanes, step.reads_subnormals)
    if reading is None:
        raise PlanError(f"the factors of this product do not fit the step `{step}`")
    decisions.offer(partial(in_place.rivals, step))
    packing = spread([rows.filling() for rows in reading.coding.packed_rows(most_streamed_rows=None)])
    return [*packing, in_place.InPlaceLoops(reading, step, finish).build()]


def _checked_product(step: PackedProduct, products: list[Product]) -> Product:
    """Returns the product that a step names. Raises `PlanError` if the step does not fit the products."""
    require_vector_width(step.lanes)
    require(step.instruction in (None, *BYTE_PRODUCTS), f"there is no instruction {step.instruction}")
    limits = [tile.most_rows for tile in step.tiles]
    bounded = [limit for limit in limits if limit is not None]
    require(limits == [*sorted(bounded), None], "tiles must take ever more rows, and the last one any number")
    for tile in step.tiles:
        sizes = (tile.mr, tile.vectors, tile.kc, tile.mc, tile.column_tiles, step.panel_vectors)
        require(all(size is None or size > 0 for size in sizes), "the sizes of a tile must be positive")
        require(tile.mc % tile.mr == 0, f"mc must be a multiple of mr, which is {tile.mr}")
        require(step.panel_vectors % tile.vectors == 0, "a panel must hold whole tiles")
    return _named_product(step, products).with_whole_vectors(step.lanes)


def _named_product(step: PackedProduct | ProductInPlace | MinimalFiltering, products: list[Product]) -> Product:
    for product in products:
        if (product.sum_number, product.swaps_factors) == (step.sum_number, step.swaps_factors):
            return product
    raise PlanError(f"the nest has no product that fits the step `{step}`")
