"""What the worker can be asked. `worker/session.py` has the function that answers each request."""

from collections.abc import Sequence
from typing import Generic, TypeVar

import msgspec

from dispatchlens_hal.iree.runners import Prefix
from dispatchlens_hal.iree.tools import IreeTools
from dispatchlens_hal.protocol.bisections import BisectResult
from dispatchlens_hal.protocol.captures import Capture
from dispatchlens_hal.protocol.drifts import Drift, Partner, Recording
from dispatchlens_hal.protocol.findings import Check, SanitizeResult, VerifyResult
from dispatchlens_hal.protocol.jobs import Input, Job
from dispatchlens_hal.protocol.optimizations import Embedding, OptimizeResult
from dispatchlens_hal.protocol.profiles import Profile
from dispatchlens_hal.protocol.runs import Reproducer, RunResult
from dispatchlens_hal.protocol.traces import TraceResult

ResultT = TypeVar("ResultT")
DEFAULT_RING_BYTES = 16 << 20


class Request(msgspec.Struct, Generic[ResultT], frozen=True, kw_only=True, tag=True):
    """A job, and what to learn by running it."""

    job: Job

    def result_type(self) -> type[ResultT]:
        raise NotImplementedError


class RunRequest(Request[RunResult], frozen=True, kw_only=True):
    """Calls the function."""

    keeps_globals: bool = False
    """Whether the module stays loaded, so that the next such request finds its globals as this one left them."""

    def result_type(self) -> type[RunResult]:
        return RunResult


class CrashedSite(msgspec.Struct, frozen=True):
    """A command that ended an earlier worker."""

    offset: int
    message: str


class ProfileRequest(Request[Profile], frozen=True, kw_only=True):
    """Times the selected sites and the whole call on one backend."""

    backend: str
    """A name in `backends/registry.py`."""
    tools: IreeTools = IreeTools()
    crashed: tuple[CrashedSite, ...] = ()
    """The commands to leave out. `Worker` adds to them when it repeats a request after a crash."""
    turn: int | None = None
    """If two programs are timed in turns, how many this one has had. A turn is short, and only the first compiles."""

    def result_type(self) -> type[Profile]:
        return Profile


class TraceRequest(Request[TraceResult], frozen=True, kw_only=True):
    """Records what the workgroups of the selected sites do."""

    ring_bytes: int = DEFAULT_RING_BYTES
    records_memory: bool = False
    """Whether every load and store is recorded."""
    watched_offset: int | None = None
    """The offset of an op in a kernel whose values are to be summarised."""
    wants_capture: bool = False
    wants_timeline: bool = False

    def result_type(self) -> type[TraceResult]:
        return TraceResult


class SanitizeRequest(Request[SanitizeResult], frozen=True, kw_only=True):
    """Looks for faults at the selected sites."""

    checks: frozenset[Check] = frozenset(Check)

    def result_type(self) -> type[SanitizeResult]:
        return SanitizeResult


class OperandsRequest(Request[Reproducer], frozen=True, kw_only=True):
    """Makes the reproducer of the first selected site that the call reaches."""

    origin: str = "the program"
    """What the reproducer's heading calls the file that it came from."""

    def result_type(self) -> type[Reproducer]:
        return Reproducer


class VerifyRequest(Request[VerifyResult], frozen=True, kw_only=True):
    """Compares IREE's results for the selected sites with ours."""

    tools: IreeTools = IreeTools()
    rtol: float | None = None
    atol: float | None = None
    origin: str = "the program"
    """What a reproducer's heading calls the file that it came from."""
    starts_with_sites: bool = True
    """If not, the whole call is compared at once, and its sites only if it differs."""

    def result_type(self) -> type[VerifyResult]:
        return VerifyResult


class BisectRequest(Request[BisectResult], frozen=True, kw_only=True):
    """Runs the dumps of kernels on the operands of their sites."""

    tools: IreeTools = IreeTools()
    is_log: bool = False
    """Whether the job's text is a pass log."""
    log: bytes | None = None
    """If not, the log of the job's program. Without that too, IREE prints one for the selected sites."""
    kernels: frozenset[str] | None = None
    """The names of the kernels to look at, or None for all."""
    only_dump: int | None = None
    """The number of the one dump to run. No pass is blamed then."""
    rtol: float | None = None
    atol: float | None = None
    seconds: float
    """After which no further dump is run."""
    stops_at_fault: bool = False
    """Whether only the pass is wanted, and neither the later dumps nor the op."""

    def result_type(self) -> type[BisectResult]:
        return BisectResult


class InputProgram(msgspec.Struct, frozen=True):
    """What a job's module was compiled from, and the flags that this took."""

    text: bytes
    flags: list[str]
    quoted_path: str
    """The user's file, as the locations in the job's module spell it."""


class OptimizeRequest(Request[OptimizeResult], frozen=True, kw_only=True):
    """Searches for the fastest module that stock IREE runs. The job's module is at the stream phase."""

    tools: IreeTools = IreeTools()
    runner: Prefix | None = None
    """What starts the tools that run a module, if they are not to run directly on this machine."""
    input_program: InputProgram | None = None
    """Without it, no flags are searched."""
    budget: float
    """The seconds after which no further trial starts."""
    embedding: Embedding = "auto"
    expected: tuple[Input | None, ...] = ()
    """What the user says that each result of the call must be."""
    rtol: float | None = None
    atol: float | None = None

    def result_type(self) -> type[OptimizeResult]:
        return OptimizeResult


class RecordRequest(Request[Recording], frozen=True, kw_only=True):
    """Calls the function, and writes every tensor that it makes into a folder."""

    folder: str
    on_iree: IreeTools | None = None
    """With these, IREE runs each dispatch."""

    def result_type(self) -> type[Recording]:
        return Recording


class DriftRequest(Request[Drift], frozen=True, kw_only=True):
    """Finds where the values of a call part from those of a recording."""

    reference: Recording
    reference_job: Job | None = None
    """The call that was recorded, if it is of a program that our device runs. It is needed to compare single ops."""
    site_nodes: dict[int, str] = {}
    """The node that each site was compiled from, by the site's offset."""
    folder: str
    on_iree: IreeTools | None = None

    def result_type(self) -> type[Drift]:
        return Drift


class CaptureRequest(Request[Capture], frozen=True, kw_only=True):
    """Calls the function, and copies the tensors of one execution of a site into a folder."""

    site: int | None
    """Its position among the program's sites. With None, the function's arguments and results are copied."""
    execution: int
    folder: str
    most_bytes: int
    reference: Recording | None = None
    """With this, the call is made as a comparison makes it, and each tensor gets its partner's values."""
    partners: Sequence[Partner] = ()
    on_iree: IreeTools | None = None

    def result_type(self) -> type[Capture]:
        return Capture


AnyRequest = (
    RunRequest
    | ProfileRequest
    | TraceRequest
    | SanitizeRequest
    | OperandsRequest
    | VerifyRequest
    | BisectRequest
    | OptimizeRequest
    | RecordRequest
    | DriftRequest
    | CaptureRequest
)
