"""Times each workgroup of a call. The first run is cold, so the times come from replays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dispatchlens_hal.device.launches import CommandOutline
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.device.processor_loop import SPAN_END, SPAN_START, SPAN_THREAD
from dispatchlens_hal.device.storage import Words
from dispatchlens_hal.measure.replay import Replay
from dispatchlens_hal.measure.timing import summarize_samples
from dispatchlens_hal.protocol.profiles import Timing
from dispatchlens_hal.protocol.traces import WorkgroupSpan, WorkgroupTimes

_TIMED_REPLAYS = 7


class TimedCommand(NamedTuple):
    """The workgroups of one execution of a command."""

    command: CommandOutline
    timeline: Words
    """A row for each workgroup, from the replay of median length. Times count from the start of the call."""
    median_ns: NDArray[np.float64]
    """Each workgroup's median time over the replays."""

    def spans(self) -> list[WorkgroupSpan]:
        return [WorkgroupSpan(row[SPAN_START], row[SPAN_END], row[SPAN_THREAD]) for row in self.timeline.tolist()]

    def workgroup_times(self) -> WorkgroupTimes:
        fastest, median, slowest = np.percentile(self.median_ns, (0, 50, 100)).tolist()
        return WorkgroupTimes(min=fastest, median=median, max=slowest, runs=_TIMED_REPLAYS)

    def threads_used(self) -> int:
        return len(set(self.timeline[:, SPAN_THREAD].tolist()))

    def imbalance(self, threads: int) -> float | None:
        """Returns how much longer than the mean the busiest thread worked, or None if only one could work."""
        usable_threads = min(threads, len(self.timeline))
        busy_ns = np.bincount(self.timeline[:, SPAN_THREAD], _durations(self.timeline), minlength=usable_threads)
        if usable_threads <= 1 or not busy_ns.any():
            return None
        return round(float(busy_ns.max() / busy_ns.mean()) - 1, 3)


class TimedCall(NamedTuple):
    """A call's time, and the workgroups of those of its commands that have any."""

    total: Timing
    commands: list[TimedCommand]


class _Run(NamedTuple):
    nanoseconds: int
    timeline: Words


def time_workgroups(replay: Replay, threads: int) -> TimedCall:
    """Replays a call several times, and returns when and where each workgroup ran."""
    buffer = CommandBuffer(replay.waves)

    def run_once() -> _Run:
        replay.snapshot.restore()
        timeline = buffer.new_timeline()
        return _Run(buffer.run(threads, timeline=timeline), timeline)

    run_once()  # Warms up.
    runs = sorted((run_once() for _ in range(_TIMED_REPLAYS)), key=lambda run: run.nanoseconds)
    median_ns = np.median([_durations(run.timeline) for run in runs], axis=0)
    timeline = runs[len(runs) // 2].timeline
    timeline[:, [SPAN_START, SPAN_END]] -= timeline[:, SPAN_START].min()
    commands = [
        TimedCommand(launch.command, timeline[tickets.start : tickets.stop], median_ns[tickets.start : tickets.stop])
        for launch, tickets in zip(replay.launches, buffer.ticket_ranges)
        if tickets
    ]
    return TimedCall(summarize_samples([run.nanoseconds for run in runs]), commands)


def _durations(timeline: Words) -> Words:
    return timeline[:, SPAN_END] - timeline[:, SPAN_START]
