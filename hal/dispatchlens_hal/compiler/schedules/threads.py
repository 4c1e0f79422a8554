"""Shares a nest out among threads. A contraction is not split here, as its blocks are its workgroups."""

import math
from collections.abc import Iterator, Sequence

from dispatchlens_analyses.kernels.folds import folds_in
from dispatchlens_analyses.kernels.ir import Nest, Statement
from dispatchlens_analyses.symbolic.nodes import (
    INDEX,
    Index,
    bounds,
    ceil_div,
    free_in,
    lift,
    maximum,
    minimum,
    product,
    walk,
)
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_hal.compiler.nests import COSTLY_OP_WORK, COSTLY_OPS, strides_along, transposed_loads
from dispatchlens_hal.compiler.schedules.sharing import SHARES_PER_THREAD, finishing_time, pieces, rounded_up
from dispatchlens_hal.compiler.schedules.tiles import Cut, cut, with_loop_moved
from dispatchlens_hal.compiler.schedules.windows import find_window
from dispatchlens_hal.compiler.steps import DynamicSplit, FixedSplit, Split, require
from dispatchlens_hal.compiler.target import Target

WORKGROUPS_PER_THREAD = 4  # More than one, so that a thread that starts late holds nobody up.
_WORK_PER_WORKGROUP = 60_000  # Instructions.
_FOLD_STEP_WORK = 2
_ASSUMED_FOLD_STEPS = 64  # For a loop whose length the host cannot know.
_VECTOR_INSTRUCTIONS_PER_CYCLE = 1.5
_BROKEN_ROW_CYCLES = 20  # To start on a row in its middle, where nothing has been prefetched.
_UNEVEN_SLOWDOWN = 1.03  # Blocks of one length have simpler loops.

# Blocks hold whole vectors, whole squares of a transpose, and whole groups of windows.
_LONG_ROW = 256
_LONG_ROW_MULTIPLE = 64
_LARGE_BLOCK = 32
_VECTOR_MULTIPLE = 16


def choose(nest: Nest, target: Target) -> Split | None:
    """Returns how to cut the nest into workgroups, or None if it should run as one."""
    splits = ranked(nest, target)
    return splits[0] if splits and _cut(splits[0], nest).block_count != 1 else None


def ranked(nest: Nest, target: Target) -> Sequence[Split]:
    """Returns the ways to cut the nest, from the one with which it should end soonest."""
    extents = nest.extents
    if target.threads == 1 or not extents or any(lift(extent).is_data for extent in extents):
        return []
    # Cutting a row would repeat, in each piece, a fold that the whole row shares.
    has_row_folds = any(nest.variables[-1] not in loop.free for loop in folds_in(nest.roots))
    if has_row_folds and len(extents) == 1:
        return []
    work = _work_per_point(nest)
    sizes = [extent for extent in extents if isinstance(extent, int)]
    if len(sizes) < len(extents) or not isinstance(work, int):
        return [_dynamic_split(nest, has_row_folds, target)]

    point_cycles = work / target.lanes / _VECTOR_INSTRUCTIONS_PER_CYCLE

    def cycles(split: FixedSplit) -> float:
        step_cycles = math.prod(sizes[split.loop + 1 :]) * point_cycles
        lengths = pieces(sizes[split.loop], split.block)
        breaks_rows = split.loop == len(sizes) - 1 and len(lengths) > 1 and not split.spans_outer_loops
        start_cycles = _BROKEN_ROW_CYCLES * (_fold_steps(nest) if breaks_rows else 1)
        if len(lengths) > 1 and _is_transposed(nest, split.loop):
            start_cycles *= sizes[-1]  # Each row that it loads is broken.
        rows = [length * step_cycles + start_cycles for length in lengths]
        outer_points = math.prod(sizes[: split.loop])
        workgroups = [cycles * outer_points for cycles in rows] if split.spans_outer_loops else rows * outer_points
        return finishing_time(workgroups, target.threads) * (_UNEVEN_SLOWDOWN if len(set(lengths)) > 1 else 1)

    return sorted(dict.fromkeys(_fixed_splits(nest, sizes[: len(sizes) - has_row_folds], target.threads)), key=cycles)


