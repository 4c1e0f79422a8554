"""Reads and rewrites folds: the loops with accumulators that stand for sums, maxima and other reductions."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.ir import Nest
from dispatchlens_analyses.symbolic.building import fold, rewrite, substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, walk

_ASSOCIATIVE_FLOAT_OPS = ("addf", "mulf", "maximumf", "minimumf", "maxnumf", "minnumf")
_ASSOCIATIVE_INTEGER_OPS = ("addi", "muli", "andi", "ori", "xori", "maxsi", "minsi", "maxui", "minui")
_ASSOCIATIVE_OPS = frozenset(_ASSOCIATIVE_FLOAT_OPS + _ASSOCIATIVE_INTEGER_OPS)


class FoldParts(NamedTuple):
    """A fold's arguments by name. Its loops are listed from the outermost to the innermost."""

    counters: Sequence[Node]
    extents: list[Index]
    accumulators: Sequence[Node]
    initial: Sequence[Node]
    following: Sequence[Node]  # Each accumulator's value after one step.

    def extent_by_counter(self) -> dict[Node, Index]:
        return dict(zip(self.counters, self.extents))


class Update(NamedTuple):
    """One step of an accumulator, of the form `accumulator = op(accumulator, term)`."""

    op: str
    term: Node


def fold_parts(loop: Node) -> FoldParts:
    """Returns the parts of a node whose op is `fold`."""
    extents, initial, following = loop.detail.split(loop.args)
    return FoldParts(loop.detail.variables, extents, loop.detail.accumulators, initial, following)


def folds_in(roots: Iterable[Index]) -> list[Node]:
    """Returns every fold under the roots, inner ones first."""
    return [expression for expression in walk(roots) if expression.op == "fold"]


def fold_results_in(roots: Iterable[Index]) -> list[Node]:
    """Returns every use of a fold's final value. Its `args[0]` is the fold, and its `detail` says which accumulator."""
    return [expression for expression in walk(roots) if expression.op == "result"]


def reorderable_updates(loop: Node) -> list[Update]:
    """Returns each accumulator's update if the fold's steps may run in any order, and otherwise an empty list."""
    parts = fold_parts(loop)
    updates = []
    for accumulator, following in zip(parts.accumulators, parts.following):
        if following.op not in _ASSOCIATIVE_OPS or accumulator not in following.args:
            return []
        left, right = following.args
        term = right if left is accumulator else left
        if not term.free.isdisjoint(parts.accumulators):
            return []
        updates.append(Update(following.op, term))
    return updates


def unrollable_extents(loop: Node, max_steps: int) -> list[int]:
    """Returns the extents of as many of a fold's innermost loops as take at most `max_steps` steps together."""
    extents: list[int] = []
    for extent in reversed(fold_parts(loop).extents):
        if not isinstance(extent, int) or not 0 < extent * math.prod(extents) <= max_steps:
            break
        extents.insert(0, extent)
    return extents


def unrolled(loop: Node, max_steps: int) -> list[Node]:
    """Returns the results of a fold whose innermost loops, up to `max_steps` steps in all, are written out."""
    parts = fold_parts(loop)
    written_extents = unrollable_extents(loop, max_steps)
    kept = len(parts.counters) - len(written_extents)

    state = list(parts.accumulators if kept else parts.initial)
    for point in itertools.product(*map(range, written_extents)):
        step: dict[Node, Index] = dict(zip(parts.counters[kept:], point))
        step.update(zip(parts.accumulators, state))
        state = substitute(parts.following, step)
    if not kept:
        return state
    return fold(parts.counters[:kept], parts.extents[:kept], parts.accumulators, parts.initial, state)


def map_folds(nest: Nest, new_results: Callable[[Node], Sequence[Node] | None]) -> Nest:
    """Replaces each fold's results by `new_results(fold)`, inner folds first. An answer of None keeps the fold."""
    results_by_fold: dict[Node, Sequence[Node] | None] = {}

    def replace_result(_original: Node, expression: Node) -> Node:
        if expression.op != "result":
            return expression
        (loop,) = expression.args
        if loop not in results_by_fold:
            results_by_fold[loop] = new_results(loop)
        results = results_by_fold[loop]
        return results[expression.detail] if results else expression

    return nest.with_roots(rewrite(nest.roots, replace_result))
