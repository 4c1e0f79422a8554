"""Gives each fold along a row a nest of its own, over a few rows, as for the maximum and the sum of a softmax.

Within one row, each fold waits for the one before it, and for its lanes to be combined. The rows of a phase do not
depend on each other, so the processor overlaps them. A costly term that is needed again, such as an `exp`, is kept.
"""

from typing import NamedTuple

from dispatchlens_analyses.kernels.effect_nodes import Keep
from dispatchlens_analyses.kernels.folds import Update, folds_in, reorderable_updates
from dispatchlens_analyses.kernels.ir import Buffer, Nest, Statement, Store
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import Node, Operation, bounds, ceil_div, lift, nodes_in, variable, walk
from dispatchlens_analyses.symbolic.value_nodes import Fold, Result
from dispatchlens_hal.compiler.nests import COSTLY_OPS, with_loops, with_replaced
from dispatchlens_hal.compiler.schedules.tiles import cut
from dispatchlens_hal.compiler.steps import RowPhases, require
from dispatchlens_hal.compiler.target import Target

_MOST_ROWS = 16
_ROWS_OF_UNKNOWN_LENGTH = 8
_BYTES_IN_L1_PER_ELEMENT = 16  # Of the input, the kept terms and the result, with room to spare.
_WIDEST_VECTOR = 64  # Lanes. A row of kept terms has room for whole vectors.


def _row_folds(nest: Nest) -> list[Fold]:
    """Returns the folds that all points of a row share, inner ones first."""
    folds = folds_in(nest.roots)
    if not nest.variables or any(lift(extent).is_data for extent in nest.extents):
        return []
    varying = {nest.variables[-1], *(bound for loop in folds for bound in (*loop.counters, *loop.accumulators))}
    return [loop for loop in folds if loop.free.isdisjoint(varying)]


class _RepeatedTerm(NamedTuple):
    update: Update
    repetition: Node  # The fold's term, as the nest computes it again at each point of the row.


def _repeated_term(loop: Fold, nest: Nest) -> _RepeatedTerm | None:
    """Returns a costly term that a fold computes along the nest's last loop, and that the nest then computes again."""
    updates = reorderable_updates(loop)
    if len(updates) != 1 or loop.extents != [nest.extents[-1]]:
        return None
    (update,) = updates
    (counter,) = loop.counters
    if update.term.op not in COSTLY_OPS or counter not in update.term.free:
        return None
    (repetition,) = substitute([update.term], {counter: nest.variables[-1]})
    return _RepeatedTerm(update, repetition) if repetition in walk(nest.roots) else None


def choose(nest: Nest, target: Target) -> RowPhases | None:
    """Returns how many rows go through each phase together, or None if phases would gain nothing."""
    folds = _row_folds(nest)
    if not folds:
        return None
    rows = 1
    if len(nest.variables) > 1 and all(nest.variables[-2] in loop.free for loop in folds):
        length = nest.extents[-1]
        fitting = target.caches.l1_bytes // _BYTES_IN_L1_PER_ELEMENT // length if isinstance(length, int) else None
        rows = max(
            min(_ROWS_OF_UNKNOWN_LENGTH if fitting is None else fitting, _MOST_ROWS, bounds(nest.extents[-2]).high), 1
        )
    return RowPhases(rows=rows) if rows > 1 or any(_repeated_term(loop, nest) for loop in folds) else None


def apply(step: RowPhases, nest: Nest) -> list[Statement]:
    """Returns a loop over groups of rows, with a nest for each fold and last one for the nest's own stores."""
    require(bool(_row_folds(nest)), "the nest has no fold along its rows")
    if len(nest.variables) == 1:
        nest = with_loops(nest, {variable(1): 1, **nest.loops})
    length = ceil_div(nest.extents[-1], _WIDEST_VECTOR) * _WIDEST_VECTOR
    group = cut(nest, len(nest.variables) - 2, step.rows)
    rest = group.nest
    row, column = rest.variables
    phases: list[Statement] = []
    while folds := _row_folds(rest):
        loop = folds[0]
        results = [result for result in nodes_in(rest.roots, Result) if result.loop is loop]
        places = [Buffer(result.type, (step.rows,)).load([row]) for result in results]
        replacements: list[tuple[Node, Node]] = list(zip(results, places))
        values: list[Node] = list(results)
        if repeated := _repeated_term(loop, rest):
            op, term = repeated.update
            terms = Buffer(term.type, (step.rows * length,))
            kept = Keep(term, terms.load([row * length + loop.counters[0]]))
            following = Operation(op, term.type, *loop.accumulators, kept)
            values = Fold(loop.counters, loop.extents, loop.accumulators, loop.initial, [following]).results()
            replacements.append((repeated.repetition, terms.load([row * length + column])))
        phases.append(Nest([row], rest.extents[:1], list(map(Store, places, values)), rest.origin))
        rest = with_replaced(rest, replacements)
    return group.around([*phases, rest])
