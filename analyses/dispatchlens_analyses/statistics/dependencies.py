"""Which commands of a submission must wait for which, going by the bytes that they touch."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from dispatchlens_analyses.host.commands import Barrier, Command, Submission
from dispatchlens_analyses.host.planner import may_overlap
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.statistics.costs import Access, cost_of
from dispatchlens_analyses.symbolic.nodes import bounds


class Graph(NamedTuple):
    predecessors: dict[Command, list[Command]]
    critical_path: list[Command]  # The longest chain; among equally long ones, that with most FLOPs.

    @property
    def concurrency(self) -> float | None:
        """How many commands could run at once, on average."""
        return len(self.predecessors) / len(self.critical_path) if self.critical_path else None


def waves(commands: Sequence[Command]) -> list[list[Command]]:
    """The stretches between barriers."""
    found: list[list[Command]] = [[]]
    for command in commands:
        if isinstance(command, Barrier):
            found.append([])
        else:
            found[-1].append(command)
    return [wave for wave in found if wave]


def conflict(first: Access, second: Access) -> bool:
    return (first.is_write or second.is_write) and may_overlap(first.range, second.range)


def _covers(outer: Range, inner: Range) -> bool:
    margins = inner.offset - outer.offset, outer.offset + outer.length - inner.offset - inner.length
    return all(bounds(margin)[0] >= 0 for margin in margins)


def graph_of(submission: Submission) -> Graph:
    commands = [command for wave in waves(submission.commands) for command in wave]
    written = {
        access.range.allocation for command in commands for access in cost_of(command).accesses if access.is_write
    }
    recent: dict[Allocation, list[tuple[Access, Command]]] = {allocation: [] for allocation in written}
    predecessors: dict[Command, list[Command]] = {}
    depths: dict[Command, tuple[int, int]] = {}
    for command in commands:
        accesses = [access for access in cost_of(command).accesses if access.range.allocation in written]
        found = (
            earlier
            for access in accesses
            for other, earlier in recent[access.range.allocation]
            if conflict(other, access)
        )
        predecessors[command] = list(dict.fromkeys(found))
        for access in accesses:
            entries = recent[access.range.allocation]
            if access.is_write:
                # Whatever comes later and conflicts with those also conflicts with this, which waits for them.
                entries[:] = [entry for entry in entries if not _covers(access.range, entry[0].range)]
            entries.append((access, command))
        length, work = max((depths[each] for each in predecessors[command]), default=(0, 0))
        depths[command] = length + 1, work + max(bounds(cost_of(command).flops)[0], 0)
    path = []
    while commands:
        path.append(max(commands, key=depths.__getitem__))
        commands = predecessors[path[-1]]
    return Graph(predecessors, path[::-1])


class Race(NamedTuple):
    first: Command
    second: Command
    description: str


def races(commands: Sequence[Command]) -> Iterator[Race]:
    """Pairs with no barrier between them that surely touch the same bytes, one of them writing."""
    for wave in waves(commands):
        spans: dict[Allocation, list[tuple[int, int, int, bool]]] = {}
        for place, command in enumerate(wave) if len(wave) > 1 else ():
            for access in cost_of(command).accesses:
                allocation, start, length = access.range
                if access.is_exact and isinstance(start, int) and isinstance(length, int) and length:
                    spans.setdefault(allocation, []).append((start, start + length, place, access.is_write))
        for found in (sorted(each) for each in spans.values() if any(is_write for *_, is_write in each)):
            for position, (_, end, place, is_write) in enumerate(found):
                for start, other_end, other, other_writes in takewhile(
                    lambda span: span[0] < end, found[position + 1 :]
                ):
                    if other != place and (is_write or other_writes):
                        verb = "both write" if is_write and other_writes else "write and read"
                        text = (
                            f"two commands that run at the same time {verb} bytes {start} to {min(end, other_end)} of "
                            "one resource"
                        )
                        yield Race(wave[min(place, other)], wave[max(place, other)], text)
