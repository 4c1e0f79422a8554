"""The commands that run the program to look into it, and leave what they see on its lines."""

from lsprotocol import types

from dispatchlens.errors import UsageError
from dispatchlens.lsp.commands.answers import Answer
from dispatchlens.lsp.commands.drifting import find_drift
from dispatchlens.lsp.commands.inputs import Ask, prepare_function, prepare_sites
from dispatchlens.lsp.commands.invocation import Invocation
from dispatchlens.lsp.commands.viewing import leave_first_values
from dispatchlens.lsp.jobs import Needs
from dispatchlens.lsp.measurements import INSTRUMENTATION, OUTPUTS, Message, Reach
from dispatchlens.lsp.results import Producer
from dispatchlens.operations.sanitize import SanitizeReport, SanitizeRequest, sanitize
from dispatchlens.operations.trace import TraceRequest, trace
from dispatchlens.operations.verify import VerifyReport, VerifyRequest, verify
from dispatchlens.wording.runs import output_summary, what_was_sanitized, what_was_verified
from dispatchlens.wording.traces import trace_message, watch_message
from dispatchlens.workspace.findings import ReportedFinding

_FINDINGS_NAMED = 4


async def trace_sites(invocation: Invocation) -> Answer:
    """Leaves on each selected site what its workgroups did."""
    prepared = await prepare_sites(invocation)
    workspace = prepared.workspace
    records_memory = bool(invocation.arguments.memory)
    request = TraceRequest(call=prepared.call, selection=prepared.selection, records_memory=records_memory)
    result = await invocation.run("Tracing", lambda: trace(workspace, request), Needs.WORKER)
    writer = prepared.result_writer(invocation, Producer.TRACE)
    for site in result.trace.sites:
        writer.add(site.offset, {Reach.SITE: Message(INSTRUMENTATION, trace_message(site, result.trace))})
    await writer.commit()
    return Answer(result.trace)


async def watch_value(invocation: Invocation) -> Answer:
    """Leaves on an op of a kernel the values that it computed. The op is on the first line of the range."""
    if invocation.arguments.range is None:
        raise UsageError(f"{invocation.command} needs the range of a value in a kernel")
    line = invocation.arguments.range.start.line + 1
    if (await invocation.workspace()).file.is_input_program:
        prepared = await prepare_function(invocation, Ask.IF_MISSING)
    else:
        prepared = await prepare_sites(invocation)
    workspace = prepared.workspace
    request = TraceRequest(call=prepared.call, selection=prepared.selection, watched_line=line)
    result = await invocation.run("Watching a value", lambda: trace(workspace, request), Needs.WORKER)
    if watched := result.trace.watched:
        writer = prepared.result_writer(invocation, Producer.TRACE)
        writer.add(watched.offset, {Reach.PROGRAM: Message(INSTRUMENTATION, watch_message(watched, result.trace))})
        await writer.commit()
    return Answer(result.trace)


async def sanitize_sites(invocation: Invocation) -> Answer:
    """Leaves the faults of a checked run as diagnostics, and the range of each site's outputs for its hover."""
    prepared = await prepare_sites(invocation)
    workspace = prepared.workspace
    request = SanitizeRequest(call=prepared.call, selection=prepared.selection)
    report = await invocation.run("Sanitizing", lambda: sanitize(workspace, request), Needs.WORKER)
    writer = prepared.result_writer(invocation, Producer.SANITIZE)
    writer.add_findings(report.findings, report.data)
    for site in report.sites:
        summaries = [output_summary(output) for output in site.outputs]
        writer.add(site.offset, {Reach.PROGRAM: Message(OUTPUTS, f"{report.data} data", output_summaries=summaries)})
    leave_first_values(writer, workspace.source, report.first_values, report.data)
    await writer.commit(is_of_whole_chunk=True)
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
    report = (await invocation.run("Verifying against IREE", lambda: verify(workspace, request), Needs.WORKER)).report
    writer = prepared.result_writer(invocation, Producer.VERIFY)
    selected = prepared.resolved().sites
    for offset in selected or ():
        writer.add(offset, {})
    writer.add_findings(report.findings, report.data)
    await writer.commit(is_of_whole_chunk=selected is None)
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
