"""The edges between the blocks of a region, as the branches of the cf dialect state them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.operands import OperandReader, require_count
from dispatchlens_grammar.ops.view import View
from dispatchlens_grammar.tree import Block, Op, Region

# How the names of the ops that end a block end.
TERMINATORS = (".yield", ".return", "scf.condition", "cf.br", "cf.cond_br", "cf.switch")


class Edge(NamedTuple):
    """One way out of a block. `operands` name the values that become the arguments of the target."""

    target: Block
    operands: Sequence[str]


def terminator_of(block: Block) -> Op | None:
    """Returns the op at which the evaluation of a block stops."""
    return next((op for op in block.ops if op.name.endswith(TERMINATORS)), None)


class RegionEdges:
    """The edges of one region. Those of a branch are read and checked when it is first reached."""

    def __init__(self, region: Region) -> None:
        self.entry = region.blocks[0]
        self._blocks_by_label = {block.label: block for block in region.blocks}
        self._edges_by_branch: dict[Op, list[Edge]] = {}

    @property
    def block_count(self) -> int:
        return len(self._blocks_by_label)

    def successors(self, block: Block) -> list[Block]:
        """Returns the blocks that a block may branch to, without those that do not exist."""
        labels = _successor_labels(terminator_of(block))
        return [self._blocks_by_label[label] for label in labels if label in self._blocks_by_label]

    def possible(self, terminator: Op | None, reader: OperandReader) -> list[Edge]:
        """Returns the edges that a terminator can take: one if its condition is known, and none if it is no branch."""
        if terminator is None:
            return []
        if terminator not in self._edges_by_branch:
            self._edges_by_branch[terminator] = self.read(terminator)
        edges = self._edges_by_branch[terminator]
        if len(edges) <= 1:
            return edges
        view = terminator.view
        is_switch = view.name == "cf.switch"
        selector = reader.value_named(view.one("selector" if is_switch else "condition"))
        if not isinstance(selector, int):
            return edges
        if is_switch:
            default, *others = edges
            cases = dict(zip(view.integers("case_values"), others))
            return [cases.get(selector, default)]
        return [edges[0] if selector else edges[1]]

    def read(self, terminator: Op) -> list[Edge]:
        """Returns all edges of a terminator. Those of a `cf.switch` start with the default."""
        labels = _successor_labels(terminator)
        if not labels:
            return []
        if any(label not in self._blocks_by_label for label in labels):
            raise ProgramError("this branch leads to a block that does not exist", terminator)
        edges = _with_operands(terminator.view, [self._blocks_by_label[label] for label in labels])
        for edge in edges:
            require_count(edge.operands, len(edge.target.arguments), "block argument")
        return edges


def _successor_labels(terminator: Op | None) -> Sequence[str]:
    if terminator is None or terminator.view_or_none is None:
        return ()
    return terminator.view.all("successor")


def _with_operands(branch: View, targets: Sequence[Block]) -> list[Edge]:
    """Pairs each target of a branch with the operands that it gets."""
    if len(targets) == 1:
        return [Edge(targets[0], branch.all("operand"))]
    if branch.name == "cf.switch":
        operands = iter(branch.all("operand"))
        return [Edge(target, list(itertools.islice(operands, len(target.arguments)))) for target in targets]
    require_count(targets, 2, "successor")
    return [Edge(targets[0], branch.all("if_true")), Edge(targets[1], branch.all("if_false"))]
