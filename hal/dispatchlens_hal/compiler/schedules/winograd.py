"""Rewrites a 3x3 convolution with Winograd's F(4x4, 3x3), which needs 36 multiplications where it had 144.

A tile of results is `Aᵀ [Σ (G g Gᵀ) ⊙ (Bᵀ d B)] A`, for filters `g` and inputs `d`, summed over the channels. That
sum is a matmul for each of the 36 points. The rewrite gives plain nests, which the other schedules then take.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.folds import reduction
from dispatchlens_analyses.kernels.ir import Buffer, Loop, Nest, Statement, Store, counters_for, delinearize, loads_in
from dispatchlens_analyses.symbolic.building import build, substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, ceil_div, constant, minimum, node, product, variable
from dispatchlens_hal.compiler.nests import stride_of, upper_bound, with_loops
from dispatchlens_hal.compiler.schedules.contraction.blocks import Point, block_length
from dispatchlens_hal.compiler.schedules.contraction.epilogues import epilogue_at
from dispatchlens_hal.compiler.schedules.contraction.matching import Contraction
from dispatchlens_hal.compiler.steps import Winograd, require
from dispatchlens_hal.compiler.target import Target

_WINDOW = 3
_TILE = 4
_PATCH = _TILE + _WINDOW - 1
_POINTS = _PATCH * _PATCH
_FEWEST_CHANNELS = 32  # With fewer, or fewer tiles, the transforms cost more than they save.
_FEWEST_TILES = 12
_FEWEST_TILES_TO_TRANSFORM_FILTERS = 40  # For filters that are not kept from launch to launch.
_MOST_PADDING = 1.5  # The results that whole tiles hold, over those that are wanted.
_TILES_FOR_A_FAR_FILTER = 24  # A filter that comes from beyond L2 must serve more tiles each time.

_Transform = Callable[[Sequence[Node]], list[Node]]


class Convolution(NamedTuple):
    """A contraction whose A is an image under a 3x3 window that moves by 1. Its columns are the filters."""

    contraction: Contraction
    y: Node
    x: Node
    window_y: Node
    window_x: Node
    channel: Node

    def size(self, counter: Node) -> int:
        return upper_bound(self.contraction.extents[counter])

    def tiles_along(self, counter: Node) -> int:
        return math.ceil(self.size(counter) / _TILE)


def find_convolution(contractions: Sequence[Contraction]) -> Convolution | None:
    """Returns the reading of a nest that is such a convolution in f32, if it has one."""
    for contraction in contractions:
        image = contraction.a
        if image.op != "load" or image.type != "f32" or contraction.result.type != "f32":
            continue
        if len(contraction.rows) < 2 or len(contraction.depth) != _WINDOW:
            continue
        y, x = contraction.rows[-2:]
        by_stride = {stride_of(image, counter): counter for counter in contraction.depth}
        window = [by_stride.pop(stride_of(image, counter) or 0, None) for counter in (y, x)]
        window_y, window_x = window
        if window_y is None or window_x is None or len(by_stride) != 1:
            continue
        sizes = contraction.extents_of([y, x, contraction.column, *contraction.depth])
        is_static = all(isinstance(size, int) for size in sizes)
        if is_static and contraction.extents_of([window_y, window_x]) == [_WINDOW, _WINDOW]:
            return Convolution(contraction, y, x, window_y, window_x, *by_stride.values())
    return None


def choose(convolution: Convolution, target: Target) -> Winograd | None:
    """Returns the share of each workgroup, or None if the direct convolution is faster."""
    contraction = convolution.contraction
    channels = convolution.size(convolution.channel)
    filters = convolution.size(contraction.column)
    rows = convolution.tiles_along(convolution.y)
    columns = convolution.tiles_along(convolution.x)
    padding = rows * columns * _TILE**2 / contraction.nominal_points([convolution.y, convolution.x])
    images = contraction.nominal_points([*contraction.batch, *contraction.rows[:-2]])
    is_kept = all(load.detail.binding in target.constant_bindings for load in loads_in([contraction.b]))
    fewest_tiles = _FEWEST_TILES if is_kept else max(_FEWEST_TILES, _FEWEST_TILES_TO_TRANSFORM_FILTERS // images)
    gains = min(channels, filters) >= _FEWEST_CHANNELS and rows * columns >= fewest_tiles and padding <= _MOST_PADDING
    if not target.allows_winograd or not gains:
        return None

    panel = target.lanes * target.registers // 8
    if filters % panel:
        panel //= 2
    is_filter_near = _POINTS * channels * filters * contraction.element_bytes <= target.caches.resident_filter_bytes
    wanted_rows = math.ceil((_FEWEST_TILES if is_filter_near else _TILES_FOR_A_FAR_FILTER) / columns)
    row_blocks = math.ceil(rows / wanted_rows)
    filter_blocks = math.ceil(target.threads / (images * row_blocks))
    return Winograd(
        tile_rows=math.ceil(rows / row_blocks), panel=panel, panels=math.ceil(filters / panel / filter_blocks)
    )


def apply(step: Winograd, convolution: Convolution) -> list[Statement]:
    """Returns the nests that transform the filters, and a parallel loop that does the rest."""
    require(min(step.tile_rows, step.panel, step.panels) > 0, "the sizes of a Winograd step must be positive")
    filters = _Filters(step, convolution)
    return [*filters.transforming(), _Workgroup(step, convolution, filters).loop()]


class _Filters:
    """The transformed filters, as `[*batch, panel, point, channel, filter]`."""

    def __init__(self, step: Winograd, convolution: Convolution) -> None:
        contraction = convolution.contraction
        self._convolution = convolution
        self._panel = step.panel
        self._batch = contraction.extents_of(contraction.batch)
        self._channels = convolution.size(convolution.channel)
        self.blocks = math.ceil(convolution.size(contraction.column) / (step.panels * step.panel))
        self._panel_count = self.blocks * step.panels
        self.transformed = Buffer("f32", (*self._batch, self._panel_count, _POINTS, self._channels, step.panel))

    def transforming(self) -> list[Statement]:
        """The filters are first laid side by side. What lies past the last one is never stored."""
        convolution = self._convolution
        contraction = convolution.contraction
        side_by_side = Buffer("f32", (*self._batch, self._channels, _WINDOW, _WINDOW, self._panel_count * self._panel))
        loops = [
            *contraction.batch,
            convolution.channel,
            convolution.window_y,
            convolution.window_x,
            contraction.column,
        ]
        copy = Nest(loops, contraction.extents_of(loops), [Store(side_by_side.load(loops), contraction.b)])

        extents = [*self._batch, self._panel_count, self._channels, self._panel]
        *batch, panel, channel, lane = counters = counters_for(extents)
        values = _along_both_axes(
            _filter_points, _WINDOW, lambda y, x: side_by_side.load([*batch, channel, y, x, panel * self._panel + lane])
        )
        stores = [
            Store(self.transformed.load([*batch, panel, point, channel, lane]), value)
            for point, value in enumerate(values)
        ]
        return [copy, Nest(counters, extents, stores)]


class _Workgroup:
    """Some rows of tiles of one image, for some panels of filters."""

    def __init__(self, step: Winograd, convolution: Convolution, filters: _Filters) -> None:
        contraction = convolution.contraction
        self._step = step
        self._convolution = convolution
        self._contraction = contraction
        self._filters = filters
        self._channels = convolution.size(convolution.channel)
        self._width = convolution.size(convolution.x)
        self._columns = convolution.tiles_along(convolution.x)

        outer = [*contraction.batch, *contraction.rows[:-2]]
        height = step.tile_rows * _TILE
        self._grid = [
            *contraction.extents_of(outer),
            math.ceil(convolution.size(convolution.y) / height),
            filters.blocks,
        ]
        self._number = variable(product(self._grid))
        *outer_point, row_block, filter_block = delinearize(self._number, self._grid)
        self._image: Point = dict(zip(outer, outer_point))
        self._first_row = row_block * height
        self._height = block_length(convolution.size(convolution.y), height, self._first_row)
        self._tile_rows = ceil_div(self._height, _TILE)
        self._first_panel = filter_block * step.panels

        tiles = step.tile_rows * self._columns
        self._inputs = Buffer("f32", (tiles, _POINTS, self._channels))
        self._products = Buffer("f32", (tiles, _POINTS, step.panel))
        self._results = Buffer("f32", (height, self._columns * _TILE, step.panel))

    def loop(self) -> Loop:
        panel_count = math.ceil(self._convolution.size(self._contraction.column) / self._step.panel)
        own_panels = block_length(panel_count, self._step.panels, self._first_panel)
        counter = variable(own_panels)
        panel = self._first_panel + counter
        for_a_panel: list[Statement] = [self._multiplying(panel), self._untransforming(), self._finishing(panel)]
        body = [*self._transforming_inputs(), Loop(counter, own_panels, for_a_panel)]
        return Loop(self._number, product(self._grid), body, is_parallel=True)

    def _pixel(self, row: Index, column: Index, channel: Index) -> Node:
        convolution = self._convolution
        point: Point = {convolution.y: self._first_row + row, convolution.x: column, convolution.channel: channel}
        point |= {convolution.window_y: 0, convolution.window_x: 0}
        return substitute([self._contraction.a], self._image | point)[0]

    def _transforming_inputs(self) -> list[Statement]:
        """A tile that reaches past the image repeats its edge, which only affects results that are not stored."""
        sizes = [self._height + _WINDOW - 1, self._width + _WINDOW - 1, self._channels]
        nests: list[Statement] = []
        pixel = self._pixel
        if stride_of(self._contraction.a, self._convolution.channel) != 1:
            channels_last = Buffer("f32", (self._step.tile_rows * _TILE + _WINDOW - 1, *sizes[1:]))
            counters = counters_for(sizes)
            nests.append(Nest(counters, sizes, [Store(channels_last.load(counters), self._pixel(*counters))]))

            def pixel(row: Index, column: Index, channel: Index) -> Node:
                return channels_last.load([row, column, channel])

        extents = [self._tile_rows, self._columns, self._channels]
        row, column, channel = counters = counters_for(extents)

        def in_patch(y: int, x: int) -> Node:
            return pixel(minimum(row * _TILE + y, sizes[0] - 1), minimum(column * _TILE + x, sizes[1] - 1), channel)

        stores = [
            Store(self._inputs.load([row * self._columns + column, point, channel]), value)
            for point, value in enumerate(_along_both_axes(_input_points, _PATCH, in_patch))
        ]
        return [*nests, Nest(counters, extents, stores)]

    def _multiplying(self, panel: Index) -> Nest:
        extents = [_POINTS, self._tile_rows * self._columns, self._step.panel]
        point, tile, lane = counters = counters_for(extents)
        batch = [self._image[counter] for counter in self._contraction.batch]

        def term(depth: Sequence[Node]) -> Node:
            weight = self._filters.transformed.load([*batch, panel, point, *depth, lane])
            return build("mulf", "f32", self._inputs.load([tile, point, *depth]), weight)

        total = reduction("addf", constant(0, "f32"), [self._channels], term)
        return Nest(counters, extents, [Store(self._products.load([tile, point, lane]), total)])

    def _untransforming(self) -> Nest:
        extents = [self._tile_rows, self._columns, self._step.panel]
        row, column, lane = counters = counters_for(extents)
        tile = row * self._columns + column
        values = _along_both_axes(_results, _PATCH, lambda y, x: self._products.load([tile, y * _PATCH + x, lane]))
        places = (
            self._results.load([row * _TILE + y, column * _TILE + x, lane]) for y in range(_TILE) for x in range(_TILE)
        )
        return Nest(counters, extents, list(map(Store, places, values)))

    def _finishing(self, panel: Index) -> Nest:
        convolution = self._convolution
        contraction = self._contraction
        first_filter = panel * self._step.panel
        extents = [
            self._height,
            self._width,
            block_length(convolution.size(contraction.column), self._step.panel, first_filter),
        ]
        row, column, lane = counters = counters_for(extents)
        point: Point = {
            convolution.y: self._first_row + row,
            convolution.x: column,
            contraction.column: first_filter + lane,
        }
        nest = epilogue_at(contraction, self._image | point, self._results.load(counters))
        loop_for = dict(zip(point, zip(counters, extents)))
        return with_loops(
            nest, dict(loop_for[counter] for counter in contraction.nest.variables if counter in loop_for)
        )


def _along_both_axes(transform: _Transform, side: int, element: Callable[[int, int], Node]) -> list[Node]:
    """Returns `T m Tᵀ` row by row, for a square `m`."""
    columns = [transform([element(y, x) for y in range(side)]) for x in range(side)]
    return [value for row in zip(*columns) for value in transform(row)]


def _add(left: Node, right: Node, scale: float = 1) -> Node:
    """Returns `left + scale * right`."""
    if scale in (1, -1):
        return build("addf" if scale == 1 else "subf", "f32", left, right)
    return node("multiply_add", "f32", (right, constant(scale, "f32"), left))


def _scaled(value: Node, scale: float) -> Node:
    return build("mulf", "f32", value, constant(scale, "f32"))


def _filter_points(g: Sequence[Node]) -> list[Node]:
    """Returns `G g`: the filter as a polynomial at 0, ±1, ±2 and infinity, with the divisors of the interpolation."""
    at_ones = _scaled(_add(g[0], g[2]), -1 / 6)
    at_twos = _add(_scaled(g[0], 1 / 24), g[2], 1 / 6)
    ones = [_add(at_ones, g[1], sign / 6) for sign in (-1, 1)]
    twos = [_add(at_twos, g[1], sign / 12) for sign in (1, -1)]
    return [_scaled(g[0], 1 / 4), *ones, *twos, g[2]]


def _input_points(d: Sequence[Node]) -> list[Node]:
    """Returns `Bᵀ d`."""
    ones = [_add(_add(d[4], d[2], -4), _add(d[3], d[1], -4), sign) for sign in (1, -1)]
    twos = [_add(_add(d[4], d[2], -1), _add(d[3], d[1], -1), 2 * sign) for sign in (1, -1)]
    first, last = (_add(_add(d[start + 4], d[start + 2], -5), d[start], 4) for start in (0, 1))
    return [first, *ones, *twos, last]


def _results(m: Sequence[Node]) -> list[Node]:
    """Returns `Aᵀ m`."""
    even_ones, odd_ones = (_add(m[1], m[2], sign) for sign in (1, -1))
    even_twos, odd_twos = (_add(m[3], m[4], sign) for sign in (1, -1))
    return [
        _add(_add(m[0], even_ones), even_twos),
        _add(odd_ones, odd_twos, 2),
        _add(even_ones, even_twos, 4),
        _add(_add(odd_ones, odd_twos, 8), m[5]),
    ]
