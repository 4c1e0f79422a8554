"""Keeps the costly terms of a fold along a row, for a nest that needs them again: the `exp` of a softmax, say."""

from typing import NamedTuple

from dispatchlens_analyses.kernels.effect_nodes import After, Keep
from dispatchlens_analyses.kernels.folds import Update, folds_in, reorderable_updates
from dispatchlens_analyses.kernels.ir import Buffer, Nest
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import Node, Operation, walk
from dispatchlens_analyses.symbolic.value_nodes import Fold, Result
from dispatchlens_hal.compiler.nests import COSTLY_OPS, with_replaced


class RepeatedTerm(NamedTuple):
    loop: Fold
    update: Update
    repetition: Node  # The fold's term, as the nest computes it again at each point of the row.


def find_repeated_term(nest: Nest) -> RepeatedTerm | None:
    """Returns a costly term that a fold computes along the nest's last loop, and that the nest then computes again."""
    column = nest.variables[-1]
    expressions = list(walk(nest.roots))
    for loop in folds_in(nest.roots):
        updates = reorderable_updates(loop)
        if column in loop.free or len(updates) != 1 or loop.extents != [nest.extents[-1]]:
            continue
        (update,) = updates
        (counter,) = loop.counters
        if update.term.op in COSTLY_OPS and counter in update.term.free:
            (repetition,) = substitute([update.term], {counter: column})
            if repetition in expressions:
                return RepeatedTerm(loop, update, repetition)
    return None


def with_term_kept(nest: Nest, repeated: RepeatedTerm) -> Nest:
    """Returns the nest with a fold that stores its terms in a row, which the nest then reads back."""
    loop = repeated.loop
    term = repeated.update.term
    row = Buffer(term.type, tuple(loop.extents))

    following = Operation(repeated.update.op, term.type, *loop.accumulators, Keep(term, row.load(loop.counters)))
    result = Result(Fold(loop.counters, loop.extents, loop.accumulators, loop.initial, [following]), 0)
    read_back = After(result, row.load([nest.variables[-1]]))
    return with_replaced(nest, [(repeated.repetition, read_back), (Result(loop, 0), result)])
