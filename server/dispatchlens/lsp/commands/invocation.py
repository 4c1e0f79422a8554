"""One use of a command, and the frozen copy of the document that its operation works on."""

import asyncio
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from lsprotocol import types
from msgspec.structs import replace

from dispatchlens.errors import Error, UsageError
from dispatchlens.lsp.commands.progress import progress_bar
from dispatchlens.lsp.compilations import Compilation
from dispatchlens.lsp.diagnostics import check_soon
from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.file_digests import FileRead, as_read
from dispatchlens.lsp.garbage import note_discarded
from dispatchlens.lsp.jobs import Needs
from dispatchlens.lsp.messages import CommandArguments, read_message
from dispatchlens.lsp.model_texts import origin_of, write_text
from dispatchlens.lsp.results import Basis, Producer
from dispatchlens.lsp.server import EDITOR_TERMS, LensServer
from dispatchlens.lsp.threads import ReadingThread
from dispatchlens.lsp.watching import look_at_files
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.selections import Selection
from dispatchlens.workspace.settings import Settings, file_of_input, with_values
from dispatchlens.workspace.sources import Source, open_source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.model.program import default_chunk
from dispatchlens_grammar.document import Document
from dispatchlens_hal.protocol.jobs import file_stamp
from dispatchlens_hal.protocol.profiles import SiteProfile
from dispatchlens_hal.protocol.progress import Activity, ProgressNote, SiteTimed
from dispatchlens_native.cache import cache_folder

_Result = TypeVar("_Result")


class Invocation:
    """A command as the editor sent it. Raises `UsageError` if its argument is wrong.

    A file that is not open is read from the disk. Its `document` then has no text, and keeps no results.
    """

    def __init__(self, server: LensServer, params: types.ExecuteCommandParams) -> None:
        self.server = server
        self.command = params.command
        self.arguments = _read_arguments(params)
        self.is_about_open_document = self.arguments.uri in server.documents
        self.document = server.documents.get(self.arguments.uri) or _unopened_document(server, self.arguments)
        server.load_settings(self.document)
        look_at_files(server, self.document)

        self.revision = self.document.revision
        self._text = self.document.text
        self._document_settings = self.document.environment.settings
        # The range is turned into offsets at once, as it means nothing after the next edit.
        self._lines = self.document.lines_of(self.arguments.range) if self.arguments.range else None
        self._other_lines = [self.document.lines_of(other) for other in self.arguments.other_ranges or ()]
        self._replaced_inputs: dict[str, tuple[str, ...]] = {}

        self.access = Access(may_execute=server.may_execute, trusts_files=bool(server.is_trusted))
        self._thread = ReadingThread()
        self._progress_token = params.work_done_token
        self._workspace: Workspace | None = None
        self._also_read: list[FileRead] = []  # What `access` has no record of.
        self._first_inputs = self._document_settings.inputs

    @property
    def selection(self) -> Selection:
        """The sites on the lines of the ranges, or all of them."""
        if self._lines is None or self.arguments.all:
            return Selection()
        return Selection(spans=tuple((lines.start, lines.end) for lines in (self._lines, *self._other_lines)))

    @property
    def folder(self) -> Path:
        """Where the relative paths in a command's inputs start."""
        return self.document.folder or self.document.root or Path.cwd()

    def require_open_document(self) -> None:
        if not self.is_about_open_document:
            raise UsageError(f"{self.arguments.uri} is not open")

    def require_unedited(self) -> None:
        if self.document.revision is not self.revision:
            raise Error("the document changed meanwhile; ask again")

    # Settings and inputs.

    def settings(self) -> Settings:
        """Returns the document's settings, with its remembered inputs and what the command's argument overrides."""
        overrides = {
            "function": self.arguments.function,
            "backend": self.arguments.backend,
            "threads": self.arguments.threads,
        }
        return with_values(self._document_settings, overrides, self.command)

    def remember_inputs(self, function_name: str, specs: tuple[str, ...]) -> None:
        self._replaced_inputs.setdefault(function_name, self.document.remembered_inputs.get(function_name, ()))
        self.document.remember_inputs(function_name, specs)
        self._document_settings = replace(self._document_settings, inputs=self.document.environment.settings.inputs)
        if self._workspace:
            self._workspace.settings = self.settings()
            self._workspace.note_named_files()

    def take_back_inputs(self) -> None:
        """Restores the inputs from before the command, so that their results show again."""
        for name, specs in self._replaced_inputs.items():
            self.document.remember_inputs(name, specs)

    # What the operation reads.

    async def workspace(self) -> Workspace:
        """Returns a workspace on a copy of the document, which a thread can read while the user goes on typing."""
        if self._workspace is None:
            file = await self._file()
            loop = asyncio.get_running_loop()

            def log_note(note: str) -> None:
                loop.call_soon_threadsafe(self.server.log, note)

            self._workspace = Workspace(
                file, self.settings(), self.access, self.server.worker, on_note=log_note, terms=EDITOR_TERMS
            )
        return self._workspace

    async def compiled_workspace(self) -> Workspace:
        """Returns a workspace whose `source` is ready. The document keeps what IREE makes of an input program."""
        workspace = await self.workspace()
        file = workspace.file
        if workspace.compiled or not await self.compute(lambda: file.is_input_program):
            return workspace
        document = self.document
        kept = document.compilation
        if await self._reuse(kept, workspace):
            return workspace
        document.forget_live_compile()
        async with document.compiler:
            # Another command may have compiled it meanwhile.
            if document.compilation is kept or not await self._reuse(document.compilation, workspace):
                compiled = await self.run("Compiling with IREE", lambda: workspace.source, is_preparation=True)
                basis = self.basis(Producer.COMPILER, function_name=None)
                compilation = await asyncio.to_thread(Compilation.of, file, compiled.document.text[:], basis)
                document.compilation, document.compiled_path = compilation, None
        return workspace

    async def _reuse(self, kept: Compilation | None, workspace: Workspace) -> bool:
        """Gives a workspace the module of an earlier compilation, and returns whether that was of its program."""
        if kept is None or not self.document.environment.matches(kept.basis):
            return False
        workspace.compiled = await asyncio.to_thread(kept.source_for, workspace.file)
        if workspace.compiled:
            self.builds_on(kept.basis)
        return workspace.compiled is not None

    async def read_as_text(self) -> tuple[Source, Path]:
        """Reads the file, and returns it with the path of its read-only text, which is brought up to date."""
        server, name = self.server, self.document.name
        stamp = file_stamp(name)
        file = await self._read_from_disk()
        origin, text = origin_of(file, stamp, self.settings()), file.document.text[:]
        try:
            path = await asyncio.to_thread(write_text, origin, text, cache_folder())
        except Error:
            path = await asyncio.to_thread(write_text, origin, text, server.session_folder)
        for document in server.documents.values():
            if document.origin and document.name == name:
                document.origin = origin
                server.load_settings(document)
                check_soon(server, document, pause=0)
        return file, path

    def use_as_program(self, path: str) -> None:
        """Has the operation read a second program as the editor shows it, saved or not."""
        self._also_read.append(FileRead(path, self.server.digest_of(path, is_program=True), is_program=True))
        if document := self.server.document_of_file(path):
            self.access.files.unsaved_texts = {os.path.realpath(path): document.text[:]}

    def builds_on(self, earlier: Basis) -> None:
        """Notes that the command uses an earlier result, and so depends on its files."""
        self._also_read += earlier.files

    def basis(self, producer: Producer, function_name: str | None) -> Basis:
        """Returns the settings and the files that the command has read so far."""
        # A workspace records the inputs of every function, and those that the command has replaced.
        unused = _input_files(self._first_inputs.values())
        unused -= _input_files([self._document_settings.inputs.get(function_name or "", ())])
        left_out = unused | {os.path.realpath(file.path) for file in self._also_read if file.is_program}
        stamps = dict(self.access.files.stamps)
        files = [as_read(path, stamp) for path, stamp in stamps.items() if os.path.realpath(path) not in left_out]
        return Basis.of(producer, self._document_settings, function_name, [*self._also_read, *files])

    async def _file(self) -> Source:
        if not self.is_about_open_document:
            return await self._read_from_disk()
        if self.document.origin is None:
            return await self.compute(self._copy_of_document)
        file, _ = await self.read_as_text()  # Only the model has its weights.
        if file.document.text[:] != self._text[:]:
            raise Error(f"{file.name} now gives another text; reload this one, and ask again")
        return file

    def _copy_of_document(self) -> Source:
        note_discarded(len(self._text), len(self._text))  # The copy that the command before this one made.
        copy = Document(self._text)
        chunk = copy.chunks.index(copy.chunk_at(self._lines.start)) if self._lines else default_chunk(copy)
        return Source(self.document.name, copy, chunk)

    async def _read_from_disk(self) -> Source:
        def read() -> Source:
            file = open_source(self.document.name, self.settings(), self.access)
            file.refuse_unreadable()  # That scans the text, which must not hold up the message loop.
            return file

        return await self.run(f"Reading {Path(self.document.name).name}", read, is_preparation=True)

    # Running the operation.

    async def compute(self, work: Callable[[], _Result]) -> _Result:
        """Returns what is read from the command's copy of the document, off the message loop. It starts no process."""
        return await self._thread.run(work)

    async def run(
        self,
        title: str,
        operation: Callable[[], _Result],
        needs: Needs = Needs.NOTHING,
        on_site_timed: Callable[[SiteProfile], None] | None = None,
        is_preparation: bool = False,
    ) -> _Result:
        """Returns the result of an operation, which runs as a job under a progress bar.

        `on_site_timed` hears of early results on the job's thread.
        """
        token = None
        if not is_preparation:
            token, self._progress_token = self._progress_token, None  # LSP allows one bar for each token.
        with progress_bar(self.server, title, token) as show_activity:
            loop = asyncio.get_running_loop()

            def hear(note: ProgressNote) -> None:
                if isinstance(note, Activity):
                    loop.call_soon_threadsafe(show_activity, note)
                elif isinstance(note, SiteTimed) and on_site_timed:
                    on_site_timed(note.site)

            if self._workspace:
                self._workspace.on_progress = hear
            if needs is Needs.NOTHING:
                return await self.server.jobs.run(operation, self.access)
            if needs is Needs.MACHINE:
                self._put_off_live_compiles()
            self.document.last_refusal = None
            try:
                return await self.server.jobs.run(operation, self.access, needs)
            except Error as error:
                self._note_failed_run(error)
                raise

    def _put_off_live_compiles(self) -> None:
        """Ends the compiles that nobody asked for, which a timing would wait for. They start again behind it."""
        for document in self.server.documents.values():
            if document.live_compile and not document.live_compile.task.done():
                document.forget_live_compile()
                check_soon(self.server, document)

    def _note_failed_run(self, error: Error) -> None:
        """Has the next run ask for the inputs again, unless they came with this command and will be taken back."""
        current = self.document.remembered_inputs
        if all(current.get(name, ()) == earlier for name, earlier in self._replaced_inputs.items()):
            self.document.last_refusal = error.with_line(EDITOR_TERMS)


def _input_files(inputs: Iterable[Sequence[str]]) -> set[str]:
    return {os.path.realpath(path) for specs in inputs for path in map(file_of_input, specs) if path}


def _read_arguments(params: types.ExecuteCommandParams) -> CommandArguments:
    if not params.arguments or len(params.arguments) != 1:
        raise UsageError(f"{params.command} takes one object with a uri")
    return read_message(params.arguments[0], CommandArguments, params.command)


def _unopened_document(server: LensServer, arguments: CommandArguments) -> OpenDocument:
    document = OpenDocument(
        arguments.uri, version=0, text="", client=server.client, origin=server.origin_of(arguments.uri)
    )
    if document.path is None:
        raise UsageError(f"{arguments.uri} is not open, and is no file")
    if arguments.range or arguments.other_ranges:
        raise UsageError(f"{arguments.uri} is not open, so a range cannot select in it")
    return document
