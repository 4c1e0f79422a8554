"""Rewrites folds: unrolls their short loops, or replaces their results."""

import itertools
import math
from collections.abc import Callable, Sequence

from dispatchlens_analyses.kernels.ir import Nest
from dispatchlens_analyses.symbolic.building import rewrite, substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable
from dispatchlens_analyses.symbolic.value_nodes import Fold, Result

SHARED_FROM_STEPS = 1 << 15  # A fold that gives one value is worth sharing among threads from this length.


def unrollable_extents(loop: Fold, max_steps: int) -> list[int]:
    """Returns the extents of as many of a fold's innermost loops as take at most `max_steps` steps together."""
    extents: list[int] = []
    for extent in reversed(loop.extents):
        if not isinstance(extent, int) or not 0 < extent * math.prod(extents) <= max_steps:
            break
        extents.insert(0, extent)
    return extents


def unrolled(loop: Fold, max_steps: int) -> list[Node]:
    """Returns the results of a fold whose innermost loops, up to `max_steps` steps in all, are unrolled."""
    written_extents = unrollable_extents(loop, max_steps)
    kept = len(loop.counters) - len(written_extents)

    state: list[Node] = list(loop.accumulators if kept else loop.initial)
    for point in itertools.product(*map(range, written_extents)):
        step: dict[Variable, Index] = dict(zip(loop.counters[kept:], point))
        step.update(zip(loop.accumulators, state))
        state = substitute(loop.following, step)
    if not kept:
        return state
    return Fold(loop.counters[:kept], loop.extents[:kept], loop.accumulators, loop.initial, state).results()


def map_folds(nest: Nest, new_results: Callable[[Fold], Sequence[Node] | None]) -> Nest:
    """Replaces each fold's results by `new_results(fold)`, inner folds first. An answer of None keeps the fold."""
    results_by_fold: dict[Node, Sequence[Node] | None] = {}

    def replace_result(_original: Node, expression: Node) -> Node:
        if not isinstance(expression, Result):
            return expression
        loop = expression.loop
        if loop not in results_by_fold:
            results_by_fold[loop] = new_results(loop)
        results = results_by_fold[loop]
        return results[expression.position] if results else expression

    return nest.with_roots(rewrite(nest.roots, replace_result))
