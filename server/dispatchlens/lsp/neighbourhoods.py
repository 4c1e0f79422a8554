"""The ops of an input program that decide what IREE makes of one of them.

A timing stays through an edit beyond them, until IREE has compiled the new text and its kernel can be compared. They
are the ops that were fused with the timed one, those of the dispatches next to it, and all that its sizes come from.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from dispatchlens.lsp.fingerprints import target_digest
from dispatchlens.lsp.kernel_digests import with_symbols
from dispatchlens_analyses.model.functions import callees_of, enclosing_function
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.structure import structure_of
from dispatchlens_grammar.interruption import checkpoint
from dispatchlens_grammar.memoizing import memoized
from dispatchlens_grammar.names import mentions_in
from dispatchlens_grammar.tree import Op, Segment
from dispatchlens_native.cache import digest

_CALLS = ("func.call", "util.call")


class _Step(IntEnum):
    """What a walk along the data flow does at a node."""

    STOP = 0
    BACK = 1  # It reads the op, and goes on to its producers.
    BOTH = 2  # It goes on to its users too.


class Neighbourhood(NamedTuple):
    """The digest of the ops around one, and the steps that find them again in another version of the text."""

    digest: str
    steps: bytes


class _Value(NamedTuple):
    producer: _Node | None
    """None for an argument of an entry point."""
    position: int


@dataclass(eq=False)
class _Node:
    """An op, with its regions, in one call of its function."""

    op: Op
    operands: Sequence[_Value]
    is_end: bool
    """Whether it returns from an entry point."""
    users: list[_Node] = field(default_factory=list)

    @property
    def producers(self) -> list[_Node]:
        return list(dict.fromkeys(value.producer for value in self.operands if value.producer))


class _DataFlow:
    """The ops of a program with its calls inlined, as IREE has them. A function of several blocks is left out."""

    def __init__(self, program: Program) -> None:
        self.nodes: list[_Node] = []  # Producers come before their users.
        self._program = program
        self._nodes_by_op: dict[Op, list[_Node]] = {}
        for function in program.functions:
            if _has_one_block(function) and program.is_root(function):
                count = len(function.regions[0].blocks[0].arguments)
                self._inline([function], [_Value(None, position) for position in range(count)])

    def _inline(self, stack: Sequence[Op], arguments: Sequence[_Value]) -> Sequence[_Value]:
        """Adds the ops of the last function of a stack of calls, and returns the values that it returns."""
        (block,) = stack[-1].regions[0].blocks
        values = {(parameter.name, 0): value for parameter, value in zip(block.arguments, arguments)}
        for op in block.ops:
            checkpoint()
            mentions = ((each.name, each.result) for each in mentions_in([Segment(op.start, op.source)]))
            operands = [values[name] for name in mentions if name in values]
            is_last = op is block.ops[-1]
            if is_last and len(stack) > 1:
                return operands
            results = (result.partition("#") for result in op.results)
            names = [(group, int(number or 0)) for group, _, number in results]
            references = callees_of(op) if op.name in _CALLS else ()
            callee = self._program.lookup(references[0], op) if references else None
            if callee and _has_one_block(callee) and callee not in stack:
                values |= zip(names, self._inline([*stack, callee], operands))
                continue
            node = _Node(op, operands, is_end=is_last)
            self.nodes.append(node)
            self._nodes_by_op.setdefault(op, []).append(node)
            for producer in node.producers:
                producer.users.append(node)
            values |= {name: _Value(node, position) for position, name in enumerate(names)}
        return ()

    def nodes_of(self, op: Op) -> list[_Node]:
        return [node for holder in (op, *op.ancestors()) for node in self._nodes_by_op.get(holder, ())]

    def walk(self, op: Op, step_at: Callable[[_Node], int]) -> Neighbourhood:
        reached = self.nodes_of(op)
        numbers = {node: number for number, node in enumerate(reached)}
        parts = [target_digest(self._program), str(len(reached))]
        steps = bytearray()
        for node in reached:
            steps.append(step_at(node))
            if steps[-1] == _Step.STOP:
                parts.append(str(node.is_end))
                continue
            users = node.users if steps[-1] == _Step.BOTH else []
            for other in (*node.producers, *users):
                if other not in numbers:
                    numbers[other] = len(reached)
                    reached.append(other)
            operands = [(producer and numbers[producer], position) for producer, position in node.operands]
            parts += map(structure_of, with_symbols(node.op, enclosing_function(node.op)))
            parts.append(repr((operands, [numbers[user] for user in users])))
        return Neighbourhood(digest(*parts), bytes(steps))


class Neighbourhoods:
    """Finds the neighbourhoods in a compiled program. `roots` has the offsets of the ops that became sites."""

    def __init__(self, program: Program, roots: Container[int]) -> None:
        self._flow = _data_flow_of(program)
        self._groups: dict[_Node, int] = {}  # The latest root before a node, which it was most likely fused with.
        self._roots: set[_Node] = set()
        self._varying: set[_Node] = set()  # All but constants, whose other users do not matter as each gets a copy.
        for number, node in enumerate(self._flow.nodes):
            self._groups[node] = max((self._groups[producer] for producer in node.producers), default=-1)
            if any(inner.start in roots for inner in node.op.walk()):
                self._groups[node] = number
                self._roots.add(node)
            if node in self._roots or any(
                not each.producer or each.producer in self._varying for each in node.operands
            ):
                self._varying.add(node)

    def around(self, op: Op) -> Neighbourhood | None:
        steps = self._steps_from(self._flow.nodes_of(op))
        return self._flow.walk(op, lambda node: steps.get(node, _Step.STOP)) if steps else None

    def _steps_from(self, firsts: Sequence[_Node]) -> dict[_Node, _Step]:
        """Returns the step at each node that is at most one border between dispatches away, or gives one a size."""
        steps: dict[_Node, _Step] = {}
        pending = deque((first, 0) for first in firsts)  # The nearest come first.
        while pending:
            node, borders = pending.popleft()
            if node in steps or node.is_end:
                continue
            steps[node] = _Step.BOTH if node in self._varying else _Step.BACK
            for other in (*node.producers, *node.users) if node in self._varying else node.producers:
                is_only_for_node = other not in self._roots and other.users == [node]
                if self._groups[other] == self._groups[node] or other not in self._varying or is_only_for_node:
                    pending.appendleft((other, borders))
                elif not borders:
                    pending.append((other, 1))
        sized = [node for node in steps if "?" in node.op.anchor.chunk.expand(node.op.own_text())]
        seen = set(sized)
        for node in sized:
            steps.setdefault(node, _Step.BACK)
            sized += (producer for producer in node.producers if producer not in seen)
            seen.update(node.producers)
        return steps


def neighbourhood_digest(program: Program, op: Op, steps: bytes) -> str:
    """Returns the digest of the ops that the steps of an earlier `Neighbourhood` lead to now."""
    remaining = iter(steps)
    return _data_flow_of(program).walk(op, lambda _: next(remaining, _Step.STOP)).digest


@memoized
def _data_flow_of(program: Program) -> _DataFlow:
    return _DataFlow(program)


def _has_one_block(function: Op) -> bool:
    return bool(function.regions) and len(function.regions[0].blocks) == 1
