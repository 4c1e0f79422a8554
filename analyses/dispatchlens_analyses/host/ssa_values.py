"""The types of the SSA values of host code, and how two values merge where control flow joins."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import AFTER_ALL, IMMEDIATE, Command, Constant, Timepoint
from dispatchlens_analyses.host.values import Allocation, Array, Handle, Range, opaque_range
from dispatchlens_analyses.symbolic.nodes import Index, Node, unknown
from dispatchlens_analyses.symbolic.sizes import Scalar

_VARIES = "it depends on a branch or loop that only a run decides"


@dataclass(eq=False)
class Fence:
    """A `!hal.fence`. Until an op signals it, it is taken to wait for all earlier work."""

    timepoint: Timepoint = AFTER_ALL


class CommandBuffer:
    """A `!hal.command_buffer`, which is recorded once and may be submitted many times."""

    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.gaps: list[ProgramError] = []  # Why each op failed that was to record a command.
        self.slots: dict[int, Allocation] = {}  # What stands for each entry of the binding table until then.
        # Before release 3.0, a dispatch takes the bindings and the constants that were last pushed, by ordinal.
        self.pushed_bindings: dict[int, Range] = {}
        self.pushed_constants: dict[int, Constant] = {}


class HostList:
    """A `!util.list`."""

    def __init__(self, items: Sequence["Value"] = ()) -> None:
        self.items = list(items)


class DeferredCount(NamedTuple):
    """One dimension of a workgroup count that is still to be worked out from the workload."""

    workload: tuple[Index, ...]


class RankedShape(NamedTuple):
    """A `!shapex.ranked_shape`, by which IREE's first releases passed the dynamic sizes of a tensor."""

    dynamic_sizes: tuple[Index, ...]


# None is a null reference. A value of any type that is not known is an `unknown` node, which holds the reason.
Value = (
    Scalar | Range | Array | Timepoint | Fence | Handle | CommandBuffer | HostList | DeferredCount | RankedShape | None
)


def as_size(value: Value) -> Index:
    """Returns a value as a size, which is unknown for anything but an integer or an expression."""
    if isinstance(value, (int, Node)):
        return value
    return unknown("a size is not a number")


def range_of(value: Value) -> Range | None:
    """Returns the bytes of a resource, buffer, tensor or buffer view, and None for any other value."""
    if isinstance(value, Range):
        return value
    if isinstance(value, Array):
        return value.range
    return None


def timepoint_of(value: Value) -> Timepoint:
    """Returns what a timepoint or a fence waits for. A null fence waits for nothing."""
    if isinstance(value, frozenset):
        return value
    if isinstance(value, Fence):
        return value.timepoint
    return IMMEDIATE if value is None else AFTER_ALL


def merged(first: Value, second: Value) -> Value:
    """Returns a value that stands for both. It is `first` itself if that already does, so that loops settle."""
    if first is second or (type(first) is type(second) and first == second):
        return first
    if isinstance(first, frozenset) and isinstance(second, frozenset):
        return _merged_timepoints(first, second)
    if isinstance(first, Range) and isinstance(second, Range):
        return _merged_ranges(first, second)
    if isinstance(first, Array) and isinstance(second, Array):
        return _merged_arrays(first, second)
    return unknown(_VARIES)


def merged_lists(first: Sequence[Value], *others: Sequence[Value]) -> list[Value]:
    """Merges lists of values position by position."""
    values = list(first)
    for other in others:
        values = list(map(merged, values, other))
    return values


def _merged_sizes(first: Index, second: Index) -> Index:
    return first if first == second else unknown(_VARIES)


def _merged_timepoints(first: Timepoint, second: Timepoint) -> Timepoint:
    # Each pass over a loop makes new submissions, so a set that always grew would never settle.
    if second <= first or first >= AFTER_ALL:
        return first
    return first | (AFTER_ALL if len(first) > 1 else second)


def _merged_ranges(first: Range, second: Range) -> Range:
    if first == second:
        return first
    length = _merged_sizes(first.length, second.length)
    if first.allocation.kind == "opaque" and length == first.length:
        return first
    return opaque_range(length, origins=(first.allocation, second.allocation))


def _merged_arrays(first: Array, second: Array) -> Value:
    if first.shape is None or second.shape is None:
        return unknown(_VARIES)
    shape = list(map(_merged_sizes, first.shape, second.shape))
    merged_range = _merged_ranges(first.range, second.range)
    if shape == list(first.shape) and merged_range == first.range:
        return first
    return Array(merged_range, shape, first.element)