def _fixed_splits(nest: Nest, sizes: Sequence[int], threads: int) -> Iterator[FixedSplit]:
    yield FixedSplit(loop=0, block=sizes[0])
    if len(sizes) == len(nest.variables) and find_window(nest):
        for share in SHARES_PER_THREAD:
            block = rounded_up(-(-sizes[-1] // (share * threads)), _VECTOR_MULTIPLE)
            yield FixedSplit(loop=len(sizes) - 1, block=block, spans_outer_loops=True)
    for loop, size in enumerate(sizes):
        outer_points = math.prod(sizes[:loop])
        if outer_points >= max(SHARES_PER_THREAD) * threads:
            return
        multiple = _block_multiple(nest, loop)
        counts = {*(-(-share * threads // outer_points) for share in SHARES_PER_THREAD), threads}
        for count in sorted(counts):
            yield FixedSplit(loop=loop, block=min(rounded_up(-(-size // count), multiple), size))


def _block_multiple(nest: Nest, loop: int) -> int:
    last = len(nest.variables) - 1
    if loop == last:
        return _LONG_ROW_MULTIPLE if bounds(nest.extents[loop]).high > _LONG_ROW * _LARGE_BLOCK else _VECTOR_MULTIPLE
    slides = loop == last - 1 and find_window(nest) is not None
    return _VECTOR_MULTIPLE if _is_transposed(nest, loop) or slides else 1


def _is_transposed(nest: Nest, loop: int) -> bool:
    return not folds_in(nest.roots) and bool(transposed_loads(nest, nest.variables[-1], nest.variables[loop]))


def _dynamic_split(nest: Nest, has_row_folds: bool, target: Target) -> DynamicSplit:
    max_workgroups = WORKGROUPS_PER_THREAD * target.threads
    wanted = _wanted_workgroups(nest, _WORK_PER_WORKGROUP, max_workgroups)
    loop = _loop_to_cut(nest, wanted, has_row_folds)
    multiple = _block_multiple(nest, loop)
    return DynamicSplit(
        loop=loop, work_per_workgroup=_WORK_PER_WORKGROUP, max_workgroups=max_workgroups, multiple=multiple
    )


def _loop_to_cut(nest: Nest, wanted: Index, has_row_folds: bool) -> int:
    """Returns the outermost loop that, with those around it, surely has enough steps for the wanted workgroups."""
    extents = nest.extents
    innermost = len(extents) - 1
    has_dynamic_outer_loop = not all(isinstance(extent, int) for extent in extents[:-1])
    # Each point of the outer loops would be a workgroup, which only a long row repays: one of sums, or of pixels.
    has_heavy_rows = not isinstance(extents[-1], int) and (
        bool(folds_in(nest.roots)) or extents[-1] % _VECTOR_MULTIPLE == 0
    )
    if has_row_folds or (has_dynamic_outer_loop and not has_heavy_rows):
        innermost -= 1
    for loop in range(innermost):
        if bounds(product(extents[: loop + 1])).low >= bounds(wanted).high:
            return loop
    return innermost


def apply(split: Split, nest: Nest) -> list[Statement]:
    """Returns a parallel loop over the workgroups."""
    share = _cut(split, nest)
    return share.around([share.nest], is_parallel=True)


def _cut(split: Split, nest: Nest) -> Cut:
    require(0 <= split.loop < len(nest.variables), f"the nest has no loop {split.loop}")
    if not (isinstance(split, FixedSplit) and split.spans_outer_loops):
        return cut(nest, split.loop, _block_of(split, nest))
    share = cut(with_loop_moved(nest, split.loop, 0), 0, split.block)
    return share._replace(nest=with_loop_moved(share.nest, 0, split.loop))


def _block_of(split: Split, nest: Nest) -> Index:
    if isinstance(split, FixedSplit):
        return split.block
    assert isinstance(split, DynamicSplit)
    require(min(split.work_per_workgroup, split.max_workgroups, split.multiple) > 0, "a split's sizes must be positive")
    wanted = _wanted_workgroups(nest, split.work_per_workgroup, split.max_workgroups)
    outer_points = maximum(product(nest.extents[: split.loop]), 1)
    block = ceil_div(nest.extents[split.loop], ceil_div(wanted, outer_points))
    return maximum(ceil_div(block, split.multiple) * split.multiple, 1)


def _wanted_workgroups(nest: Nest, work_per_workgroup: int, max_workgroups: int) -> Index:
    work = product(nest.extents) * _work_per_point(nest)
    return maximum(minimum(work // work_per_workgroup, max_workgroups), 1)


def _work_per_point(nest: Nest) -> Index:
    """Returns a rough count of the instructions for one point of a nest."""
    work: Index = 0
    for expression in walk(nest.roots):
        if isinstance(expression, Fold):
            # A fold along a row takes about one step for each point of that row.
            steps = product(map(_assumed_steps, expression.extents)) if nest.variables[-1] in expression.free else 1
            work += steps * _FOLD_STEP_WORK
        elif expression.type != INDEX:
            work += COSTLY_OP_WORK if expression.op in COSTLY_OPS else 1
    return work


def _fold_steps(nest: Nest) -> int:
    """Returns how many other rows are read for one row of the nest, as far as its folds show."""
    loops = (loop for loop in folds_in(nest.roots) if 1 in strides_along([loop], nest.variables[-1]))
    return max((bounds(product(map(_assumed_steps, loop.extents))).low for loop in loops), default=1)


def _assumed_steps(extent: Index) -> Index:
    return _ASSUMED_FOLD_STEPS if free_in(extent) or lift(extent).is_data else extent
