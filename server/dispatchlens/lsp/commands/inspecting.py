"""The commands that run the program to look into it, and leave what they see on its lines."""

from lsprotocol import types

from dispatchlens.errors import UsageError
from dispatchlens.lsp.commands.answers import Answer
from dispatchlens.lsp.commands.drifting import find_drift
from dispatchlens.lsp.commands.inputs import Ask, prepare_function, prepare_sites
from dispatchlens.lsp.commands.invocation import Invocation
from dispatchlens.lsp.commands.recording import Recorder, possible_places, selected_ops
from dispatchlens.lsp.commands.running import run_on_worker
from dispatchlens.lsp.measurements import INSTRUMENTATION, OUTPUTS, Message, Reach
from dispatchlens.operations.sanitize import SanitizeReport, SanitizeRequest, sanitize
from dispatchlens.operations.trace import TraceRequest, trace, watched_op
from dispatchlens.operations.verify import VerifyReport, VerifyRequest, verify
from dispatchlens.wording.runs import output_summary, what_was_sanitized, what_was_verified
from dispatchlens.wording.traces import trace_message, watch_message
from dispatchlens.workspace.findings import ReportedFinding
from dispatchlens_hal.protocol.findings import SANITIZE_CODES, VERIFY_CODES

_FINDINGS_NAMED = 4


async def trace_sites(invocation: Invocation) -> Answer:
    """Leaves on each selected site what its workgroups did."""
    prepared = await prepare_sites(invocation)
    workspace = prepared.workspace
    records_memory = bool(invocation.arguments.memory)
    request = TraceRequest(call=prepared.call, selection=prepared.selection, records_memory=records_memory)
    with Recorder(invocation.document, workspace.source, selected_ops(prepared.resolved())) as recorder:
        result = await run_on_worker(invocation, workspace, "Tracing", lambda: trace(workspace, request))
        for site in result.trace.sites:
            recorder.add(site.offset, Message(INSTRUMENTATION, trace_message(site, result.trace)))
    return Answer(result.trace)


async def watch_value(invocation: Invocation) -> Answer:
    """Leaves on an op of a kernel the values that it computed. The op is on the first line of the range."""
    if invocation.arguments.range is None:
        raise UsageError(f"{invocation.command} needs the range of a value in a kernel")
    line = invocation.arguments.range.start.line + 1
    if invocation.is_about_input_program:
        prepared = await prepare_function(invocation, Ask.IF_MISSING)
    else:
        prepared = await prepare_sites(invocation)
    workspace = prepared.workspace
    request = TraceRequest(call=prepared.call, selection=prepared.selection, watched_line=line)
    with Recorder(invocation.document, workspace.source, [watched_op(workspace.source, line)]) as recorder:
        result = await run_on_worker(invocation, workspace, "Watching a value", lambda: trace(workspace, request))
        if watched := result.trace.watched:
            recorder.add(watched.offset, Message(INSTRUMENTATION, watch_message(watched, result.trace)))
    return Answer(result.trace)


async def sanitize_sites(invocation: Invocation) -> Answer:
    """Leaves the faults of a checked run as diagnostics, and the range of each site's outputs for its hover."""
    prepared = await prepare_sites(invocation)
    workspace = prepared.workspace
    request = SanitizeRequest(call=prepared.call, selection=prepared.selection)
    with Recorder(invocation.document, workspace.source, possible_places(workspace.source), Reach.PROGRAM) as recorder:
        report = await run_on_worker(invocation, workspace, "Sanitizing", lambda: sanitize(workspace, request))
        recorder.replace_findings(report.findings, report.data, SANITIZE_CODES)
        for site in report.sites:
            summaries = [output_summary(output) for output in site.outputs]
            recorder.add(site.offset, Message(OUTPUTS, f"{report.data} data", output_summaries=summaries))
    kind = types.MessageType.Warning if report.findings else types.MessageType.Info
    invocation.server.tell(_sanitize_summary(report), kind)
    return Answer(report)


async def verify_sites(invocation: Invocation) -> Answer:
    """Compares our results with IREE's, and leaves a diagnostic on the first site at which they differ."""
    if invocation.arguments.against is not None:
        return await find_drift(invocation)
    prepared = await prepare_sites(invocation)
    workspace = prepared.workspace
    request = VerifyRequest(call=prepared.call, selection=prepared.selection)
    title = "Verifying against IREE"
    call = prepared.resolved()
    ops = possible_places(call.source) if call.sites is None else selected_ops(call)
    with Recorder(invocation.document, workspace.source, ops, Reach.PROGRAM) as recorder:
        outcome = await run_on_worker(invocation, workspace, title, lambda: verify(workspace, request))
        report = outcome.report
        recorder.replace_findings(report.findings, report.data, VERIFY_CODES)
    invocation.server.tell(_verify_summary(report))
    return Answer(report)


def _code_and_line(finding: ReportedFinding) -> str:
    return f"{finding.code} at line {finding.line}"


def _sanitize_summary(report: SanitizeReport) -> str:
    findings = "; ".join(map(_code_and_line, report.findings[:_FINDINGS_NAMED])) or "no findings"
    return " ".join([f"Sanitized: {findings}.", *what_was_sanitized(report)])


def _verify_summary(report: VerifyReport) -> str:
    findings = [f"{_code_and_line(finding)}." for finding in report.findings]
    return " ".join([*findings, *what_was_verified(report)])
