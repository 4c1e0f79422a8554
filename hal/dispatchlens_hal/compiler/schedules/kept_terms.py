"""Keeps the costly terms of a fold along a row, for a nest that needs them again: the `exp` of a softmax, say."""

from typing import NamedTuple

from dispatchlens_analyses.kernels.ir import Buffer, Nest
from dispatchlens_analyses.symbolic.building import fold, substitute
from dispatchlens_analyses.symbolic.nodes import Node, node, walk
from dispatchlens_hal.compiler.folds import Update, fold_parts, reorderable_updates
from dispatchlens_hal.compiler.nests import COSTLY_OPS, with_replaced


class RepeatedTerm(NamedTuple):
    loop: Node
    update: Update
    repetition: Node  # The fold's term, as the nest computes it again at each point of the row.


def find_repeated_term(nest: Nest) -> RepeatedTerm | None:
    """Returns a costly term that a fold computes along the nest's last loop, and that the nest then computes again."""
    column = nest.variables[-1]
    expressions = list(walk(nest.roots))
    for loop in expressions:
        if loop.op != "fold" or column in loop.free:
            continue
        parts = fold_parts(loop)
        updates = reorderable_updates(loop)
        if len(updates) != 1 or parts.extents != [nest.extents[-1]]:
            continue
        (update,) = updates
        (counter,) = parts.counters
        if update.term.op in COSTLY_OPS and counter in update.term.free:
            (repetition,) = substitute([update.term], {counter: column})
            if repetition in expressions:
                return RepeatedTerm(loop, update, repetition)
    return None


def with_term_kept(nest: Nest, repeated: RepeatedTerm) -> Nest:
    """Returns the nest with a fold that stores its terms in a row, which the nest then reads back."""
    parts = fold_parts(repeated.loop)
    term = repeated.update.term
    row = Buffer(term.type, tuple(parts.extents))

    # `keep` stores its first argument to its second, and `after` gives its second once its first is computed.
    kept_term = node("keep", term.type, (term, row.load(parts.counters)))
    following = node(repeated.update.op, term.type, (*parts.accumulators, kept_term))
    (result,) = fold(parts.counters, parts.extents, parts.accumulators, parts.initial, [following])
    read_back = node("after", term.type, (result, row.load([nest.variables[-1]])))

    old_result = node("result", term.type, (repeated.loop,), 0)
    return with_replaced(nest, {repeated.repetition: read_back, old_result: result})
