"""Checks a document after a pause in typing, and publishes its findings and measurements."""

import asyncio
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError

from lsprotocol import types

from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.expectations import unexpected
from dispatchlens.lsp.lint_pages import page_uri
from dispatchlens.lsp.measurements import NO_DIAGNOSTICS
from dispatchlens.lsp.results import Verification
from dispatchlens.lsp.server import LensServer
from dispatchlens.lsp.snapshots import Snapshot
from dispatchlens.lsp.urgency import QUICK_OPS
from dispatchlens.operations.check import may_lint
from dispatchlens_analyses.checking import lint_findings, static_findings
from dispatchlens_analyses.effects.memory import memory_of
from dispatchlens_analyses.effects.totals import site_cost
from dispatchlens_analyses.findings import SEVERITIES, Finding
from dispatchlens_analyses.model.program import program_of
from dispatchlens_analyses.model.sites import sites_in
from dispatchlens_analyses.statistics.labels import label_of

_TYPING_PAUSE_SECONDS = 0.12
_LINT_PATIENCE_SECONDS = 0.25  # If the lints take longer, the errors are published without waiting for them.
_FINDING_LIMIT = 900  # VS Code shows a thousand diagnostics, and measurements need their room.


def check_soon(server: LensServer, document: OpenDocument, pause: float = _TYPING_PAUSE_SECONDS) -> None:
    """Checks a document after a pause, in place of any check that is waiting or under way."""
    if document.check:
        document.check.cancel()
    document.check = server.in_background(_check(server, document, pause))


async def _check(server: LensServer, document: OpenDocument, pause: float) -> None:
    if document.is_large:
        await document.screen_query(_prepare_screen)
    await asyncio.sleep(pause)
    document.findings = await _collect(server, document, _static_batches)
    early_errors = server.in_background(_publish(server, document, after=_LINT_PATIENCE_SECONDS))
    try:
        document.findings = [*document.findings, *await _collect(server, document, _lint_batches)]
        if document.is_large:
            await _collect(server, document, _prepare_long_calls)
    finally:
        early_errors.cancel()
    await _publish(server, document)
    document.checked_revision = document.revision
    if document.is_large:
        server.refresh_hints()  # They may have been given without the dry run.
    server.refresh_dispatches_view(document)
    for follow in server.after_check:
        follow(server, document)


async def _collect(
    server: LensServer, document: OpenDocument, batches_of: Callable[[Snapshot], Iterator[list[Finding]]]
) -> list[Finding]:
    """Returns the findings of all batches. Between two batches, the editor's queries go first."""

    def until_failure(snapshot: Snapshot) -> Iterator[list[Finding]]:
        try:
            yield from batches_of(snapshot)
        except CancelledError:
            raise
        except Exception as error:  # A bug of ours in one lint must not cost the user what was found before it.
            loop.call_soon_threadsafe(server.report_server_error, error, None)

    loop = asyncio.get_running_loop()
    return [finding for batch in await document.query_in_steps(until_failure) for finding in batch]


def _prepare_screen(snapshot: Snapshot) -> None:
    """Has the screen's thread parse an edit before the other one does."""
    for chunk in snapshot.content.chunks[:1]:
        chunk.symbols()


def _prepare_long_calls(snapshot: Snapshot) -> Iterator[list[Finding]]:
    """Works out what hints and hovers show of long functions, which they wait for once the check has ended."""
    snapshot.compiled_sites()
    yield []
    for program in [snapshot.compiled.program] if snapshot.compiled else map(program_of, snapshot.content.chunks[-1:]):
        shapes = snapshot.environment.input_shapes(program)
        # Any site will do for what the initializers give to all.
        for number, function in enumerate(filter(sites_in, program.functions)):
            if number == 0 or function.node_count > QUICK_OPS:
                site = next(iter(sites_in(function).values()))
                call = site_cost(program, site, shapes).dry_run
                yield []
                label_of(program, site, call)
                yield []
                memory_of(call)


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
    version = document.version
    diagnostics = await document.query_in_steps(functools.partial(_diagnostics, settings_note=document.settings_note))
    params = await asyncio.to_thread(
        server.protocol.encoded, {"uri": document.uri, "version": version, "diagnostics": diagnostics}
    )
    if server.is_open(document) and version == document.version:
        server.protocol.notify_encoded(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS, params)


def _diagnostics(snapshot: Snapshot, settings_note: str | None) -> Iterator[types.Diagnostic]:
    """Yields the gravest findings, notes about the whole document, and the measurements that are still true."""
    verification = snapshot.results.outcome(Verification, snapshot.environment)
    findings = unexpected([*snapshot.findings, *(verification.findings if verification else ())], snapshot.content)
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    shown = findings[:_FINDING_LIMIT]

    notes = [settings_note] if settings_note else []
    if len(findings) > _FINDING_LIMIT:
        notes.append(f"{len(findings) - _FINDING_LIMIT} more findings are not shown; `dispatchlens check` lists all")
    shown += (Finding((0, 0), "warning", "settings", note) for note in notes)
    yield from (as_diagnostic(snapshot, finding) for finding in shown)

    for op in snapshot.measured_ops():
        for message, measurement in snapshot.measurements_at(op):
            if message.code not in NO_DIAGNOSTICS:
                related = [(other, text) for offset, text in measurement.related if (other := snapshot.op_at(offset))]
                yield as_diagnostic(snapshot, Finding(op, message.severity, message.code, message.text, related))


def as_diagnostic(snapshot: Snapshot, finding: Finding) -> types.Diagnostic:
    related_information = [
        types.DiagnosticRelatedInformation(snapshot.location(op.name_span), text) for op, text in finding.related
    ]
    return types.Diagnostic(
        range=snapshot.range(*finding.span),
        message=finding.message,
        severity=types.DiagnosticSeverity(SEVERITIES.index(finding.severity) + 1),
        code=finding.code,
        code_description=types.CodeDescription(page) if (page := page_uri(finding.code)) else None,
        source="dispatchlens",
        related_information=related_information or None,
    )
