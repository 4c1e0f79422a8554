"""Packs transient tensors into one slab, so that those which are never needed at the same time share bytes."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.symbolic.nodes import Index, ceil_div, is_unknown

ALIGNMENT = 64


class LiveInterval(NamedTuple):
    """The positions of the first and the last command that use a tensor."""

    first: int
    last: int

    def overlaps(self, other: "LiveInterval") -> bool:
        return self.first <= other.last and other.first <= self.last


class _Placement(NamedTuple):
    """The bytes of the slab that a tensor of static size takes, and when."""

    start: int
    end: int
    interval: LiveInterval


class _Slot(NamedTuple):
    """Bytes of the slab that tensors of one dynamic size take in turn."""

    offset: Index
    size: Index


def pack(intervals: Mapping[Allocation, LiveInterval]) -> Allocation:
    """Sets the `home` of each tensor, and returns the slab that holds them. There must be at least one."""
    first_tensor = next(iter(intervals))
    slab = Allocation(0, "transient", first_tensor.op, is_slab=True)
    static_sizes: dict[Allocation, int] = {}
    dynamic_sizes: dict[Allocation, Index] = {}
    for tensor in intervals:
        size = ceil_div(tensor.size, ALIGNMENT) * ALIGNMENT
        if isinstance(size, int):
            static_sizes[tensor] = size
        else:
            dynamic_sizes[tensor] = size
    _place_static(slab, static_sizes, intervals)
    _place_dynamic(slab, dynamic_sizes, intervals)
    return slab


def _place_static(slab: Allocation, sizes: dict[Allocation, int], intervals: Mapping[Allocation, LiveInterval]) -> None:
    """Puts the largest tensor first, and each at the lowest offset that is free while it lives."""
    placements: list[_Placement] = []
    for tensor in sorted(sizes, key=sizes.__getitem__, reverse=True):
        interval = intervals[tensor]
        in_the_way = [placement for placement in placements if placement.interval.overlaps(interval)]
        offset = _lowest_gap(in_the_way, sizes[tensor])
        placements.append(_Placement(offset, offset + sizes[tensor], interval))
        tensor.home = Range(slab, offset, tensor.size)
    slab.size = max((placement.end for placement in placements), default=0)


def _lowest_gap(placements: Iterable[_Placement], size: int) -> int:
    """Returns the lowest offset at which `size` bytes meet none of the placements."""
    offset = 0
    for placement in sorted(placements):
        if offset + size <= placement.start:
            break
        offset = max(offset, placement.end)
    return offset


def _place_dynamic(
    slab: Allocation, sizes: dict[Allocation, Index], intervals: Mapping[Allocation, LiveInterval]
) -> None:
    """Appends slots to the slab. Expressions cannot be ordered, so only tensors of equal size share a slot."""
    last_uses: dict[_Slot, int] = {}
    for tensor in sorted(sizes, key=intervals.__getitem__):
        slot = _free_slot(last_uses, sizes[tensor], intervals[tensor].first)
        if slot is None:
            slot = _Slot(slab.size, sizes[tensor])
            slab.size += slot.size
        last_uses[slot] = intervals[tensor].last
        tensor.home = Range(slab, slot.offset, tensor.size)


def _free_slot(last_uses: Mapping[_Slot, int], size: Index, position: int) -> _Slot | None:
    """Returns a slot of that size which no command uses from `position` on."""
    if is_unknown(size):
        return None  # Two unknowns with the same reason are one node, but need not be equal.
    for slot, last_use in last_uses.items():
        if slot.size is size and last_use < position:
            return slot
    return None
