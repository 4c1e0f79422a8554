"""One use of a command, and the frozen copy of the document that its operation works on."""

import asyncio
from pathlib import Path

from lsprotocol import types
from msgspec.structs import replace

from dispatchlens.errors import Error, UsageError
from dispatchlens.lsp.compilations import Compilation
from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.editor_terms import in_editor_terms
from dispatchlens.lsp.messages import CommandArguments, read_message
from dispatchlens.lsp.server import LensServer
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.selections import Selection
from dispatchlens.workspace.settings import Settings, with_values
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.model.program import default_chunk
from dispatchlens_grammar.document import Document


class Invocation:
    """A command as the editor sent it. Raises `UsageError` if its argument is wrong, or its document is not open."""

    def __init__(self, server: LensServer, params: types.ExecuteCommandParams) -> None:
        self.server = server
        self.access = Access(may_execute=server.may_execute)
        self.command = params.command
        self.progress_token = params.work_done_token
        self.arguments = _read_arguments(params)
        self.document = _open_document(server, self.arguments.uri)
        # The range is turned into offsets at once, as it means nothing after the next edit.
        self._text = self.document.text
        self._lines = self.document.lines_of(self.arguments.range.to_lsp()) if self.arguments.range else None
        self._other_lines = [self.document.lines_of(other.to_lsp()) for other in self.arguments.other_ranges or ()]
        self._replaced_inputs: dict[str, tuple[str, ...]] = {}

    @property
    def selection(self) -> Selection:
        """The sites on the lines of the ranges, or all of them."""
        if self._lines is None or self.arguments.all:
            return Selection()
        return Selection(spans=tuple((lines.start, lines.end) for lines in (self._lines, *self._other_lines)))

    @property
    def is_about_input_program(self) -> bool:
        return Source(self.document.name, self.document.parsed, self._chunk_index()).is_input_program

    @property
    def is_outdated(self) -> bool:
        """Whether the document has been edited since the command arrived."""
        return self.document.text is not self._text

    def require_unedited(self) -> None:
        if self.is_outdated:
            raise Error("the document changed meanwhile; ask again")

    def note_failed_run(self, error: Error) -> None:
        """Has the next run ask for the inputs again, unless they came with this command and will be taken back."""
        current = self.document.remembered_inputs
        if all(current.get(name, ()) == earlier for name, earlier in self._replaced_inputs.items()):
            self.document.last_refusal = error.with_line()

    def remember_inputs(self, function_name: str, specs: tuple[str, ...]) -> None:
        self._replaced_inputs.setdefault(function_name, self.document.remembered_inputs.get(function_name, ()))
        self.document.remember_inputs(function_name, specs)

    def take_back_inputs(self) -> None:
        """Brings back the inputs from before the command, and with them the results that they gave."""
        for name, specs in self._replaced_inputs.items():
            self.document.remember_inputs(name, specs)

    def workspace(self) -> Workspace:
        """Returns a workspace on a copy of the document, which a thread can read while the user goes on typing."""
        self.require_unedited()
        size = len(self._text)
        self.server.pacer.note_discarded(size, size)  # The copy that the command before this one made.
        self.server.load_settings(self.document)
        file = Source(self.document.name, Document(self._text), self._chunk_index())
        loop = asyncio.get_running_loop()

        def log_note(note: str) -> None:
            loop.call_soon_threadsafe(self.server.log, in_editor_terms(note))

        return Workspace(
            file=file,
            settings=self.settings(),
            shared_worker=self.server.worker,
            access=self.access,
            on_note=log_note,
            compiled=self._copy_of_compiled(file),
        )

    async def compiled_workspace(self) -> Workspace:
        """Returns a workspace whose `source` is ready, so that it can be read without holding up the message loop.

        IREE compiles an input program in a thread. The document keeps the result until its next edit, for hints.
        """
        workspace = self.workspace()
        if workspace.compiled is None and workspace.file.is_input_program:
            compiler_settings = self.document.compiler_settings
            compiled = await asyncio.to_thread(lambda: workspace.source)
            self.require_unedited()
            if self.document.compiler_settings != compiler_settings:
                raise Error("the settings changed meanwhile; ask again")
            self.document.keep_compilation(Compilation.of(compiled, compiler_settings))
        return workspace

    def settings(self) -> Settings:
        """Returns the document's settings, with its remembered inputs and what the command's argument overrides."""
        overrides = {
            "function": self.arguments.function,
            "backend": self.arguments.backend,
            "threads": self.arguments.threads,
        }
        settings = with_values(self.document.settings, overrides, self.command)
        return replace(settings, inputs=self.document.input_specs())

    @property
    def folder(self) -> Path:
        """Where the relative paths in a command's inputs start."""
        return self.document.folder or self.server.root or Path.cwd()

    def _chunk_index(self) -> int:
        parsed = self.document.parsed
        if self._lines is None:
            return default_chunk(parsed)
        return parsed.chunks.index(parsed.chunk_at(self._lines.start))

    def _copy_of_compiled(self, file: Source) -> Source | None:
        """Returns a copy of what IREE made of this chunk for an earlier command, if that has been kept."""
        kept = self.document.compilation
        if kept is None or kept.chunk != file.chunk or self.document.compiled is None:
            return None
        return kept.as_source(file.name, file.document)


def _read_arguments(params: types.ExecuteCommandParams) -> CommandArguments:
    if not params.arguments or len(params.arguments) != 1:
        raise UsageError(f"{params.command} takes one object with a uri")
    return read_message(params.arguments[0], CommandArguments, params.command)


def _open_document(server: LensServer, uri: str) -> OpenDocument:
    if uri not in server.documents:
        raise UsageError(f"{uri} is not open")
    return server.documents[uri]
