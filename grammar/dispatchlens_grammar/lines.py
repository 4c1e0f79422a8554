"""Goes between the offsets of a text and its lines and columns."""

from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import NamedTuple

from dispatchlens_grammar.positions import UserFile
from dispatchlens_grammar.text import PageReleaser, Text

_BLOCK_BYTES = 32 << 10
# After an edit a block may be this long, so that typing in one does not split it.
_EDITED_BLOCK_BYTES = 2 * _BLOCK_BYTES
_MOST_BYTES_OF_A_CHARACTER = 4
_BYTES_OF_A_UTF16_UNIT = 2


class Position(NamedTuple):
    """A line and a column, both counted from 0."""

    line: int
    column: int


class LineIndex:
    """The lines of a text, counted from 0.

    The text is cut into blocks. Line feeds are counted in every block, but located only in those that are asked about,
    so that a file of gigabytes opens quickly.
    """

    def __init__(self, text: Text) -> None:
        self._text = text
        self._block_starts = list(range(0, len(text), _BLOCK_BYTES)) or [0]
        self._feed_counts = []
        pages = PageReleaser(text)
        for start in self._block_starts:
            self._feed_counts.append(text[start : start + _BLOCK_BYTES].count(b"\n"))
            pages.passed(start)
        self._feeds_before = list(accumulate(self._feed_counts, initial=0))
        self._feed_offsets: list[list[int] | None] = [None] * len(self._block_starts)

    @property
    def line_count(self) -> int:
        return self._feeds_before[-1] + 1

    def edited(self, text: Text, start: int, end: int, growth: int) -> None:
        """Follows an edit that replaced the bytes from `start` to `end`, and gave a `text` that is `growth` longer."""
        first_block = self._block_at(start)
        touched = slice(first_block, self._block_at(end) + 1)
        later_starts = [block_start + growth for block_start in self._block_starts[touched.stop :]]
        touched_start = self._block_starts[first_block]
        touched_end = later_starts[0] if later_starts else len(text)
        starts = list(range(touched_start, touched_end, _EDITED_BLOCK_BYTES)) or [touched_start]
        ends = [*starts[1:], touched_end]
        self._text = text
        self._block_starts[first_block:] = starts + later_starts
        self._feed_counts[touched] = [text[low:high].count(b"\n") for low, high in zip(starts, ends)]
        self._feeds_before = list(accumulate(self._feed_counts, initial=0))
        self._feed_offsets[touched] = [None] * len(starts)

    def line_of(self, offset: int) -> int:
        block = self._block_at(offset)
        return self._feeds_before[block] + bisect_left(self._feeds_in(block), offset - self._block_starts[block])

    def start_of(self, line: int) -> int:
        """Returns the offset at which a line starts. A line past the last starts at the end of the text."""
        if line <= 0:
            return 0
        if line >= self.line_count:
            return len(self._text)
        block = bisect_left(self._feeds_before, line) - 1
        feed_before_line = self._feeds_in(block)[line - 1 - self._feeds_before[block]]
        return self._block_starts[block] + feed_before_line + 1

    def end_of(self, line: int) -> int:
        """Returns the offset at which a line ends, before its line break."""
        if line + 1 >= self.line_count:
            return len(self._text)
        feed = self.start_of(line + 1) - 1
        has_carriage_return = feed > 0 and self._text[feed - 1] == ord("\r")
        return feed - 1 if has_carriage_return else feed

    def position(self, offset: int, encoding: str = "utf-32") -> Position:
        """Returns the position of an offset, with its column in code units of `utf-8`, `utf-16` or `utf-32`."""
        line = self.line_of(offset)
        text_before = self._text[self.start_of(line) : offset]
        if encoding == "utf-8" or text_before.isascii():
            return Position(line, len(text_before))
        characters = text_before.decode("utf-8", "replace")
        if encoding == "utf-32":
            return Position(line, len(characters))
        return Position(line, len(characters.encode("utf-16-le")) // _BYTES_OF_A_UTF16_UNIT)

    def offset(self, line: int, column: int, encoding: str = "utf-32") -> int:
        """Returns the offset of a position. A column past the end of its line means that end."""
        start = self.start_of(line)
        furthest = min(self.end_of(line), start + _MOST_BYTES_OF_A_CHARACTER * column)
        content = self._text[start : max(start, furthest)]
        if encoding == "utf-8" or content.isascii():
            return start + min(column, len(content))
        characters = content.decode("utf-8", "ignore")
        if encoding == "utf-16":
            units_before = characters.encode("utf-16-le")[: _BYTES_OF_A_UTF16_UNIT * column]
            characters_before = units_before.decode("utf-16-le", "ignore")
        else:
            characters_before = characters[:column]
        return start + len(characters_before.encode())

    def _block_at(self, offset: int) -> int:
        return bisect_right(self._block_starts, offset) - 1

    def _feeds_in(self, block: int) -> list[int]:
        """Returns the offsets of the line feeds in a block, from its start."""
        offsets = self._feed_offsets[block]
        if offsets is None:
            is_last = block + 1 == len(self._block_starts)
            end = len(self._text) if is_last else self._block_starts[block + 1]
            *lines, _ = self._text[self._block_starts[block] : end].split(b"\n")
            lengths = [len(line) + 1 for line in lines]
            offsets = list(accumulate(lengths, initial=-1))[1:]
            self._feed_offsets[block] = offsets
        return offsets


class IndexedText:
    """A text that may be edited, with its lines. They are counted when they are first asked for."""

    compiled_from: UserFile | None = None

    def __init__(self, text: Text) -> None:
        self.text = text
        self._lines: LineIndex | None = None

    @property
    def lines(self) -> LineIndex:
        if self._lines is None:
            self._lines = LineIndex(self.text)
        return self._lines

    def edit(self, start: int, end: int, replacement: bytes) -> None:
        """Replaces the bytes from `start` up to `end`."""
        old_text = memoryview(self.text)
        self.follow_edit(b"".join((old_text[:start], replacement, old_text[end:])), start, end)

    def follow_edit(self, text: Text, start: int, end: int) -> None:
        """Takes a text that differs from the present one only in place of its bytes from `start` up to `end`."""
        if self._lines is not None:
            self._lines.edited(text, start, end, growth=len(text) - len(self.text))
        self.text = text
