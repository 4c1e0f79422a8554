"""Chooses the blocks of a contraction, so that each kind of data stays in its cache and every thread has work."""

import math
from collections.abc import Iterator, Sequence
from operator import itemgetter

from dispatchlens_analyses.symbolic.nodes import Index, Variable, bounds, ceil_div
from dispatchlens_hal.compiler.schedules.contraction.blocks import rows_per_group
from dispatchlens_hal.compiler.schedules.contraction.matching import largest_stride, nominal_size
from dispatchlens_hal.compiler.schedules.contraction.micro_kernels import UNROLLED_STEPS, prefers_direct_stores
from dispatchlens_hal.compiler.schedules.contraction.register_tiles import TiledContraction
from dispatchlens_hal.compiler.schedules.sharing import SHARES_PER_THREAD, finishing_time, pieces, rounded_up
from dispatchlens_hal.compiler.steps import Blocking
from dispatchlens_hal.compiler.target import Target

_SHALLOW_DEPTH = 1024  # Steps of the sum in a block, when A comes from memory.
_STREAMED_DEPTH = 32  # The rows of B that are read side by side, if it is not packed.
_UNROLLED_FROM_DEPTH = 64  # A deeper block is a whole number of the micro-kernel's turns.
_MOST_BUFFERED_PANELS = 16
_MOST_TRANSPOSED_PANELS = 2  # When neighbouring columns are stored far apart.
_FEWEST_TRANSPOSED_ROWS = 48
_TRANSPOSED_STRIP_GROWTH = 4
_TILES_IN_A_DYNAMIC_STRIP = 2
_LONG_ROW_TILES = 8  # A strip of rows that hold this many tiles loses little by ending in a partial one.
_SAMPLE_SIZES = (6, 32, 192, 1536, 24576)  # The blocks of a dynamic contraction must suit all of these.
_UNNOTICED_CYCLES = 20_000  # A size that takes much less hardly matters.
_MOST_SIMULATED_PER_THREAD = 16  # Workgroups. More than these even out.

# The cost model, in cycles that the multiply-adds do not hide.
_MULTIPLY_ADDS_PER_CYCLE = 2
_NEAR_BYTES_PER_CYCLE = 128  # From this core's L2.
_FAR_BYTES_PER_CYCLE = 16  # From further away.
_PACKED_BYTES_PER_CYCLE = 8
_BROKEN_ROW_CYCLES = 12  # To start storing in the middle of a row, where nothing has been prefetched.
_SHARED_LINE_CYCLES = 40  # When two workgroups store to one cache line.


def choose(tiled: TiledContraction, target: Target) -> Blocking:
    """Returns the block sizes with which the last thread should end soonest."""
    return ranked(tiled, target)[0]


def ranked(tiled: TiledContraction, target: Target) -> list[Blocking]:
    """Returns the block sizes that fit the caches, the most promising first."""
    candidates = list(_BlockSizes(tiled, target).candidates())
    is_static = all(isinstance(extent, int) for extent in tiled.contraction.extents.values())
    regrets = [0.0] * len(candidates)
    for sample in _SAMPLE_SIZES[:1] if is_static else _SAMPLE_SIZES:
        cycles = list(map(_CostModel(tiled, target, sample).cycles, candidates))
        regrets = [
            regret + (time - min(cycles)) / (min(cycles) + _UNNOTICED_CYCLES) for regret, time in zip(regrets, cycles)
        ]
    return [candidate for _, candidate in sorted(zip(regrets, candidates), key=itemgetter(0))]


