"""Chooses the classes of sizes for which a dynamic contraction gets loops of their own.

Each class is a stage, and the stages of the classes that a launch is not in have no workgroups.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dispatchlens_analyses.kernels.ir import Branch, Loop, Statement
from dispatchlens_analyses.symbolic.building import compare
from dispatchlens_analyses.symbolic.nodes import Index, Variable, bounds, free_in, lift, maximum, minimum, product
from dispatchlens_hal.compiler.schedules.contraction.blocks import Block
from dispatchlens_hal.compiler.schedules.contraction.register_tiles import TiledContraction
from dispatchlens_hal.compiler.steps import OneRow, ShortSum
from dispatchlens_hal.compiler.target import Target

_LONGEST_SHORT_SUM = 1024  # A longer one hardly notices the buffer of its partial sums.


def _is_given_at_launch(size: Index) -> bool:
    return not isinstance(size, int) and not free_in(size) and not lift(size).is_data


def choose_short_sum(block: Block, target: Target) -> ShortSum | None:
    """Returns how long a dynamic sum may be to need no blocks, or None if it has none anyway."""
    kc = block.blocking.kc
    steps = block.contraction.extents[block.contraction.depth[0]]
    if kc is None or block.tiled.is_packed_ahead or not _is_given_at_launch(steps):
        return None
    return ShortSum(steps=min(kc, _LONGEST_SHORT_SUM))


def choose_one_row(block: Block) -> OneRow | None:
    """Returns the class of a single row, for a matmul whose rows may be that few, as in a decode step."""
    contraction = block.contraction
    rows = product(contraction.extents_of(contraction.rows))
    may_be_one = all(bounds(extent).low <= 1 for extent in contraction.extents_of(contraction.rows))
    return OneRow() if len(contraction.depth) == 1 and _is_given_at_launch(rows) and may_be_one else None


def with_extents(tiled: TiledContraction, extents: Mapping[Variable, Index]) -> TiledContraction:
    """Returns a contraction with other expressions for some extents, which say more about their size."""
    return replace(tiled, contraction=replace(tiled.contraction, extents={**tiled.contraction.extents, **extents}))


def is_above(size: Index, limit: int) -> Index:
    """Returns 1 if a size is above a limit, and otherwise 0."""
    return minimum(maximum(size - limit, 0), 1)


def only_if(flag: Index, statements: Sequence[Statement]) -> list[Statement]:
    """Returns statements that do nothing if a flag is 0 rather than 1."""
    return [
        replace(statement, extent=minimum(statement.extent, statement.extent * flag))
        if isinstance(statement, Loop)
        else Branch(compare("ne", flag, 0), [statement])
        for statement in statements
    ]
