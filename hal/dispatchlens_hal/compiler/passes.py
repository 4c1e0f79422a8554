"""Rewrites of a nest that keep its meaning and make it easier to schedule. None depends on the target."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dispatchlens_analyses.kernels.folds import is_contraction
from dispatchlens_analyses.kernels.ir import Buffer, Load, Nest, Store, counters_for, flat_position
from dispatchlens_analyses.symbolic.building import rewrite, substitute
from dispatchlens_analyses.symbolic.nodes import (
    INDEX,
    Index,
    Node,
    Variable,
    bounds,
    free_in,
    nodes_in,
    plain,
    product,
    variable,
    walk,
)
from dispatchlens_analyses.symbolic.value_nodes import Fold, Result
from dispatchlens_hal.compiler.folds import SHARED_FROM_STEPS, map_folds
from dispatchlens_hal.compiler.nests import stride_of, with_loops, with_replaced

_SMALLEST_SPLIT_DIVISOR = 3  # A smaller one would leave an inner loop too short for a vector.


class Flattener:
    """Turns accesses into ones with a single index, in which reshapes cancel out.

    One flattener serves a whole kernel, so that each buffer gets one flat twin.
    """

    def __init__(self) -> None:
        self._flat_buffers: dict[Buffer, Buffer] = {}

    def expressions(self, roots: Sequence[Index]) -> list[Node]:
        """Returns the expressions with every access in them flattened."""
        return rewrite(roots, lambda _, rebuilt: self.load(rebuilt) if isinstance(rebuilt, Load) else rebuilt)

    def nest(self, nest: Nest) -> Nest:
        """Returns the nest with every access in its stores and extents flattened."""
        flat = nest.with_roots(self.expressions(nest.roots))
        return replace(flat, extents=[plain(extent) for extent in self.expressions(nest.extents)])

    def load(self, access: Load) -> Load:
        """Returns one access with a single index."""
        buffer = access.buffer
        if buffer.strides != (1,) and buffer not in self._flat_buffers:
            self._flat_buffers[buffer] = replace(buffer, shape=(product(buffer.shape),), stated_strides=None)
        return self._flat_buffers.get(buffer, buffer).load([flat_position(access)])


def with_simplified_loops(nest: Nest) -> Nest:
    """Returns a flattened nest with the fewest loops in which its accesses are still strided."""
    nest = _without_unit_loops(nest)
    nest = _with_divided_loops_split(nest)
    return _with_contiguous_loops_joined(nest)


def _without_unit_loops(nest: Nest) -> Nest:
    loops = nest.loops
    zeros: dict[Variable, Index] = {counter: 0 for counter, extent in loops.items() if extent == 1}
    kept = {counter: extent for counter, extent in loops.items() if counter not in zeros}
    return with_loops(nest.substituted(zeros), kept)


def _with_divided_loops_split(nest: Nest) -> Nest:
    """Makes two loops of one whose counter is divided by a constant: `(i * d + j) // d == i` when `0 <= j < d`."""
    loops = nest.loops
    for expression in walk(nest.roots):
        counter = expression.args[0] if expression.op in ("floordiv", "mod") else None
        if not isinstance(counter, Variable) or counter not in loops:
            continue
        divisor = plain(expression.args[1])
        if isinstance(divisor, int) and divisor >= _SMALLEST_SPLIT_DIVISOR and loops[counter] % divisor == 0:
            split = _with_loop_split(nest, counter, divisor)
            return _with_divided_loops_split(_without_unit_loops(split))
    return nest


def _with_loop_split(nest: Nest, counter: Variable, inner_extent: int) -> Nest:
    loops = list(nest.loops.items())
    position = nest.variables.index(counter)
    outer_extent = nest.extents[position] // inner_extent
    outer, inner = counters_for([outer_extent, inner_extent])
    loops[position : position + 1] = [(outer, outer_extent), (inner, inner_extent)]
    return with_loops(nest.substituted({counter: outer * inner_extent + inner}), dict(loops))


def _with_contiguous_loops_joined(nest: Nest) -> Nest:
    """Joins neighbouring loops that every access runs through as if they were one."""
    for position in reversed(range(len(nest.variables) - 1)):
        outer, inner = nest.variables[position : position + 2]
        outer_extent, inner_extent = nest.extents[position : position + 2]
        if _run_as_one(nest.roots, outer, inner, inner_extent):
            extent = outer_extent * inner_extent
            joined = variable(extent)
            loops = list(nest.loops.items())
            loops[position : position + 2] = [(joined, extent)]
            nest = with_loops(nest.substituted({outer: 0, inner: joined}), dict(loops))
    return nest


def with_fold_loops_joined(nest: Nest) -> Nest:
    """Joins the loops of each fold that run through memory as one, as the rows and columns of a global pooling do."""

    def joined_results(loop: Fold) -> list[Node] | None:
        if len(loop.counters) < 2 or not free_in(*loop.extents).isdisjoint(loop.counters):
            return None
        *counters, outer, inner = loop.counters
        *extents, outer_extent, inner_extent = loop.extents
        if not _run_as_one(loop.following, outer, inner, inner_extent):
            return None
        counter = variable(outer_extent * inner_extent)
        following = substitute(loop.following, {outer: 0, inner: counter})
        loops = ([*counters, counter], [*extents, outer_extent * inner_extent])
        joined = Fold(*loops, loop.accumulators, loop.initial, following)
        return joined_results(joined) or joined.results()

    return map_folds(nest, joined_results)


def _run_as_one(roots: Sequence[Node], outer: Variable, inner: Variable, inner_extent: Index) -> bool:
    """Returns whether the counters only index accesses in which a step of `outer` equals a whole run of `inner`."""
    seen = set()
    pending = list(roots)
    while pending:
        expression = pending.pop()
        if expression in seen or expression.free.isdisjoint((outer, inner)):
            continue
        seen.add(expression)
        if isinstance(expression, Variable):
            return False
        if not isinstance(expression, Load) or (stride := stride_of(expression, inner)) is None:
            pending += expression.args
        elif stride_of(expression, outer) != stride * inner_extent or inner in free_in(stride):
            return False
    return True


def with_folds_isolated(nest: Nest, flattener: Flattener) -> list[Nest]:
    """Returns nests that do the same work in turn, in which each misplaced fold has a nest of its own.

    A fold is misplaced if the loops around it or the threads would compute it more than once, or if it is a contraction
    that the contraction schedule could not take where it stands. Its results then pass through a temporary buffer.
    """
    misplaced = _MisplacedFoldSearch(nest).first()
    if misplaced is None:
        return [nest]
    counters = list(misplaced.loops)
    shape = tuple(misplaced.loops.values())
    results = [result for result in nodes_in(nest.roots, Result) if result.loop is misplaced.loop]
    temporaries = [flattener.load(Buffer(result.type, shape).load(counters)) for result in results]

    producer = Nest(counters, shape, list(map(Store, temporaries, results)), nest.origin)
    producers = with_folds_isolated(producer, flattener)
    consumer = with_replaced(nest, zip(results, temporaries))
    return producers + with_folds_isolated(consumer, flattener)


class _MisplacedFold(NamedTuple):
    loop: Fold
    loops: dict[Variable, Index]  # The loops around the fold that it depends on.


class _MisplacedFoldSearch:
    """Looks for the outermost misplaced fold of a nest."""

    def __init__(self, nest: Nest) -> None:
        self._nest = nest
        self._extents = nest.loops
        self._seen: set[Node] = set()
        self._contraction_count = 0

    def first(self) -> _MisplacedFold | None:
        return self._search(self._nest.roots, list(self._nest.variables))

    def _search(self, expressions: Sequence[Node], enclosing: list[Variable]) -> _MisplacedFold | None:
        for expression in expressions:
            if expression in self._seen:
                continue
            self._seen.add(expression)
            if isinstance(expression, Fold):
                misplaced = self._search_fold(expression, enclosing)
            else:
                misplaced = self._search(expression.args, enclosing)
            if misplaced is not None:
                return misplaced
        return None

    def _search_fold(self, loop: Fold, enclosing: list[Variable]) -> _MisplacedFold | None:
        used = [counter for counter in enclosing if counter in loop.free]
        is_long = bounds(product(loop.extents)).high >= SHARED_FROM_STEPS
        is_recomputed = used != enclosing[: len(used)] or (is_long and bool(enclosing) and not used)
        is_buried_contraction = False
        if is_contraction(loop):
            self._contraction_count += 1
            spans_the_nest = used == enclosing == list(self._nest.variables)
            is_buried_contraction = not spans_the_nest or self._contraction_count > 1
        if (is_recomputed or is_buried_contraction) and self._can_stand_alone(loop, used, enclosing):
            return _MisplacedFold(loop, {counter: self._extents[counter] for counter in used})

        self._extents |= loop.loops
        return self._search(loop.args, [*used, *loop.counters])

    def _can_stand_alone(self, loop: Fold, used: list[Variable], enclosing: list[Variable]) -> bool:
        """Returns whether the fold reads no outer accumulator, and the loops that it needs form a box."""
        if any(free.type != INDEX for free in loop.free):
            return False
        return free_in(*(self._extents[counter] for counter in used)).isdisjoint(enclosing)
