"""Starting and ending a session."""

import asyncio
import threading
import time

from lsprotocol import types

from dispatchlens.lsp.capabilities import client_of
from dispatchlens.lsp.features import configuration
from dispatchlens.lsp.garbage import collect_at_rest
from dispatchlens.lsp.server import LensServer
from dispatchlens.lsp.watching import watch_files
from dispatchlens_grammar.ops.registry import dialect_parser, op_syntaxes
from dispatchlens_grammar.scanning.driver import load_compiled_scanner

_EDITOR_CHECK_SECONDS = 2
_REST_SECONDS = 3
_SENT_WHILE_TYPING = (
    types.TEXT_DOCUMENT_DID_CHANGE,
    types.TEXT_DOCUMENT_HOVER,
    types.TEXT_DOCUMENT_CODE_ACTION,
    types.TEXT_DOCUMENT_CODE_LENS,
    types.TEXT_DOCUMENT_FOLDING_RANGE,
    types.CANCEL_REQUEST,
)
_PROCESS_IDS = range(1, 1 << 31)


def register(server: LensServer) -> None:
    server.on(types.INITIALIZE, _initialize)
    server.on(types.INITIALIZED, _initialized)
    server.replace_builtin(types.EXIT, lambda server, _: server.shutdown())


def _initialize(server: LensServer, params: types.InitializeParams) -> None:
    server.protocol.is_initialized = True
    server.client = client_of(params)
    configuration.take_folders(server, params)
    configuration.apply_initialization_options(server, params.initialization_options)
    if params.process_id:
        server.in_background(_end_with_editor(server, params.process_id))


def _initialized(server: LensServer, params: types.InitializedParams) -> None:
    threading.Thread(target=_warm_up, args=(server,), daemon=True).start()
    server.in_background(configuration.pull_settings(server))
    server.in_background(watch_files(server))
    server.in_background(collect_at_rest(lambda: _is_at_rest(server)))


def _is_at_rest(server: LensServer) -> bool:
    is_checking = any(document.is_being_checked for document in server.documents.values())
    return not is_checking and time.monotonic() - server.protocol.last_heard > _REST_SECONDS


def _warm_up(server: LensServer) -> None:
    """Loads the scanner and the parsers, which the first request would otherwise wait for."""
    load_compiled_scanner()
    dialects = {syntax.dialect for syntax in op_syntaxes().values()}
    for dialect in sorted(dialects):
        dialect_parser(dialect)
    for method in _SENT_WHILE_TYPING:
        server.protocol.prepare_for(method)


async def _end_with_editor(server: LensServer, process_id: int) -> None:
    """Ends the server once the editor's process is gone."""
    import psutil

    # An editor in another container has a process id that means nothing here.
    if process_id not in _PROCESS_IDS or not psutil.pid_exists(process_id):
        return
    while psutil.pid_exists(process_id):
        await asyncio.sleep(_EDITOR_CHECK_SECONDS)
    server.end(1)
