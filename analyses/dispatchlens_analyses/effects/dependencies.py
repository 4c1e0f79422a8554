"""Which commands of a submission must wait for which, going by the bytes that they touch.

Dynamic sizes take a typical value, because formulas of offsets can seldom be compared for all sizes.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.effects.costs import Access, cost_of
from dispatchlens_analyses.effects.span_maps import SpanMap
from dispatchlens_analyses.host.commands import Barrier, Command, Submission
from dispatchlens_analyses.host.planner import may_overlap
from dispatchlens_analyses.host.values import Range
from dispatchlens_analyses.symbolic.nodes import bounds


class DependencyGraph(NamedTuple):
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


def graph_of(submission: Submission) -> DependencyGraph:
    """Returns the data dependencies between a submission's commands. Its barriers are ignored."""
    commands = [command for command in submission.commands if not isinstance(command, Barrier)]
    accesses = {command: cost_of(command).accesses for command in commands}
    history = _AccessHistory(accesses)
    predecessors = {command: history.add(command, accesses[command]) for command in commands}
    return DependencyGraph(predecessors, _critical_path(predecessors))


class _AccessHistory:
    """Remembers who last wrote each byte, and who has read it since."""

    def __init__(self, accesses: Mapping[Command, Sequence[Access]]) -> None:
        # Allocations that are only read, such as weights, order nothing and so are left out.
        self._written = {
            access.range.allocation for accesses in accesses.values() for access in accesses if access.is_write
        }
        self._users = SpanMap[_Users]()

    def add(self, command: Command, accesses: Sequence[Access]) -> list[Command]:
        """Records the next command, and returns the earlier ones that it must wait for."""
        tracked = [access for access in accesses if access.range.allocation in self._written]
        predecessors: list[Command | None] = []
        for access in tracked:
            for users in self._users.at(access.range):
                predecessors += (users.writer, *users.readers) if access.is_write else (users.writer,)
        for access in sorted(tracked, key=lambda access: access.is_write):
            if access.is_write:
                self._users.assign(access.range, _Users(command, ()))
            else:
                self._users.update(access.range, _Users(None, ()), lambda users: users.with_reader(command))
        return list(dict.fromkeys(filter(None, predecessors)))


class _Users(NamedTuple):
    """The command that last wrote some bytes, and those that have read them since."""

    writer: Command | None
    readers: tuple[Command, ...]

    def with_reader(self, reader: Command) -> "_Users":
        return _Users(self.writer, (*self.readers, reader))


def covers(outer: Range, inner: Range) -> bool:
    """Returns whether a range holds another of the same allocation, for all dynamic sizes."""
    margin_before = inner.offset - outer.offset
    margin_after = outer.offset + outer.length - inner.offset - inner.length
    return bounds(margin_before).low >= 0 and bounds(margin_after).low >= 0


class _Chain(NamedTuple):
    """The size of a chain of dependent commands. Chains compare by length, and then by FLOPs."""

    length: int
    flops: int


def _critical_path(predecessors: Mapping[Command, Sequence[Command]]) -> list[Command]:
    heaviest_ending_at: dict[Command, _Chain] = {}
    for command, earlier_commands in predecessors.items():
        before = max((heaviest_ending_at[earlier] for earlier in earlier_commands), default=_Chain(0, 0))
        least_flops = bounds(cost_of(command).flops).low
        heaviest_ending_at[command] = _Chain(before.length + 1, before.flops + max(least_flops, 0))

    backwards = []
    candidates: Sequence[Command] = list(predecessors)
    while candidates:
        last = max(candidates, key=heaviest_ending_at.__getitem__)
        backwards.append(last)
        candidates = predecessors[last]
    return backwards[::-1]
