"""Checks a document after a pause in typing, and publishes its findings and measurements.

A check runs on the message loop, since it reads the live document. It hands the loop back every few milliseconds, so
that no request waits long, and the next edit cancels it.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator

from lsprotocol import types

from dispatchlens.lsp.current_results import CurrentMessage, current_messages
from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.measurements import NO_DIAGNOSTICS
from dispatchlens.lsp.results import Producer
from dispatchlens.lsp.server import LensServer
from dispatchlens.operations.check import may_lint
from dispatchlens_analyses.checking import lint_findings, static_findings
from dispatchlens_analyses.findings import Finding
from dispatchlens_analyses.model.program import program_of

_TYPING_PAUSE_SECONDS = 0.12
_SLICE_SECONDS = 0.004
_YIELD_SECONDS = 0.0005  # Long enough for the thread that reads requests to get a turn.
_LINT_PATIENCE_SECONDS = 0.25  # If the lints take longer, the errors are published without waiting for them.
_FINDING_LIMIT = 900  # VS Code shows a thousand diagnostics, and measurements need their room.
_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "information": types.DiagnosticSeverity.Information,
    "hint": types.DiagnosticSeverity.Hint,
}


def check_soon(server: LensServer, document: OpenDocument, pause: float = _TYPING_PAUSE_SECONDS) -> None:
    """Checks a document after a pause, in place of any check that is waiting or under way."""
    document.cancel_check()
    document.check_task = server.in_background(_check(server, document, pause))


async def _check(server: LensServer, document: OpenDocument, pause: float) -> None:
    await asyncio.sleep(pause)
    findings: list[Finding] = []
    try:
        await _collect(_static_batches(document), findings)
        document.findings = findings
        await _collect(_lint_batches(document, findings), findings, when_slow=lambda: _publish(server, document))
    finally:
        # A bug of ours in one lint goes to the log, and must not cost the user what was found before it.
        was_cancelled = document.check_task is not asyncio.current_task()
        if not was_cancelled:
            document.findings = findings
            _publish(server, document)
            if document.has_provisional_hints:
                document.has_provisional_hints = False
                server.refresh_views(document)
            else:
                server.refresh_dispatches_view(document)


async def _collect(
    batches: Iterable[list[Finding]], findings: list[Finding], when_slow: Callable[[], None] | None = None
) -> None:
    """Appends batches to `findings` a slice of time at a time. `when_slow` is called once if that takes long."""
    began = time.monotonic()
    slice_began = began
    for batch in batches:
        findings += batch
        now = time.monotonic()
        if now - slice_began <= _SLICE_SECONDS:
            continue
        if when_slow and now - began > _LINT_PATIENCE_SECONDS:
            when_slow()
            when_slow = None
        await asyncio.sleep(_YIELD_SECONDS)
        slice_began = time.monotonic()


def _static_batches(document: OpenDocument) -> Iterator[list[Finding]]:
    for chunk in document.parsed.chunks:
        yield from static_findings(chunk)


def _lint_batches(document: OpenDocument, static: list[Finding]) -> Iterator[list[Finding]]:
    sound_chunks = [chunk for chunk in document.parsed.chunks if may_lint(chunk, static)]
    for chunk in sound_chunks:
        yield from lint_findings(chunk, document.input_shapes(program_of(chunk)), document.settings.disabled_lints)


def _publish(server: LensServer, document: OpenDocument) -> None:
    if not server.is_open(document):
        return
    diagnostics = [as_diagnostic(document, finding) for finding in _findings_to_show(document)]
    params = types.PublishDiagnosticsParams(document.uri, diagnostics, document.version)
    server.text_document_publish_diagnostics(params)


def _findings_to_show(document: OpenDocument) -> Iterator[Finding]:
    """Yields the gravest findings, notes about the whole document, and the measurements that still hold."""
    verified = document.results.outcome_of(Producer.VERIFIER, document.environment)
    findings = [*document.findings, *(verified if isinstance(verified, list) else ())]
    findings.sort(key=lambda finding: _SEVERITIES[finding.severity])
    yield from findings[:_FINDING_LIMIT]

    notes = [document.settings_note] if document.settings_note else []
    if len(findings) > _FINDING_LIMIT:
        notes.append(f"{len(findings) - _FINDING_LIMIT} more findings are not shown; `dispatchlens check` lists all")
    for note in notes:
        yield Finding((0, 0), "warning", "settings", note)

    for current in current_messages(document):
        if current.message.code not in NO_DIAGNOSTICS:
            yield _as_finding(document, current)


def _as_finding(document: OpenDocument, current: CurrentMessage) -> Finding:
    related = [(op, text) for offset, text in current.related if (op := document.op_at(offset))]
    message = current.message
    return Finding(current.op, message.severity, message.code, message.text, related)


def as_diagnostic(document: OpenDocument, finding: Finding) -> types.Diagnostic:
    related_information = [
        types.DiagnosticRelatedInformation(document.location(op.name_span), text) for op, text in finding.related
    ]
    return types.Diagnostic(
        range=document.range(*finding.span),
        message=finding.message,
        severity=_SEVERITIES[finding.severity],
        code=finding.code,
        source="dispatchlens",
        related_information=related_information or None,
    )
