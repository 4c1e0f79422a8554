"""Keeps the documents in step with the editor, and has IREE verify one when it is saved."""

import asyncio
import gc
from datetime import datetime

from lsprotocol import types
from msgspec.structs import replace

from dispatchlens.lsp.diagnostics import check_soon
from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.file_digests import as_read
from dispatchlens.lsp.results import Basis, Producer, Result
from dispatchlens.lsp.server import LensServer
from dispatchlens.lsp.stored_results import restore_results, store_results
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
    server.on_document(types.TEXT_DOCUMENT_DID_SAVE, _saved)


def _opened(server: LensServer, params: types.DidOpenTextDocumentParams) -> None:
    item = params.text_document
    if already_open := server.documents.get(item.uri):
        already_open.cancel_check()
        already_open.cancel_verification()
        store_results(already_open)
    document = OpenDocument(item, server.position_encoding, server.pacer)
    server.documents[item.uri] = document
    server.load_settings(document)
    restore_results(document)
    look_at_files(server, document)
    check_soon(server, document)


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
    document = server.documents.pop(params.text_document.uri, None)
    if document is None:
        return
    document.cancel_check()
    document.cancel_verification()
    store_results(document)
    server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(document.uri, diagnostics=[]))
    asyncio.get_running_loop().call_later(_SECONDS_UNTIL_COLLECTION, gc.collect)


def _saved(server: LensServer, document: OpenDocument, params: types.DidSaveTextDocumentParams) -> None:
    server.load_settings(document)
    store_results(document)
    check_soon(server, document)
    follow_files(server)  # This one may be the settings or an input of another.
    document.cancel_verification()
    if document.settings.verify_on_save and server.may_execute:
        document.verification = server.in_background(_verify_with_iree(server, document))


async def _verify_with_iree(server: LensServer, document: OpenDocument) -> None:
    """Adds what IREE's verifier finds to the diagnostics. The next edit cancels it."""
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
    files = [as_read(path, stamp) for path, stamp in access.files.stamps.items()]
    basis = Basis.of(Producer.VERIFIER, workspace.settings, None, files)
    result = Result(basis, chunk=0, measurements=(), taken=datetime.now(), outcome=findings)
    document.results = document.results.with_result(result, is_of_whole_chunk=True)
    check_soon(server, document, pause=0)


def _verify_chunks(workspace: Workspace) -> list[Finding]:
    findings = []
    for chunk in workspace.file.document.chunks:
        # A pass log has hundreds of dumps, which IREE printed itself, and each would cost a process on every save.
        is_dump = bool(chunk.title)
        if not is_dump:
            findings += verifier_findings(chunk, workspace)
    return findings
