"""Starting and ending, settings, and keeping documents in step with the editor."""

import asyncio
import gc
import threading
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.capabilities import ServerCapabilitiesBuilder
from pygls.uris import to_fs_path

from dispatchlens.errors import Error
from dispatchlens.lsp.diagnostics import check_soon
from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.server import server
from dispatchlens.verifier import iree_findings
from dispatchlens.workspace.settings import FILE_NAME, checked
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.ops.registry import dialect_parser, op_syntaxes
from dispatchlens_grammar.scanning.driver import load_compiled_scanner
from dispatchlens_hal.backends.iree_tools import HOW_TO_GET, IreeError

_EXTENSION_ONLY = ("serverPath", "trace", "heatMarks", "trusted", "extension")
_EDITOR_CHECK_SECONDS = 2


def _apply(given: Any) -> None:
    """Takes the `dispatchlens` section of the editor's settings, or the whole of them."""
    given = given.get("dispatchlens", given) if isinstance(given, dict) else None
    if not isinstance(given, dict):
        return
    if isinstance(given.get("trusted"), bool):
        server.trust = given["trusted"]
    server.editor_settings = {}
    for key, value in given.items():
        try:
            server.editor_settings |= checked({key: value}, "editor settings") if key not in _EXTENSION_ONLY else {}
        except Error as error:
            server.tell(error.message, types.MessageType.Warning)
    _reload_settings()


def _reload_settings() -> None:
    for document in server.documents.values():
        server.load_settings(document)
        check_soon(document)
        server.refresh(document)


@server.feature(types.INITIALIZE)
def initialize(params: types.InitializeParams) -> None:
    server.is_initialized = True
    server.encoding = types.PositionEncodingKind(
        ServerCapabilitiesBuilder.choose_position_encoding(params.capabilities)
    ).value
    root = params.root_uri and to_fs_path(params.root_uri)
    server.root = Path(root) if root else None
    server.has_extension = (
        isinstance(params.initialization_options, dict) and params.initialization_options.get("extension") is True
    )
    _apply(params.initialization_options)
    if params.process_id:
        server.in_background(_end_with_editor(params.process_id))


@server.feature(types.INITIALIZED)
def initialized(params: types.InitializedParams) -> None:
    threading.Thread(target=_warm_up, daemon=True).start()
    server.in_background(_pull_settings())


async def _pull_settings() -> None:
    """Our extension sends only what the user has set, so that its defaults do not hide `dispatchlens.toml`."""
    if server.can("workspace.configuration") and not server.has_extension:
        (section,) = await server.workspace_configuration_async(
            types.ConfigurationParams([types.ConfigurationItem(section="dispatchlens")])
        )
        if section:
            _apply(section)


@server.feature(types.WORKSPACE_DID_CHANGE_CONFIGURATION)
def configuration_changed(params: types.DidChangeConfigurationParams) -> None:
    if isinstance(params.settings, dict) and "dispatchlens" in params.settings:
        _apply(params.settings)
    else:
        server.in_background(_pull_settings())


@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def files_changed(params: types.DidChangeWatchedFilesParams) -> None:
    if any(change.uri.endswith(FILE_NAME) for change in params.changes):
        _reload_settings()


def _warm_up() -> None:
    """Loads what the first request would otherwise wait for."""
    load_compiled_scanner()
    for dialect in sorted({syntax.dialect for syntax in op_syntaxes().values()}):
        dialect_parser(dialect)


async def _end_with_editor(process: int) -> None:
    """An editor in another container has a process id that means nothing here, and is not watched."""
    import psutil

    if 0 < process < 1 << 31 and psutil.pid_exists(process):
        while psutil.pid_exists(process):
            await asyncio.sleep(_EDITOR_CHECK_SECONDS)
        server.end(1)


@server.instead_of_builtin(types.TEXT_DOCUMENT_DID_OPEN)
def opened(params: types.DidOpenTextDocumentParams) -> None:
    item = params.text_document
    if old := server.documents.get(item.uri):
        old.checking.cancel() if old.checking else None
    document = server.documents[item.uri] = OpenDocument(item.uri, item.version, item.text, server.encoding)
    server.load_settings(document)
    check_soon(document)


@server.instead_of_builtin(types.TEXT_DOCUMENT_DID_CHANGE)
def changed(params: types.DidChangeTextDocumentParams) -> None:
    if document := server.documents.get(params.text_document.uri):
        document.version = params.text_document.version
        for change in params.content_changes:
            document.change(getattr(change, "range", None), change.text)
        check_soon(document)


@server.instead_of_builtin(types.TEXT_DOCUMENT_DID_CLOSE)
def closed(params: types.DidCloseTextDocumentParams) -> None:
    if document := server.documents.pop(params.text_document.uri, None):
        document.checking.cancel() if document.checking else None
        server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(document.uri, []))
        asyncio.get_running_loop().call_later(1, gc.collect)


@server.about_document(types.TEXT_DOCUMENT_DID_SAVE)
def saved(document: OpenDocument, params: types.DidSaveTextDocumentParams) -> None:
    server.load_settings(document)
    check_soon(document)
    if document.settings.verify_on_save and server.trust is not False:
        server.in_background(_verify(document))


async def _verify(document: OpenDocument) -> None:
    text, settings = document.document.text, document.settings

    def findings() -> list[Any]:
        return [
            finding
            for chunk in Document(text).chunks
            if not chunk.problems and not chunk.title
            for finding in iree_findings(chunk, settings)
        ]

    try:
        found = await asyncio.to_thread(findings)
    except IreeError as error:
        if HOW_TO_GET not in error.message:
            server.tell(error.message, types.MessageType.Warning)
        return
    if document.document.text is text:
        own = {
            document.document.lines.line_of(finding.span[0])
            for finding in document.findings
            if finding.severity == "error"
        }
        document.verified = [
            finding for finding in found if document.document.lines.line_of(finding.span[0]) not in own
        ]
        check_soon(document, 0)
