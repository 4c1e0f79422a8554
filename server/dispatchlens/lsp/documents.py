"""An open document. The message loop owns its text and state, and its own threads parse it and run its queries."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple, TypeVar

from lsprotocol import types
from msgspec.structs import replace
from pygls.uris import to_fs_path

from dispatchlens.lsp.capabilities import Client
from dispatchlens.lsp.compilations import Candidates, Compilation, CompiledModules
from dispatchlens.lsp.file_digests import FileRead
from dispatchlens.lsp.garbage import note_discarded
from dispatchlens.lsp.model_texts import Origin
from dispatchlens.lsp.positions import PositionedText
from dispatchlens.lsp.results import Environment, Results
from dispatchlens.lsp.revisions import Change, Revision
from dispatchlens.lsp.snapshots import Snapshot
from dispatchlens.lsp.threads import ReadingThread
from dispatchlens.lsp.urgency import NeedsWholeCall, Urgency
from dispatchlens.workspace.importers import ImportedModel
from dispatchlens.workspace.settings import Settings
from dispatchlens_analyses.findings import Finding
from dispatchlens_grammar.decoding import with_line_feeds
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.interruption import checkpoint
from dispatchlens_grammar.lines import IndexedText
from dispatchlens_grammar.text import Text
from dispatchlens_hal.protocol.jobs import FileStamp
from dispatchlens_native.cache import digest

_Answer = TypeVar("_Answer")
_Item = TypeVar("_Item")
_LARGE_BYTES = 96 << 10  # In a smaller document, no analysis keeps a hover waiting.
_LARGE_COMPILED_BYTES = 256 << 10  # The same for what IREE makes of one, of which much is locations.
_COMPARISON_STEPS = (65536, 4096, 256, 16, 1)


class LiveCompile(NamedTuple):
    """A compile in the background, and the settings and files that it was started for."""

    task: asyncio.Future[None]
    state: object


class OpenDocument(PositionedText):
    """All that the server knows of a document. Only the message loop uses it; ops are read through `query`."""

    def __init__(self, uri: str, version: int, text: str, client: Client, origin: Origin | None = None) -> None:
        self.uri = uri
        self.origin = origin  # The model or bytecode that the text was made of. The document then has its path.
        self.path = origin.file if origin else path_of(uri)  # An untitled document has none.
        self.name = str(self.path or uri)
        self.folder = self.path.parent if self.path else None
        self.root: Path | None = None  # The folder of the editor's workspace that it belongs to.
        self.version = version
        self.content = IndexedText(b"")
        self.encoding = client.position_encoding
        self.revision = Revision()
        self._text_digest: str | None = None
        self._client = client

        self.environment = Environment(Settings())
        self.settings = Settings()
        self.settings_note: str | None = None  # What was wrong with them, or was left out.
        self.settings_stamps: dict[str, FileStamp | None] = {}  # Of the files that the settings and sizes came from.
        self.remembered_inputs: dict[str, tuple[str, ...]] = {}  # By the name of the function.
        self.last_refusal: str | None = None  # Why the latest run failed, which other inputs may mend.

        self.check: asyncio.Future[None] | None = None
        self.verification: asyncio.Future[None] | None = None  # IREE's, of the text as it was last saved.
        self.findings: Sequence[Finding] = ()
        self.results = Results()
        self.compilation: Compilation | None = None  # A command's latest, which an undo may bring back into use.
        self.compiled_path: Path | None = None  # Where that was written.
        self.live_compilation: Compilation | None = None  # The latest that was made unasked.
        self.live_compile: LiveCompile | None = None  # Of the text as it is now. It may have ended.
        self.compiler = asyncio.Lock()  # Held while IREE compiles the text to the stream phase.

        self.restoration: asyncio.Future[None] | None = None  # Of the stored results, which queries wait for.

        self._screen_thread = ReadingThread()
        self._screen_parser = _Parser(self.revision)
        self._thread = ReadingThread(urgent=self._screen_thread)
        self._parser = _Parser(self.revision)
        self._apply(0, 0, _to_utf8(text))
        self._opened_revision = self.revision
        self.last_edit_offset: int | None = None
        self.checked_revision: Revision | None = None  # The latest whose check has ended.

    # Queries.

    @property
    def is_large(self) -> bool:
        compilations = filter(None, (self.compilation, self.live_compilation))
        compiled_bytes = max((len(each.stream_text) for each in compilations), default=0)
        return len(self.text) >= _LARGE_BYTES or compiled_bytes >= _LARGE_COMPILED_BYTES

    async def restored(self) -> None:
        """Waits until the document has the results and the inputs that were stored for it."""
        if self.restoration and not self.restoration.done():
            await asyncio.wait([self.restoration])

    async def query(self, read: Callable[[Snapshot], _Answer]) -> _Answer:
        """Returns `read` of the document as it is now. Cancelling the caller cancels the query."""
        await self.restored()
        return await self._thread.run(self._on_snapshot(read, self._parser))

    async def screen_query(self, read: Callable[[Snapshot], _Answer]) -> _Answer:
        """Returns a query about a few lines. In a large document it has a thread that no long analysis holds up.

        `read` must ask `Snapshot.skips_call_around` before it makes a dry run. If it reads what IREE has compiled,
        it is asked again in the other thread.
        """
        await self.restored()
        if self.is_large:
            # A check that follows a command finds the analyses done, and lets other queries go first.
            is_unchecked = self.checked_revision is not self.revision
            is_busy = is_unchecked if self.is_being_checked else self._thread.unanswered > 0
            is_edited = self.revision is not self._opened_revision
            urgency = Urgency(is_edited, is_busy, has_compilation=bool(self._candidates().compilations))
            with contextlib.suppress(NeedsWholeCall):
                return await self._screen_thread.run(self._on_snapshot(read, self._screen_parser, urgency))
        return await self.query(read)

    async def query_in_steps(self, steps_of: Callable[[Snapshot], Iterator[_Item]]) -> list[_Item]:
        """Returns all that a long query yields. Other queries go between two items, and an edit starts it anew."""
        items: list[_Item] = []
        steps: Iterator[_Item] = iter(())
        version: Revision | None = None

        def take_steps(is_new: bool, snapshot: Snapshot) -> bool:
            nonlocal steps
            if is_new:
                items.clear()
                steps = steps_of(snapshot)
            for item in steps:
                items.append(item)
                checkpoint()
                if self._thread.unanswered > 1:
                    return False
            return True

        await self.restored()
        while True:
            is_new, version = version is not self.revision, self.revision
            if await self.query(functools.partial(take_steps, is_new)):
                return items

    def start_query(self, read: Callable[[Snapshot], _Answer]) -> Future[_Answer]:
        """Queues a query that nothing cancels."""
        return self._thread.start(self._on_snapshot(read, self._parser))

    def _on_snapshot(
        self, read: Callable[[Snapshot], _Answer], parser: "_Parser", urgency: Urgency | None = None
    ) -> Callable[[], _Answer]:
        """Returns the work that brings a parser up to the present text, and reads that."""
        parse = functools.partial(parser.advance, self.revision, self.text)
        find_compiled = functools.partial(parser.compiled_modules.find, parser.document, self._candidates())
        snapshot = functools.partial(
            Snapshot,
            uri=self.uri,
            path=self.path,
            root=self.root,
            version=self.version,
            content=parser.document,
            encoding=self.encoding,
            client=self._client,
            environment=self.environment,
            results=self.results,
            findings=self.findings,
            is_being_checked=self.is_being_checked,
            find_compiled=urgency.find_compiled if urgency else find_compiled,
            urgency=urgency,
        )

        def work() -> _Answer:
            parse()
            return read(snapshot())

        return work

    @property
    def is_being_checked(self) -> bool:
        return self.check is not None and not self.check.done()

    def cancel_checks(self) -> None:
        for task in filter(None, (self.check, self.verification)):
            task.cancel()

    # Editing.

    def replace(self, lsp_range: types.Range, text: str) -> None:
        start, end = sorted((self.offset(lsp_range.start), self.offset(lsp_range.end)))
        self._apply(start, end, _to_utf8(text))

    def replace_all(self, text: str) -> None:
        """Replaces the whole text by an edit of the part that differs, so that what is known of the rest is kept."""
        old, new = self.text[:], _to_utf8(text)
        head = _common_prefix_length(old, new)
        tail = _common_prefix_length(old[head:][::-1], new[head:][::-1])
        self._apply(head, len(old) - tail, new[head : len(new) - tail])

    def _apply(self, start: int, end: int, replacement: bytes) -> None:
        self.cancel_checks()
        self.forget_live_compile()
        self.last_edit_offset = start + len(replacement)
        self.content.edit(start, end, replacement)
        change = Change(start, end, growth=len(replacement) - (end - start))
        self.revision = self.revision.followed_by(change)
        self.results = self.results.after(change)
        self.findings = ()
        self._text_digest = None

    @property
    def text_digest(self) -> str:
        self._text_digest = self._text_digest or digest(self.text[:])
        return self._text_digest

    # What results depend on.

    def use_settings(self, settings: Settings) -> None:
        self.settings = settings
        with_inputs = replace(settings, inputs={**settings.inputs, **self.remembered_inputs})
        self.environment = Environment(with_inputs, self.environment.changed_files)

    def remember_inputs(self, function_name: str, specs: tuple[str, ...]) -> None:
        """Keeps the inputs that the user gave a function. Giving none brings back those of the settings."""
        inputs = {**self.remembered_inputs, function_name: specs}
        self.remembered_inputs = {name: specs for name, specs in inputs.items() if specs}
        self.use_settings(self.settings)

    def files_read(self) -> set[FileRead]:
        """Returns the files that the results were made from."""
        results = (*self.results.items, self.compilation, self.live_compilation)
        return {file for result in results if result for file in result.basis.files}

    # Compilations.

    @property
    def model(self) -> ImportedModel | None:
        return self.origin.model if self.origin else None

    def forget_live_compile(self) -> None:
        """Ends the compile in the background. The next check may start another."""
        if self.live_compile:
            self.live_compile.task.cancel()
        self.live_compile = None

    def _candidates(self) -> Candidates:
        """Returns the compilations that were made with today's settings and files."""
        both = ((self.compilation, self.compiled_path), (self.live_compilation, None))
        usable = [(each, path) for each, path in both if each and self.environment.matches(each.basis)]
        return Candidates(self.revision, self.name, self.model, usable)


