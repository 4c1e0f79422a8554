"""`sanitize`: runs a call with checks for NaNs, bounds, initialisation, races and division by zero."""

import dataclasses

import msgspec

from dispatchlens.errors import Error
from dispatchlens.workspace.calls import CallSpec, ResolvedCall
from dispatchlens.workspace.execution import execute, job_for, prepare_call
from dispatchlens.workspace.findings import ReportedFinding, reported_from_run
from dispatchlens.workspace.selections import Selection
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.effects.hazards import return_of
from dispatchlens_grammar.document import Document
from dispatchlens_hal.protocol import requests
from dispatchlens_hal.protocol.common import Data
from dispatchlens_hal.protocol.findings import Check, ElementValues, FindingCode, SanitizedSite, UncheckedSite


class SanitizeRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for a checked run of the selected sites."""

    call: CallSpec = CallSpec()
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
    first_values: list[ElementValues]
    """What the kernel's ops computed at the first NaN, and at the first Inf."""
    sites: list[SanitizedSite]
    """The sites that were checked, in the order in which they ran."""
    skipped: list[UncheckedSite]
    """The sites that were not checked, or not in full."""
    device_ns: int
    """The time spent in compiled kernels and in scanning results, in nanoseconds. Simulated kernels add none."""


def sanitize(workspace: Workspace, request: SanitizeRequest) -> SanitizeReport:
    """Returns the faults that a call shows at the selected sites."""
    workspace = workspace.with_dump_put_back()
    call = prepare_call(workspace, request.call, request.selection)
    result = execute(workspace, requests.SanitizeRequest(job=job_for(call), checks=request.checks))
    findings = [reported_from_run(call.source, finding) for finding in result.findings]
    undecided = result.undecided
    if call.source.original and Check.UNINITIALIZED in request.checks and not result.stopped:
        found = {(finding.code, finding.line) for finding in findings}
        reads = _unwritten_reads_in_tensors(workspace, call)
        if reads is not None:
            undecided = []
            findings += [read for read in reads if (read.code, read.line) not in found]
            findings.sort(key=lambda finding: finding.offset)
    return SanitizeReport(
        function=result.function,
        data=result.data,
        checks=result.checks,
        skipped_checks=[check for check in Check if check not in result.checks],
        stopped=result.stopped,
        findings=findings,
        first_values=result.first_values,
        sites=result.sites,
        skipped=[*result.skipped, *undecided],
        device_ns=result.device_ns,
    )


def _unwritten_reads_in_tensors(workspace: Workspace, call: ResolvedCall) -> list[ReportedFinding] | None:
    """Returns the reads of unwritten elements in an input program, or None if its flow phase cannot be run.

    IREE lets tensors take turns in one transient. A partly written tensor that lies where a dead one lay then has the
    same stream IR as an update of the old one in place. At the flow phase, the two are still different values.
    """
    stream = call.source
    try:
        flow = Source(stream.name, Document(workspace.at_phase("flow")), 0, stream.original)
        job = job_for(dataclasses.replace(call, source=flow, sites=None))
        request = requests.SanitizeRequest(job=job, checks=frozenset({Check.UNINITIALIZED}))
        result = execute(dataclasses.replace(workspace, compiled=flow), request)
    except Error:
        return None
    if result.stopped:
        return None
    # A finding's offset is that of the op in the stream phase that came from the same place.
    sites = {stream.own_offset(site.op.start): site.op for site in reversed(stream.program.sites)}
    reads = []
    for finding in result.findings:
        op = sites.get(flow.own_offset(finding.offset)) or return_of(call.function())
        if finding.code is FindingCode.UNINITIALIZED_READ and call.includes(op):
            reads.append(msgspec.structs.replace(reported_from_run(flow, finding), offset=op.start, related=[]))
    return reads
