"""Prefetches the next block of B evenly during the work on the present one, so that packing never waits."""

import math
from typing import NamedTuple

from dispatchlens_analyses.kernels.ir import Buffer, Load, loads_in
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import INDEX, Index, Node, Operation, bounds, lift, maximum, minimum, product
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.nests import is_sub_byte, stride_of
from dispatchlens_hal.compiler.schedules.contraction.blocks import Block, Point
from dispatchlens_hal.compiler.schedules.contraction.matching import nominal_size
from dispatchlens_hal.compiler.schedules.contraction.micro_kernels import turn_extents
from dispatchlens_hal.compiler.steps import MicroKernel, PlanError, Prefetch, require
from dispatchlens_hal.compiler.target import Target

_MOST_ROWS = 256  # With more, loading B is too small a share of the time to matter.
# A rate in 1024ths, and a power of two of lines in a run, keep divisions out of the micro-kernel.
_RATE_BITS = 10
_FULL_RATE = 1 << _RATE_BITS


class _Layout(NamedTuple):
    """How a block of B lies in memory: as runs of neighbouring elements, a fixed stride apart."""

    load: Load
    run_count: Index
    run_length: int
    run_stride: Index

    def elements_per_line(self, line_bytes: int) -> int:
        return 8 * line_bytes // storage_bits(self.load.type)

    def lines_per_run(self, line_bytes: int) -> int:
        """Returns the cache lines of a run, rounded up to a power of two."""
        lines = math.ceil(self.run_length / self.elements_per_line(line_bytes))
        return 1 << (lines - 1).bit_length()


def _layout_of(block: Block) -> _Layout | None:
    """Returns the layout of B's block, if B is one array that is contiguous along its columns or along the sum."""
    contraction = block.contraction
    loads = [load for load in loads_in([contraction.b]) if load.free >= {contraction.column, *contraction.depth}]
    if len(loads) != 1 or is_sub_byte(loads[0].type):
        return None
    (load,) = loads
    column_stride = stride_of(load, contraction.column)
    step_stride = stride_of(load, contraction.depth[-1])
    steps = product(block.max_depths) * block.tile.products_per_lane
    if column_stride == 1 and step_stride is not None:
        return _Layout(load, run_count=steps, run_length=block.blocking.nc, run_stride=step_stride)
    is_dense_along_sum = stride_of(load, contraction.depth[0]) == product(contraction.extents_of(contraction.depth[1:]))
    if column_stride is not None and is_dense_along_sum and isinstance(steps, int):
        return _Layout(load, run_count=block.blocking.nc, run_length=steps, run_stride=column_stride)
    return None


def choose(block: Block, micro_kernel: MicroKernel, target: Target) -> Prefetch | None:
    """Returns the rate at which one block's work just covers the next block, or None if prefetching would not pay."""
    contraction = block.contraction
    rows = nominal_size(block.max_rows) * contraction.nominal_points(contraction.rows[1:])
    if rows > _MOST_ROWS:
        return None
    line_bytes = target.caches.line_bytes
    lines = _lines_of_block(block, target)
    if not lines:
        return None
    tiles = math.ceil(rows / block.tile.mr) * block.max_panels
    turns = tiles * nominal_size(product(turn_extents(micro_kernel, block)))
    rate = min(_FULL_RATE * lines // turns + 1, _FULL_RATE)
    return Prefetch(rate=rate, turns=turns, line_bytes=line_bytes)


def _lines_of_block(block: Block, target: Target) -> int:
    """Returns how many cache lines to prefetch, which is none if B is small, or lies in a way that we cannot follow."""
    contraction = block.contraction
    line_bytes = target.caches.line_bytes
    if block.b_block_count == 1:
        return 0
    if block.tiled.is_packed_ahead:
        return nominal_size(product(block.max_depths)) * block.blocking.nc * contraction.element_bytes // line_bytes
    layout = _layout_of(block)
    if layout is None or bounds(layout.load.buffer.byte_length).high < target.caches.prefetched_b_bytes:
        return 0
    return nominal_size(layout.run_count) * layout.lines_per_run(line_bytes)


def apply(step: Prefetch, block: Block, packed: Buffer, turns_before: Index, turn: Index) -> Load:
    """Returns the element of B to prefetch at a turn of a tile, given the turns of the tiles before it."""
    line = _shifted_right((minimum(turns_before, step.turns) + turn) * step.rate, _RATE_BITS)
    if not block.tiled.is_packed_ahead:
        return _in_unpacked_b(step, block, line)
    # A prefetch from a page that is not mapped is very slow, so none goes far past the last block.
    next_block = minimum(block.b_block + 1, block.b_block_count - 1)
    elements_per_line = step.line_bytes // block.contraction.element_bytes
    return packed.load([next_block, *[0] * (len(packed.shape) - 2), line * elements_per_line])


def _in_unpacked_b(step: Prefetch, block: Block, line: Node) -> Load:
    layout = _layout_of(block)
    if layout is None:
        raise PlanError("B does not lie in memory so that it can be prefetched")
    elements_per_line = layout.elements_per_line(step.line_bytes)
    require(elements_per_line > 0, "a cache line must hold an element")
    lines_per_run = layout.lines_per_run(step.line_bytes)

    next_block = _start_of_next_block(block)
    run = _shifted_right(line, lines_per_run.bit_length() - 1)
    (start,) = substitute(layout.load.args, next_block)
    # The last block has no next one, and prefetches itself.
    last_start = layout.load.buffer.shape[0] - (layout.run_count - 1) * layout.run_stride - layout.run_length
    first = maximum(minimum(start, last_start), 0)
    gap_between_runs = layout.run_stride - lines_per_run * elements_per_line
    return layout.load.buffer.load([first + line * elements_per_line + run * gap_between_runs])


def _start_of_next_block(block: Block) -> Point:
    """Returns the first element of the next block along the sum, or after the last, of the next columns."""
    contraction = block.contraction
    wraps_around = (block.depth_block + 1) // block.depth_block_count  # 1 in the last block, and otherwise 0.
    next_depth_block = block.depth_block + 1 - wraps_around * block.depth_block_count
    start: Point = dict.fromkeys(contraction.depth, 0)
    steps_per_lane = block.tile.products_per_lane if contraction.depth[0] is block.factors.grouped else 1
    start[contraction.depth[0]] = next_depth_block * block.max_depths[0] * steps_per_lane
    if contraction.b_batch and block.column_count == contraction.extents[contraction.column]:
        matrix = contraction.b_batch[-1]
        return start | block.batch_point | block.at_column(0) | {matrix: block.batch_point[matrix] + wraps_around}
    return start | block.batch_point | block.at_column(wraps_around * block.blocking.nc)


def _shifted_right(value: Index, bits: int) -> Node:
    return Operation("shrui", INDEX, lift(value), lift(bits))