class _Parser:
    """The ops of a document, which one of its threads brings up to date before each query."""

    def __init__(self, revision: Revision) -> None:
        self.document = Document(b"")
        self.compiled_modules = CompiledModules()
        self._revision = revision

    def advance(self, revision: Revision, text: Text) -> None:
        """Follows all edits up to a revision as one."""
        if revision is not self._revision:
            change = functools.reduce(Change.merged, self._revision.changes_until(revision))
            old_chunks = self.document.chunks
            self.document.follow_edit(text, change.start, change.end)
            was_read_anew = self.document.chunks is not old_chunks
            note_discarded(len(text) - change.growth if was_read_anew else 0, len(text))
            self._revision = revision


def path_of(uri: str) -> Path | None:
    """Returns the file that a URI names, or None if it names none."""
    path = to_fs_path(uri) if uri.startswith("file:") else None
    return Path(path) if path else None


def _to_utf8(text: str) -> bytes:
    """Returns the editor's text as bytes. A lone surrogate becomes U+FFFD, which is as long in every encoding."""
    try:
        encoded = text.encode()
    except UnicodeEncodeError:
        encoded = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace").encode()
    return with_line_feeds(encoded)


def _common_prefix_length(first: bytes, second: bytes) -> int:
    """Returns how many bytes two texts share at their start. Comparing blocks is much faster than comparing bytes."""
    limit = min(len(first), len(second))
    length = 0
    for step in _COMPARISON_STEPS:
        while length + step <= limit and first[length : length + step] == second[length : length + step]:
            length += step
    return length
