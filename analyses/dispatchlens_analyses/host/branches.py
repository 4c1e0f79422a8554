"""Runs regions of several blocks. They are followed while their conditions are known, and otherwise summarised."""

from collections.abc import Callable, Mapping, Sequence

from dispatchlens_analyses.host.edges import Edge, RegionEdges
from dispatchlens_analyses.host.flow_graph import Arrival, FlowGraph
from dispatchlens_analyses.host.loops import PASS_LIMIT, turns_to_follow
from dispatchlens_analyses.host.ssa_values import Value, merged_lists
from dispatchlens_analyses.host.state import HostState
from dispatchlens_analyses.symbolic.nodes import Index
from dispatchlens_grammar.tree import Block, Op, Region

# Evaluates the ops of a block with these arguments, and returns the terminator at which it stopped.
BlockRunner = Callable[[Block, Sequence[Value]], Op | None]


def yielded_values(state: HostState, terminator: Op | None) -> list[Value]:
    """Returns what the op that ends a region hands to its owner. The condition of `scf.condition` comes first."""
    if terminator is None:
        return []
    view = terminator.view if state.machine.is_exact else terminator.view_or_none
    if view is None:
        return []
    return [state.value_named(name) for name in (*view.all("condition"), *view.all("operand"))]


def run_blocks(state: HostState, run_block: BlockRunner, region: Region, arguments: Sequence[Value]) -> list[Value]:
    """Runs a region from its first block, and returns the values that it yields."""
    edges = RegionEdges(region)
    start = None if state.machine.is_exact else state.checkpoint()
    terminator = run_block(edges.entry, arguments)
    branches_taken = 0
    while possible := edges.possible(terminator, state):
        branches_taken += 1
        is_undecided = len(possible) > 1
        if start is not None and (is_undecided or branches_taken > turns_to_follow(state) * edges.block_count):
            state.roll_back(start)
            return _Summary(state, run_block, edges, arguments).run()
        terminator = run_block(possible[0].target, _passed_values(state, possible[0]))
    return yielded_values(state, terminator)


def _passed_values(state: HostState, edge: Edge) -> list[Value]:
    return [state.value_named(name) for name in edge.operands]


class _Summary:
    """Finds values that hold on every path through a region, then records each block once, with how often it runs."""

    def __init__(
        self, state: HostState, run_block: BlockRunner, edges: RegionEdges, arguments: Sequence[Value]
    ) -> None:
        self._state = state
        self._run_block = run_block
        self._edges = edges
        self._region_arguments = arguments
        self._graph = FlowGraph(edges)
        self._header_arguments: dict[Block, list[Value]] = {}  # Merged over all the passes so far.

    def run(self) -> list[Value]:
        """Records the region, and returns values that stand for whatever it yields."""
        for _ in range(PASS_LIMIT):
            if not self._trial_pass():
                break
        self._visit_blocks(self._graph.frequencies(self._state))
        if not self._graph.exits:
            return []
        return merged_lists(*self._graph.exits.values())

    def _trial_pass(self) -> bool:
        """Visits the blocks without recording them, and returns whether that found a new edge or widened a value."""
        checkpoint = self._state.checkpoint()
        header_arguments = dict(self._header_arguments)
        edge_count = self._graph.edge_count
        self._visit_blocks({})
        self._state.roll_back(checkpoint)
        return self._header_arguments != header_arguments or self._graph.edge_count != edge_count

    def _visit_blocks(self, frequencies: Mapping[Block, Index]) -> None:
        """Runs each block that can be reached once, and notes where it leads."""
        for block in self._graph.order:
            if block is not self._edges.entry and not self._graph.arrivals_at(block):
                continue
            with self._state.repeated(frequencies.get(block, 1)):
                terminator = self._run_block(block, self._widened_arguments(block))
            possible = self._edges.possible(terminator, self._state)
            for number, edge in enumerate(possible):
                arrival = Arrival(block, edge.operands, _passed_values(self._state, edge))
                self._graph.add_arrival(edge.target, number, arrival)
            if not possible:
                self._graph.exits[block] = yielded_values(self._state, terminator)

    def _widened_arguments(self, block: Block) -> Sequence[Value]:
        """Returns arguments that stand for all that a block was given. A loop's header keeps them between passes."""
        passed = [arrival.values for arrival in self._graph.arrivals_at(block)]
        if not passed:
            return self._region_arguments
        if block in self._header_arguments:
            passed.insert(0, self._header_arguments[block])
        arguments = merged_lists(*passed)
        if self._graph.latches_of(block):
            self._header_arguments[block] = arguments
        return arguments
