"""A profile: how long each site and the whole call take.

Saved and imported profiles are read into the same types, so a key that one of those may lack has a default.
"""

from enum import StrEnum

import msgspec
from msgspec import UNSET, UnsetType

from dispatchlens_analyses.advice.evidence import Advice
from dispatchlens_analyses.statistics.groups import Group
from dispatchlens_analyses.statistics.labels import SiteLabel
from dispatchlens_grammar.positions import Line
from dispatchlens_hal.protocol.common import BackendDescription, Data, Place, StandIn

NOISY_SPREAD = 0.10


class Status(StrEnum):
    """Whether a site was timed."""

    OK = "ok"
    SKIPPED = "skipped"
    FAILED = "failed"


class Bound(StrEnum):
    """The roof that limits a dispatch."""

    COMPUTE = "compute"
    MEMORY = "memory"


class Timing(msgspec.Struct, frozen=True, kw_only=True):
    """A summary of repeated measurements. Every figure is null if nothing was measured."""

    min_ns: float | None = None
    """The fastest sample, in nanoseconds."""
    median_ns: float | None = None
    """The median of the samples, in nanoseconds."""
    mean_ns: float | UnsetType = UNSET
    """The mean, in nanoseconds. Only an imported profile that has no single samples gives it."""
    samples: int | None = None
    """How many samples were taken."""
    spread: float | None = None
    """The interquartile range of the samples, as a share of their median. Text shows half of it, after a ±."""
    noisy: bool | None = None
    """Whether half of the spread is above 5%, which text shows as ±5%."""


class CallTiming(Timing, frozen=True, kw_only=True):
    """The time of one whole call."""

    reason: str | None = None
    """Why the call was not timed."""
    transfers_ns: float | None = None
    """The part of the call that its fills and copies take, which are no sites."""
    packed_bytes: int | None = None
    """The weights that our own device packed once, before the call. A site's time alone includes its packing."""
    commands: list[str] | UnsetType = UNSET
    """The shell commands that repeat the measurement, if IREE's tools made it."""


class BackendTiming(Timing, frozen=True, kw_only=True):
    """The time of one site on one of several backends."""

    status: Status
    """Whether the backend timed the site."""
    reason: str | None = None
    """Why the backend did not time the site."""
    commands: list[str] | None = None
    """The shell commands that repeat the measurement, if IREE's tools made it."""


class SiteProfile(Timing, frozen=True, kw_only=True):
    """The time of one execution of a dispatch site, and the work that it does."""

    line: Line
    """The line of the site."""
    node: str | UnsetType = UNSET
    """In an imported model, the node that the line came from."""
    offset: int
    """The byte offset of the site in the analysed text."""
    symbol: str
    """The export that is dispatched, as the site writes it."""
    status: Status = Status.OK
    """Whether the site was timed."""
    reason: str | None = None
    """Why the site was not timed."""
    cause: Place | UnsetType | None = UNSET
    """The op that made the site fail on our own device, or null if no single op did."""
    label: SiteLabel | None = None
    """What the site is, in the model's terms."""
    in_call_ns: float | None = None
    """The median time of one execution inside the whole call. The other times are those of the site alone."""
    in_call_noisy: bool | None = None
    """Whether the samples of that time, or those of the whole call, are noisy."""
    unwritten_ns: float | UnsetType | None = UNSET
    """For a dumped executable or benchmark on IREE, its median time on buffers that nothing has written."""
    timed_at: Line | None = None
    """The line of an earlier site with the same kernel and sizes, if the time alone is that site's."""
    cold_weights: float | None = None
    """If fetching its weights bounds the site inside the call, the share of the memory's bandwidth that it reaches."""
    at_load: bool = False
    """Whether the site runs when the module is loaded, and not in the call."""
    workload: list[int | None] | None = None
    """The workload of the site's first execution."""
    constants: list[int | None] | None = None
    """The push constants of the site's first execution, as 32-bit words."""
    calls: int | None = None
    """How many times the site runs."""
    compile_ns: int | None = None
    """How long its kernel took to compile. It is 0 if the code was cached or an earlier site paid for it."""
    scalar_reason: str | None = None
    """Why our own device ran the kernel as scalar code, or null if it did not."""
    flops: int | None = None
    """The arithmetic operations of one execution."""
    bytes: int | None = None
    """The bytes that one execution reads and writes."""
    bound: Bound | None = None
    """Whether arithmetic or memory traffic limits the site on this machine."""
    roof_ns: float | None = None
    """How long the site would take at that limit, in nanoseconds."""
    roof_share: float | None = None
    """The share of that limit's speed that the site reaches."""
    share: float | None = None
    """The share of the call's time that all executions of the site take."""
    data: Data | None = None
    """Whether the site was timed on the user's data."""
    commands: list[str] | UnsetType = UNSET
    """The shell commands that repeat the measurement, if IREE's tools made it."""
    pooled: bool | UnsetType = UNSET
    """In an imported profile, whether the time is taken over all sites of the export."""
    backends: dict[str, BackendTiming] | UnsetType = UNSET
    """With several backends, the site's time on each, by name."""
    headroom_ns: float | UnsetType | None = UNSET
    """With several backends, the time that IREE would save in a call if it ran the site as fast as the fastest."""


