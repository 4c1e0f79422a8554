"""An open document: its text, the conversion of positions in it, and all that the server knows about it."""

from __future__ import annotations

import asyncio
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from lsprotocol import types
from msgspec.structs import replace
from pygls.uris import to_fs_path

from dispatchlens.errors import Error
from dispatchlens.lsp.compilations import Compilation
from dispatchlens.lsp.file_digests import FileRead
from dispatchlens.lsp.garbage import CollectorPacer
from dispatchlens.lsp.results import Environment, Results
from dispatchlens.lsp.revisions import Change, Revision
from dispatchlens.workspace.inputs import parse_inputs
from dispatchlens.workspace.settings import Settings
from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.findings import Finding
from dispatchlens_analyses.host.arguments import Shape
from dispatchlens_analyses.host.dry_runs import Inputs, dry_run
from dispatchlens_analyses.model.program import Program, program_of
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.rewrites.edits import Edit
from dispatchlens_grammar.decoding import with_line_feeds
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.lines import LineIndex
from dispatchlens_grammar.text import Text
from dispatchlens_grammar.tree import Chunk, Op
from dispatchlens_hal.protocol.jobs import FileStamp
from dispatchlens_native.cache import digest

Span = tuple[int, int]  # A start and an end, as offsets in bytes.

_COMPARISON_STEPS = (65536, 4096, 256, 16, 1)


class LineSpan(NamedTuple):
    """Whole lines, from the offset of the first one's start to that of the last one's end."""

    start: int
    end: int

    def holds(self, offset: int) -> bool:
        return self.start <= offset <= self.end


