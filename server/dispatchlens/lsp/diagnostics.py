"""Checks documents after a pause in typing, a slice at a time, so that requests never wait long."""

import asyncio
import time
from collections.abc import Iterable, Iterator

from lsprotocol import types

from dispatchlens.lsp import results
from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.server import server
from dispatchlens_analyses.checking import lint_findings, static_findings
from dispatchlens_analyses.findings import SEVERITIES, Finding
from dispatchlens_analyses.model.program import program_of

_PAUSE, _SLICE, _PATIENCE = 0.12, 0.004, 0.25
_FINDINGS_SHOWN = 900  # VS Code shows a thousand, and measurements need their room.


def check_soon(document: OpenDocument, pause: float = _PAUSE) -> None:
    if document.checking:
        document.checking.cancel()
    document.checking = asyncio.ensure_future(_check(document, pause))


async def _collected(
    batches: Iterable[list[Finding]], into: list[Finding], document: OpenDocument, interim: float | None = None
) -> None:
    deadline = time.monotonic() + _SLICE
    for batch in batches:
        into += batch
        if (now := time.monotonic()) > deadline:
            if interim and now > interim:
                interim = None
                publish(document)
            await asyncio.sleep(0.0005)
            deadline = time.monotonic() + _SLICE


async def _check(document: OpenDocument, pause: float) -> None:
    await asyncio.sleep(pause)
    found: list[Finding] = []
    try:
        await _collected(
            (batch for chunk in document.document.chunks for batch in static_findings(chunk)), found, document
        )
        document.findings = found
        await _collected(_lints(document, found), found, document, time.monotonic() + _PATIENCE)
    except Exception as error:
        document.findings = found
        server.report_server_error(error, None)
    publish(document)
    if server.has_extension:
        server.protocol.notify("dispatchlens/resultsChanged", {"uri": document.uri})


def _lints(document: OpenDocument, found: list[Finding]) -> Iterator[list[Finding]]:
    errors = [finding.span[0] for finding in found if finding.severity == "error"]
    for chunk in document.document.chunks:
        if not any(chunk.start <= offset <= chunk.end for offset in errors):
            yield from lint_findings(chunk, document.shapes(program_of(chunk)), document.settings.disabled_lints)


def _severity(name: str) -> types.DiagnosticSeverity:
    return types.DiagnosticSeverity(SEVERITIES.index(name) + 1)


def as_diagnostic(document: OpenDocument, finding: Finding) -> types.Diagnostic:
    related = [
        types.DiagnosticRelatedInformation(document.location(op.name_span), text) for op, text in finding.related
    ]
    return types.Diagnostic(
        document.range(*finding.span),
        finding.message,
        _severity(finding.severity),
        finding.code,
        source="dispatchlens",
        related_information=related or None,
    )


def publish(document: OpenDocument) -> None:
    if server.documents.get(document.uri) is not document:
        return
    findings = sorted(document.findings + document.verified, key=lambda finding: SEVERITIES.index(finding.severity))
    diagnostics = [as_diagnostic(document, finding) for finding in findings[:_FINDINGS_SHOWN]]
    notes = document.notes + (
        [f"{len(findings) - _FINDINGS_SHOWN} more findings are not shown; `dispatchlens check` lists all"]
        if len(findings) > _FINDINGS_SHOWN
        else []
    )
    diagnostics += (as_diagnostic(document, Finding((0, 0), "warning", "settings", note)) for note in notes)
    for result, op in results.current(document):
        if result.code != results.OUTPUTS:
            others = ((document.op_at(mark.offset), text) for mark, text in result.related if mark.offset is not None)
            related = [(other, text) for other, text in others if other]
            diagnostics.append(
                as_diagnostic(document, Finding(op, result.severity, result.code, result.message, related))
            )
    server.text_document_publish_diagnostics(
        types.PublishDiagnosticsParams(document.uri, diagnostics, document.version)
    )
