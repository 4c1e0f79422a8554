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


class FindingCode(StrEnum):
    """The kind of a finding."""

    FIRST_NAN = "first-nan"
    FIRST_INF = "first-inf"
    OUT_OF_BOUNDS = "out-of-bounds"
    UNINITIALIZED_READ = "uninitialized-read"
    RACE = "race"
    DIVISION_BY_ZERO = "division-by-zero"
    RUN_FAILED = "run-failed"
    MISMATCH = "mismatch"
    IREE_FAILED = "iree-failed"


VERIFY_CODES = (FindingCode.MISMATCH, FindingCode.IREE_FAILED)
SANITIZE_CODES = tuple(code for code in FindingCode if code not in VERIFY_CODES)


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
    """The values of a tensor that a site wrote. The figures are null if the site wrote only a part of it."""

    binding: int | None
    """The binding that holds the tensor."""
    type: str | None
    """The tensor's shape and element type."""
    count: int
    """How many elements the tensor has."""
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


class SanitizedSite(Place, frozen=True, kw_only=True):
    """A site that was checked."""

    outputs: list[OutputSummary]
    """What its first execution wrote. The list is empty without the `nan` check."""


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
    sites: list[SanitizedSite]
    """The sites that were checked, in the order in which they ran."""
    device_ns: int
    """The time spent in kernels and in scanning their results, in nanoseconds."""


class UnverifiedSite(Place, frozen=True, kw_only=True):
    """A selected site whose results were not compared."""

    symbol: str
    """The export that is dispatched, as the site writes it."""
    reason: str
    """Why its results were not compared."""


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
    skipped: list[UnverifiedSite]
    """The sites that were not compared."""


class VerifyResult(msgspec.Struct, frozen=True, kw_only=True):
    """A verification, with the files that are not in its JSON."""

    verification: Verification
    reproducer: Reproducer | None = None
    """The dispatch whose results differ, if there is one."""