class OpenDocument:
    """A document that the editor has open. The server counts in UTF-8 bytes, and the editor in lines and columns."""

    def __init__(self, item: types.TextDocumentItem, position_encoding: str, pacer: CollectorPacer) -> None:
        self.uri = item.uri
        self.path = _path_of(item.uri)
        self.version = item.version
        self.parsed = Document(_to_utf8(item.text))
        self.revision = Revision()
        self._text_digest: str | None = None
        self._position_encoding = position_encoding
        self._pacer = pacer

        self.settings = Settings()
        self.settings_note: str | None = None
        self.remembered_inputs: dict[str, tuple[str, ...]] = {}  # By the name of the function.
        self.last_refusal: str | None = None  # Why the latest run failed, which other inputs may mend.
        self._shapes_by_specs: dict[tuple[str, ...], list[Shape] | None] = {}

        self.check_task: asyncio.Future[None] | None = None
        self.has_provisional_hints = False  # Whether the editor must ask for them again once the check has ended.
        self.findings: list[Finding] = []
        self.verification: asyncio.Future[None] | None = None  # IREE's, of the text as it was last saved.
        self.results = Results()

        self.settings_stamps: dict[str, FileStamp | None] = {}  # Of the files that the settings and sizes came from.
        self.changed_files: frozenset[FileRead] = frozenset()
        self._environment: Environment | None = None

        self.compilation: Compilation | None = None  # The latest, which an undo may bring back into use.
        self.compiled_path: Path | None = None  # Where that was written, if the user has opened it.
        self._compiled: Source | None = None

    @property
    def name(self) -> str:
        return str(self.path) if self.path else self.uri

    @property
    def folder(self) -> Path | None:
        return self.path.parent if self.path else None

    @property
    def text(self) -> Text:
        """The text in UTF-8. An edit replaces the object, so `is` tells whether there has been one."""
        return self.parsed.text

    @property
    def lines(self) -> LineIndex:
        return self.parsed.lines

    @property
    def text_digest(self) -> str:
        if self._text_digest is None:
            self._text_digest = digest(self.text[:])
        return self._text_digest

    @property
    def environment(self) -> Environment:
        if self._environment is None or self._environment.changed_files != self.changed_files:
            self._environment = Environment(replace(self.settings, inputs=self.input_specs()), self.changed_files)
        return self._environment

    def files_read(self) -> set[FileRead]:
        """Returns the files that the results were made from."""
        bases = [result.basis for result in (*self.results.items, self.compilation) if result]
        return {file for basis in bases for file in basis.files}

    @property
    def current_compilation(self) -> Compilation | None:
        """The stream phase of an input program, if IREE has compiled this text with these settings and files."""
        kept = self.compilation
        if kept and kept.source_size == len(self.text) and self.environment.matches(kept.basis):
            return kept if kept.source_digest == self.text_digest else None
        return None

    @property
    def compiled(self) -> Source | None:
        compilation = self.current_compilation
        if compilation and self._compiled is None:
            self._compiled = compilation.as_source(self.name, self.parsed)
        return self._compiled if compilation else None

    def keep_compilation(self, compilation: Compilation | None) -> None:
        self.compilation = compilation
        self.compiled_path = None
        self._compiled = None

    # Positions.

    def offset(self, position: types.Position) -> int:
        return self.parsed.lines.offset(position.line, position.character, self._position_encoding)

    def position(self, offset: int) -> types.Position:
        offset = min(offset, len(self.parsed.text))
        line, character = self.parsed.lines.position(offset, self._position_encoding)
        return types.Position(line, character)

    def range(self, start: int, end: int) -> types.Range:
        return types.Range(self.position(start), self.position(end))

    def location(self, span: Span) -> types.Location:
        return types.Location(self.uri, self.range(*span))

    def head_range(self, op: Op) -> types.Range:
        """Returns the range from the op's start to the end of its name."""
        _, name_end = op.name_span
        return self.range(op.start, name_end)

    def text_edits(self, edits: Iterable[Edit]) -> list[types.TextEdit]:
        return [types.TextEdit(self.range(edit.start, edit.end), edit.text.decode(errors="replace")) for edit in edits]

    def lines_of(self, lsp_range: types.Range) -> LineSpan:
        """Returns the lines that a range touches. A range that ends at the start of a line leaves that line out."""
        last_line = lsp_range.end.line
        if lsp_range.end.character == 0 and last_line > lsp_range.start.line:
            last_line -= 1
        return LineSpan(self.lines.start_of(lsp_range.start.line), self.lines.end_of(last_line))

    # Ops.

    def op_at(self, offset: int) -> Op | None:
        """Returns the innermost op that spans an offset."""
        return self.parsed.chunk_at(offset).op_at(offset)

    def ops_in(self, start: int, end: int) -> list[Op]:
        """Returns the ops that overlap a span, in the order of the text."""
        pending: list[Op] = []
        for chunk in self.parsed.chunks:
            if chunk.start <= end and start <= chunk.end:
                pending += chunk.members_in(start, end)
        pending.reverse()
        ops = []
        while pending:
            op = pending.pop()
            ops.append(op)
            children = op.children()
            first = bisect_left(children, start, key=attrgetter("end"))
            pending += reversed(children[first : bisect_right(children, end, key=attrgetter("start"))])
        return ops

    def source_of(self, chunk: Chunk) -> Source:
        """Returns one of the document's chunks as a source. It shares the text, and so must stay on this thread."""
        return Source(self.name, self.parsed, self.parsed.chunks.index(chunk))

    def op_behind(self, source: Source, op: Op) -> Op | None:
        """Returns the document's op for an op of a copy of it, or of the program that IREE compiled from it."""
        return self.op_at(source.own_offset(op.start))

    def compiled_sites(self) -> dict[int, list[Site]]:
        """Returns the sites that IREE made of an input program's ops, by the offset of the op that each came from."""
        if self.compiled is None:
            return {}
        sites_by_offset: dict[int, list[Site]] = {}
        for site in self.compiled.program.sites:
            if op := self.op_behind(self.compiled, site.op):
                sites_by_offset.setdefault(op.start, []).append(site)
        return sites_by_offset

    # Editing.

    def replace(self, lsp_range: types.Range, text: str) -> None:
        """Replaces a range of the text."""
        start, end = sorted((self.offset(lsp_range.start), self.offset(lsp_range.end)))
        self._apply(Edit(start, end, _to_utf8(text)))

    def replace_all(self, text: str) -> None:
        """Replaces the whole text by an edit of the part that differs, so that what is known of the rest is kept."""
        self._apply(_smallest_edit(self.text[:], _to_utf8(text)))

    def _apply(self, edit: Edit) -> None:
        old_size = len(self.parsed.text)
        old_chunks = self.parsed.chunks
        self.parsed.edit(edit.start, edit.end, edit.text)
        was_read_anew = self.parsed.chunks is not old_chunks
        self._pacer.note_discarded(old_size if was_read_anew else 0, old_size)

        self._text_digest = None
        self._compiled = None
        self.findings = []
        self.cancel_verification()
        change = Change(edit.start, edit.end, growth=len(self.parsed.text) - old_size)
        self.revision = self.revision.followed_by(change)
        self.results = self.results.after(change)

    @property
    def is_being_checked(self) -> bool:
        return self.check_task is not None and not self.check_task.done()

    def cancel_check(self) -> None:
        if self.check_task:
            self.check_task.cancel()
            self.check_task = None

    def cancel_verification(self) -> None:
        if self.verification:
            self.verification.cancel()
            self.verification = None

    # Settings and inputs.

    def use_settings(self, settings: Settings, note: str | None) -> None:
        """Replaces the settings. `note` says what was wrong with them or was left out, and becomes a diagnostic."""
        self.settings = settings
        self.settings_note = note
        self._shapes_by_specs.clear()
        self._environment = None

    def remember_inputs(self, function_name: str, specs: tuple[str, ...]) -> None:
        """Keeps the inputs that the user gave a function. Giving none brings back those of the settings."""
        if specs:
            self.remembered_inputs[function_name] = specs
        else:
            self.remembered_inputs.pop(function_name, None)
        self._shapes_by_specs.clear()
        self._environment = None

    def input_specs(self) -> dict[str, tuple[str, ...]]:
        """Returns the inputs of each function that has some, spelled as for `iree-run-module`."""
        return {**self.settings.inputs, **self.remembered_inputs}

    def input_shapes(self, program: Program) -> Inputs:
        """Returns the shapes of each function's inputs. Those that an edit has made unfit are left out in silence."""
        shapes_by_function = {}
        for name, specs in self.input_specs().items():
            function = program.chunk.symbols().get(name)
            if function is None or function not in program.functions:
                continue
            shapes = self._shapes_of(specs)
            if shapes is None:
                continue
            try:
                dry_run(program, function, {name: shapes})
            except InputError:
                continue
            shapes_by_function[name] = shapes
        return shapes_by_function

    def _shapes_of(self, specs: tuple[str, ...]) -> list[Shape] | None:
        """Returns the shapes of inputs, or None if one cannot be read. That may load a file, so it is cached."""
        if specs not in self._shapes_by_specs:
            try:
                self._shapes_by_specs[specs] = [argument.outline for argument in parse_inputs(specs)]
            except Error:
                self._shapes_by_specs[specs] = None
        return self._shapes_by_specs[specs]


