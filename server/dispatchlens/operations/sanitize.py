"""`sanitize`: runs a call with checks for NaNs, bounds, initialisation, races and division by zero."""

import msgspec

from dispatchlens.workspace.calls import Call
from dispatchlens.workspace.execution import execute, job_for, prepare_call
from dispatchlens.workspace.findings import ReportedFinding, reported_from_run
from dispatchlens.workspace.selections import Selection
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_hal.protocol import requests
from dispatchlens_hal.protocol.common import Data
from dispatchlens_hal.protocol.findings import Check, SanitizedSite, UncheckedSite


class SanitizeRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for a checked run of the selected sites."""

    call: Call = Call()
    selection: Selection = Selection()
    checks: frozenset[Check] = frozenset(Check)


class SanitizeReport(msgspec.Struct, frozen=True, kw_only=True):
    """What a checked run on our own device found."""

    function: str | None
    """The function that was called."""
    data: Data
    """Whether the run used only the user's data."""
    checks: list[Check]
    """What was looked for."""
    skipped_checks: list[Check]
    """What was not looked for."""
    stopped: str | None
    """Why the call did not reach its end, or null if it did."""
    findings: list[ReportedFinding]
    """The faults, in the order of the text."""
    sites: list[SanitizedSite]
    """The sites that were checked, in the order in which they ran."""
    skipped: list[UncheckedSite]
    """The sites that were not checked, or not in full."""
    device_ns: int
    """The time spent in kernels and in scanning their results, in nanoseconds."""


def sanitize(workspace: Workspace, request: SanitizeRequest) -> SanitizeReport:
    """Returns the faults that a call shows at the selected sites."""
    call = prepare_call(workspace, request.call, request.selection)
    result = execute(workspace, requests.SanitizeRequest(job=job_for(call), checks=request.checks))
    findings = [reported_from_run(call.source, finding) for finding in result.findings]
    return SanitizeReport(
        function=result.function,
        data=result.data,
        checks=result.checks,
        skipped_checks=[check for check in Check if check not in result.checks],
        stopped=result.stopped,
        findings=findings,
        sites=result.sites,
        skipped=result.skipped,
        device_ns=result.device_ns,
    )
