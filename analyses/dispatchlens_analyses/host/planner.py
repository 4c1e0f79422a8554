"""Gives tensor values their places in memory, and their commands the barriers that they need.

Before IREE schedules a program, its tensors are values: an op never changes one, but makes another. The evaluator
queues the commands on such values, and the planner turns the queue into what scheduled IR would state.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from dispatchlens_analyses.host.byte_sets import ByteSet
from dispatchlens_analyses.host.commands import (
    AFTER_ALL,
    Allocated,
    Barrier,
    BoundRange,
    Command,
    Copy,
    Event,
    Released,
    Submission,
)
from dispatchlens_analyses.host.packing import LiveInterval, aligned, pack
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.symbolic.nodes import Index, bounds


def may_overlap(first: Range, second: Range) -> bool:
    """Returns whether two ranges can share a byte, for some value of the dynamic sizes."""
    if first.allocation is not second.allocation or first.length == 0 or second.length == 0:
        return False
    gap_after_first = second.offset - (first.offset + first.length)
    gap_after_second = first.offset - (second.offset + second.length)
    return bounds(gap_after_first).low < 0 and bounds(gap_after_second).low < 0


class TensorQueue:
    """The commands on tensor values that are not submitted yet, and the tensors that they make."""

    def __init__(self, outputs: Sequence[Allocation] = ()) -> None:
        self.commands: list[Command] = []
        self.tensors: list[Allocation] = []
        self.outputs = list(outputs)  # The tensors of earlier submissions that are still allocated.

    @property
    def is_empty(self) -> bool:
        return not self.commands and not self.tensors

    def submit(self, live: Collection[Allocation]) -> list[Event]:
        """Empties the queue, and returns the events that run it. `live` are the allocations needed afterwards."""
        commands = _without_needless_clones(self.commands, live)
        kept = _homes(live)
        outputs = [tensor for tensor in self.tensors if tensor in kept]
        for output in outputs:
            output.kind = "output"
        intervals = _live_intervals(commands)
        transients = {
            tensor: intervals[tensor] for tensor in self.tensors if tensor in intervals and tensor not in kept
        }
        slabs = [pack(transients)] if transients else []

        events: list[Event] = [Allocated(allocation) for allocation in outputs + slabs]
        if commands:
            events.append(Submission(commands[0].op, _with_barriers(commands), AFTER_ALL, blocks_host=True))
        events += [Released(slab) for slab in slabs]
        self.outputs += outputs
        self.commands = []
        self.tensors = []
        return events

    def release_outputs(self, live: Collection[Allocation]) -> list[Released]:
        """Returns the events that free the outputs which are no longer needed. Those become transients."""
        kept = _homes(live)
        dead = [output for output in self.outputs if output not in kept]
        for output in dead:
            output.kind = "transient"
        self.outputs = [output for output in self.outputs if output in kept]
        return [Released(output) for output in dead]


def _homes(allocations: Collection[Allocation]) -> set[Allocation]:
    """Returns the allocations in which these have been placed."""
    return {allocation.whole.placed.allocation for allocation in allocations}


def _live_intervals(commands: Sequence[Command]) -> dict[Allocation, LiveInterval]:
    first_uses: dict[Allocation, int] = {}
    last_uses: dict[Allocation, int] = {}
    for position, command in enumerate(commands):
        for bound in command.ranges:
            allocation = bound.range.placed.allocation
            first_uses.setdefault(allocation, position)
            last_uses[allocation] = position
    return {allocation: LiveInterval(first, last_uses[allocation]) for allocation, first in first_uses.items()}


def _without_needless_clones(commands: Sequence[Command], live: Collection[Allocation]) -> list[Command]:
    """Drops each clone of a tensor that nothing reads later. The clone takes that tensor's place instead."""
    last_users = {bound.range.allocation: command for command in commands for bound in command.ranges}
    used: set[Allocation] = set()
    needed: list[Command] = []
    for command in commands:
        if isinstance(command, Copy) and _is_clone(command):
            source = command.source.allocation
            target = command.target.allocation
            is_source_dead = last_users[source] is command and source not in live
            if is_source_dead and target not in used:
                target.home = command.source
                used.add(target)
                continue
        used.update(bound.range.allocation for bound in command.ranges)
        needed.append(command)
    return needed


def _is_clone(copy: Copy) -> bool:
    """Returns whether a copy runs once, from the whole of one tensor value to the whole of another."""
    source = copy.source.allocation
    target = copy.target.allocation
    if source is target or source.kind != "tensor" or target.kind != "tensor":
        return False
    return copy.times == 1 and copy.source == source.whole and copy.target == target.whole


class _Area(NamedTuple):
    """Memory that shares no byte with any other area: an allocation, or one slot of dynamic size in a slab."""

    allocation: Allocation
    slot_offset: Index | None


class _Touched:
    """The ranges of one area that commands have read, or those that they have written."""

    def __init__(self) -> None:
        self._static_bytes = ByteSet()
        self._static: set[Range] = set()
        self._dynamic: set[Range] = set()

    def add(self, touched: Range) -> None:
        _, offset, length = touched
        if not (isinstance(offset, int) and isinstance(length, int)):
            self._dynamic.add(touched)
        elif length > 0:
            self._static_bytes.add(offset, offset + length)
            self._static.add(touched)

    def may_meet(self, touched: Range) -> bool:
        _, offset, length = touched
        if isinstance(offset, int) and isinstance(length, int):
            meets_static = length > 0 and self._static_bytes.meets(offset, offset + length)
        else:
            meets_static = any(may_overlap(earlier, touched) for earlier in self._static)
        return meets_static or any(may_overlap(earlier, touched) for earlier in self._dynamic)


def _with_barriers(commands: Sequence[Command]) -> list[Command]:
    """Returns the commands in their order, with a barrier before each one that must wait for an earlier one."""
    ordered: list[Command] = []
    read: defaultdict[_Area, _Touched] = defaultdict(_Touched)  # Both since the last barrier.
    written: defaultdict[_Area, _Touched] = defaultdict(_Touched)

    def must_wait(area: _Area, touched: Range, is_write: bool) -> bool:
        earlier = (written, read) if is_write else (written,)
        return any(area in areas and areas[area].may_meet(touched) for areas in earlier)

    for command in commands:
        uses = [
            (_area_of(bound.range.allocation), _range_to_order(bound), bound.access != "ro") for bound in command.ranges
        ]
        if any(must_wait(*use) for use in uses):
            ordered.append(Barrier(command.op, command.times))
            read.clear()
            written.clear()
        for area, touched, is_write in uses:
            (written if is_write else read)[area].add(touched)
        ordered.append(command)
    return ordered


def _area_of(allocation: Allocation) -> _Area:
    home = allocation.home
    if home is None:
        return _Area(allocation, None)
    if home.allocation.is_slab and not isinstance(aligned(home.length), int):
        return _Area(home.allocation, home.offset)
    return _area_of(home.allocation)


def _range_to_order(bound: BoundRange) -> Range:
    """Returns the placed bytes by which a bound range is checked for hazards.

    A range that leaves its tensor is a bug in the program. It counts as the whole tensor, so that it keeps its barrier.
    """
    allocation, offset, length = bound.range
    is_outside = bounds(offset + length - allocation.size).low > 0
    return (allocation.whole if is_outside else bound.range).placed
