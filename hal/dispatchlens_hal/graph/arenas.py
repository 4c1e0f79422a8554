"""Gives each internal tensor its place in one arena, where those that are never alive together share bytes."""

import functools
from collections.abc import Mapping, Sequence

from dispatchlens_analyses.host.packing import LiveInterval, aligned, pack
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.symbolic.nodes import Index, maximum
from dispatchlens_hal.graph.graphs import Task, Tensor
from dispatchlens_hal.graph.indexing import is_at_most, nominal


def arena_of(waves: Sequence[Sequence[Task]]) -> tuple[dict[Tensor, Range], Allocation]:
    """Returns the place of each tensor that has no home, and the arena. The tensors of static sizes come first."""
    intervals = _live_intervals(waves)
    static = {tensor: Allocation(tensor.size, "tensor", None) for tensor in intervals if isinstance(tensor.size, int)}
    arena = Allocation(0, "transient", None)
    if static:
        arena = pack({allocation: intervals[tensor] for tensor, allocation in static.items()})
    places = {tensor: allocation.whole.placed for tensor, allocation in static.items()}
    for slot in _slots({tensor: interval for tensor, interval in intervals.items() if tensor not in static}):
        places |= {tensor: Range(arena, arena.size, tensor.size) for tensor in slot}
        arena.size += aligned(greatest([tensor.size for tensor in slot]))
    return places, arena


def greatest(sizes: Sequence[Index]) -> Index:
    """Returns the greatest of some sizes, or 0, as a formula without those that surely are no greater than another."""
    rivals: list[Index] = []
    for size in sorted(dict.fromkeys(sizes), key=nominal, reverse=True):
        if not any(is_at_most(size, rival) for rival in rivals):
            rivals.append(size)
    return functools.reduce(maximum, rivals) if rivals else 0


def _live_intervals(waves: Sequence[Sequence[Task]]) -> dict[Tensor, LiveInterval]:
    intervals: dict[Tensor, LiveInterval] = {}
    for number, wave in enumerate(waves):
        for tensor in (tensor for task in wave for tensor in (*task.reads, *task.writes) if tensor.home is None):
            intervals[tensor] = LiveInterval(intervals[tensor].first if tensor in intervals else number, number)
    return intervals


def _slots(intervals: Mapping[Tensor, LiveInterval]) -> list[list[Tensor]]:
    """Returns groups of tensors that can take the same bytes in turn. Those that are likely to be large go together."""
    slots: list[list[Tensor]] = []
    busy_waves: list[int] = []  # For each slot, a bit for each wave.
    for tensor in sorted(intervals, key=lambda tensor: -nominal(tensor.size)):
        first, last = intervals[tensor]
        waves = (2 << last) - (1 << first)
        number = next((number for number, busy in enumerate(busy_waves) if not busy & waves), len(slots))
        if number == len(slots):
            slots.append([])
            busy_waves.append(0)
        slots[number].append(tensor)
        busy_waves[number] |= waves
    return slots
