"""Checks a document after a pause in typing, and publishes its findings and measurements."""

import asyncio
import functools
from collections.abc import Callable, Iterator

from lsprotocol import types

from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.measurements import NO_DIAGNOSTICS
from dispatchlens.lsp.results import Verification
from dispatchlens.lsp.server import LensServer
from dispatchlens.lsp.snapshots import HUGE_FUNCTION_BYTES, Snapshot
from dispatchlens.operations.check import may_lint
from dispatchlens_analyses.checking import lint_findings, static_findings
from dispatchlens_analyses.findings import SEVERITIES, Finding
from dispatchlens_analyses.model.program import program_of

_TYPING_PAUSE_SECONDS = 0.12
_LINT_PATIENCE_SECONDS = 0.25  # If the lints take longer, the errors are published without waiting for them.
_FINDING_LIMIT = 900  # VS Code shows a thousand diagnostics, and measurements need their room.


def check_soon(server: LensServer, document: OpenDocument, pause: float = _TYPING_PAUSE_SECONDS) -> None:
    """Checks a document after a pause, in place of any check that is waiting or under way."""
    if document.check:
        document.check.cancel()
    document.check = server.in_background(_check(server, document, pause))


async def _check(server: LensServer, document: OpenDocument, pause: float) -> None:
    await asyncio.sleep(pause)
    document.findings = await _collect(server, document, _static_batches)
    early_errors = server.in_background(_publish(server, document, after=_LINT_PATIENCE_SECONDS))
    try:
        document.findings = [*document.findings, *await _collect(server, document, _lint_batches)]
    finally:
        early_errors.cancel()
    await _publish(server, document)
    if len(document.text) >= HUGE_FUNCTION_BYTES:
        server.refresh_hints()  # They may have been given without the dry run.
    server.refresh_dispatches_view(document)


async def _collect(
    server: LensServer, document: OpenDocument, batches_of: Callable[[Snapshot], Iterator[list[Finding]]]
) -> list[Finding]:
    """Returns the findings of all batches. Between two batches, the editor's queries go first."""
    findings: list[Finding] = []
    batches = await document.query(batches_of)

    def take_batches(snapshot: Snapshot) -> bool:
        for batch in batches:
            findings.extend(batch)
            snapshot.stop_if_cancelled()
            if document.has_waiting_queries:
                return True
        return False

    try:
        while await document.query(take_batches):
            pass
    except Exception as error:  # A bug of ours in one lint must not cost the user what was found before it.
        server.report_server_error(error, None)
    return findings


def _static_batches(snapshot: Snapshot) -> Iterator[list[Finding]]:
    for chunk in snapshot.content.chunks:
        yield from static_findings(chunk)


def _lint_batches(snapshot: Snapshot) -> Iterator[list[Finding]]:
    environment = snapshot.environment
    for chunk in snapshot.content.chunks:
        if may_lint(chunk, snapshot.findings):
            shapes = environment.input_shapes(program_of(chunk))
            yield from lint_findings(chunk, shapes, environment.settings.disabled_lints)


async def _publish(server: LensServer, document: OpenDocument, after: float = 0) -> None:
    await asyncio.sleep(after)
    params = await document.query(functools.partial(_diagnostics, settings_note=document.settings_note))
    if server.is_open(document) and params.version == document.version:
        server.text_document_publish_diagnostics(params)


def _diagnostics(snapshot: Snapshot, settings_note: str | None) -> types.PublishDiagnosticsParams:
    """Returns the gravest findings, notes about the whole document, and the measurements that are still true."""
    verification = snapshot.results.outcome(Verification, snapshot.environment)
    findings = [*snapshot.findings, *(verification.findings if verification else ())]
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    shown = findings[:_FINDING_LIMIT]

    notes = [settings_note] if settings_note else []
    if len(findings) > _FINDING_LIMIT:
        notes.append(f"{len(findings) - _FINDING_LIMIT} more findings are not shown; `dispatchlens check` lists all")
    shown += (Finding((0, 0), "warning", "settings", note) for note in notes)

    for op in snapshot.measured_ops():
        for message, measurement in snapshot.measurements_at(op):
            if message.code not in NO_DIAGNOSTICS:
                related = [(other, text) for offset, text in measurement.related if (other := snapshot.op_at(offset))]
                shown.append(Finding(op, message.severity, message.code, message.text, related))
    diagnostics = [as_diagnostic(snapshot, finding) for finding in shown]
    return types.PublishDiagnosticsParams(snapshot.uri, diagnostics, snapshot.version)


def as_diagnostic(snapshot: Snapshot, finding: Finding) -> types.Diagnostic:
    related_information = [
        types.DiagnosticRelatedInformation(snapshot.location(op.name_span), text) for op, text in finding.related
    ]
    return types.Diagnostic(
        range=snapshot.range(*finding.span),
        message=finding.message,
        severity=types.DiagnosticSeverity(SEVERITIES.index(finding.severity) + 1),
        code=finding.code,
        source="dispatchlens",
        related_information=related_information or None,
    )
