"""The ops of an input program that decide what IREE makes of one of them.

A timing stays through an edit beyond them, until IREE has compiled the new text and its kernel can be compared. They
are the ops that were fused with the timed one, those of the dispatches next to it, and all that its sizes come from.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Container
from enum import IntEnum
from typing import NamedTuple

from dispatchlens.lsp.fingerprints import target_digest
from dispatchlens.lsp.kernel_digests import with_symbols
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.functions import enclosing_function
from dispatchlens_analyses.model.program import program_of
from dispatchlens_analyses.model.structure import structure_of
from dispatchlens_grammar.interruption import checkpoint
from dispatchlens_grammar.names import mentions_in
from dispatchlens_grammar.tree import Op, Segment, start_of
from dispatchlens_native.cache import digest


class _Step(IntEnum):
    """What a walk along the data flow does at an op."""

    STOP = 0
    BACK = 1  # It reads the op, and goes on to its producers.
    BOTH = 2  # It goes on to its users too.


class Neighbourhood(NamedTuple):
    """The digest of the ops around one, and the steps that find them again in another version of the text."""

    digest: str
    steps: bytes


class _DataFlow:
    """The ops of a function's one block, and the values that join them. An op's regions count as part of it."""

    def __init__(self, function: Op) -> None:
        self.function = function
        self.arguments = {each.name: place for place, each in enumerate(function.regions[0].blocks[0].arguments)}
        self.names: dict[Op, list[str]] = {}  # Of an op's results, then of its operands.
        self.producers: dict[Op, list[Op]] = {}
        self.users: dict[Op, list[Op]] = {op: [] for op in function.body}
        makers: dict[str, Op] = {}
        for op in function.body:
            checkpoint()
            mentions = mentions_in([Segment(op.start, op.source)])
            results = [each.name for each in mentions if each.span[0] < op.name_span.start]
            inner = (each.name for each in mentions[len(results) :])
            operands = [name for name in inner if name in makers or name in self.arguments]
            self.names[op] = [*results, *operands]
            self.producers[op] = list(dict.fromkeys(makers[name] for name in operands if name in makers))
            for producer in self.producers[op]:
                self.users[producer].append(op)
            makers |= dict.fromkeys(results, op)

    def holder_of(self, op: Op) -> Op:
        body = self.function.body
        return body[max(bisect_right(body, op.start, key=start_of) - 1, 0)]

    def walk(self, first: Op, step_at: Callable[[Op], int]) -> Neighbourhood:
        reached, seen = [first], {first}
        numbers: dict[str, int] = {}
        parts = [target_digest(program_of(first.anchor.chunk))]
        steps = bytearray()
        for op in reached:
            steps.append(step_at(op))
            if steps[-1] == _Step.STOP:
                parts.append("returned" if op is self.function.body[-1] else "used")
                continue
            users = self.users[op] if steps[-1] == _Step.BOTH else []
            values = [(self.arguments.get(name), numbers.setdefault(name, len(numbers))) for name in self.names[op]]
            parts += *map(structure_of, with_symbols(op, self.function)), repr(values), str(len(users))
            for other in (*self.producers[op], *users):
                if other not in seen:
                    seen.add(other)
                    reached.append(other)
        return Neighbourhood(digest(*parts), bytes(steps))


class Neighbourhoods:
    """Finds the neighbourhoods in a compiled program. `roots` has the offsets of the ops that became sites."""

    def __init__(self, roots: Container[int]) -> None:
        self._roots = roots
        self._groups: dict[Op, Op | None] = {}  # The latest root before an op, which it was most likely fused with.
        self._varying: set[Op] = set()  # All but constants, whose other users do not matter as each gets a copy.

    def around(self, op: Op) -> Neighbourhood | None:
        flow = _data_flow_around(op)
        if flow is None:
            return None
        first = flow.holder_of(op)
        if first not in self._groups:
            self._group(flow)
        steps = self._steps_from(first, flow)
        return flow.walk(first, lambda each: steps.get(each, _Step.STOP))

    def _group(self, flow: _DataFlow) -> None:
        for op, producers in flow.producers.items():
            is_root = any(inner.start in self._roots for inner in op.walk())
            earlier = filter(None, map(self._groups.get, producers))
            self._groups[op] = op if is_root else max(earlier, key=start_of, default=None)
            if is_root or not self._varying.isdisjoint(producers) or flow.arguments.keys() & flow.names[op]:
                self._varying.add(op)

    def _steps_from(self, first: Op, flow: _DataFlow) -> dict[Op, _Step]:
        """Returns the step at each op that is at most one border between dispatches away."""
        groups, terminator = self._groups, flow.function.body[-1]
        steps: dict[Op, _Step] = {}
        pending = deque([(first, 0)])  # The nearest come first.
        while pending:
            op, borders = pending.popleft()
            if op in steps or op is terminator:
                continue
            steps[op] = _Step.BOTH if op in self._varying else _Step.BACK
            producers = flow.producers[op]
            for other in (*producers, *flow.users[op]) if op in self._varying else producers:
                is_only_for_op = groups[other] is not other and flow.users[other] == [op]
                if groups[other] is groups[op] or other not in self._varying or is_only_for_op:
                    pending.appendleft((other, borders))
                elif not borders:
                    pending.append((other, 1))
        sized = [op for op in steps if "?" in op.anchor.chunk.expand(op.own_text())]
        seen = set(sized)
        for op in sized:
            steps.setdefault(op, _Step.BACK)
            sized += (producer for producer in flow.producers[op] if producer not in seen)
            seen.update(flow.producers[op])
        return steps


def neighbourhood_digest(op: Op, steps: bytes) -> str | None:
    """Returns the digest of the ops that the steps of an earlier `Neighbourhood` lead to now."""
    flow = _data_flow_around(op)
    remaining = iter(steps)
    return flow.walk(flow.holder_of(op), lambda _: next(remaining, _Step.STOP)).digest if flow else None


def _data_flow_around(op: Op) -> _DataFlow | None:
    """Returns None where values also come from a caller or from another block."""
    function = enclosing_function(op)
    if function is None or function is op or len(function.regions[0].blocks) != 1:
        return None
    if program_of(op.anchor.chunk).roots_reaching(function) != [function]:
        return None
    return own_cache(function, "data flow", lambda: _DataFlow(function))