class Bandwidth(msgspec.Struct, frozen=True, array_like=True):
    """The speed of memory for one size of working set, as a pair."""

    working_set: int
    """The size of the working set, in bytes."""
    gbytes: float
    """The bandwidth, in GB/s."""


class Roofs(msgspec.Struct, frozen=True, kw_only=True):
    """The measured limits of this machine."""

    gflops: float
    """The peak rate of f32 arithmetic, in GFLOP/s."""
    gbytes: list[Bandwidth]
    """The bandwidth for each size of working set, from the smallest to the largest."""


class BackendTotal(BackendDescription, frozen=True, kw_only=True):
    """One of several backends, with its time for the whole call."""

    total: CallTiming
    """The time of one whole call on this backend."""


class NodeGroup(msgspec.Struct, frozen=True, kw_only=True):
    """The nodes that ONNX Runtime runs as one kernel, or those of a layer, with their time on each backend."""

    name: str
    """The costliest node, or the layer. A name in parentheses stands for time that belongs to no single one."""
    nodes: list[str]
    """The model's nodes."""
    kernels: list[str]
    """The operators that ONNX Runtime runs for them."""
    sites: int
    """How many of IREE's dispatch sites come from them. With none, IREE has fused them into others, or folded them."""
    times_ns: dict[str, float | None]
    """Their time in a call, by the name of the backend. It is null if that runs nothing for them, or failed to."""
    headroom_ns: float | None
    """The time that IREE, or without it our own device, would save if it were as fast as the fastest."""


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    """The times of a function's dispatch sites and of the whole call."""

    function: str | None = None
    """The function that was called, or null in a file that has no host code."""
    inputs: list[str] | None = None
    """The shape and type of each input, with the value of a scalar. It is null where that was not recorded."""
    backend: BackendDescription
    """The backend that the times come from. With several, it is the first."""
    data: Data
    """Whether the run used only the user's data."""
    synthetic: list[StandIn] = []
    """What was made up."""
    roofs: Roofs | UnsetType = UNSET
    """The limits of this machine, which only our own device measures. A program for a GPU has none."""
    gpu_targets: list[str] = []
    """The GPUs that the program is compiled for. Times on a CPU say nothing of them."""
    total: CallTiming
    """The time of one whole call."""
    dispatches: list[SiteProfile]
    """The selected sites, in the order of the text."""
    backends: list[BackendTotal] | UnsetType = UNSET
    """With several backends, each of them."""
    groups: list[Group] | UnsetType = UNSET
    """With `--by`, the sites of the call in groups."""
    node_groups: list[NodeGroup] | UnsetType = UNSET
    """With the backend `onnxruntime`, the model's nodes or layers, with what has most to win first."""
    advice: list[Advice] = []
    """What to change."""
