"""Converts between the server's offsets, which count UTF-8 bytes, and the editor's lines and columns."""

from collections.abc import Iterable
from typing import NamedTuple

from lsprotocol import types

from dispatchlens.lsp.messages import Range
from dispatchlens_analyses.rewrites.edits import Edit
from dispatchlens_grammar.lines import IndexedText, LineIndex
from dispatchlens_grammar.text import Text

Span = tuple[int, int]  # A start and an end, as offsets in bytes.


class LineSpan(NamedTuple):
    """Whole lines, from the offset of the first one's start to that of the last one's end."""

    start: int
    end: int

    def holds(self, offset: int) -> bool:
        return self.start <= offset <= self.end


class PositionedText:
    """A text whose positions count columns in the encoding that was agreed with the editor."""

    content: IndexedText
    encoding: str

    @property
    def text(self) -> Text:
        return self.content.text

    @property
    def lines(self) -> LineIndex:
        return self.content.lines

    def offset(self, position: types.Position) -> int:
        return self.lines.offset(position.line, position.character, self.encoding)

    def position(self, offset: int) -> types.Position:
        return types.Position(*self.lines.position(min(offset, len(self.text)), self.encoding))

    def range(self, start: int, end: int) -> types.Range:
        return types.Range(self.position(start), self.position(end))

    def text_edits(self, edits: Iterable[Edit]) -> list[types.TextEdit]:
        return [types.TextEdit(self.range(edit.start, edit.end), edit.text.decode(errors="replace")) for edit in edits]

    def lines_of(self, lsp_range: types.Range | Range) -> LineSpan:
        """Returns the lines that a range touches. A range that ends at the start of a line leaves that line out."""
        last_line = lsp_range.end.line
        if lsp_range.end.character == 0 and last_line > lsp_range.start.line:
            last_line -= 1
        return LineSpan(self.lines.start_of(lsp_range.start.line), self.lines.end_of(last_line))
