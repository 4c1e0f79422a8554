"""Estimates whether Winograd's method pays for a convolution, and chooses the share of each workgroup."""

import math
from dataclasses import replace
from typing import NamedTuple

from dispatchlens_analyses.effects.peaks import peaks_of
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.kernels.folds import reduction
from dispatchlens_analyses.kernels.ir import Buffer, Nest, Store, counters_for, flat_position
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.symbolic.building import build
from dispatchlens_analyses.symbolic.nodes import Node, Variable, bounds, constant, stride_along
from dispatchlens_hal.compiler.schedules.contraction import register_tiles
from dispatchlens_hal.compiler.schedules.contraction.matching import find_contractions, nominal_size
from dispatchlens_hal.compiler.schedules.sharing import finishing_time, pieces, rounded_up
from dispatchlens_hal.compiler.steps import RegisterTile
from dispatchlens_hal.compiler.target import Target
from dispatchlens_hal.graph.winograd.matching import POINTS, TILE, WINDOW, Convolution

_ELEMENT_BYTES = 4
_DYNAMIC_SIDE = 14  # Workgroups that suit a small image lose little on a large one.
_MOST_TILES = 64  # In a workgroup.
_MOST_SIMULATED = 64  # Workgroups for each thread. More than these even out.
_ROOM_FOR_WEIGHTS = 6  # Filters grow to 25/9 of their size, and packed weights may take half of the memory limit.
_LEAST_GAIN = 1.1
_RUNNER_UP_SLOWDOWN = 1.04  # Of a register tile, beside the one that is ranked before it.

# The cost model, in the cycles of a core that starts two multiply-adds in each.
_MULTIPLY_ADDS_PER_CYCLE = 2
_PATCH_CYCLES = 50  # To transform and measure one vector of a patch's channels.
_TILE_CYCLES = 50  # To transform, check and store one vector of a tile's filters.
_CYCLES_FOR_EACH_TILE = 200  # Whatever its channels and filters.
_SCATTERED_STORE_CYCLES = 4
_MEMORY_BYTES_PER_CYCLE = 4
_NEAR_BYTES_PER_CYCLE = 128  # What reading from L2 costs beside the multiply-adds,
_FAR_BYTES_PER_CYCLE = 32  # and reading from further away.


class Shares(NamedTuple):
    """How the matmuls of tiles by filters are cut."""

    register_tile: RegisterTile
    tiles: int
    """The most tiles that a workgroup takes. It is a multiple of `mr`."""
    panels: int
    """The most panels of `nr` filters that a workgroup takes."""


def has_room(program: Program, memory_bytes: int) -> bool:
    """Returns whether a memory limit would hold a program's weights even if all of them were such filters."""
    peaks = (peaks_of(dry_run(program, initializer)).overall for initializer in program.initializers)
    return _ROOM_FOR_WEIGHTS * sum(max(bounds(peak).low, 0) for peak in peaks) <= memory_bytes


def choose(convolution: Convolution, target: Target) -> Shares | None:
    """Returns the shares, or None if the direct sum is about as fast. That does not depend on the count of threads."""
    if 0 in (convolution.channels, *convolution.nest.extents):
        return None
    costs = _CostModel(convolution, target)
    if costs.winograd_cycles() * _LEAST_GAIN > costs.direct_cycles():
        return None
    tile = costs.register_tile
    panel_count = math.ceil(convolution.filters / tile.nr)
    candidates = [
        Shares(tile, tiles, panels)
        for tiles in range(tile.mr, rounded_up(min(costs.tiles, _MOST_TILES), tile.mr) + 1, tile.mr)
        for panels in sorted({math.ceil(panel_count / blocks) for blocks in range(1, 2 * target.threads + 1)})
    ]
    return min(candidates, key=costs.finishing_time)