class _BlockSizes:
    """The sizes that fit the caches.

    The sum and the rows may each have several loops, as in a convolution. Only the outermost is cut into blocks, so a
    "row" or a "step" here brings all points of the inner loops with it.
    """

    def __init__(self, tiled: TiledContraction, target: Target) -> None:
        self._contraction = contraction = tiled.contraction
        self._tile = tiled.tile
        self._streams_b = tiled.streams_b
        self._packs_plain_rows = tiled.tile.packs_a and len(contraction.depth) == 1
        self._threads = target.threads
        self._caches = target.caches
        self._depth, *inner_depths = tiled.depth_extents
        self._inner_depth = math.prod(map(nominal_size, inner_depths))
        self._row_count = contraction.extents[contraction.rows[0]]
        self._inner_rows = contraction.nominal_points(contraction.rows[1:])
        self._panel_row_bytes = self._tile.nr * contraction.element_bytes

        a_bytes = contraction.nominal_points(contraction.rows) * contraction.element_bytes
        self._is_a_far = a_bytes * max(map(nominal_size, tiled.depth_extents)) > self._caches.resident_a_bytes
        # Each block of columns passes over A again, which costs little if A needs no packing and is in the cache.
        has_small_blocks = tiled.is_packed_ahead and not self._tile.packs_a and not self._is_a_far
        self._block_bytes = self._caches.kept_block_bytes if has_small_blocks else self._caches.block_bytes
        self._kc = self._depth_block()
        self._is_buffered = self._kc is not None or not prefers_direct_stores(contraction)

    def candidates(self) -> Iterator[Blocking]:
        """Yields ways to cut the columns and the rows, with the largest blocks first."""
        shares = [1, *(share * self._threads for share in SHARES_PER_THREAD if self._threads > 1)]
        counts = sorted({*shares, *(count for count in range(2, self._threads) if self._threads % count == 0)})
        for panels in self._panels_per_block(counts):
            nc = panels * self._tile.nr
            for row_groups in (count for count in counts if count <= max(bounds(self._row_count).high, 1)):
                strip = self._strip(nc, row_groups)
                mc = None if self._kc is None else self._row_limit(nc, strip, row_groups)
                yield Blocking(nc=nc, kc=self._kc, mc=mc, strip=strip, row_groups=row_groups)

    def _depth_block(self) -> int | None:
        """Returns `kc`, the steps of the sum with which a panel of B stays in the cache, or None if all surely do."""
        steps = self._caches.panel_bytes // self._panel_row_bytes
        if (self._is_a_far or not isinstance(self._depth, int)) and self._inner_depth == 1:
            # Such an A is read from memory once for each block of columns, so blocks are then wide and shallow.
            steps = min(steps, _SHALLOW_DEPTH)
        if self._streams_b:
            steps = _STREAMED_DEPTH
        max_depth = max(steps // self._inner_depth, 1)
        if bounds(self._depth).high <= max_depth:
            return None
        multiple = UNROLLED_STEPS if max_depth >= _UNROLLED_FROM_DEPTH else 1
        return _even_block(ceil_div(self._depth, multiple), max_depth // multiple) * multiple

    def _panels_per_block(self, block_counts: Sequence[int]) -> list[int]:
        contraction = self._contraction
        block_depth = (self._kc or max(bounds(self._depth).high, 1)) * self._inner_depth
        most = max(self._block_bytes // (self._panel_row_bytes * block_depth), 1)
        panel_count = ceil_div(contraction.extents[contraction.column], self._tile.nr)
        if self._streams_b:
            rows = contraction.nominal_points(contraction.rows)
            most = max(self._caches.strip_bytes // (rows * self._panel_row_bytes), 1)
        elif self._is_buffered or not isinstance(panel_count, int):
            is_wide = contraction.stores_in_order or self._packs_plain_rows  # Each block packs A again.
            most = min(most, _MOST_BUFFERED_PANELS if is_wide else _MOST_TRANSPOSED_PANELS)
        if not isinstance(panel_count, int):
            return sorted({max(most >> halvings, 1) for halvings in range(4)}, reverse=True)
        fewest_blocks = max(-(-panel_count // most), 1)
        counts = [*block_counts, *range(fewest_blocks, fewest_blocks + 2 * self._threads)]
        return sorted({max(-(-panel_count // count), 1) for count in counts if count >= fewest_blocks}, reverse=True)

    def _strip(self, nc: int, row_groups: int) -> int:
        """Returns the rows between two epilogues, which are a whole number of register tiles where that matters."""
        mr = self._tile.mr
        multiple = 1 if self._inner_rows >= _LONG_ROW_TILES * mr else mr // math.gcd(mr, self._inner_rows)
        has_strips = self._is_buffered or self._tile.packs_a
        longest = max(self._longest_strip(nc) // multiple, 1) * multiple
        if not isinstance(self._row_count, int):
            is_shared = row_groups > 1 and self._contraction.stores_in_order
            return min(longest, _TILES_IN_A_DYNAMIC_STRIP * multiple) if is_shared else longest

        group = max(-(-self._row_count // row_groups), 1)
        is_transposed_whole = (
            not self._contraction.stores_in_order
            and not self._packs_plain_rows
            and group * self._row_bytes(nc) <= self._caches.transposed_strip_bytes
        )
        if not has_strips or group <= longest or is_transposed_whole:
            return group if self._inner_rows > 1 else min(rounded_up(group, multiple), max(self._row_count, 1))
        lengths = range(longest, longest // 2, -multiple)
        return min(lengths, key=lambda length: rounded_up(group, length))

    def _longest_strip(self, nc: int) -> int:
        if self._contraction.stores_in_order:
            return self._caches.strip_bytes // self._row_bytes(nc)
        packed_steps = (self._kc or nominal_size(self._depth)) * self._packs_plain_rows
        row_bytes = self._row_bytes(nc) + self._inner_rows * packed_steps * self._contraction.element_bytes
        rows_that_fit = _TRANSPOSED_STRIP_GROWTH * self._caches.strip_bytes // row_bytes
        return max(rows_that_fit, math.ceil(_FEWEST_TRANSPOSED_ROWS / self._inner_rows))

    def _row_limit(self, nc: int, strip: int, row_groups: int) -> int | None:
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


class _CostModel:
    """Estimates the cycles of a contraction's workgroups, where each dynamic extent is taken to be `sample`."""

    def __init__(self, tiled: TiledContraction, target: Target, sample: int) -> None:
        contraction = tiled.contraction

        def points(counters: Sequence[Variable]) -> int:
            return math.prod(nominal_size(extent, sample) for extent in contraction.extents_of(counters))

        self._tile = tiled.tile
        self._target = target
        self._element_bytes = contraction.element_bytes
        self._stores_in_order = contraction.stores_in_order
        self._packs_b = tiled.tile.packs_b and not tiled.is_packed_ahead
        # A dynamic batch is often 1, and more matrices only even out the shares.
        self._batches = math.prod(nominal_size(extent, 1) for extent in contraction.extents_of(contraction.batch))
        self._rows = points(contraction.rows[:1])
        self._inner_rows = points(contraction.rows[1:])
        self._columns = points([contraction.column])
        depths = [nominal_size(extent, sample) for extent in tiled.depth_extents]
        self._depth = math.prod(depths)
        # Where the windows of a convolution overlap, a row brings less than a whole window with it.
        stride = largest_stride(contraction.a, contraction.rows[0])
        self._interleaved_row_bytes = stride * self._element_bytes if contraction.is_batch_interleaved else 0
        channels = math.prod(
            depth
            for depth, counter in zip(depths, contraction.depth)
            if largest_stride(contraction.a, counter) > stride
        )
        self._a_row_bytes = min(self._inner_rows * self._depth, max(stride, 1) * channels) * self._element_bytes

    def cycles(self, blocking: Blocking) -> float:
        group = bounds(rows_per_group(self._rows, blocking.row_groups, blocking.strip)).high
        groups = pieces(self._rows, min(group, blocking.mc or group))
        blocks = pieces(self._columns, blocking.nc)
        per_row, per_column = self._traffic(blocking, groups, blocks)
        cycles = {
            (rows, columns): self._multiplying(rows, columns, blocking.strip) + rows * per_row + columns * per_column
            for rows in set(groups)
            for columns in set(blocks)
        }
        threads = self._target.threads
        count = self._batches * len(groups) * len(blocks)
        simulated = _MOST_SIMULATED_PER_THREAD * threads
        if count <= simulated:
            return finishing_time(
                [cycles[rows, columns] for rows in groups for columns in blocks] * self._batches, threads
            )
        total = sum(time * groups.count(rows) * blocks.count(columns) for (rows, columns), time in cycles.items())
        mean = total * self._batches / count
        return finishing_time([mean] * simulated, threads) * count / simulated + mean / 2

    def _multiplying(self, rows: int, columns: int, strip: int) -> float:
        tile = self._tile
        strips, rest = divmod(rows, strip)
        tile_rows = strips * rounded_up(strip * self._inner_rows, tile.mr) + rounded_up(
            rest * self._inner_rows, tile.mr
        )
        return tile_rows * math.ceil(columns / tile.lanes) * self._depth / _MULTIPLY_ADDS_PER_CYCLE

    def _traffic(self, blocking: Blocking, groups: Sequence[int], blocks: Sequence[int]) -> tuple[float, float]:
        """Returns what a workgroup spends on moving data, for each of its rows and for each of its columns."""
        caches = self._target.caches
        # A thread takes a run of workgroups: all columns of some rows, and then those of the next rows.
        threads = self._target.threads / self._batches
        blocks_per_thread = len(blocks) / max(threads / len(groups), 1)
        groups_per_thread = len(groups) / max(threads, 1)

        def cycles_per_byte(passes: float, reused_bytes: int) -> float:
            far_share = 1 / max(passes, 1) if reused_bytes <= caches.block_bytes else 1
            return far_share / _FAR_BYTES_PER_CYCLE + 1 / _NEAR_BYTES_PER_CYCLE

        per_row = self._a_row_bytes * cycles_per_byte(blocks_per_thread, groups[0] * self._a_row_bytes)
        if self._interleaved_row_bytes:
            # Each matrix uses a small part of a row, and brings the neighbouring parts into the cache with it.
            is_kept = groups[0] * self._interleaved_row_bytes <= caches.block_bytes
            per_row = self._interleaved_row_bytes / (self._batches if is_kept else 1) / _FAR_BYTES_PER_CYCLE
        if self._tile.packs_a:
            per_row += self._a_row_bytes / _PACKED_BYTES_PER_CYCLE
        if len(blocks) > 1 and self._stores_in_order:
            splits_lines = blocking.nc * self._element_bytes % caches.line_bytes != 0
            per_row += self._inner_rows * (_SHARED_LINE_CYCLES if splits_lines else _BROKEN_ROW_CYCLES)

        column_bytes = self._depth * self._element_bytes
        per_column = column_bytes * cycles_per_byte(groups_per_thread, self._columns * column_bytes)
        if self._packs_b:
            per_column += column_bytes / _PACKED_BYTES_PER_CYCLE
        return per_row, per_column
