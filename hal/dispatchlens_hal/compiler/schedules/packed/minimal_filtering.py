"""Computes a 3×3 convolution of bytes by Winograd's F(2×2, 3×3), with 16 products for every 36.

In integers that is exact. The transformed operands take 16 bits, and so it pays where the processor multiplies pairs
of that width anyway. The filter's transform is doubled on each side to keep it whole, and a shift undoes that.

```text
parallel for each panel of filters:   transform it, once if it is a weight
pack each pixel, two channels to a word
parallel for each workgroup:          one image, some lines of 2×2 patches, some panels
  transform those patches
  for each panel:
    for each of the 16 places in a patch, and each mr patches:
      micro-kernel
    transform the sums back, and run the epilogue
```
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from dispatchlens_analyses.kernels.effect_nodes import PrefetchHint
from dispatchlens_analyses.kernels.elements import cast, is_integer
from dispatchlens_analyses.kernels.ir import Buffer, Loop, Nest, Statement, Store, counters_for, delinearize
from dispatchlens_analyses.symbolic.building import build, substitute
from dispatchlens_analyses.symbolic.intervals import Interval, range_of_type
from dispatchlens_analyses.symbolic.nodes import (
    Index,
    Node,
    Operation,
    Variable,
    bounds,
    ceil_div,
    minimum,
    product,
    variable,
)
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_hal.compiler.decisions import FinishPart
from dispatchlens_hal.compiler.dot_products import byte_products_for
from dispatchlens_hal.compiler.nests import AheadLoop, VectorNest, is_contiguous_along
from dispatchlens_hal.compiler.schedules.contraction.matching import nominal_size
from dispatchlens_hal.compiler.schedules.packed.loops import block_length
from dispatchlens_hal.compiler.schedules.packed.matching import Point, Product
from dispatchlens_hal.compiler.schedules.packed.operands import Rows
from dispatchlens_hal.compiler.schedules.sharing import finishing_time, pieces
from dispatchlens_hal.compiler.steps import MinimalFiltering
from dispatchlens_hal.compiler.target import Target
from dispatchlens_hal.compiler.words import ZERO, word_constant

_Matrix = Sequence[Sequence[int]]
_OF_PATCHES = ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1))
_OF_FILTERS = ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2))
_OF_SUMS = ((1, 1, 1, 0), (0, 1, -1, -1))
_EXCESS_BITS = 2  # The sums come out four times too large.
_WINDOW = 3
_SIDE = 2  # Of a patch's results.
_PLACES = 16  # In a transformed patch.
_HALF_WORD_BITS = 16
_FACTOR_RANGE = Interval(-255, 255)

_VECTORS = 2
_TILE_ROWS = (6, 5, 4)
_FEWEST_CHANNELS = 32  # With fewer, or fewer filters, the transforms take what the products save.
_FEWEST_FILTERS = 16
_FEWEST_PATCHES = 16  # They must repay reading filters that have grown,
_FEWEST_PATCHES_TO_TRANSFORM_FILTERS = 48  # or making them on every launch.
_MOST_SHARE_OF_PRODUCTS = 0.6  # Patches that hang over the edge raise it from 16 / 36.
_USUAL_SIDE = 28  # Of an image whose size is dynamic.
_PATCHES_IN_A_BLOCK = 64
_PREFETCH_STEPS = 32
# The cost model, in cycles for each pair of channels.
_CYCLES_PER_PRODUCT = 32  # Of a patch and a vector of filters.
_CYCLES_TO_TRANSFORM = 8  # A patch.
_CYCLES_TO_READ = 40  # A vector of filters.


class Convolution(NamedTuple):
    """A product whose sum runs over the channels and a 3×3 window, which moves by one pixel."""

    product: Product
    positions: Sequence[Variable]  # Down and across.
    window: Sequence[Variable]
    channel: Variable

    @property
    def images(self) -> list[Variable]:
        return [counter for counter in self.product.rows if counter not in self.positions]

    @property
    def patches(self) -> list[Index]:
        """How many there are, down and across."""
        return [ceil_div(extent, _SIDE) for extent in self.product.extents_of(self.positions)]


def convolution_of(matrices: Product) -> Convolution | None:
    """Returns a product as such a convolution, if it is one and no value outgrows its bits."""
    if not is_integer(matrices.result.type) or not all(
        _FACTOR_RANGE.contains(bounds(x)) for x in (matrices.a, matrices.b)
    ):
        return None

    def moved(counter: Variable) -> Node:
        return substitute([matrices.a], {counter: counter + 1})[0]

    window = {
        position: step
        for position, step in itertools.product(matrices.rows, matrices.depth)
        if matrices.extents[step] == _WINDOW and step in matrices.a.free and moved(position) is moved(step)
    }
    channels = [counter for counter in matrices.depth if counter not in window.values()]
    if len(window) != _SIDE or len(channels) != 1 or len(matrices.depth) != len(window) + 1:
        return None
    count = matrices.extents[channels[0]]
    sums = bounds(matrices.a).times(bounds(matrices.b)).times(bounds(count * (_WINDOW**2 << _EXCESS_BITS)))
    if not isinstance(count, int) or count % 2 or not range_of_type("i32").contains(sums):
        return None
    return Convolution(matrices.with_one_column_loop(), list(window), list(window.values()), channels[0])


def choose(products: Sequence[Product], target: Target) -> MinimalFiltering | None:
    """Returns the step, or None unless the nest is such a convolution and gains from it."""
    convolution = next(filter(None, map(convolution_of, products)), None)
    if convolution is None or byte_products_for(target)[0].op != "dot2":
        return None
    matrices = convolution.product
    is_ahead = matrices.is_weight(matrices.b, target.constant_bindings)
    sides = [nominal_size(extent, _USUAL_SIDE) for extent in matrices.extents_of(convolution.positions)]
    down, across = (math.ceil(side / _SIDE) for side in sides)
    images = matrices.nominal_count([*matrices.batch, *convolution.images])
    filters, channels = (matrices.nominal_count(loops) for loops in (matrices.columns, [convolution.channel]))
    share = down * across * _PLACES / (math.prod(sides) * _WINDOW**2)
    fewest_patches = _FEWEST_PATCHES if is_ahead else _FEWEST_PATCHES_TO_TRANSFORM_FILTERS
    is_large = channels >= _FEWEST_CHANNELS and filters >= _FEWEST_FILTERS and down * across >= fewest_patches
    if not is_large or share > _MOST_SHARE_OF_PRODUCTS:
        return None
    panel_count = math.ceil(filters / (_VECTORS * target.lanes))

    def cycles(sizes: tuple[int, int, int]) -> float:
        mr, lines, panels = sizes
        workgroups = [
            own_lines * across * _CYCLES_TO_TRANSFORM
            + own_panels * _VECTORS * (math.ceil(own_lines * across / mr) * mr * _CYCLES_PER_PRODUCT + _CYCLES_TO_READ)
            for own_lines, own_panels in itertools.product(pieces(down, lines), pieces(panel_count, panels))
        ]
        return finishing_time(
            [each * channels / 2 for each in workgroups] * min(images, target.threads), target.threads
        )

    line_counts = range(1, min(max(_PATCHES_IN_A_BLOCK // across, 1), down) + 1)
    panel_counts = sorted({math.ceil(panel_count / parts) for parts in (1, target.threads, 2 * target.threads)})
    mr, lines, panels = min(itertools.product(_TILE_ROWS, line_counts, panel_counts), key=cycles)
    return MinimalFiltering(
        sum_number=matrices.sum_number,
        swaps_factors=matrices.swaps_factors,
        lanes=target.lanes,
        mr=mr,
        vectors=_VECTORS,
        lines=lines,
        panels=panels,
        packs_ahead=is_ahead,
    )


def _combined(weights: Sequence[int], values: Sequence[Node]) -> Node:
    def add(total: Node, term: tuple[int, Node]) -> Node:
        weight, value = term
        scaled = value if abs(weight) == 1 else build("muli", "i32", value, word_constant(abs(weight)))
        return build("addi" if weight > 0 else "subi", "i32", total, scaled)

    return reduce(add, (term for term in zip(weights, values) if term[0]), ZERO)


def _transformed(matrix: _Matrix, value_at: Callable[[int, int], Node]) -> list[Node]:
    """Returns `matrix · values · matrixᵀ`, row by row."""
    side = range(len(matrix[0]))
    halfway = [[_combined(row, [value_at(down, across) for down in side]) for across in side] for row in matrix]
    return [_combined(row, values) for values in halfway for row in matrix]


def _as_fields(word: Node) -> Node:
    """Turns `low + 65536 * high` into two fields of 16 bits, by returning what a negative `low` borrowed."""
    sign = word_constant(1 << _HALF_WORD_BITS - 1)
    return build("xori", "i32", build("addi", "i32", word, sign), sign)


class FilteringLoops:
    """The stages of such a convolution."""

    def __init__(self, convolution: Convolution, step: MinimalFiltering, finish: FinishPart) -> None:
        self._convolution = convolution
        self._product = matrices = convolution.product
        self._step = step
        self._finish = finish
        self._nr = step.vectors * step.lanes
        self._word_count = matrices.extents[convolution.channel] // 2
        self._word = variable(self._word_count)
        self._columns = matrices.count(matrices.columns)
        self._panel_count = ceil_div(self._columns, self._nr)
        self._down, self._across = convolution.patches

        depth = dict.fromkeys(convolution.window, _WINDOW) | {self._word: self._word_count}
        self.pixels = Rows(matrices, [self._pair(matrices.a)], depth)
        all_panels = matrices.count(matrices.batch) * self._panel_count
        self._filters = Buffer("i32", (all_panels, _PLACES, self._word_count, self._nr))
        patches = step.lines * self._across + step.mr
        self._patches = Buffer("i32", (patches, _PLACES, self._word_count + step.lanes))  # Rows must not collide in L1.
        self._sums = Buffer("i32", (patches, _PLACES, self._nr))
        self._results = Buffer("i32", (step.lines * _SIDE, self._across * _SIDE, self._nr))

    def _pair(self, factor: Node) -> Node:
        """Returns two channels as `low + 65536 * high`. A transform of that sum transforms both."""
        low, high = (
            substitute([cast(factor, "i32")], {self._convolution.channel: self._word + half * self._word_count})[0]
            for half in range(2)
        )
        return build("addi", "i32", low, build("shli", "i32", high, word_constant(_HALF_WORD_BITS)))

    def _nest(self, part: str, counters: Sequence[Variable], shape: Sequence[Index], stores: list[Store]) -> Nest:
        return self._finish(part, Nest(counters, shape, stores, self._product.nest.origin))

    def filters(self) -> Loop:
        """Returns the loop that transforms each panel of filters."""
        matrices = self._product
        panel = variable(self._filters.shape[0])
        first = panel % self._panel_count * self._nr
        width = block_length(self._columns, self._nr, first)
        column = variable(width)
        point = matrices.point(matrices.batch, panel // self._panel_count) | {matrices.columns[0]: first + column}
        pair = self._pair(matrices.b)

        def tap(*place: int) -> Node:
            return substitute([pair], point | dict(zip(self._convolution.window, place)))[0]

        stores = [
            Store(self._filters.load([panel, place, self._word, column]), _as_fields(value))
            for place, value in enumerate(_transformed(_OF_FILTERS, tap))
        ]
        nest = self._nest("transform filters", [self._word, column], [self._word_count, width], stores)
        return (AheadLoop if self._step.packs_ahead else Loop)(panel, self._filters.shape[0], [nest], is_parallel=True)

    def workgroups(self) -> Loop:
        """Returns the loop over the workgroups, which need the filters and `pixels`."""
        matrices, step, images = self._product, self._step, self._convolution.images
        grid = [matrices.count(matrices.batch), matrices.count(images)]
        grid += [ceil_div(self._down, step.lines), ceil_div(self._panel_count, step.panels)]
        workgroup = variable(product(grid))
        matrix, image, block, share = delinearize(workgroup, grid)
        point = matrices.point(matrices.batch, matrix) | matrices.point(images, image)
        first_line = block * step.lines
        lines = block_length(self._down, step.lines, first_line)
        panel_count = block_length(self._panel_count, step.panels, share * step.panels)
        number = variable(panel_count)
        panel = share * step.panels + number
        for_a_panel: list[Statement] = [
            self._products(matrix * self._panel_count + panel, lines * self._across),
            self._sums_transformed(lines),
            self._epilogue(point, first_line * _SIDE, panel * self._nr),
        ]
        body: list[Statement] = [
            self._patches_transformed(point, first_line, lines),
            Loop(number, panel_count, for_a_panel),
        ]
        return Loop(workgroup, product(grid), body, is_parallel=True)

    def _patches_transformed(self, image: Point, first_line: Index, lines: Index) -> Nest:
        convolution = self._convolution
        shape = [lines, self._across, self._word_count]
        line, patch, word = counters = counters_for(shape)
        starts = [_SIDE * (first_line + line), _SIDE * patch]

        def pixel(*offsets: int) -> Node:
            point = image | {self._word: word}
            for position, step, start, offset in zip(convolution.positions, convolution.window, starts, offsets):
                point |= {position: start, step: min(offset, _WINDOW - 1)}
                if offset == _WINDOW:
                    # A patch that hangs over the edge repeats a pixel, which only reaches results that are not stored.
                    extent = self._product.extents[position]
                    point[position] = start + 1 if extent % _SIDE == 0 else minimum(start + 1, extent - 1)
            return self.pixels.at(point)[0]

        stores = [
            Store(self._patches.load([line * self._across + patch, place, word]), _as_fields(value))
            for place, value in enumerate(_transformed(_OF_PATCHES, pixel))
        ]
        return self._nest("transform patches", counters, shape, stores)

    def _products(self, panel: Index, patch_count: Index) -> Nest:
        step = self._step
        shape = [_PLACES, ceil_div(patch_count, step.mr), step.lanes]
        place, tile, lane = counters = counters_for(shape)
        word = variable(self._word_count)
        columns = [vector * step.lanes + lane for vector in range(step.vectors)]
        registers = [(tile * step.mr + row, column) for row in range(step.mr) for column in columns]
        filters: dict[Index, Node] = {column: self._filters.load([panel, place, word, column]) for column in columns}
        filters[lane] = PrefetchHint(filters[lane], self._filters.load([panel, place, word + _PREFETCH_STEPS, 0]))
        sums = [variable(kind="i32") for _ in registers]
        following = [
            Operation("dot2", "i32", self._patches.load([patch, place, word]), filters[column], so_far)
            for (patch, column), so_far in zip(registers, sums)
        ]
        results = Fold([word], [self._word_count], sums, [ZERO] * len(sums), following).results()
        stores = [
            Store(self._sums.load([patch, place, column]), value) for (patch, column), value in zip(registers, results)
        ]
        return self._finish("micro-kernel", VectorNest(counters, shape, stores, self._product.nest.origin, step.lanes))

    def _sums_transformed(self, lines: Index) -> Nest:
        shape = [lines, self._across, self._nr]
        line, patch, column = counters = counters_for(shape)

        def total(down: int, across: int) -> Node:
            return self._sums.load([line * self._across + patch, down * len(_OF_PATCHES) + across, column])

        stores = [
            Store(
                self._results.load([_SIDE * line + down, _SIDE * patch + across, column]),
                build("shrsi", "i32", value, word_constant(_EXCESS_BITS)),
            )
            for (down, across), value in zip(itertools.product(range(_SIDE), repeat=2), _transformed(_OF_SUMS, total))
        ]
        return self._nest("transform sums", counters, shape, stores)

    def _epilogue(self, image: Point, first_row: Index, first_column: Index) -> Nest:
        matrices = self._product
        down, across = self._convolution.positions
        (filters,) = matrices.columns
        shape = [
            block_length(matrices.extents[down], self._step.lines * _SIDE, first_row),
            matrices.extents[across],
            block_length(self._columns, self._nr, first_column),
        ]
        y, x, column = counters = counters_for(shape)
        point = image | {down: first_row + y, across: x, filters: first_column + column}
        stores = matrices.stores_at(point, self._results.load(counters))
        if is_contiguous_along(matrices.nest.places, filters):
            return self._nest("epilogue", counters, shape, stores)
        return self._nest("epilogue", [column, y, x], [shape[2], *shape[:2]], stores)
