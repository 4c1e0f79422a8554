"""The most memory that a call has allocated at once.

IREE counts references, and frees a buffer that nothing refers to. It leaves that to the runtime for the buffers that a
loop carries from turn to turn, so no op releases those.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.effects.gaps import missed_memory
from dispatchlens_analyses.host.commands import Allocated, Event, Readback, Released, Submission
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.host.ssa_values import range_of
from dispatchlens_analyses.host.values import Allocation
from dispatchlens_analyses.symbolic.nodes import Index, maximum
from dispatchlens_grammar.memoizing import memoized


class Peaks(NamedTuple):
    """The most bytes that a call has allocated at once."""

    transient: Index
    overall: Index


@memoized
def peaks_of(run: DryRun) -> Peaks:
    """Returns the peaks of a call. Releasing memory from before the call does not lower them."""
    held: set[Allocation] = set()
    held_transient = held_overall = missed_memory(run)
    peak_transient = peak_overall = held_overall
    for event in _memory_events(run):
        if isinstance(event, Allocated) and event.allocation not in held:
            held.add(event.allocation)
            change = event.allocation.size
        elif isinstance(event, Released) and event.allocation in held:
            held.remove(event.allocation)
            change = event.allocation.size * -1
        else:
            continue
        held_overall += change
        if event.allocation.kind == "transient":
            held_transient += change
        peak_overall = maximum(peak_overall, held_overall)
        peak_transient = maximum(peak_transient, held_transient)
    return Peaks(peak_transient, peak_overall)


def _memory_events(run: DryRun) -> Iterator[Event]:
    """Yields the events of a call, with the allocations and releases that its loops only imply."""
    allocated = {event.allocation for event in run.events if isinstance(event, Allocated)}
    allocating_ops = {allocation.op for allocation in allocated}
    dropped = _dropped_in_loops(run)
    for position, event in enumerate(run.events):
        if isinstance(event, Submission):
            # A summarised loop records one turn, which still holds the buffer of the turn before. If the call
            # allocated the loop's first buffer, that is counted in its place.
            for used in _named_by(event):
                if allocated.isdisjoint(used.origins):
                    yield from (Allocated(origin) for origin in used.origins if origin.op in allocating_ops)
        yield event
        yield from map(Released, dropped.get(position, ()))


def _dropped_in_loops(run: DryRun) -> dict[int, list[Allocation]]:
    """Returns the allocations that are last used by an op in a loop and not kept, by the position of that event."""
    executions = Counter(event.op for event in run.events if isinstance(event, Submission | Readback))
    repeated = {op for op, count in executions.items() if count > 1}
    if not repeated:
        return {}
    last_uses = {
        allocation: position
        for position, event in enumerate(run.events)
        for used in _named_by(event)
        for allocation in (used, *used.origins)
    }
    for held in filter(None, map(range_of, (*run.results, *run.stored.values(), *run.listed))):
        for allocation in (held.placed.allocation, *held.allocation.origins):
            last_uses.pop(allocation, None)
    dropped: dict[int, list[Allocation]] = {}
    for allocation, position in last_uses.items():
        event = run.events[position]
        if isinstance(event, Submission | Readback) and event.op in repeated:
            dropped.setdefault(position, []).append(allocation)
    return dropped


def _named_by(event: Event) -> Sequence[Allocation]:
    """Returns the allocations that an event reads, writes or releases."""
    match event:
        case Submission():
            return [bound.range.placed.allocation for command in event.commands for bound in command.ranges]
        case Readback():
            return [event.source.placed.allocation]
        case Released():
            return [event.allocation]
    return []