def program_at(op: Op) -> Program:
    """Returns the program that an op is part of."""
    return program_of(op.anchor.chunk)


def _path_of(uri: str) -> Path | None:
    """Returns the file that a URI names. An untitled document has none."""
    path = to_fs_path(uri) if uri.startswith("file:") else None
    return Path(path) if path else None


def _to_utf8(text: str) -> bytes:
    """Returns the editor's text as bytes. A lone surrogate becomes U+FFFD, which is as long in every encoding."""
    try:
        encoded = text.encode()
    except UnicodeEncodeError:
        encoded = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace").encode()
    return with_line_feeds(encoded)


def _smallest_edit(old: bytes, new: bytes) -> Edit:
    """Returns the one edit that turns `old` into `new`, and spares what they share at the start and at the end."""
    head = _common_prefix_length(old, new)
    tail = _common_prefix_length(old[head:][::-1], new[head:][::-1])
    return Edit(head, len(old) - tail, new[head : len(new) - tail])


def _common_prefix_length(first: bytes, second: bytes) -> int:
    """Returns how many bytes two texts share at their start. Comparing blocks is much faster than comparing bytes."""
    limit = min(len(first), len(second))
    length = 0
    for step in _COMPARISON_STEPS:
        while length + step <= limit and first[length : length + step] == second[length : length + step]:
            length += step
    return length
