"""Chooses the blocks of a contraction, so that each kind of data stays in its cache and every thread has work."""

import math

from dispatchlens_analyses.symbolic.nodes import Index, bounds, ceil_div
from dispatchlens_hal.compiler.schedules.contraction.blocks import rows_per_group
from dispatchlens_hal.compiler.schedules.contraction.matching import nominal_size
from dispatchlens_hal.compiler.schedules.contraction.micro_kernels import UNROLLED_STEPS
from dispatchlens_hal.compiler.schedules.contraction.register_tiles import TiledContraction
from dispatchlens_hal.compiler.schedules.threads import WORKGROUPS_PER_THREAD
from dispatchlens_hal.compiler.steps import Blocking
from dispatchlens_hal.compiler.target import Target

_PRODUCTS_PER_WORKGROUP = 1 << 20
_SHALLOW_DEPTH = 1024  # Steps of the sum in a block, when A comes from memory.
_UNROLLED_FROM_DEPTH = 64  # A deeper block is a whole number of the micro-kernel's turns.
_MOST_PANELS = 16
_MOST_TRANSPOSED_PANELS = 2  # When neighbouring columns are stored far apart.
_FEWEST_ROWS = 48  # That repay packing B for them, or transposing them.
_TRANSPOSED_STRIP_GROWTH = 4
_READING_A_IN_PANELS = 0.1  # What a pass over A costs, beside the work on one panel.


def choose(tiled: TiledContraction, target: Target) -> Blocking:
    """Returns the block sizes. The depth is settled first, then the columns, then the rows."""
    sizes = _BlockSizes(tiled, target)
    max_depth = sizes.max_depth()
    kc = sizes.depth_block(max_depth)
    workgroups = sizes.workgroups_per_batch()
    nc = sizes.panels_per_block(max_depth, workgroups) * tiled.tile.nr
    row_groups = sizes.row_groups(nc, workgroups)
    strip = sizes.strip(nc, row_groups)
    mc = None if kc is None else sizes.row_limit(nc, strip, row_groups)
    return Blocking(nc=nc, kc=kc, mc=mc, strip=strip, row_groups=row_groups)


