"""Runs a fold that gives a single value, such as the sum of a row, across the lanes of a vector."""

from collections.abc import Iterable, Sequence
from functools import partial

from dispatchlens_analyses.kernels.folds import reorderable_updates
from dispatchlens_analyses.kernels.ir import Statement, all_statements, expressions_of
from dispatchlens_analyses.symbolic.nodes import Index, Node, Variable, bounds, descend, free_in, walk
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_hal.compiler.decisions import Decisions
from dispatchlens_hal.compiler.nests import COSTLY_OPS, VectorNest
from dispatchlens_hal.compiler.schedules.widths import access_cost, interleaved_width
from dispatchlens_hal.compiler.stages import FoldLanes
from dispatchlens_hal.compiler.steps import Reduction, require, require_vector_width
from dispatchlens_hal.compiler.target import Target

_SHORTEST_LOOP = 4
_LONG_LOOP_VECTORS = 8


def best_lanes(loop: Fold, target: Target) -> FoldLanes | None:
    """Returns the best way to run a fold across lanes, or None if it cannot be reordered or is too short."""
    terms = [update.term for update in reorderable_updates(loop)]
    extents = loop.loops
    candidates = [counter for counter, extent in extents.items() if bounds(extent).high >= _SHORTEST_LOOP]
    if not terms or not candidates:
        return None

    def cost_per_element(counter: Variable) -> float:
        filled_lanes = min(bounds(extents[counter]).high, target.lanes)
        return (1 + access_cost(terms, counter, target.lanes)) / filled_lanes

    # Of equally good loops, the innermost wins.
    counter = min(reversed(candidates), key=cost_per_element)
    registers = _registers_per_accumulator(terms, extents[counter], target)
    return FoldLanes(counter, interleaved_width(target.lanes, extents[counter], registers))


def _registers_per_accumulator(terms: Sequence[Node], extent: Index, target: Target) -> int:
    """Returns how many registers hide the latency of the accumulation, or of a costly term."""
    if any(isinstance(expression, Fold) for expression in walk(terms)):
        return 1
    is_costly = any(expression.op in COSTLY_OPS for expression in walk(terms))
    chains = 4 if is_costly or bounds(extent).high >= _LONG_LOOP_VECTORS * target.lanes else 2
    return max(chains // len(terms), 1)


def choose(fold_number: int, loop: Fold, target: Target) -> Reduction | None:
    """Returns how a fold runs across lanes, or None if it runs in order."""
    lanes = best_lanes(loop, target)
    if lanes is None:
        return None
    position = loop.counters.index(lanes.counter)
    return Reduction(fold_number=fold_number, loop=position, width=lanes.width)


def apply(reduction: Reduction, loop: Fold) -> FoldLanes:
    """Returns what the emitter needs to know to run the fold as the plan says."""
    counters = loop.counters
    require(0 <= reduction.loop < len(counters), f"the fold has no loop {reduction.loop}")
    require_vector_width(reduction.width)
    return FoldLanes(counters[reduction.loop], reduction.width)


class FoldScheduler:
    """Visits the folds of a scheduled kernel, and follows which of their variables differ from lane to lane.

    A fold that uses such a variable already runs once in each lane. Any other is free to take the lanes for itself.
    """

    def __init__(self, decisions: Decisions) -> None:
        self.fold_lanes: dict[Fold, FoldLanes] = {}
        # Whether some fold would need another count of steps in each lane, which vector code cannot express.
        self.has_uneven_loop = False
        self._decisions = decisions
        self._decided: set[Node] = set()
        self._visited: set[tuple[Node, frozenset[Variable]]] = set()

    def visit_statements(self, statements: Sequence[Statement]) -> None:
        for statement in all_statements(statements):
            varying = statement.variables[-1:] if isinstance(statement, VectorNest) else ()
            self._visit(expressions_of(statement), frozenset(varying))

    def _visit(self, roots: Iterable[Index], varying: frozenset[Variable]) -> None:
        for loop in _outermost_folds(roots):
            varying_in_fold = varying & loop.free
            if (loop, varying_in_fold) not in self._visited:
                self._visited.add((loop, varying_in_fold))
                self._visit_fold(loop, varying_in_fold)

    def _visit_fold(self, loop: Fold, varying: frozenset[Variable]) -> None:
        if varying:
            self.has_uneven_loop |= not varying.isdisjoint(free_in(*loop.extents))
            self._visit(loop.args, varying.union(loop.accumulators))
            return
        lanes = self._lanes_of(loop)
        self._visit(loop.args, frozenset() if lanes is None else frozenset([lanes.counter]))

    def _lanes_of(self, loop: Fold) -> FoldLanes | None:
        if loop not in self._decided and reorderable_updates(loop):
            fold_number = len(self._decided)
            self._decided.add(loop)
            reduction = self._decisions.reduction(partial(choose, fold_number, loop))
            if reduction is not None:
                self.fold_lanes[loop] = apply(reduction, loop)
        return self.fold_lanes.get(loop)


def _outermost_folds(roots: Iterable[Index]) -> list[Fold]:
    outer_nodes = descend(roots, lambda node: () if isinstance(node, Fold) else node.args)
    return [node for node in outer_nodes if isinstance(node, Fold)]