class _CostModel:
    """Estimates cycles, where a dynamic batch is taken to be 1 and a dynamic image to be small."""

    def __init__(self, convolution: Convolution, target: Target) -> None:
        extents = convolution.nest.loops
        images = math.prod(nominal_size(extents[counter], 1) for counter in convolution.batch)
        sides = [nominal_size(extents[axis.result], _DYNAMIC_SIDE) for axis in convolution.axes]
        self._target = target
        self._channels = convolution.channels
        self._filters = convolution.filters
        self._pixels = images * math.prod(sides)
        self._is_scattered = any(
            stride_along(flat_position(place), convolution.filter) != 1 for place in convolution.nest.places
        )
        self.tiles = images * math.prod(math.ceil(side / TILE) for side in sides)
        self.register_tile = _register_tile(self.tiles, self._filters, self._channels, target)

    def direct_cycles(self) -> float:
        taps = WINDOW * WINDOW
        return max(self._multiplying(taps, self._pixels, self._filters), self._streaming(taps))

    def winograd_cycles(self) -> float:
        return max(self._working(self.tiles, self._filters), self._streaming(POINTS))

    def finishing_time(self, shares: Shares) -> float:
        threads = self._target.threads
        blocks = pieces(self._filters, shares.panels * self.register_tile.nr)
        groups = pieces(self.tiles, shares.tiles)
        cycles = {(tiles, filters): self._workgroup(tiles, filters) for tiles in set(groups) for filters in set(blocks)}
        each = [cycles[tiles, filters] for tiles in groups for filters in blocks]
        return sum(each) / threads if len(each) > _MOST_SIMULATED * threads else finishing_time(each, threads)

    def _workgroup(self, tiles: int, filters: int) -> float:
        """Adds to the work the reading of the filters, and of the patches for each panel if they do not stay in L2."""
        row_bytes = POINTS * self._channels * _ELEMENT_BYTES
        room = self._target.caches.l2_bytes * 3 // 4
        are_filters_near = (tiles + self._filters) * row_bytes <= room
        reading = filters * row_bytes / (_NEAR_BYTES_PER_CYCLE if are_filters_near else _FAR_BYTES_PER_CYCLE)
        if (tiles + self.register_tile.nr) * row_bytes > room:
            reading += math.ceil(filters / self.register_tile.nr) * tiles * row_bytes / _FAR_BYTES_PER_CYCLE
        return self._working(tiles, filters) + reading

    def _working(self, tiles: int, filters: int) -> float:
        tile, lanes = self.register_tile, self._target.lanes
        tiles = rounded_up(tiles, tile.mr)
        moving = math.ceil(self._channels / lanes) * _PATCH_CYCLES + math.ceil(filters / lanes) * _TILE_CYCLES
        if self._is_scattered:
            moving += TILE * TILE * filters * _SCATTERED_STORE_CYCLES
        return self._multiplying(POINTS, tiles, rounded_up(filters, tile.nr)) + tiles * (moving + _CYCLES_FOR_EACH_TILE)

    def _multiplying(self, matrices: int, rows: int, filters: int) -> float:
        return matrices * rows * self._channels * math.ceil(filters / self._target.lanes) / _MULTIPLY_ADDS_PER_CYCLE

    def _streaming(self, matrices: int) -> float:
        return matrices * self._channels * self._filters * _ELEMENT_BYTES / _MEMORY_BYTES_PER_CYCLE


def _register_tile(tiles: int, filters: int, channels: int, target: Target) -> RegisterTile:
    """Returns one of the contraction schedule's best tiles for the matmul at a point. Here all panels are whole."""
    patches, weights, products = (
        Buffer("f32", (size,), binding)
        for binding, size in enumerate((tiles * channels, channels * filters, tiles * filters))
    )
    row, column = counters = counters_for([tiles, filters])

    def term(depth: list[Variable]) -> Node:
        (step,) = depth
        return build("mulf", "f32", patches.load([row * channels + step]), weights.load([step * filters + column]))

    value = reduction("addf", constant(0, "f32"), [channels], term)
    nest = Nest(counters, [tiles, filters], [Store(products.load([row * filters + column]), value)])
    readings = [reading for reading in find_contractions(nest) if reading.column is column]
    ranked = register_tiles.ranked(readings, replace(target, constant_bindings=(1,)))

    def cost(tile: RegisterTile) -> float:
        return rounded_up(tiles, tile.mr) * rounded_up(filters, tile.nr) * _RUNNER_UP_SLOWDOWN ** ranked.index(tile)

    return min(ranked, key=cost)
