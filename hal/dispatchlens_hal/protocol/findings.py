"""What `sanitize` and `verify` find by running a program."""

from enum import StrEnum
from typing import Literal

import msgspec
from msgspec import UNSET, UnsetType

from dispatchlens_grammar.positions import Line
from dispatchlens_hal.protocol.common import Data, Place, StandIn
from dispatchlens_hal.protocol.runs import Reproducer


class Check(StrEnum):
    """Something that the sanitizer can look for."""

    NAN = "nan"
    BOUNDS = "bounds"
    UNINITIALIZED = "uninitialized"
    RACE = "race"
    DIVISION = "division"
    USE_AFTER_FREE = "use-after-free"


class FindingCode(StrEnum):
    """The kind of a finding."""

    FIRST_NAN = "first-nan"
    FIRST_INF = "first-inf"
    OUT_OF_BOUNDS = "out-of-bounds"
    UNINITIALIZED_READ = "uninitialized-read"
    RACE = "race"
    DIVISION_BY_ZERO = "division-by-zero"
    USE_AFTER_FREE = "use-after-free"
    RUN_FAILED = "run-failed"
    MISMATCH = "mismatch"
    IREE_FAILED = "iree-failed"
    DRIFT = "drift"


VERIFY_CODES = (FindingCode.MISMATCH, FindingCode.IREE_FAILED)
SANITIZE_CODES = tuple(code for code in FindingCode if code not in (*VERIFY_CODES, FindingCode.DRIFT))


class RelatedPlace(Place, frozen=True, kw_only=True):
    """Another op that takes part in a finding."""

    message: str
    """The part that the op plays."""


class RunFinding(Place, frozen=True, kw_only=True):
    """A fault that a run showed at a site."""

    severity: Literal["error", "warning"]
    """How grave the fault is."""
    code: FindingCode
    """The kind of fault."""
    message: str
    """What happened."""
    related: list[RelatedPlace]
    """The other ops that take part."""
    passed_on: list[Line] | UnsetType = UNSET
    """For the first NaN or Inf, the lines of the later sites that also write one."""


class OutputSummary(msgspec.Struct, frozen=True, kw_only=True):
    """The values of a tensor that a site wrote. If it wrote only a part, the figures are of that part."""

    binding: int | None
    """The binding that holds the tensor."""
    type: str | None
    """The tensor's shape and element type."""
    count: int
    """How many elements were written."""
    min: float | str | None = None
    """The least value that is not NaN. One that is not finite is written as text."""
    max: float | str | None = None
    """The greatest value that is not NaN."""
    mean: float | str | None = None
    """The mean of the values that are not NaN."""
    nan: int | None = None
    """How many elements are NaN."""
    inf: int | None = None
    """How many elements are infinite."""
    zero: int | None = None
    """How many elements are zero."""


class OpValue(Place, frozen=True, kw_only=True):
    """What one op of a kernel computed on the way to an element."""

    op: str
    """The name of the op."""
    result: str
    """The name of its result in the analysed text."""
    value: int | float | str
    """The value. One that is not finite is written as text."""
    indices: list[int] | None
    """Which element that is, if the result is a tensor."""
    operands: list[int | float | str | None]
    """The scalar operands that gave it. One that is not known is null."""
    step: tuple[int, int] | None
    """Inside a reduction, which step that was, counted from 0, and how many steps there are."""


class ElementValues(Place, frozen=True, kw_only=True):
    """The values of a site's kernel at its first NaN or Inf."""

    code: FindingCode
    """The finding that they explain."""
    element: list[int] | None
    """The indices of the element, or null if the kernel could not be followed to it."""
    values: list[OpValue]
    """A value of each op that leads to the element, in the order in which they are computed."""


class SanitizedSite(Place, frozen=True, kw_only=True):
    """A site that was checked."""

    outputs: list[OutputSummary]
    """What its first execution wrote. The list is empty without the `nan` check."""


class UncheckedSite(Place, frozen=True, kw_only=True):
    """A site that was not checked or compared, or not in full."""

    symbol: str
    """The export that is dispatched, as the site writes it."""
    reason: str
    """What was left out, and why."""


class SanitizeResult(msgspec.Struct, frozen=True, kw_only=True):
    """What a checked run on our own device found."""

    function: str | None
    """The function that was called."""
    data: Data
    """Whether the run used only the user's data."""
    checks: list[Check]
    """What was looked for."""
    stopped: str | None
    """Why the call did not reach its end, or null if it did."""
    findings: list[RunFinding]
    """The faults, in the order of the text."""
    first_values: list[ElementValues]
    """What the kernel's ops computed at the first NaN, and at the first Inf."""
    sites: list[SanitizedSite]
    """The sites that were checked, in the order in which they ran."""
    skipped: list[UncheckedSite]
    """The sites that were not checked, or not in full."""
    undecided: list[UncheckedSite]
    """The sites that may read what a dead tensor left in a transient. Scheduled IR does not tell."""
    device_ns: int
    """The time spent in kernels and in scanning their results, in nanoseconds."""


class CallComparison(msgspec.Struct, frozen=True, kw_only=True):
    """How the results of the whole call on IREE compare with ours."""

    status: Literal["agrees", "differs", "skipped"]
    """The outcome. A call that differs also has a finding."""
    reason: str | None = None
    """Why it was skipped, how it differs, or why agreeing shows little."""


class Caveat(Place, frozen=True, kw_only=True):
    """A site on which the two agree, though that shows little."""

    reason: str
    """Why it shows little, such as that an output is all zeros."""


class Verification(msgspec.Struct, frozen=True, kw_only=True):
    """How IREE's results compare with those of our own device, dispatch by dispatch."""

    function: str | None
    """The function that was called."""
    data: Data
    """Whether the run used only the user's data."""
    synthetic: list[StandIn]
    """What was made up."""
    findings: list[RunFinding]
    """The first site at which IREE differs or fails. The comparison ends there."""
    agreed: list[Line]
    """The lines of the sites on which the two agree."""
    skipped: list[UncheckedSite]
    """The sites that were not compared."""
    caveats: list[Caveat]
    """The sites on which agreeing shows little."""
    call: CallComparison
    """How the whole call compares."""


WrongSide = Literal["ours", "iree", "both"]


class Culprit(Place, frozen=True, kw_only=True):
    """The op at which `verify` found a mismatch. It is a command, or the function if no one command differs."""

    side: WrongSide
    """Whose values are further from those of our plain, in-order kernel than rounding explains."""


class VerifyResult(msgspec.Struct, frozen=True, kw_only=True):
    """A verification, with the files that are not in its JSON."""

    verification: Verification
    culprit: Culprit | None = None
    """Who is wrong, if there is a `mismatch`."""
    reproducer: Reproducer | None = None
    """The dispatch whose results differ, if there is one."""
