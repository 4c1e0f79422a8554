"""Estimates how long the threads take over the workgroups of a stage."""

import heapq
from collections.abc import Sequence

SHARES_PER_THREAD = (1, 2, 3, 4, 8)  # The counts of workgroups that are worth comparing.
WORKGROUP_CYCLES = 150  # To hand out a workgroup, and to enter it.
_MEETING_CYCLES = 2500  # What a stage loses by being shared: its data and its end must pass between the cores.
# One thread is often held up, and the others can then take over only whole workgroups.
_LOST_SHARE_OF_A_WORKGROUP = 0.08


def finishing_time(workgroup_cycles: Sequence[float], threads: int) -> float:
    """Returns the cycles until the last workgroup ends, if each goes to the thread that is free first."""
    if threads == 1:
        return sum(workgroup_cycles) + WORKGROUP_CYCLES * len(workgroup_cycles)
    ends = [0.0] * threads
    for cycles in workgroup_cycles:
        heapq.heapreplace(ends, ends[0] + cycles + WORKGROUP_CYCLES)
    meeting = _MEETING_CYCLES if len(workgroup_cycles) > 1 else 0
    return max(ends) + _LOST_SHARE_OF_A_WORKGROUP * max(workgroup_cycles) + meeting


def pieces(length: int, block: int) -> list[int]:
    """Returns the lengths of the blocks that a loop is cut into."""
    whole, rest = divmod(length, block)
    return [block] * whole + [rest] * (rest > 0)


def rounded_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple
