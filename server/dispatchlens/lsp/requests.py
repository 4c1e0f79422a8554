"""One command from the editor: its argument checked, its text frozen, and its work done off the message loop."""

from __future__ import annotations

import asyncio
import contextlib
import math
import tempfile
import uuid
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from lsprotocol import types

from dispatchlens.errors import Error, UsageError
from dispatchlens.lsp.documents import Json, OpenDocument
from dispatchlens.lsp.garbage import discarded
from dispatchlens.lsp.server import server
from dispatchlens.workbench import Selection, Workbench
from dispatchlens.workspace.files import write_beside
from dispatchlens.workspace.settings import anchored_inputs, checked
from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.host.values import array_type_text
from dispatchlens_analyses.model.executables import EXECUTABLES
from dispatchlens_analyses.model.program import default_chunk
from dispatchlens_analyses.symbolic.nodes import Node, symbol
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.worker.client import RunCancelledError

_Result = TypeVar("_Result")
_KINDS = {
    "uri": str,
    "range": dict,
    "function": str,
    "inputs": list,
    "backend": str,
    "threads": int,
    "all": bool,
    "memory": bool,
    "phase": str,
    "path": str,
    "target": str,
}
_SIZES_OFFERED = (1, 8, 32, 128, 512, 2048)


class Request:
    def __init__(self, params: types.ExecuteCommandParams) -> None:
        given = params.arguments[0] if params.arguments and len(params.arguments) == 1 else None
        if not isinstance(given, dict) or "uri" not in given:
            raise UsageError(f"{params.command} takes one object with a uri")
        self.arguments: Json = {key: value for key, value in given.items() if value is not None}
        for key, value in self.arguments.items():
            if type(value) is not _KINDS.get(key):
                raise UsageError(
                    f"'{key}' must be of the type {_KINDS[key].__name__}"
                    if key in _KINDS
                    else f"{params.command} takes no '{key}'"
                )
        if given["uri"] not in server.documents:
            raise UsageError(f"{given['uri']} is not open")
        self.document: OpenDocument = server.documents[given["uri"]]
        self._is_cancelled = False
        self.token = params.work_done_token
        self.span = self._span()
        self._on_note: Callable[[Json], None] = lambda _: None
        live = self.document.document
        self.chunk = live.chunks.index(live.chunk_at(self.span[0])) if self.span else default_chunk(live)

    def _span(self) -> tuple[int, int] | None:
        if "range" not in self.arguments:
            return None
        try:
            ends = [
                types.Position(*(self.arguments["range"][end][key] for key in ("line", "character")))
                for end in ("start", "end")
            ]
        except (KeyError, TypeError, ValueError):
            raise UsageError("'range' must have a start and an end, each with a line and a character") from None
        return self.document.lines_span(types.Range(*ends))

    async def workbench(self, needs_sizes: bool = False, compiles: bool = True) -> Workbench:
        """On a copy of the text as it is now. Nothing may be awaited between this and taking fingerprints."""
        document, text = self.document, self.document.document.text
        discarded(len(text), len(text))  # The copy of the command before.
        server.load_settings(document)
        settings = document.settings._replace(
            **checked({key: self.arguments.get(key) for key in ("function", "backend", "threads")}, "command")
        )
        source = Source(document.name, Document(text), self.chunk)
        if compiles and source.is_input_program:
            self.require_trust()
            source.refuse_errors()
            compiled = (
                document.compiled.document.text
                if document.compiled
                else await self.in_thread(lambda: source.compiled_text("stream", settings))
            )
            if document.document.text is text:
                document.compiled = Source(
                    document.name, Document(compiled), 0, Source(document.name, document.document, self.chunk)
                )
            source = Source(document.name, Document(compiled), 0, source)
        bench = Workbench(source, settings, server.worker, progress=self._note_from_thread())
        chosen, program = self.selection(bench), source.program
        if "function" not in self.arguments and chosen:
            bench.aim_at(chosen)
        if "inputs" in self.arguments:
            self.remember(
                bench.function(), checked({"inputs": {"": self.arguments["inputs"]}}, "command")["inputs"][""]
            )
        elif needs_sizes and program.sites and bench.function().symbol not in document.input_specs():
            await self.ask_for_inputs(bench)
        if document.document.text is not text:
            raise Error("the document changed before the run began; ask again")
        bench.settings = bench.settings._replace(inputs=document.input_specs())
        try:
            bench.shapes()
        except Error:
            document.remembered.pop(bench.function().symbol or "", None)
            raise
        return bench

    def selection(self, bench: Workbench) -> Selection:
        """The sites in the range, or else those of the executables in it."""
        if self.span is None or self.arguments.get("all"):
            return None
        (start, end), source, program = self.span, bench.source, bench.program

        def touches(op: Op) -> bool:
            return (
                start <= source.own_offset(op.start) <= end if source.original else op.start <= end and start <= op.end
            )

        def executable_of(op: Op) -> Op | None:
            export = (site := program.site_of(op)) and program.export_at(site)
            return (
                export.executable
                if export
                else next((each for each in op.ancestors() if each.name in EXECUTABLES), None)
            )

        ops = [op for op, _ in bench.subjects()]
        chosen = list(filter(touches, ops)) or [op for op in ops if touches(executable_of(op) or op)]
        return frozenset(op.start for op in chosen)

    def selected(self, bench: Workbench) -> Selection:
        chosen = self.selection(bench)
        if chosen == frozenset():
            raise Error("there is no dispatch here")
        return chosen

    def remember(self, function: Op, specs: tuple[str, ...]) -> None:
        folder = self.document.path.parent if self.document.path else server.root or Path.cwd()
        self.document.remembered[function.symbol or ""] = anchored_inputs(specs, folder)
        self.document.forget_inputs()
        if not specs:
            del self.document.remembered[function.symbol or ""]

    async def ask_for_inputs(self, bench: Workbench, always: bool = False) -> None:
        """Our extension asks for each input. Other editors can only offer choices, so they get some sizes."""
        function = bench.function()
        found = dry_run(bench.program, function)
        if all(parameter.is_static for parameter in found.parameters) and not always:
            return
        if server.has_extension:
            question = {
                "function": function.symbol,
                "parameters": list(map(str, found.parameters)),
                "symbols": found.symbols,
            }
            answer = await server.protocol.send_request_async(
                "dispatchlens/askInputs", question | {"current": self.document.input_specs().get(function.symbol or "")}
            )
            if not isinstance(answer, list):
                raise RunCancelledError("no inputs were given")
            self.remember(function, tuple(map(str, answer)))
            return
        sizes: dict[Node, Any] = {}
        for name, meaning in (
            (name, meaning) for name, meaning in found.symbols.items() if meaning.startswith("dimension")
        ):
            choices = [types.MessageActionItem(str(size)) for size in _SIZES_OFFERED]
            message = f"@{function.symbol}: how large is {meaning}? Other sizes go under [inputs] in dispatchlens.toml."
            choice = await server.window_show_message_request_async(
                types.ShowMessageRequestParams(types.MessageType.Info, message, choices)
            )
            if not choice or not choice.title.isdigit():
                raise Error(f"@{function.symbol} has dynamic sizes, and {meaning} was not given")
            sizes[symbol(name)] = int(choice.title)
        self.remember(
            function,
            tuple(
                array_type_text([evaluate(size, sizes) for size in each.shape or ()], each.element)
                for each in found.parameters
            ),
        )

    def require_trust(self) -> None:
        if server.trust is False:
            raise Error("nothing executes in a workspace that is not trusted")

    def _note_from_thread(self) -> Callable[[Json], None]:
        loop = asyncio.get_running_loop()

        def pass_on(note: Json) -> None:
            if self._is_cancelled:
                raise RunCancelledError("the run was cancelled")
            loop.call_soon_threadsafe(lambda: self._on_note(note))

        return pass_on

    async def in_thread(self, work: Callable[[], _Result]) -> _Result:
        return await asyncio.to_thread(work)

    async def run(
        self, title: str, work: Callable[[], _Result], on_result: Callable[[Json], None] | None = None
    ) -> _Result:
        """For work that uses the worker. Cancelling ends the worker, and waits until the thread has let go of it."""
        self.require_trust()
        async with self._progress(title) as report, server.turn:

            def on_note(note: Json) -> None:
                if "doing" in note:
                    report(note)
                elif on_result and not self._is_cancelled:
                    on_result(note["result"])

            self._on_note = on_note
            running = asyncio.ensure_future(asyncio.to_thread(work))
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                self._is_cancelled = True
                while not running.done():
                    server.worker.stop()
                    with contextlib.suppress(asyncio.CancelledError):
                        await asyncio.wait([running], timeout=0.05)
                running.exception()
                raise

    @contextlib.asynccontextmanager
    async def _progress(self, title: str) -> AsyncIterator[Callable[[Json], None]]:
        progress, token, task = server.work_done_progress, self.token, asyncio.current_task()
        if token is None and server.can("window.work_done_progress"):
            token = str(uuid.uuid4())
            try:
                await asyncio.wait_for(progress.create_async(token), 2)
            except Exception:
                token = None
        if token is None:
            yield lambda _: None
            return
        progress.begin(token, types.WorkDoneProgressBegin(title, cancellable=True, percentage=0))
        progress.tokens[token].add_done_callback(lambda future: future.cancelled() and task and task.cancel())
        shown = [0]

        def report(note: Json) -> None:
            shown[0] = max(shown[0], math.floor(100 * note.get("done", 0) / (note.get("total") or 1)))
            if token in progress.tokens:
                progress.report(
                    token, types.WorkDoneProgressReport(cancellable=True, message=note["doing"], percentage=shown[0])
                )

        try:
            yield report
        finally:
            progress.end(token, types.WorkDoneProgressEnd())
            progress.tokens.pop(token, None)

    def write(self, files: Mapping[str, Any], group: str = "", shows: bool = True) -> Json:
        """Beside the document, or for one that has no file, in a temporary folder. The first file is shown."""
        path = self.document.path or Path(tempfile.mkdtemp(prefix="dispatchlens-"), "untitled.mlir")
        written = write_beside(path, files, group)
        is_page = written[0].suffix == ".html"
        if shows and server.can("window.show_document.support"):
            server.in_background(
                server.window_show_document_async(
                    types.ShowDocumentParams(written[0].as_uri(), external=is_page, take_focus=True)
                )
            )
        if shows and (len(written) > 1 or not server.can("window.show_document.support")):
            server.tell(f"Wrote {written[0]}" + (f" and {len(written) - 1} more" if len(written) > 1 else ""))
        return {"files": [each.as_uri() for each in written]}
