"""The server's state, and what it adds to pygls: its own document store, and exactly one answer to every request."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol

from dispatchlens import __version__
from dispatchlens.errors import Error
from dispatchlens.lsp.documents import Json, OpenDocument
from dispatchlens.workspace.settings import Settings, anchored, from_file_above
from dispatchlens_hal.worker.client import Worker

_Handler = TypeVar("_Handler", bound=Callable[..., Any])
INVALID_REQUEST, INVALID_PARAMS, NOT_INITIALIZED, REQUEST_FAILED = -32600, -32602, -32002, -32803


class _Protocol(LanguageServerProtocol):
    _server: LensServer

    def structure_message(self, data: dict[str, Any]) -> Any:
        """pygls gives no answer to a request that it cannot read, or that comes at the wrong time."""
        if "jsonrpc" not in data:
            return data
        is_request, method = "id" in data and "method" in data, data.get("method")
        if (
            method != types.EXIT
            and "method" in data
            and (self._shutdown or self._server.is_initialized == (method == types.INITIALIZE))
        ):
            problem = (
                (NOT_INITIALIZED, "the server is not initialized")
                if not self._server.is_initialized
                else (INVALID_REQUEST, "the server is past that point")
            )
        else:
            try:
                if data["jsonrpc"] == "2.0":
                    return super().structure_message(data)
            except JsonRpcException:
                pass
            problem = (INVALID_PARAMS, f"the parameters of {method} are malformed")
        if is_request:
            self._server.send_raw(
                {"jsonrpc": "2.0", "id": data["id"], "error": dict(zip(("code", "message"), problem))}
            )
        return None

    def handle_message(self, message: Any) -> None:
        if hasattr(message, "jsonrpc"):
            super().handle_message(message)


class LensServer(LanguageServer):
    def __init__(self) -> None:
        super().__init__("dispatchlens", __version__, protocol_cls=_Protocol)
        self.documents: dict[str, OpenDocument] = {}
        self.is_initialized = False
        self.encoding = "utf-16"
        self.root: Path | None = None
        self.editor_settings: Json = {}
        # True or False if the editor says whether the workspace is trusted, and None if it has no such notion.
        self.trust: bool | None = None
        self.has_extension = False  # Whether the client answers our own requests.
        self.worker = Worker()
        self.turn = asyncio.Lock()  # One run at a time, since runs that share the cores spoil each other's timings.
        self.tasks: set[asyncio.Future[Any]] = set()

    def instead_of_builtin(self, method: str) -> Callable[[_Handler], _Handler]:
        """Replaces pygls's own handler. Its document store is slow on large files, and splits lines at form feeds."""

        def register(handler: _Handler) -> _Handler:
            self.protocol.fm.builtin_features[method] = handler
            return handler

        return register

    def about_document(self, method: str, options: Any = None) -> Callable[[_Handler], _Handler]:
        """Registers a handler that takes the open document and the parameters. Other documents get null."""

        def register(handler: _Handler) -> _Handler:
            def answer(params: Any) -> Any:
                document = self.documents.get(params.text_document.uri)
                return handler(document, params) if document else None

            self.feature(method, options)(answer)
            return handler

        return register

    def send_raw(self, message: Json) -> None:
        body = json.dumps(message).encode()
        if self.protocol.writer:
            self.protocol.writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))

    def report_server_error(self, error: Exception, source: Any) -> None:
        """The failed request has its answer already, so the user needs no pop-up as well."""
        self.window_log_message(types.LogMessageParams(types.MessageType.Log, f"{type(error).__name__}: {error}"))

    def end(self, status: int) -> NoReturn:
        """At once: a thread that waits for the editor or for a run would hold up an ordinary exit."""
        self.worker.close()
        os._exit(status)

    def tell(self, message: str, kind: types.MessageType = types.MessageType.Info) -> None:
        self.window_show_message(types.ShowMessageParams(kind, message))

    def can(self, path: str) -> bool:
        """Whether the client has a capability, such as `window.show_document.support`."""
        value: Any = self.client_capabilities
        for name in path.split("."):
            value = getattr(value, name, None)
        return bool(value)

    def in_background(self, work: Awaitable[Any]) -> None:
        task = asyncio.ensure_future(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())

    def load_settings(self, document: OpenDocument) -> None:
        """A file of settings that is wrong is named, and left out."""
        try:
            values, document.notes = from_file_above(document.path, bool(self.trust)) if document.path else ({}, [])
        except Error as error:
            values, document.notes = {}, [error.message]
        folder = self.root or (document.path.parent if document.path else Path.cwd())
        document.settings = Settings(**values | anchored(self.editor_settings, folder))
        document.forget_inputs()

    def refresh(self, document: OpenDocument) -> None:
        """Results or sizes have changed while the text has not."""
        if self.can("workspace.inlay_hint.refresh_support"):
            self.in_background(self.workspace_inlay_hint_refresh_async(None))
        if self.can("workspace.code_lens.refresh_support"):
            self.in_background(self.workspace_code_lens_refresh_async(None))
        if self.has_extension:
            self.protocol.notify("dispatchlens/resultsChanged", {"uri": document.uri})


server = LensServer()
