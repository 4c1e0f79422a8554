"""The server's state, and how handlers are registered on it."""

import asyncio
import contextlib
import functools
import os
from collections.abc import Awaitable, Callable, Mapping
from concurrent import futures
from operator import attrgetter
from pathlib import Path
from typing import NoReturn, TypeVar

import msgspec
from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from dispatchlens import __version__
from dispatchlens.errors import Error, UsageError
from dispatchlens.lsp.capabilities import Client
from dispatchlens.lsp.documents import OpenDocument, path_of
from dispatchlens.lsp.file_digests import digest_on_disk
from dispatchlens.lsp.jobs import JobQueue
from dispatchlens.lsp.messages import RESULTS_CHANGED, ResultsChangedParams
from dispatchlens.lsp.model_texts import FOLDER_NAME, Origin, read_origin
from dispatchlens.lsp.protocol import AnsweringProtocol, Encoded
from dispatchlens.lsp.results import Producer
from dispatchlens.lsp.snapshots import Snapshot
from dispatchlens.lsp.tensor_store import TensorStore
from dispatchlens.workspace.access import temporary_folder
from dispatchlens.workspace.files import Files
from dispatchlens.workspace.settings import Settings, with_values
from dispatchlens.workspace.settings_files import settings_above
from dispatchlens_analyses.remedies import Setting, Terms
from dispatchlens_hal.worker.client import Worker
from dispatchlens_native.cache import cache_folder

EDITOR_SETTINGS = "editor settings"  # How a message names them.
_STORING_SECONDS = 10  # How long the end of the server waits for results to reach the disk.

_SET_SIZES = 'the action "Set dynamic sizes"'
EDITOR_TERMS = Terms(
    {
        Setting.DIMENSIONS: f"; set other sizes with the setting dispatchlens.dims or {_SET_SIZES}",
        Setting.EMBEDDING: "; `dispatchlens optimize --embed=all` on the command line builds it unverified",
        Setting.FUNCTION: "; say which function with the setting dispatchlens.function",
        Setting.INPUTS: f"; give them with {_SET_SIZES}, as in",
        Setting.IREE_PATH: ", or name the folder of your own build's tools with the setting dispatchlens.ireePath",
        Setting.MEMORY_LIMIT: " (the setting dispatchlens.memoryLimit)",
        Setting.PARAMETERS: "; give its file with the setting dispatchlens.parameters",
        Setting.PROGRAM: "; `dispatchlens bisect --program` on the command line takes them from the program",
        Setting.TIMEOUT: " (the setting dispatchlens.timeout)",
        Setting.TRUST: "; trust the workspace, or outside VS Code set `trusted` to true for this server",
    }
)


_Params = TypeVar("_Params")
_Result = TypeVar("_Result")


