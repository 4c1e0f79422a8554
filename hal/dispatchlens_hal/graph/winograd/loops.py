"""Builds the loops of a convolution by Winograd's method.

```text
parallel for each workgroup:      some tiles, some panels of filters
  for each tile:                  transform its patch, and measure it
  for each panel:
    for each point, for each mr tiles:   micro-kernel
    for each tile:                transform the products into sums, and mark those that are not trusted
  for each result's pixel:        sum directly where there is a mark, and run the epilogue
```
"""

import math
from collections.abc import Sequence

from dispatchlens_analyses.kernels.folds import reduction
from dispatchlens_analyses.kernels.ir import (
    Branch,
    Buffer,
    Load,
    Loop,
    Nest,
    Statement,
    Store,
    counters_for,
    delinearize,
)
from dispatchlens_analyses.symbolic.building import build
from dispatchlens_analyses.symbolic.nodes import (
    Index,
    Node,
    Operation,
    Variable,
    ceil_div,
    constant,
    minimum,
    product,
    variable,
)
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_hal.compiler.nests import VectorNest, after_all, hint, with_loops
from dispatchlens_hal.compiler.schedules.contraction.blocks import block_length
from dispatchlens_hal.compiler.target import Target
from dispatchlens_hal.graph.graphs import Task
from dispatchlens_hal.graph.winograd import transforms, trust
from dispatchlens_hal.graph.winograd.choosing import Shares, choose
from dispatchlens_hal.graph.winograd.filters import Filters
from dispatchlens_hal.graph.winograd.matching import PATCH, POINTS, TILE, WINDOW, Convolution, Point, find_convolution

_UNROLLED_STEPS = 2
_ELEMENT_BYTES = 4
_ZERO = constant(0, "f32")


def with_winograd_convolutions(tasks: Sequence[Task], target: Target) -> list[Task]:
    """Returns the tasks with Winograd's method in each convolution that gains from it."""

    def rewritten(task: Task) -> Task:
        convolution = find_convolution(task.nest) if task.nest else None
        shares = choose(convolution, target) if convolution else None
        if convolution is None or shares is None:
            return task
        filters = Filters(convolution, shares.register_tile.nr)
        return Task([filters.filling(), _Workgroup(convolution, filters, shares, target).loop()], task.commands)

    return list(map(rewritten, tasks))


