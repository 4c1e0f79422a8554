"""Shares a long fold that gives a single value, such as the range of a whole tensor, among the threads."""

from dispatchlens_analyses.kernels.folds import folds_in, reorderable_updates
from dispatchlens_analyses.kernels.ir import Buffer, Loop, Nest, Statement, Store
from dispatchlens_analyses.symbolic.building import build, substitute
from dispatchlens_analyses.symbolic.nodes import bounds, ceil_div, constant, lift, maximum, minimum, product, variable
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_hal.compiler.folds import SHARED_FROM_STEPS
from dispatchlens_hal.compiler.nests import with_replaced
from dispatchlens_hal.compiler.steps import PlanError, ShareFold, require
from dispatchlens_hal.compiler.target import Target

_BLOCK_MULTIPLE = 64  # So that a share of the innermost loop holds whole vectors.
_SUMS = ("addf", "addi")
# Combining the initial value several times changes nothing for these.
_IDEMPOTENT_OPS = ("maximumf", "minimumf", "maxnumf", "minnumf", "maxsi", "minsi", "maxui", "minui", "andi", "ori")
_WIDE_TYPES = ("f32", "f64", "i32", "i64")  # A narrower float would be rounded in each share.


def _whole_fold(nest: Nest) -> Fold | None:
    folds = [] if nest.variables else folds_in(nest.roots)
    if len(folds) != 1 or folds[0].free or not folds[0].counters or lift(product(folds[0].extents)).is_data:
        return None
    updates = reorderable_updates(folds[0])
    can_share = (op in _IDEMPOTENT_OPS or (op in _SUMS and term.type in _WIDE_TYPES) for op, term in updates)
    return folds[0] if updates and all(can_share) else None


def choose(nest: Nest, target: Target) -> ShareFold | None:
    """Returns one share for each thread, which is then likely to read what it has just written."""
    loop = _whole_fold(nest)
    if loop is None or target.threads == 1 or bounds(product(loop.extents)).high < SHARED_FROM_STEPS:
        return None
    return ShareFold(shares=target.threads) if bounds(loop.extents[0]).high >= target.threads else None


def apply(step: ShareFold, nest: Nest) -> list[Statement]:
    """Returns a loop that folds each share of the outermost loop, and the nest, which now combines the shares."""
    loop = _whole_fold(nest)
    if loop is None:
        raise PlanError("the nest is not one fold that may run in any order")
    require(step.shares > 0, "a fold needs at least one share")
    ops = [update.op for update in reorderable_updates(loop)]
    (outer, *inner), (extent, *inner_extents) = loop.counters, loop.extents
    multiple = 1 if inner else _BLOCK_MULTIPLE
    block = ceil_div(extent, step.shares * multiple) * multiple
    share = variable(step.shares)
    length = block if block * step.shares == extent else maximum(minimum(block, extent - share * block), 0)
    position = variable(length)

    initial = [constant(-0.0, start.type) if op in _SUMS else start for op, start in zip(ops, loop.initial)]
    following = substitute(loop.following, {outer: share * block + position})
    parts = Fold([position, *inner], [length, *inner_extents], loop.accumulators, initial, following).results()
    buffers = [Buffer(part.type, (step.shares,)) for part in parts]
    folding = Nest([], [], [Store(buffer.load([share]), part) for buffer, part in zip(buffers, parts)], nest.origin)

    totals = list(loop.initial)
    for number in range(step.shares):
        totals = [build(op, total.type, total, each.load([number])) for op, total, each in zip(ops, totals, buffers)]
    return [Loop(share, step.shares, [folding], is_parallel=True), with_replaced(nest, zip(loop.results(), totals))]
