"""Which commands of a submission must wait for which, going by the bytes that they touch.

Where sizes are dynamic, the answer is that for typical ones. Formulas of offsets seldom prove anything for all sizes.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.host.commands import Barrier, Command, Submission
from dispatchlens_analyses.host.planner import may_overlap
from dispatchlens_analyses.host.values import Allocation, ByteSpan, Range, typical_span
from dispatchlens_analyses.statistics.costs import Access, cost_of
from dispatchlens_analyses.symbolic.intervals import UNBOUNDED
from dispatchlens_analyses.symbolic.nodes import Index, bounds


class Graph(NamedTuple):
    """The commands of a submission, in order, each with the earlier ones that must finish before it."""

    predecessors: dict[Command, list[Command]]
    critical_path: list[Command]  # The longest chain; among equally long ones, that with most FLOPs.

    @property
    def concurrency(self) -> float | None:
        """How many commands could run at once, on average."""
        if not self.critical_path:
            return None
        return len(self.predecessors) / len(self.critical_path)


def waves(commands: Sequence[Command]) -> list[list[Command]]:
    """Splits commands at their barriers. The commands of one wave may run at the same time."""
    groups: list[list[Command]] = [[]]
    for command in commands:
        if isinstance(command, Barrier):
            groups.append([])
        else:
            groups[-1].append(command)
    return [group for group in groups if group]


def conflict(first: Access, second: Access) -> bool:
    """Returns whether the order of two accesses may matter."""
    return (first.is_write or second.is_write) and may_overlap(first.range, second.range)


def is_never_negative(value: Index) -> bool:
    """Returns whether a value is at least 0 for all dynamic sizes."""
    least, _ = bounds(value)
    return least >= 0


def graph_of(submission: Submission) -> Graph:
    """Returns the order that the bytes of a submission's commands demand, whatever barriers it has."""
    commands = [command for command in submission.commands if not isinstance(command, Barrier)]
    accesses = {command: cost_of(command).accesses for command in commands}
    history = _AccessHistory(accesses)
    predecessors = {command: history.add(command, accesses[command]) for command in commands}
    return Graph(predecessors, _critical_path(predecessors))


class _Touch(NamedTuple):
    span: ByteSpan
    is_write: bool
    command: Command


class _AccessHistory:
    """Remembers the accesses of earlier commands for as long as a later command may have to wait for them."""

    def __init__(self, accesses: Mapping[Command, Sequence[Access]]) -> None:
        # Allocations that are only read, such as weights, order nothing and so get no entry.
        self._by_allocation: dict[Allocation, list[_Touch]] = {
            access.range.allocation: []
            for command_accesses in accesses.values()
            for access in command_accesses
            if access.is_write
        }

    def add(self, command: Command, accesses: Sequence[Access]) -> list[Command]:
        """Records the next command, and returns the earlier ones that it must wait for."""
        tracked = [
            (self._by_allocation[access.range.allocation], _Touch(typical_span(access.range), access.is_write, command))
            for access in accesses
            if access.range.allocation in self._by_allocation
        ]
        predecessors = [
            earlier.command
            for history, touch in tracked
            for earlier in history
            if (earlier.is_write or touch.is_write) and earlier.span.overlaps(touch.span)
        ]
        for history, touch in tracked:
            if touch.is_write and touch.span.end < UNBOUNDED:
                # What conflicts with an access that this write covers also conflicts with the write, which is later.
                history[:] = [earlier for earlier in history if not touch.span.covers(earlier.span)]
            history.append(touch)
        return list(dict.fromkeys(predecessors))


def covers(outer: Range, inner: Range) -> bool:
    """Returns whether a range holds another of the same allocation, for all dynamic sizes."""
    margin_before = inner.offset - outer.offset
    margin_after = outer.offset + outer.length - inner.offset - inner.length
    return is_never_negative(margin_before) and is_never_negative(margin_after)


class _Chain(NamedTuple):
    """The weight of a chain of commands. Chains compare by length, and then by work."""

    length: int
    flops: int


def _critical_path(predecessors: Mapping[Command, Sequence[Command]]) -> list[Command]:
    heaviest_ending_at: dict[Command, _Chain] = {}
    for command, earlier_commands in predecessors.items():
        before = max((heaviest_ending_at[earlier] for earlier in earlier_commands), default=_Chain(0, 0))
        least_flops, _ = bounds(cost_of(command).flops)
        heaviest_ending_at[command] = _Chain(before.length + 1, before.flops + max(least_flops, 0))

    backwards = []
    candidates: Sequence[Command] = list(predecessors)
    while candidates:
        last = max(candidates, key=heaviest_ending_at.__getitem__)
        backwards.append(last)
        candidates = predecessors[last]
    return backwards[::-1]