class _Workgroup:
    """Owns the temporaries of a workgroup. A result is the same whichever workgroup it falls into."""

    def __init__(self, convolution: Convolution, filters: Filters, shares: Shares, target: Target) -> None:
        self._convolution = convolution
        self._filters = filters
        self._register_tile = shares.register_tile
        self._line = target.caches.line_bytes // _ELEMENT_BYTES
        self._most_passes = shares.tiles // shares.register_tile.mr
        nr = shares.register_tile.nr

        self._all_tiles = product(convolution.tile_grid)
        self._grid = [ceil_div(self._all_tiles, shares.tiles), math.ceil(filters.panel_count / shares.panels)]
        self._number = variable(product(self._grid))
        group, block = delinearize(self._number, self._grid)
        self._first_tile = group * shares.tiles
        self._tiles = block_length(self._all_tiles, shares.tiles, self._first_tile)
        self._passes = ceil_div(self._tiles, shares.register_tile.mr)
        self._first_panel = block * shares.panels
        self._panels = block_length(filters.panel_count, shares.panels, self._first_panel)
        self._columns = block_length(convolution.filters, shares.panels * nr, self._first_panel * nr)

        # One more line keeps the 16 points of a tile out of each other's sets of the cache.
        self._patches = Buffer("f32", (POINTS, shares.tiles * convolution.channels + self._line))
        self._products = Buffer("f32", (POINTS, shares.tiles * nr + self._line))
        self._largest_pixels = Buffer("f32", (convolution.channels,))
        self._patch_sizes = Buffer("f32", (shares.tiles,))
        self._sums = Buffer("f32", (shares.tiles, TILE, TILE, shares.panels * nr))

    def loop(self) -> Loop:
        panel = variable(self._panels)
        for_a_panel: list[Statement] = [self._multiplying(panel), self._summing(panel)]
        body: list[Statement] = [self._transforming(), Loop(panel, self._panels, for_a_panel), self._finishing()]
        return Loop(self._number, product(self._grid), body, is_parallel=True)

    def _corner(self, tile: Index) -> Point:
        """Returns the first result of a tile. A tile that only fills up the register tile repeats the last one."""
        convolution = self._convolution
        number = self._first_tile + tile
        if self._all_tiles % self._register_tile.mr != 0:
            number = minimum(number, self._all_tiles - 1)
        *image, down, across = delinearize(number, convolution.tile_grid)
        corner = {axis.result: index * TILE for axis, index in zip(convolution.axes, (down, across))}
        return dict(zip(convolution.batch, image)) | corner

    def _pixel_of_patch(self, corner: Point, offsets: Sequence[int], channel: Index) -> Node:
        """A patch that reaches past the image repeats its edge, which reaches only results that are not stored."""
        convolution = self._convolution
        result = dict(corner)
        for (counter, _), offset in zip(convolution.axes, offsets):
            if offset == WINDOW:
                extent, second = convolution.nest.loops[counter], corner[counter] + 1
                result[counter] = second if extent % TILE == 0 else minimum(second, extent - 1)
        return convolution.pixel(result, [min(offset, WINDOW - 1) for offset in offsets], channel)

    def _transforming(self) -> Loop:
        channels = self._convolution.channels
        tile_count = self._passes * self._register_tile.mr
        tile, channel = counters_for([tile_count, channels])
        corner = self._corner(tile)
        pixels = [[self._pixel_of_patch(corner, (y, x), channel) for x in range(PATCH)] for y in range(PATCH)]
        places = (self._patches.load([point, tile * channels + channel]) for point in range(POINTS))
        largest = trust.greatest_magnitude([pixel for column in zip(*pixels) for pixel in column])
        stores = [Store(self._largest_pixels.load([channel]), largest)]
        stores += map(Store, places, transforms.of_patch(pixels))
        size = trust.size(channels, lambda at: self._largest_pixels.load([at]))
        measuring = Nest([], [], [Store(self._patch_sizes.load([tile]), size)])
        return Loop(tile, tile_count, [Nest([channel], [channels], stores), measuring])

    def _multiplying(self, panel: Index) -> Loop:
        """Each product is summed in the order of the channels. The passes over a point share prefetching the next."""
        mr, nr, lanes = self._register_tile.mr, self._register_tile.nr, self._register_tile.lanes
        channels = self._convolution.channels
        steps = math.gcd(channels, _UNROLLED_STEPS)
        turns = channels // steps
        point, row_pass, lane, turn = counters_for([POINTS, self._passes, lanes, turns])
        registers = [(row_pass * mr + row, start + lane) for row in range(mr) for start in range(0, nr, lanes)]

        def weight(at_point: Index, channel: Index, column: Index) -> Load:
            return self._filters.points.load([self._first_panel + panel, at_point, channel, column])

        stride = math.ceil(steps * nr / self._most_passes)
        ahead = (row_pass * turns + turn) * stride
        hints = [hint(weight(point + 1, 0, ahead + offset)) for offset in range(0, stride, self._line)]
        accumulators = [variable(kind="f32") for _ in registers]
        following: list[Node] = [after_all(hints, accumulators[0]), *accumulators[1:]]
        for channel in (turn * steps + step for step in range(steps)):
            following = [
                Operation(
                    "multiply_add",
                    "f32",
                    self._patches.load([point, tile * channels + channel]),
                    weight(point, channel, column),
                    so_far,
                )
                for (tile, column), so_far in zip(registers, following)
            ]
        sums = Fold([turn], [turns], accumulators, [_ZERO] * len(registers), following).results()
        places = (self._products.load([point, tile * nr + column]) for tile, column in registers)
        micro_kernel = VectorNest([lane], [lanes], list(map(Store, places, sums)), width=lanes)
        return Loop(point, POINTS, [Loop(row_pass, self._passes, [micro_kernel])])

    def _summing(self, panel: Index) -> Nest:
        nr = self._register_tile.nr
        extents = [self._tiles, nr]
        tile, lane = counters = counters_for(extents)
        scale = self._filters.scales.load([self._first_panel + panel, lane])
        size = self._patch_sizes.load([tile])
        position = tile * nr + lane
        products = [[self._products.load([y * PATCH + x, position]) for x in range(PATCH)] for y in range(PATCH)]
        places = (self._sums.load([tile, y, x, panel * nr + lane]) for y in range(TILE) for x in range(TILE))
        sums = (trust.if_trusted(value, scale, size) for value in transforms.of_products(products))
        return Nest(counters, extents, list(map(Store, places, sums)))

    def _finishing(self) -> Loop:
        convolution = self._convolution
        tile = variable(self._tiles)
        result = self._corner(tile)
        extents = [
            block_length(convolution.nest.loops[axis.result], TILE, result[axis.result]) for axis in convolution.axes
        ]
        y, x = offsets = counters_for(extents)
        result |= {axis.result: result[axis.result] + offset for axis, offset in zip(convolution.axes, offsets)}
        first_filter = self._first_panel * self._register_tile.nr

        def held(column: Index) -> Load:
            return self._sums.load([tile, y, x, column])

        marked, column = counters_for([self._columns] * 2)
        summing = Nest([], [], [Store(held(marked), self._direct_sum(result, first_filter + marked))])
        repairing = Loop(marked, self._columns, [Branch(trust.is_marked(held(marked)), [summing])])
        has_marks = trust.is_marked(reduction("addf", _ZERO, [self._columns], lambda at: held(*at)))
        epilogue = convolution.epilogue(result | {convolution.filter: first_filter + column}, held(column))
        body: list[Statement] = [Branch(has_marks, [repairing]), with_loops(epilogue, {column: self._columns})]
        return Loop(tile, self._tiles, [Loop(y, extents[0], [Loop(x, extents[1], body)])])

    def _direct_sum(self, result: Point, filter_number: Index) -> Node:
        def term(step: Sequence[Variable]) -> Node:
            *taps, channel = step
            pixel = self._convolution.pixel(result, taps, channel)
            return build("mulf", "f32", pixel, self._filters.taps.load([filter_number, *step]))

        return reduction("addf", _ZERO, self._filters.taps.shape[1:], term)
