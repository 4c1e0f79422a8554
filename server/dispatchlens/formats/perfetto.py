"""A timeline in the Chrome trace format, which Perfetto opens."""

from collections.abc import Iterator, Sequence

import msgspec

from dispatchlens_hal.backends.registry import OUR_DEVICE
from dispatchlens_hal.protocol.common import Data
from dispatchlens_hal.protocol.traces import TimelineEvent

_DISPATCH_TRACK = 0  # The track of thread n is n + 1.
_NS_PER_US = 1e3


class _Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    phase: str = msgspec.field(name="ph")
    process: int = msgspec.field(name="pid")
    name: str
    args: dict[str, str | int]
    track: int | None = msgspec.field(name="tid", default=None)
    category: str | None = msgspec.field(name="cat", default=None)
    id: int | None = None
    start_us: float | None = msgspec.field(name="ts", default=None)
    duration_us: float | None = msgspec.field(name="dur", default=None)


def perfetto_trace(timeline: Sequence[TimelineEvent], data: Data) -> bytes:
    """Returns a trace with one track of dispatches, and one of workgroups for each thread."""
    events = list(_track_names(timeline, data))
    for number, command in enumerate(timeline):
        events += _events_of(command, number)
    return msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ns"})


def _track_names(timeline: Sequence[TimelineEvent], data: Data) -> Iterator[_Event]:
    yield _Event(phase="M", process=1, name="process_name", args={"name": f"{OUR_DEVICE.label}, {data} data"})
    threads = sorted({workgroup.thread for command in timeline for workgroup in command.workgroups})
    names = {_DISPATCH_TRACK: "Dispatches"} | {thread + 1: f"Thread {thread}" for thread in threads}
    for track, name in names.items():
        yield _Event(phase="M", process=1, track=track, name="thread_name", args={"name": name})


def _events_of(command: TimelineEvent, number: int) -> Iterator[_Event]:
    base = _Event(phase="X", process=1, name=command.name, args={"line": int(command.line)})
    # Concurrent dispatches overlap, which only asynchronous events may do.
    dispatch = msgspec.structs.replace(base, category="dispatch", id=number, track=_DISPATCH_TRACK)
    start_ns = min(workgroup.start_ns for workgroup in command.workgroups)
    end_ns = max(workgroup.end_ns for workgroup in command.workgroups)
    yield msgspec.structs.replace(dispatch, phase="b", start_us=start_ns / _NS_PER_US)
    yield msgspec.structs.replace(dispatch, phase="e", start_us=end_ns / _NS_PER_US)
    for workgroup in command.workgroups:
        yield msgspec.structs.replace(
            base,
            category="workgroup",
            track=workgroup.thread + 1,
            start_us=workgroup.start_ns / _NS_PER_US,
            duration_us=(workgroup.end_ns - workgroup.start_ns) / _NS_PER_US,
        )
