"""An open document: its text, positions in it, and the results that stay attached while it is edited."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.uris import to_fs_path

from dispatchlens.errors import Error
from dispatchlens.lsp.garbage import discarded
from dispatchlens.workspace.inputs import parse_input
from dispatchlens.workspace.settings import Settings
from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.findings import Finding
from dispatchlens_analyses.host.arguments import Shape
from dispatchlens_analyses.host.dry_runs import Inputs, dry_run
from dispatchlens_analyses.model.program import Program, program_of
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.text import with_line_feeds
from dispatchlens_grammar.tree import Op

Json = dict[str, Any]
_COMPARED = 1 << 16


@dataclass(eq=False)
class Mark:
    """A place that moves with the text. It is None once the text there is gone."""

    offset: int | None


@dataclass(eq=False)
class Result:
    """Something measured. It is shown only while the fingerprint of its op is what it was then."""

    mark: Mark
    fingerprint: object
    code: str
    message: str
    severity: str = "information"
    entry: Json = field(default_factory=dict)
    related: Sequence[tuple[Mark, str]] = ()


def encoded(text: str) -> bytes:
    """A lone surrogate becomes U+FFFD, which has the same length in every encoding."""
    try:
        data = text.encode()
    except UnicodeEncodeError:
        data = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace").encode()
    return with_line_feeds(data)


def _common_length(first: bytes, second: bytes) -> int:
    start, step = 0, _COMPARED
    while step:
        while (
            start + step <= min(len(first), len(second)) and first[start : start + step] == second[start : start + step]
        ):
            start += step
        step //= 16
    return start


class OpenDocument:
    def __init__(self, uri: str, version: int, text: str, encoding: str) -> None:
        self.uri, self.version, self.encoding = uri, version, encoding
        self.document = Document(encoded(text))
        location = to_fs_path(uri) if uri.startswith("file:") else None
        self.path = Path(location) if location else None
        self.settings = Settings()
        self.notes: list[str] = []  # About the settings.
        self.remembered: dict[str, Sequence[str]] = {}  # The inputs that the user gave for each function.
        self.marks: set[Mark] = set()
        self.runs = 0  # Those under way, whose marks must be kept.
        self.results: list[Result] = []
        self.reports: dict[str, Json] = {}  # Saved profiles: `last`, and a pinned `baseline`.
        self.verified: list[Finding] = []  # By IREE, as of the last save.
        self.findings: list[Finding] = []
        self.compiled: Source | None = None  # An input program at the stream phase, until the next edit.
        self.phase_file: Path | None = None
        self.checking: asyncio.Task[None] | None = None
        self._shapes: dict[tuple[str, ...], list[Shape] | None] = {}

    @property
    def name(self) -> str:
        return str(self.path) if self.path else self.uri

    def offset(self, position: types.Position) -> int:
        return self.document.lines.offset(position.line, position.character, self.encoding)

    def position(self, offset: int) -> types.Position:
        return types.Position(*self.document.lines.position(min(offset, len(self.document.text)), self.encoding))

    def range(self, start: int, end: int) -> types.Range:
        return types.Range(self.position(start), self.position(end))

    def location(self, span: tuple[int, int]) -> types.Location:
        return types.Location(self.uri, self.range(*span))

    def head_range(self, op: Op) -> types.Range:
        """From the op's start to the end of its name."""
        return self.range(op.start, op.name_span[1])

    def lines_span(self, span: types.Range) -> tuple[int, int]:
        """The whole lines that a range touches. One that ends at the start of a line leaves that line out."""
        last = span.end.line - (span.end.character == 0 and span.end.line > span.start.line)
        return self.document.lines.start_of(span.start.line), self.document.lines.end_of(last)

    def op_at(self, offset: int) -> Op | None:
        return self.document.chunk_at(offset).op_at(offset)

    def ops_in(self, start: int, end: int) -> list[Op]:
        """Those that overlap a span, outer ones first."""
        chunks = (chunk for chunk in self.document.chunks if chunk.start <= end and start <= chunk.end)
        found, pending = [], [op for chunk in chunks for op in chunk.members_in(start, end)][::-1]
        while pending:
            found.append(op := pending.pop())
            pending += (inner for inner in reversed(op.children()) if inner.start <= end and start <= inner.end)
        return found

    def change(self, span: types.Range | None, text: str) -> None:
        new, old = encoded(text), self.document.text
        if span:
            start, end = sorted((self.offset(span.start), self.offset(span.end)))
        else:
            start = _common_length(old[:], new)
            tail = _common_length(old[start:][::-1], new[start:][::-1])
            end, new = len(old) - tail, new[start : len(new) - tail]
        chunks = self.document.chunks
        self.document.edit(start, end, new)
        discarded(0 if self.document.chunks is chunks else len(old), len(old))
        self.compiled, self.verified, self.findings = None, [], []
        for mark in self.marks:
            if mark.offset is not None and mark.offset >= start:
                mark.offset = mark.offset + len(new) - (end - start) if mark.offset >= end else None

    def mark(self, offset: int) -> Mark:
        self.marks.add(mark := Mark(offset))
        return mark

    def input_specs(self) -> dict[str, Sequence[str]]:
        return {**self.settings.inputs, **self.remembered}

    def shapes(self, program: Program) -> Inputs:
        """The inputs that still fit their functions."""
        shapes = {}
        for name, specs in self.input_specs().items():
            function = program.chunk.symbols().get(name)
            if function in program.functions and function and (outlines := self._outlines(tuple(specs))) is not None:
                try:
                    dry_run(program, function, {name: outlines})
                except InputError:
                    continue
                shapes[name] = outlines
        return shapes

    def forget_inputs(self) -> None:
        self._shapes.clear()

    def _outlines(self, specs: tuple[str, ...]) -> list[Shape] | None:
        if specs not in self._shapes:
            try:
                self._shapes[specs] = [parse_input(spec).outline for spec in specs]
            except Error:
                self._shapes[specs] = None
        return self._shapes[specs]


def program_at(op: Op) -> Program:
    return program_of(op.anchor.chunk)
