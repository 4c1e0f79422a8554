"""Compiles an input program in the background, for its costs and for IREE's errors.

That needs an editor which says that it trusts the workspace. Constants are not evaluated, since IREE would run parts
of the program for that. So a command does not use the result, but compiles as the command line does.
"""

import asyncio
from pathlib import PurePath

from msgspec.structs import replace

from dispatchlens.lsp.commands.progress import progress_bar
from dispatchlens.lsp.compilations import Compilation
from dispatchlens.lsp.diagnostics import check_soon
from dispatchlens.lsp.documents import LiveCompile, OpenDocument
from dispatchlens.lsp.file_digests import all_as_read
from dispatchlens.lsp.results import Basis, Producer, Result
from dispatchlens.lsp.server import LensServer
from dispatchlens.lsp.snapshots import Snapshot
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.compiling import CompileError, compiled_text
from dispatchlens.workspace.settings import Settings, files_named_by
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.verifier import findings_of_failure
from dispatchlens_analyses.findings import Finding
from dispatchlens_analyses.model.program import default_chunk, program_of
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_grammar.document import Document

_TYPING_PAUSE_SECONDS = 0.4  # On top of the check's own pause. A compiler costs much more than a check.


def register(server: LensServer) -> None:
    server.after_check.append(_compile_soon)


def is_live(server: LensServer, document: OpenDocument) -> bool:
    """Returns whether a document would be compiled unasked, if it is an input program."""
    return server.is_trusted is True and document.settings.live_compile


def _compile_soon(server: LensServer, document: OpenDocument) -> None:
    """Starts a compile once for each state of a document, so that one which failed or was cancelled stays ended."""
    if not (is_live(server, document) and server.is_open(document)):
        document.forget_live_compile()
        return
    environment = document.environment
    state = Basis.of(Producer.COMPILER, environment.settings, None, ()), environment.changed_files
    if document.live_compile is None or document.live_compile.state != state:
        document.forget_live_compile()
        document.live_compile = LiveCompile(server.in_background(_compile(server, document)), state)


async def _compile(server: LensServer, document: OpenDocument) -> None:
    """An edit cancels this, so the document has one text throughout."""
    await asyncio.sleep(_TYPING_PAUSE_SECONDS)
    async with document.compiler:
        edited_at = document.last_edit_offset
        chunk = await document.query(lambda snapshot: _chunk_to_compile(snapshot, edited_at))
        if chunk is None or not is_live(server, document):  # Trust may have been withdrawn during the wait.
            return
        access = Access(may_execute=True)
        name, text, model, settings = document.name, document.text, document.model, document.environment.settings

        def work() -> Compilation | Result:
            source = Source(name, Document(text), chunk)
            source.model = model
            return _compiled_or_refused(source, settings, access)

        try:
            with progress_bar(server, f"Compiling {PurePath(name).name} with IREE", token=None):
                outcome = await server.jobs.run(work, access)
        except CompileError as error:
            server.log(f"{name} has no costs: {error.message}")
            return
        finally:
            access.close()

    if isinstance(outcome, Compilation):
        document.live_compilation = outcome
        document.checked_revision = None  # The new module has yet to be analysed.
    else:
        document.results = document.results.with_result(outcome, is_of_whole_chunk=True)
    check_soon(server, document, pause=0)
    server.refresh_views(document)


def _chunk_to_compile(snapshot: Snapshot, edited_at: int | None) -> int | None:
    """Returns the input program that the user is working on, unless it has been compiled or is known to be wrong."""
    content = snapshot.content
    number = default_chunk(content) if edited_at is None else content.chunks.index(content.chunk_at(edited_at))
    chunk = content.chunks[number]
    if chunk.title or chunk.is_excerpt or not snapshot.is_input_program(chunk) or program_of(chunk).has_gaps:
        return None
    errors = (finding for finding in snapshot.findings if finding.severity == "error")
    if any(chunk.start <= error.span.start <= chunk.end for error in errors):
        return None
    original = snapshot.compiled and snapshot.compiled.original
    return None if original and original.chunk == number else number


def _compiled_or_refused(source: Source, settings: Settings, access: Access) -> Compilation | Result:
    """Returns the stream phase, or a result with IREE's errors. Raises `CompileError` if IREE is not installed."""
    for path in files_named_by(replace(settings, inputs={}, parameters=(), iree_run_flags=())):
        access.files.note(path)

    try:
        text = compiled_text(source, "stream", settings, access, evaluates_constants=False)
    except CompileError as error:
        if error.remedy == Remedy(Setting.IREE_PATH):
            raise
        return Result.of_verifier(_findings_of(source, error), settings, all_as_read(access.files.stamps))
    return Compilation.of(source, text, Basis.of(Producer.COMPILER, settings, None, all_as_read(access.files.stamps)))


def _findings_of(source: Source, error: CompileError) -> list[Finding]:
    findings = findings_of_failure(source.program.chunk, error.failure)
    if source.model is None:
        return findings
    # The error is in the terms of the model, which say more to its user than those of IREE.
    return [Finding(findings[0].span, "error", "iree", error.message)]
