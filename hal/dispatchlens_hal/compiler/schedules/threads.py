"""Shares a nest out among threads. A contraction is not split here, as its blocks are its workgroups."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.folds import folds_in
from dispatchlens_analyses.kernels.ir import Nest, delinearize
from dispatchlens_analyses.symbolic.nodes import (
    INDEX,
    Index,
    Variable,
    bounds,
    ceil_div,
    free_in,
    lift,
    maximum,
    minimum,
    product,
    variable,
    walk,
)
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_hal.compiler.nests import COSTLY_OPS, with_loops
from dispatchlens_hal.compiler.steps import DynamicSplit, FixedSplit, Split, require
from dispatchlens_hal.compiler.target import Target

WORKGROUPS_PER_THREAD = 4  # More than one, so that a thread that starts late holds nobody up.
_WORK_PER_WORKGROUP = 60_000  # Instructions.
_COSTLY_OP_WORK = 12
_FOLD_STEP_WORK = 2
_ASSUMED_FOLD_STEPS = 64  # For a loop whose length the host cannot know.
_EVEN_BLOCK_GROWTH = 1.3  # How much larger a block may get in order to divide its loop.

# Blocks hold whole vectors, and whole squares of a transpose.
_LONG_ROW = 256
_LONG_ROW_MULTIPLE = 64
_LARGE_BLOCK = 32
_LARGE_BLOCK_MULTIPLE = 16


class Share(NamedTuple):
    """The part of a nest that one workgroup runs."""

    workgroup: Variable
    workgroup_count: Index
    nest: Nest


def choose(nest: Nest, target: Target) -> Split | None:
    """Returns how to cut the nest into workgroups, or None if it should run as one."""
    extents = nest.extents
    if target.threads == 1 or not extents or any(lift(extent).is_data for extent in extents):
        return None
    # Cutting a row would repeat, in each piece, a fold that the whole row shares.
    has_row_folds = any(nest.variables[-1] not in loop.free for loop in folds_in(nest.roots))
    if has_row_folds and len(extents) == 1:
        return None

    max_workgroups = WORKGROUPS_PER_THREAD * target.threads
    wanted = _wanted_workgroups(nest, _WORK_PER_WORKGROUP, max_workgroups)
    loop = _loop_to_cut(extents, wanted, has_row_folds)
    exact_block = _block_for(wanted, extents, loop)
    multiple = _block_multiple(extents, loop, exact_block)
    block = _rounded_up(exact_block, multiple)
    if isinstance(block, int):
        block = _evened(block, multiple, extents[loop])

    if product(_grid(extents, loop, block)) == 1:
        return None
    if isinstance(block, int):
        return FixedSplit(loop=loop, block=block)
    return DynamicSplit(
        loop=loop, work_per_workgroup=_WORK_PER_WORKGROUP, max_workgroups=max_workgroups, multiple=multiple
    )


def _loop_to_cut(extents: Sequence[Index], wanted: Index, has_row_folds: bool) -> int:
    """Returns the outermost loop that, with those around it, surely has enough steps for the wanted workgroups."""
    innermost = len(extents) - 1
    has_dynamic_outer_loop = not all(isinstance(extent, int) for extent in extents[:-1])
    if has_row_folds or has_dynamic_outer_loop:
        innermost -= 1
    for loop in range(innermost):
        if bounds(product(extents[: loop + 1])).low >= bounds(wanted).high:
            return loop
    return innermost


def _block_multiple(extents: Sequence[Index], loop: int, block: Index) -> int:
    if loop == len(extents) - 1 and bounds(extents[loop]).high > _LONG_ROW:
        return _LONG_ROW_MULTIPLE
    if bounds(block).high > _LARGE_BLOCK:
        return _LARGE_BLOCK_MULTIPLE
    return 1


def _evened(block: int, multiple: int, extent: Index) -> int:
    """Returns a slightly larger block if that divides the loop, since equal blocks have a static length."""
    if not isinstance(extent, int):
        return block
    for larger in range(block, math.ceil(block * _EVEN_BLOCK_GROWTH), multiple):
        if extent % larger == 0:
            return larger
    return min(block, extent)


def apply(split: Split, nest: Nest) -> Share:
    """Returns the nest of one workgroup, in terms of a variable that numbers the workgroups."""
    require(0 <= split.loop < len(nest.variables), f"the nest has no loop {split.loop}")
    extent = nest.extents[split.loop]
    block = _block_of(split, nest)
    grid = _grid(nest.extents, split.loop, block)
    workgroup = variable(product(grid))
    *outer_point, block_number = delinearize(workgroup, grid)

    length = block if extent % block == 0 else minimum(block, extent - block_number * block)
    counter = variable(length)
    point = [*outer_point, block_number * block + counter]
    inner_loops = list(nest.loops.items())[split.loop + 1 :]
    share = with_loops(nest.substituted(dict(zip(nest.variables, point))), dict([(counter, length), *inner_loops]))
    return Share(workgroup, product(grid), share)


def _block_of(split: Split, nest: Nest) -> Index:
    if isinstance(split, FixedSplit):
        require(split.block > 0, "a block must have at least one step")
        return split.block
    assert isinstance(split, DynamicSplit)
    require(min(split.work_per_workgroup, split.max_workgroups, split.multiple) > 0, "a split's sizes must be positive")
    wanted = _wanted_workgroups(nest, split.work_per_workgroup, split.max_workgroups)
    return _rounded_up(_block_for(wanted, nest.extents, split.loop), split.multiple)


def _grid(extents: Sequence[Index], loop: int, block: Index) -> list[Index]:
    return [*extents[:loop], ceil_div(extents[loop], block)]


def _block_for(workgroups: Index, extents: Sequence[Index], loop: int) -> Index:
    """Returns the size of the blocks of a loop that give this many workgroups."""
    outer_points = maximum(product(extents[:loop]), 1)
    return ceil_div(extents[loop], ceil_div(workgroups, outer_points))


def _rounded_up(block: Index, multiple: int) -> Index:
    return maximum(ceil_div(block, multiple) * multiple, 1)


def _wanted_workgroups(nest: Nest, work_per_workgroup: int, max_workgroups: int) -> Index:
    work = product(nest.extents) * _work_per_point(nest)
    return maximum(minimum(work // work_per_workgroup, max_workgroups), 1)


def _work_per_point(nest: Nest) -> Index:
    """Returns a rough count of the instructions for one point of a nest."""
    work: Index = 0
    for expression in walk(nest.roots):
        if isinstance(expression, Fold):
            work += product(map(_assumed_steps, expression.extents)) * _FOLD_STEP_WORK
        elif expression.type != INDEX:
            work += _COSTLY_OP_WORK if expression.op in COSTLY_OPS else 1
    return work


def _assumed_steps(extent: Index) -> Index:
    return _ASSUMED_FOLD_STEPS if free_in(extent) or lift(extent).is_data else extent
