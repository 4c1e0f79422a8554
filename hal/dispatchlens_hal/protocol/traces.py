"""A trace: what the workgroups of each site did in an instrumented run."""

import msgspec

from dispatchlens_grammar.positions import Line
from dispatchlens_hal.protocol.common import BackendDescription, Data, Place
from dispatchlens_hal.protocol.profiles import Timing


class BindingTraffic(msgspec.Struct, frozen=True, kw_only=True):
    """The accesses of all executions of a site to one binding."""

    binding: int
    """The binding's position at the site."""
    loads: int
    """How many loads were made."""
    bytes_loaded: int
    """How many bytes the loads read."""
    stores: int
    """How many stores were made."""
    bytes_stored: int
    """How many bytes the stores wrote."""
    least_loaded: int | None
    """How many bytes would be read if each execution read each element once."""
    least_stored: int | None
    """How many bytes would be written if each execution wrote each element once."""


class WorkgroupTimes(msgspec.Struct, frozen=True, kw_only=True):
    """How long the workgroups of a site take, in nanoseconds. A workgroup's time is its median over the runs."""

    min: float
    """The time of the fastest workgroup."""
    median: float
    """The median over the workgroups."""
    max: float
    """The time of the slowest workgroup."""
    runs: int
    """How many runs were timed."""


class TracedSite(msgspec.Struct, frozen=True, kw_only=True):
    """What one site did on our own device."""

    id: int
    """The site's number in the capture."""
    export: str
    """The name of the export that is dispatched."""
    symbol: str
    """The export that is dispatched, as the site writes it."""
    line: Line
    """The line of the site."""
    offset: int
    """The byte offset of the site in the analysed text."""
    workgroups: int
    """How many workgroups ran, over all executions."""
    calls: int
    """How many times the site ran."""
    grid: list[int] | None = None
    """The workgroup counts of the first execution."""
    stages: list[int] | None = None
    """The workgroups in each stage of the first execution. A stage starts when the one before it has ended."""
    loads: int | None = None
    """How many loads were made, if accesses were recorded."""
    stores: int | None = None
    """How many stores were made, if accesses were recorded."""
    bytes_loaded: int | None = None
    """How many bytes the loads read."""
    bytes_stored: int | None = None
    """How many bytes the stores wrote."""
    bindings: list[BindingTraffic] | None = None
    """The accesses to each binding, if they were recorded."""
    workgroup_ns: WorkgroupTimes | None = None
    """How long the workgroups take. It is null if recording accesses or values distorted the times."""
    imbalance: float | None = None
    """How much longer than the mean the busiest thread worked, as a share of the mean."""
    threads: int | None = None
    """How many threads ran workgroups of the site."""


class WatchedValue(Place, frozen=True, kw_only=True):
    """The values that one op of a kernel computed. One that is not finite is written as text."""

    name: str
    """The SSA name of the op's result."""
    count: int
    """How many values were computed."""
    nan: int
    """How many of them were NaN."""
    min: float | str | None
    """The least value that is not NaN."""
    max: float | str | None
    """The greatest value that is not NaN."""
    mean: float | str | None
    """The mean of the values that are not NaN."""
    samples: list[float | str]
    """The first few values."""


class Trace(msgspec.Struct, frozen=True, kw_only=True):
    """The summary of an instrumented run on our own device."""

    function: str | None
    """The function that was called."""
    backend: BackendDescription
    """The device that ran it."""
    data: Data
    """Whether the run used only the user's data."""
    wrapped: bool
    """Whether the ring filled up, so that its oldest records were overwritten."""
    lost_bytes: int
    """How many bytes of records were overwritten."""
    sites: list[TracedSite]
    """The selected sites."""
    watched: WatchedValue | None
    """The watched value, if there is one."""
    total: Timing | None
    """The time of one instrumented call. It is null if recording accesses or values distorted it."""


class WorkgroupSpan(msgspec.Struct, frozen=True, array_like=True):
    """When and where a workgroup ran. Times count from the start of the call."""

    start_ns: int
    end_ns: int
    thread: int


class TimelineEvent(Place, frozen=True, kw_only=True):
    """One execution of a command."""

    name: str
    """The export of a traced site, or else the kind of command."""
    workgroups: list[WorkgroupSpan]


class TraceResult(msgspec.Struct, frozen=True, kw_only=True):
    """A trace, with the bulky parts that are not in its JSON."""

    trace: Trace
    capture: bytes | None = None
    """The records in IREE's format, if they were asked for."""
    timeline: list[TimelineEvent] = []
    """The commands of a run of median length, if they were asked for and could be timed."""
