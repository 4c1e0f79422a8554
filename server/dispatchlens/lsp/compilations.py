"""What IREE has made of an input program. It is kept for as long as only comments, locations and layout change."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from dispatchlens.lsp.fingerprints import program_digest
from dispatchlens.lsp.results import Basis
from dispatchlens.lsp.revisions import Revision
from dispatchlens.workspace.compiling import quoted_path
from dispatchlens.workspace.importers import ImportedModel
from dispatchlens.workspace.sources import Source
from dispatchlens_grammar.document import Document

_Places = list[tuple[int, int]]


class Compilation(msgspec.Struct, frozen=True, kw_only=True):
    """The stream phase of one chunk of an input program."""

    basis: Basis
    chunk: int
    program_digest: str
    file: str
    """The input program's file, as the locations in `stream_text` spell it."""
    op_places: _Places
    """The line and column that those locations give each op of the chunk, in the order of the text."""
    stream_text: bytes

    @classmethod
    def of(cls, original: Source, stream_text: bytes, basis: Basis) -> "Compilation":
        return cls(
            basis=basis,
            chunk=original.chunk,
            program_digest=program_digest(original.program),
            file=quoted_path(original),
            op_places=_op_places(original),
            stream_text=stream_text,
        )

    def text_for(self, original: Source) -> bytes | None:
        """Returns what IREE would print for a module, or None if that is not the program that was compiled."""
        program = original.program
        if original.chunk != self.chunk or program.chunk.problems or program_digest(program) != self.program_digest:
            return None
        file, places = quoted_path(original), _op_places(original)
        if len(places) != len(self.op_places):
            return None
        if (file, places) == (self.file, self.op_places):
            return self.stream_text

        def moved(location: re.Match[bytes]) -> bytes:
            # A place that is not an op's own, such as that of an argument, goes to the op before it.
            position = bisect_right(self.op_places, (int(location[1]), int(location[2]))) - 1
            return b"%b:%d:%d" % (file.encode(), *places[max(position, 0)])

        return re.sub(re.escape(self.file.encode()) + rb":(\d+):(\d+)", moved, self.stream_text)

    def source_for(self, original: Source) -> Source | None:
        """Returns the compiled module with ops of its own, since threads cannot share them."""
        text = self.text_for(original)
        return None if text is None else Source(original.name, Document(text), 0, original)


class Compiled(NamedTuple):
    """The stream phase of a document as a query reads it, and the file that it was written to, if any."""

    source: Source
    path: Path | None


class Candidates(NamedTuple):
    """The compilations that may be of one revision of a document, the best first, each with its file."""

    revision: Revision
    name: str
    model: ImportedModel | None
    compilations: Sequence[tuple[Compilation, Path | None]]


class CompiledModules:
    """Gives a document's thread the module of the first compilation that fits the text, and keeps its analyses."""

    def __init__(self) -> None:
        self._candidates: Candidates | None = None
        self._found: Compiled | None = None
        self._stream_text = b""
        self._stream = Document(b"")

    def find(self, content: Document, candidates: Candidates) -> Compiled | None:
        if candidates != self._candidates:
            self._found, self._candidates = self._first_that_fits(content, candidates), candidates
        return self._found

    def _first_that_fits(self, content: Document, candidates: Candidates) -> Compiled | None:
        for compilation, path in candidates.compilations:
            original = Source(candidates.name, content, min(compilation.chunk, len(content.chunks) - 1))
            original.model = candidates.model
            if (text := compilation.text_for(original)) is not None:
                if text != self._stream_text:
                    self._stream, self._stream_text = Document(text), text
                return Compiled(Source(candidates.name, self._stream, 0, original), path)
        return None


def _op_places(source: Source) -> _Places:
    lines = source.document.lines
    positions = (lines.position(op.name_span.start, "utf-8") for op in source.program.chunk.walk())
    return [(line + 1, column + 1) for line, column in positions]