class LensServer(LanguageServer):
    """One session with an editor. It owns the open documents and the worker, and every handler is passed it."""

    protocol: AnsweringProtocol

    def __init__(self) -> None:
        super().__init__("dispatchlens", __version__, protocol_cls=AnsweringProtocol)
        self.client = Client()
        self.has_extension = False  # Whether the client is our VS Code extension, which knows our own messages.
        self.editor_settings: Mapping[str, object] = {}  # As they were sent, but only those that are right.
        self.folders: dict[str, Path] = {}  # Those of the editor's workspace, by their URIs.
        self.folder_settings: Mapping[str, Mapping[str, object]] = {}  # In place of `editor_settings`, by URI.
        self.is_trusted: bool | None = None  # None if the editor has no notion of trusting a workspace.

        # The document store of pygls is slow on large files, and splits lines at form feeds.
        self.documents: dict[str, OpenDocument] = {}
        self.storing: dict[str, futures.Future[None]] = {}  # The results that are on their way to the disk, by URI.

        self.after_check: list[Callable[[LensServer, OpenDocument], None]] = []  # Called when a check has ended.
        self.worker = Worker()
        self.jobs = JobQueue()
        self.tensors = TensorStore(lambda: self.session_folder)
        self._until_exit = contextlib.ExitStack()
        self._background_tasks: set[Awaitable[object]] = set()  # The event loop holds its tasks only weakly.

    # Registering handlers.

    def on(self, method: str, handler: Callable[["LensServer", _Params], object], options: object = None) -> None:
        """Registers the handler of a request or notification."""
        self.feature(method, options)(functools.partial(handler, self))

    def on_query(
        self,
        method: str,
        handler: Callable[[Snapshot, _Params], object],
        options: object = None,
        uri_of: Callable[[_Params], str] = attrgetter("text_document.uri"),
    ) -> None:
        """Registers a request that reads one document, off the message loop. For one that is not open it gives null."""
        self._on_query(method, OpenDocument.query, handler, options, uri_of)

    def on_screen_query(
        self, method: str, handler: Callable[[Snapshot, _Params], object], options: object = None
    ) -> None:
        """Registers a request that reads a few lines of one document. See `OpenDocument.screen_query`."""
        self._on_query(method, OpenDocument.screen_query, handler, options, attrgetter("text_document.uri"))

    def _on_query(
        self,
        method: str,
        query: Callable[[OpenDocument, Callable[[Snapshot], Encoded]], Awaitable[Encoded]],
        handler: Callable[[Snapshot, _Params], object],
        options: object,
        uri_of: Callable[[_Params], str],
    ) -> None:
        async def answer(params: _Params) -> Encoded | None:
            document = self.documents.get(uri_of(params))
            if document is None:
                return None
            return await query(document, lambda snapshot: self.protocol.encoded(handler(snapshot, params)))

        self.feature(method, options)(answer)

    def replace_builtin(self, method: str, handler: Callable[["LensServer", _Params], object]) -> None:
        """Registers a handler in place of the one that pygls has, which would otherwise run first."""
        self.protocol.fm.add_builtin_feature(method, functools.partial(handler, self))

    # State.

    @property
    def may_execute(self) -> bool:
        """Whether programs and IREE's tools may run. Only an editor that says that it does not trust forbids it."""
        return self.is_trusted is not False

    def is_open(self, document: OpenDocument) -> bool:
        """Returns whether a document has been neither closed nor opened anew since it was looked up."""
        return self.documents.get(document.uri) is document

    def document_of_file(self, path: str) -> OpenDocument | None:
        """Returns the open document of a file, by whichever name it was opened."""
        real_path = os.path.realpath(path)
        documents = (document for document in self.documents.values() if document.path and not document.origin)
        return next((document for document in documents if os.path.realpath(document.name) == real_path), None)

    def digest_of(self, path: str, is_program: bool) -> str | None:
        """Returns the digest of what an operation would now read at a path."""
        document = self.document_of_file(path) if is_program else None
        return document.text_digest if document else digest_on_disk(path, is_program)

    @functools.cached_property
    def session_folder(self) -> Path:
        """A temporary folder that lasts as long as the server."""
        return self._until_exit.enter_context(temporary_folder())

    def load_settings(self, document: OpenDocument) -> None:
        """Gives a document the settings of its `dispatchlens.toml` and of the editor. A wrong file is left out."""
        settings = Settings()
        document.settings_note = None
        if document.path:
            try:
                settings, document.settings_note = settings_above(document.path, bool(self.is_trusted), Files())
            except Error as error:
                document.settings_note = error.message
        own_folder = self._folder_holding(document.path) if document.path else None
        document.root = self.folders[own_folder] if own_folder else next(iter(self.folders.values()), None)
        values = self.folder_settings.get(own_folder or "", self.editor_settings)
        folder = document.root or document.folder or Path.cwd()
        document.use_settings(with_values(settings, values, EDITOR_SETTINGS, folder))
        if document.origin:
            document.settings_note = document.origin.why_old(document.settings) or document.settings_note

    def origin_of(self, uri: str) -> Origin | None:
        """Returns the model or bytecode that a file is the text of, or None for any other file."""
        path = path_of(uri)
        if path is None or path.parent.parent.name != FOLDER_NAME:
            return None
        return read_origin(path, cache_folder()) or read_origin(path, self.session_folder)

    def _folder_holding(self, path: Path) -> str | None:
        """Returns the URI of the innermost folder of the workspace that a file is in."""
        holders = (uri for uri, folder in self.folders.items() if path.is_relative_to(folder))
        return max(holders, key=lambda uri: len(self.folders[uri].parts), default=None)

    def in_background(self, work: Awaitable[_Result]) -> asyncio.Future[_Result]:
        """Starts work that nobody waits for. If it fails, that goes to the editor's log."""
        task = asyncio.ensure_future(work)
        self._background_tasks.add(task)
        task.add_done_callback(self._background_tasks.discard)
        task.add_done_callback(self._log_if_failed)
        return task

    def _log_if_failed(self, task: asyncio.Future[_Result]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self.report_server_error(error, None)

    # Talking to the editor.

    def tell(self, message: str, kind: types.MessageType = types.MessageType.Info) -> None:
        """Shows the user a message."""
        self.window_show_message(types.ShowMessageParams(kind, message))

    def log(self, message: str) -> None:
        """Adds a line to the editor's log of this server."""
        self.window_log_message(types.LogMessageParams(types.MessageType.Log, message))

    def report_server_error(self, error: BaseException, source: object) -> None:
        """Logs an error. pygls would show a pop-up, though a failed request has had its answer already."""
        self.log(f"{type(error).__name__}: {error}")

    def refresh_views(self, document: OpenDocument) -> None:
        """Has the editor ask again for all that shows results or sizes, which have changed while the text has not."""
        self.refresh_hints()
        if self.client.code_lens_refresh:
            self.in_background(self.workspace_code_lens_refresh_async(None))
        self.refresh_dispatches_view(document)

    def refresh_hints(self) -> None:
        if self.client.inlay_hint_refresh:
            self.in_background(self.workspace_inlay_hint_refresh_async(None))

    def refresh_dispatches_view(self, document: OpenDocument) -> None:
        if self.has_extension:
            report = document.results.latest(Producer.REPORT)
            is_report_old = report is not None and not document.environment.matches(report.basis)
            params = ResultsChangedParams(uri=document.uri, is_report_old=is_report_old)
            self.protocol.notify(RESULTS_CHANGED, msgspec.to_builtins(params))

    # Ending.

    def shutdown(self) -> NoReturn:
        """Ends the process, with LSP's status 0 only if the editor has asked for a shutdown."""
        self.end(0 if self.protocol.is_shut_down else 1)

    def end(self, status: int) -> NoReturn:
        """Ends the child processes and this one. An ordinary exit would wait for threads that may never return."""
        self.jobs.cancel_all()
        self.worker.close()
        futures.wait(self.storing.values(), _STORING_SECONDS)
        self._until_exit.close()
        self.protocol.finish_sending()
        os._exit(status)


def response_error(error: Error) -> JsonRpcException:
    """Returns the exception that makes pygls answer a request with one of our errors."""
    code = types.ErrorCodes.InvalidParams if isinstance(error, UsageError) else types.LSPErrorCodes.RequestFailed
    return JsonRpcException(error.with_line(EDITOR_TERMS), code)
