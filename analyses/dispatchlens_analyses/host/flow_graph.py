"""The paths that a dry run found through a region of several blocks, and how often each block runs on them.

The words are LLVM's. The header of a loop is the block that starts each turn, and a latch is a block that branches
back to it. A block dominates another if every path to the other goes through it.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dispatchlens_analyses.host.edges import RegionEdges, terminator_of
from dispatchlens_analyses.host.loops import BY_A_BRANCH, BY_A_LOOP, trip_count
from dispatchlens_analyses.host.operands import OperandReader
from dispatchlens_analyses.host.ssa_values import Value, as_size
from dispatchlens_analyses.symbolic.nodes import Index, unknown
from dispatchlens_grammar.ops.view import View
from dispatchlens_grammar.tree import Block, Op

# The generic form numbers the predicates of arith.cmpi.
_LESS_THAN = ("slt", "ult", "2", "6")


class Arrival(NamedTuple):
    """An edge that was taken, with the names and the latest values of the operands that it passed."""

    source: Block
    operands: Sequence[str]
    values: Sequence[Value]


class _Loop(NamedTuple):
    header: Block
    latches: Sequence[Block]
    blocks: set[Block]


class FlowGraph:
    """The edges that were taken so far, and the blocks that were seen to leave the region."""

    def __init__(self, edges: RegionEdges) -> None:
        self.order = _reverse_postorder(edges)  # A block comes before its successors, except for a loop's header.
        self.exits: dict[Block, list[Value]] = {}  # What each block that leaves the region yields.
        self._edges = edges
        self._positions = {block: position for position, block in enumerate(self.order)}
        self._arrivals: dict[Block, dict[tuple[Block, int], Arrival]] = {block: {} for block in self.order}

    @property
    def edge_count(self) -> int:
        return sum(map(len, self._arrivals.values()))

    def add_arrival(self, target: Block, edge_number: int, arrival: Arrival) -> None:
        """Notes that an edge was taken. The number tells apart the edges that one branch has to the same block."""
        self._arrivals[target][arrival.source, edge_number] = arrival

    def arrivals_at(self, block: Block) -> list[Arrival]:
        return list(self._arrivals[block].values())

    def latches_of(self, block: Block) -> list[Block]:
        """Returns the blocks that branch back to a block. It is the header of a loop if there are any."""
        return [source for source in self._predecessors(block) if self._positions[source] >= self._positions[block]]

    def frequencies(self, reader: OperandReader) -> dict[Block, Index]:
        """Returns how often each block runs in one run of the region. `reader` gives the bounds of the loops."""
        dominators = self._dominators()
        loops = [self._loop_at(block) for block in self.order if self.latches_of(block)]
        frequencies: dict[Block, Index] = {}
        for block in self.order:
            enclosing = [loop for loop in loops if block in loop.blocks]
            if not self._always_runs(block, enclosing, dominators):
                frequencies[block] = unknown(BY_A_BRANCH)
                continue
            frequencies[block] = 1
            for loop in enclosing:
                turns = self._trip_count(loop, reader)
                # The header runs once more than the body, to find that the loop is over.
                frequencies[block] *= turns + 1 if block is loop.header else turns
        return frequencies

    def _predecessors(self, block: Block) -> list[Block]:
        return [arrival.source for arrival in self._arrivals[block].values()]

    def _dominators(self) -> dict[Block, set[Block]]:
        dominators: dict[Block, set[Block]] = {}
        for block in self.order:
            earlier = [dominators[source] for source in self._predecessors(block) if source in dominators]
            shared = set.intersection(*earlier) if earlier else set()
            dominators[block] = shared | {block}
        return dominators

    def _loop_at(self, header: Block) -> _Loop:
        """Returns the loop of a header: the blocks that lead to a latch without going through the header."""
        latches = self.latches_of(header)
        blocks = {header}
        pending = list(latches)
        while pending:
            block = pending.pop()
            if block not in blocks:
                blocks.add(block)
                pending += self._predecessors(block)
        return _Loop(header, latches, blocks)

    def _always_runs(self, block: Block, enclosing: Sequence[_Loop], dominators: dict[Block, set[Block]]) -> bool:
        """Returns whether a block runs on every turn of each loop around it, and the outermost loop on every call."""
        ends: Iterable[Block] = self.exits
        for loop in enclosing:
            if any(loop.header not in dominators[end] for end in ends):
                return False
            ends = loop.latches
        return all(block in dominators[end] for end in ends)

    def _trip_count(self, loop: _Loop, reader: OperandReader) -> Index:
        """Returns how many turns a loop makes. That is known for the form to which `scf.for` is lowered:

        ^header(%counter):
          %stays = arith.cmpi slt, %counter, %limit
          cf.cond_br %stays, ^body, ^exit
        ^body:
          %next = arith.addi %counter, %step
          cf.br ^header(%next)
        """
        arrivals = self.arrivals_at(loop.header)
        from_outside = [arrival for arrival in arrivals if arrival.source not in loop.blocks]
        from_latch = [arrival for arrival in arrivals if arrival.source in loop.blocks]
        definitions = {name: op for block in loop.blocks for op in block.ops for name in op.results}
        comparison = self._exit_comparison(loop, definitions)
        if comparison is None or len(from_outside) != 1 or len(from_latch) != 1:
            return unknown(BY_A_LOOP)

        counter, limit = comparison.all("operand")
        argument_names = [name for name, _ in loop.header.arguments]
        if counter not in argument_names:
            return unknown(BY_A_LOOP)
        position = argument_names.index(counter)
        increment = _binary_op(definitions.get(from_latch[0].operands[position]), "arith.addi")
        if increment is None or increment.one("operand") != counter:
            return unknown(BY_A_LOOP)

        lower = as_size(from_outside[0].values[position])
        upper = as_size(reader.value_named(limit))
        step = as_size(reader.value_named(increment.all("operand")[1]))
        return trip_count(lower, upper, step)

    def _exit_comparison(self, loop: _Loop, definitions: dict[str, Op]) -> View | None:
        """Returns the less-than in the header that keeps a loop going, if nothing else can end the loop."""
        outside = [block for block in self.order if block not in loop.blocks]
        exiting = {source for block in outside for source in self._predecessors(block) if source in loop.blocks}
        branch = terminator_of(loop.header)
        if branch is None or exiting != {loop.header}:
            return None
        if_true = self._edges.successors(loop.header)[0]
        condition = branch.view.optional("condition")
        if condition is None or if_true not in loop.blocks:
            return None
        comparison = _binary_op(definitions.get(condition), "arith.cmpi")
        if comparison is None:
            return None
        predicate = (comparison.word("predicate") or "").partition(":")[0].strip()
        return comparison if predicate in _LESS_THAN else None


def _binary_op(op: Op | None, name: str) -> View | None:
    """Returns the view of an op if it has that name and two operands."""
    view = op.view_or_none if op is not None and op.name == name else None
    if view is None or len(view.all("operand")) != 2:
        return None
    return view


def _reverse_postorder(edges: RegionEdges) -> list[Block]:
    postorder: list[Block] = []
    seen: set[Block] = set()
    pending = [(edges.entry, False)]
    while pending:
        block, are_successors_done = pending.pop()
        if are_successors_done:
            postorder.append(block)
        elif block not in seen:
            seen.add(block)
            pending.append((block, True))
            pending += [(successor, False) for successor in edges.successors(block)]
    return postorder[::-1]