class _BlockSizes:
    """The rule for each size.

    The sum and the rows may each have several loops, as in a convolution. Only the outermost is cut into blocks, so a
    "row" or a "step" here brings all points of the inner loops with it.
    """

    def __init__(self, tiled: TiledContraction, target: Target) -> None:
        self._contraction = tiled.contraction
        self._tile = tiled.tile
        self._target = target
        self._caches = target.caches
        a_bytes = self._contraction.nominal_points(self._contraction.rows) * self._contraction.element_bytes
        a_bytes *= max(map(nominal_size, tiled.depth_extents))
        # Each block of columns passes over A again, which costs little if A needs no packing and is in the cache.
        is_a_cheap = not self._tile.packs_a and a_bytes <= self._caches.resident_a_bytes
        self._block_bytes = (
            self._caches.kept_block_bytes if tiled.is_packed_ahead and is_a_cheap else target.block_bytes
        )
        self._depth, *inner_depths = tiled.depth_extents
        self._inner_depth = math.prod(map(nominal_size, inner_depths))
        self._row_count = self._contraction.extents[self._contraction.rows[0]]
        self._inner_rows = self._contraction.nominal_points(self._contraction.rows[1:])
        self._panel_row_bytes = self._tile.nr * self._contraction.element_bytes

    def max_depth(self) -> int:
        """Returns the most steps of the sum with which a panel of B stays in the cache."""
        contraction = self._contraction
        steps = self._caches.panel_bytes // self._panel_row_bytes
        a_bytes = contraction.nominal_points([*contraction.rows, contraction.depth[0]]) * contraction.element_bytes
        if a_bytes > self._caches.resident_a_bytes:
            # Such an A is read from memory once for each block of columns, so blocks are then wide and shallow.
            steps = min(steps, _SHALLOW_DEPTH)
        return max(steps // self._inner_depth, 1)

    def depth_block(self, max_depth: int) -> int | None:
        """Returns `kc`, or None if the whole sum surely fits."""
        if bounds(self._depth).high <= max_depth:
            return None
        multiple = UNROLLED_STEPS if max_depth >= _UNROLLED_FROM_DEPTH else 1
        return _even_block(ceil_div(self._depth, multiple), max_depth // multiple) * multiple

    def workgroups_per_batch(self) -> int:
        """Returns how many workgroups to aim for in each matrix of the batch, which is shared out first."""
        contraction = self._contraction
        if self._target.threads == 1:
            return 1
        products = contraction.nominal_points([*contraction.nest.variables, *contraction.depth])
        workgroups = min(self._target.threads * WORKGROUPS_PER_THREAD, products // _PRODUCTS_PER_WORKGROUP)
        return math.ceil(max(workgroups, 1) / contraction.nominal_points(contraction.batch))

    def panels_per_block(self, max_depth: int, workgroups: int) -> int:
        """Returns `nc / nr`: as many panels as fit in the cache, while leaving a block for each workgroup."""
        contraction = self._contraction
        panel_count = ceil_div(contraction.extents[contraction.column], self._tile.nr)
        block_depth = min(nominal_size(self._depth), max_depth) * self._inner_depth
        panels_that_fit = self._block_bytes // (self._panel_row_bytes * block_depth)
        panels_per_workgroup = math.ceil(nominal_size(panel_count) / workgroups)
        limit = _MOST_PANELS if contraction.stores_in_order else _MOST_TRANSPOSED_PANELS
        panels = _even_block(panel_count, min(panels_that_fit, panels_per_workgroup, limit))

        threads = self._target.threads
        columns_feed_all_threads = 1 < threads <= workgroups and contraction.nominal_points(contraction.batch) == 1
        if isinstance(panel_count, int) and columns_feed_all_threads:
            return _balanced_block(panel_count, panels, threads)
        return panels

    def row_groups(self, nc: int, workgroups: int) -> int:
        """Returns how many workgroups share the rows. Each packs B again, so this is the last way to make work."""
        contraction = self._contraction
        threads = self._target.threads
        column_blocks = math.ceil(contraction.nominal_points([contraction.column]) / nc)
        if column_blocks >= 2 * threads or column_blocks % threads == 0:
            return 1
        most_groups = max(contraction.nominal_points(contraction.rows) // _FEWEST_ROWS, 1)
        return min(math.ceil(workgroups / column_blocks), most_groups)

    def strip(self, nc: int, row_groups: int) -> int:
        """Returns the rows between two epilogues, which are a whole number of register tiles where possible."""
        multiple = self._tile.mr // math.gcd(self._tile.mr, self._inner_rows)
        strip = max(self._wanted_strip(nc) // multiple, 1) * multiple
        row_count = self._row_count
        if not isinstance(row_count, int):
            return strip

        is_transposed_whole = (
            not self._contraction.stores_in_order
            and row_groups == 1
            and row_count * self._row_bytes(nc) <= self._caches.transposed_strip_bytes
        )
        if row_count <= strip or is_transposed_whole:
            return row_count
        # Equal strips have a static length, so their tiles need no clamping.
        for larger in range(strip, 2 * strip, multiple):
            if row_count % larger == 0:
                return larger
        return strip

    def _wanted_strip(self, nc: int) -> int:
        if self._contraction.stores_in_order:
            return self._caches.strip_bytes // self._row_bytes(nc)
        rows_that_fit = _TRANSPOSED_STRIP_GROWTH * self._caches.strip_bytes // self._row_bytes(nc)
        return max(rows_that_fit, math.ceil(_FEWEST_ROWS / self._inner_rows))

    def row_limit(self, nc: int, strip: int, row_groups: int) -> int | None:
        """Returns `mc`, the most rows whose partial sums stay in the cache, or None if all of them surely do."""
        rows = bounds(rows_per_group(self._row_count, row_groups, strip)).high
        if rows * self._row_bytes(nc) <= self._caches.partial_sum_bytes:
            return None
        strips_that_fit = self._caches.partial_sum_bytes // self._row_bytes(nc) // strip
        return max(strips_that_fit, 1) * strip

    def _row_bytes(self, nc: int) -> int:
        """Returns the size of one row's results in a block of columns."""
        return self._inner_rows * nc * self._contraction.element_bytes


def _even_block(extent: Index, largest: int) -> int:
    """Returns the size of the fewest equal blocks of at most `largest` that cover the extent."""
    largest = max(largest, 1)
    if not isinstance(extent, int) or extent == 0:
        return largest
    block_count = -(-extent // largest)
    return -(-extent // block_count)


def _balanced_block(panel_count: int, largest: int, threads: int) -> int:
    """Returns the panels in a block, from `largest` down to half of it, with which the last thread ends soonest."""

    def finishing_time(panels: int) -> float:
        whole_blocks, left_over = divmod(panel_count, panels)
        time = math.ceil(whole_blocks / threads) * (panels + _READING_A_IN_PANELS)
        has_idle_thread = whole_blocks % threads != 0
        return time if has_idle_thread else time + left_over

    return min(range(largest, (largest - 1) // 2, -1), key=finishing_time)
