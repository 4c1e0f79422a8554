"""Keeps the documents in step with the editor, and has IREE verify one when it is saved."""

import asyncio
import gc
from concurrent import futures

from lsprotocol import types
from msgspec.structs import replace
from pygls.uris import to_fs_path

from dispatchlens.lsp.diagnostics import check_soon
from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.features.live_compiles import is_live
from dispatchlens.lsp.file_digests import all_as_read
from dispatchlens.lsp.renamed_files import former_name, note_name
from dispatchlens.lsp.results import Result
from dispatchlens.lsp.server import LensServer
from dispatchlens.lsp.snapshots import Snapshot
from dispatchlens.lsp.stored_results import has_stored_results, restore_results, storing_query
from dispatchlens.lsp.watching import follow_files, look_at_files
from dispatchlens.operations.check import verifier_findings
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.findings import Finding
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_grammar.document import Document
from dispatchlens_hal.iree.tools import IreeError

_SECONDS_UNTIL_COLLECTION = 1  # By then a cancelled check has let go of a closed document.


def register(server: LensServer) -> None:
    server.replace_builtin(types.TEXT_DOCUMENT_DID_OPEN, _opened)
    server.replace_builtin(types.TEXT_DOCUMENT_DID_CHANGE, _changed)
    server.replace_builtin(types.TEXT_DOCUMENT_DID_CLOSE, _closed)
    server.on(types.TEXT_DOCUMENT_DID_SAVE, _saved)
    every_file = types.FileOperationFilter(
        types.FileOperationPattern("**/*", types.FileOperationPatternKind.File), "file"
    )
    server.on(types.WORKSPACE_DID_RENAME_FILES, _renamed, types.FileOperationRegistrationOptions([every_file]))


def _opened(server: LensServer, params: types.DidOpenTextDocumentParams) -> None:
    item = params.text_document
    _let_go(server, item.uri)
    document = OpenDocument(item.uri, item.version, item.text, server.client, server.origin_of(item.uri))
    server.documents[item.uri] = document
    server.load_settings(document)
    look_at_files(server, document)
    _restore(server, document)
    check_soon(server, document)


def _restore(server: LensServer, document: OpenDocument) -> None:
    """Starts to bring back a document's stored results, which may still be on their way to the disk."""
    text, revision = document.text, document.revision
    being_stored = [storing for storing in server.storing.values() if not storing.done()]

    async def restore() -> None:
        await asyncio.to_thread(futures.wait, being_stored)
        await restore_results(document, text, revision)
        look_at_files(server, document)

    names = filter(None, (document.name, former_name(document.name)))
    if document.path and (being_stored or any(map(has_stored_results, names))):
        document.restoration = server.in_background(restore())


def _changed(server: LensServer, params: types.DidChangeTextDocumentParams) -> None:
    document = server.documents.get(params.text_document.uri)
    if document is None:
        return
    document.version = params.text_document.version
    for change in params.content_changes:
        if isinstance(change, types.TextDocumentContentChangePartial):
            document.replace(change.range, change.text)
        else:
            document.replace_all(change.text)
    check_soon(server, document)


def _closed(server: LensServer, params: types.DidCloseTextDocumentParams) -> None:
    uri = params.text_document.uri
    if uri in server.documents:
        _let_go(server, uri)
        server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics=[]))
        asyncio.get_running_loop().call_later(_SECONDS_UNTIL_COLLECTION, gc.collect)


def _let_go(server: LensServer, uri: str) -> None:
    """Forgets a document, and has its results stored."""
    if document := server.documents.pop(uri, None):
        document.cancel_checks()
        document.forget_live_compile()
        if document.results.by_offset:
            _store(server, document)


def _store(server: LensServer, document: OpenDocument) -> None:
    """Starts to store a document's results. Opening it again, and the server's end, wait for that."""
    if document.restoration is None or document.restoration.done():
        server.storing = {uri: storing for uri, storing in server.storing.items() if not storing.done()}
        server.storing[document.uri] = document.start_query(storing_query(document))


def _renamed(server: LensServer, params: types.RenameFilesParams) -> None:
    """Has results follow a file that has changed since they were stored, and so would not be recognised."""
    for file in params.files:
        old_path, new_path = to_fs_path(file.old_uri), to_fs_path(file.new_uri)
        if not (old_path and new_path and has_stored_results(old_path)):
            continue
        # An editor may open the new name before it says this, and close the old one afterwards.
        if still_open := server.documents.get(file.old_uri):
            _store(server, still_open)
        document = server.documents.get(file.new_uri)
        if document is None or all(result.is_restored for result in document.results.items if result.measurements):
            note_name(new_path, old_path)
            if document:
                _restore(server, document)
                check_soon(server, document, pause=0)
                server.refresh_views(document)


def _saved(server: LensServer, params: types.DidSaveTextDocumentParams) -> None:
    document = server.documents.get(params.text_document.uri)
    if document is None:
        return
    document.cancel_checks()
    server.load_settings(document)
    _store(server, document)
    check_soon(server, document)
    follow_files(server)  # This one may be the settings or an input of another.
    if document.settings.verify_on_save and server.may_execute:
        document.verification = server.in_background(_verify_with_iree(server, document))


async def _verify_with_iree(server: LensServer, document: OpenDocument) -> None:
    """Adds what IREE's verifier finds to the diagnostics. The next edit cancels it."""
    if is_live(server, document) and await document.query(_is_one_input_program):
        return  # Compiling it verifies it.
    access = Access(may_execute=server.may_execute)
    settings = replace(document.settings, inputs={})
    workspace = Workspace(Source(document.name, Document(document.text), chunk=0), settings, access)
    try:
        findings = await server.jobs.run(lambda: _verify_chunks(workspace), access)
    except IreeError as error:
        is_not_installed = error.remedy == Remedy(Setting.IREE_PATH)
        if not is_not_installed:
            server.tell(error.message, types.MessageType.Warning)
        return
    finally:
        access.close()
    result = Result.of_verifier(findings, workspace.settings, all_as_read(access.files.stamps))
    document.results = document.results.with_result(result, is_of_whole_chunk=True)
    check_soon(server, document, pause=0)


def _is_one_input_program(snapshot: Snapshot) -> bool:
    first, *others = snapshot.content.chunks
    return not others and not first.title and snapshot.is_input_program(first)


def _verify_chunks(workspace: Workspace) -> list[Finding]:
    # A pass log has hundreds of dumps, which IREE printed itself, and each would cost a process on every save.
    chunks = (chunk for chunk in workspace.file.document.chunks if not chunk.title)
    return [finding for chunk in chunks for finding in verifier_findings(chunk, workspace)]
