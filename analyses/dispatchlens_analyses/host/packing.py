"""Packs transient tensors into one slab, so that those which are never needed at the same time share bytes."""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from dispatchlens_analyses.host.byte_sets import Occupancy
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.symbolic.nodes import Index, ceil_div, is_unknown

ALIGNMENT = 64


class LiveInterval(NamedTuple):
    """The positions of the first and the last command that use a tensor."""

    first: int
    last: int


class _Slot(NamedTuple):
    """Bytes of the slab that tensors of one dynamic size take in turn. The slot that is free first sorts first."""

    last_use: int
    number: int
    offset: Index


def aligned(size: Index) -> Index:
    """Returns the bytes that a tensor takes in a slab."""
    return ceil_div(size, ALIGNMENT) * ALIGNMENT


def pack(intervals: Mapping[Allocation, LiveInterval]) -> Allocation:
    """Sets the `home` of each tensor, and returns the slab that holds them. There must be at least one."""
    first_tensor = next(iter(intervals))
    slab = Allocation(0, "transient", first_tensor.op, is_slab=True)
    static_sizes: dict[Allocation, int] = {}
    dynamic_sizes: dict[Allocation, Index] = {}
    for tensor in intervals:
        size = aligned(tensor.size)
        if isinstance(size, int):
            static_sizes[tensor] = size
        else:
            dynamic_sizes[tensor] = size
    _place_static(slab, static_sizes, intervals)
    _place_dynamic(slab, dynamic_sizes, intervals)
    return slab


def _place_static(slab: Allocation, sizes: dict[Allocation, int], intervals: Mapping[Allocation, LiveInterval]) -> None:
    """Puts the largest tensor first, and each at the lowest offset that is free while it lives."""
    occupancy = Occupancy(max(interval.last for interval in intervals.values()) + 1)
    slab_size = 0
    for tensor in sorted(sizes, key=sizes.__getitem__, reverse=True):
        offset = occupancy.take(*intervals[tensor], sizes[tensor]) if sizes[tensor] > 0 else 0
        tensor.home = Range(slab, offset, tensor.size)
        slab_size = max(slab_size, offset + sizes[tensor])
    slab.size = slab_size


def _place_dynamic(
    slab: Allocation, sizes: dict[Allocation, Index], intervals: Mapping[Allocation, LiveInterval]
) -> None:
    """Appends slots to the slab. Expressions cannot be ordered, so only tensors of equal size share a slot."""
    heaps: defaultdict[Index, list[_Slot]] = defaultdict(list)  # The slots of each size.
    for number, tensor in enumerate(sorted(sizes, key=intervals.__getitem__)):
        size, (first, last) = sizes[tensor], intervals[tensor]
        slots = heaps[size]
        # Two unknowns with the same reason are one node, but need not be equal.
        if slots and slots[0].last_use < first and not is_unknown(size):
            offset = heapq.heappop(slots).offset
        else:
            offset = slab.size
            slab.size += size
        heapq.heappush(slots, _Slot(last, number, offset))
        tensor.home = Range(slab, offset, tensor.size)
