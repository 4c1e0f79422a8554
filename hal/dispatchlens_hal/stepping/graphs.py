"""Runs a region of several blocks, which the branches of cf connect.

Of the blocks at which instances wait, the first in the text runs next. IREE prints the blocks in the order of the loops
and branches that they came from, so instances that have parted meet again where the structured code would have them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.edges import RegionEdges
from dispatchlens_analyses.kernels.checks import expect_count
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Block, Op, Region
from dispatchlens_hal.stepping.faults import RefusalError
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.memory import Value
from dispatchlens_hal.stepping.merging import merged
from dispatchlens_hal.stepping.reading import Body, names_used_by
from dispatchlens_hal.stepping.values import Array, Data, Index, as_index


def branch_condition(frame: Frame, op: Op, condition: Value) -> Array:
    """Returns the scalar that decides which way each instance goes."""
    if not isinstance(condition, Data) or condition.shape:
        raise MalformedError("its condition should be a scalar")
    frame.run.report_use(op, condition.origins, "branches on")
    return condition.values


class _Edge(NamedTuple):
    target: int
    operands: Sequence[str]


class _Node:
    """A block, and where its terminator leads."""

    def __init__(self, block: Block, edges: RegionEdges, used_elsewhere: set[str]) -> None:
        self.body = Body(block)
        self.kept = [name for op in block.ops for name in op.results if name in used_elsewhere]
        """The results that other blocks use."""
        self.edges: list[_Edge] = []
        self.returned: Sequence[str] = ()
        terminator = self.body.terminator
        if terminator and terminator.name.startswith("cf."):
            blocks = block.region.blocks
            try:
                self.edges = [_Edge(blocks.index(target), operands) for target, operands in edges.read(terminator)]
            except ProgramError as error:
                raise RefusalError(error.message, error.op) from None
        elif terminator:
            self.returned = terminator.view.all("operand")

    def choices(self, frame: Frame) -> Index:
        """Returns the number of the edge that each instance takes."""
        branch = self.body.terminator
        if branch is None or len(self.edges) == 1:
            return 0
        if branch.name == "cf.cond_br":
            return as_index(~branch_condition(frame, branch, frame[branch.view.one("condition")]))
        selector = branch_condition(frame, branch, frame[branch.view.one("selector")])
        matches = [selector == number for number in branch.view.integers("case_values")]
        return as_index(np.argmax([np.zeros(selector.shape, np.bool_), *matches], axis=0))


class ControlFlowGraph:
    """The steps of a region."""

    def __init__(self, region: Region) -> None:
        self._owner = region.owner
        blocks = region.blocks
        edges = RegionEdges(region)
        used_elsewhere: set[str] = set()
        for block in blocks if len(blocks) > 1 else ():
            own = {name for op in block.ops for name in op.results}
            used_elsewhere.update(name for op in block.ops for name in names_used_by(op) if name not in own)
        self._nodes = [_Node(block, edges, used_elsewhere) for block in blocks]

    def __call__(self, frame: Frame, arguments: Sequence[Value] = ()) -> list[Value]:
        """Runs the region, and returns what it yields."""
        nodes = self._nodes
        expect_count(nodes[0].body.arguments, len(arguments), "block arguments")
        frame.update(zip(nodes[0].body.arguments, arguments))
        waiting = {0: np.arange(frame.count)}
        results: dict[int, Value] = {}
        while waiting:
            frame.run.check_deadline(self._owner)
            number = min(waiting)
            node, running = nodes[number], waiting.pop(number)
            part = frame.part(running)
            node.body.run(part)
            if part is not frame:
                self._assign(frame, node.kept, [part[name] for name in node.kept], running)
            for position, name in enumerate(node.returned):
                results[position] = merged(frame, self._owner, results.get(position), part[name], running)
            if node.edges:
                self._branch(frame, part, node, running, waiting)
        return list(results.values())

    def _branch(self, frame: Frame, part: Frame, node: _Node, running: Array, waiting: dict[int, Array]) -> None:
        choices = node.choices(part)
        if isinstance(choices, int):
            groups = [(node.edges[choices], part, running)]
        else:
            picks = [(edge, np.flatnonzero(choices == number)) for number, edge in enumerate(node.edges)]
            groups = [(edge, part.part(chosen), running[chosen]) for edge, chosen in picks if chosen.size]
        # All operands are read first, since they may be the arguments that are about to change.
        passed = [[source[name] for name in edge.operands] for edge, source, _ in groups]
        for (edge, _, chosen), values in zip(groups, passed):
            arguments = self._nodes[edge.target].body.arguments
            expect_count(values, len(arguments), "operands of a branch")
            self._assign(frame, arguments, values, chosen)
            waiting[edge.target] = np.union1d(waiting[edge.target], chosen) if edge.target in waiting else chosen

    def _assign(self, frame: Frame, names: Sequence[str], values: Sequence[Value], chosen: Array) -> None:
        for name, value in zip(names, values):
            frame[name] = merged(frame, self._owner, frame.get(name), value, chosen)
