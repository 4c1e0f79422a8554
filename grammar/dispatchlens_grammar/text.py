"""Text as UTF-8 bytes: decoding what users saved, and going between offsets, lines and columns."""

import codecs
import mmap
import re
from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import BinaryIO

Text = bytes | mmap.mmap
SIZE_LIMIT = (2 << 30) - 1
WINDOW = 4 << 20
_BLOCK = 32 << 10
_LONE_RETURN = re.compile(rb"\r(?!\n)")
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")


def mapped_text(file: BinaryIO) -> mmap.mmap:
    """Nothing writes to it, but ctypes gives the scanner the address only of what could be written."""
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def release(text: Text, start: int, end: int) -> None:
    """Lets the system take back the pages of a mapped file that we have passed."""
    if isinstance(text, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") and start < len(text):
        start -= start % mmap.PAGESIZE
        text.madvise(mmap.MADV_DONTNEED, start, min(end, len(text)) - start)


def with_line_feeds(text: bytes) -> bytes:
    """Replaces old Mac line ends, keeping every offset."""
    return _LONE_RETURN.sub(b"\n", text) if b"\r" in text else text


def is_plain(head: bytes) -> bool:
    """Whether a file that starts like this can be read in place."""
    return head.isascii() and not re.search(rb"[\x00\x1b]|\r[^\n]", head)


def to_utf8(saved: bytes) -> bytes:
    """Decodes UTF-8, UTF-16 or Latin-1, and drops terminal colours and the hard spaces of web pages."""
    if saved[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        saved = saved.decode("utf-16", "replace").encode()
    elif len(saved) > 3 and (saved[1] == saved[3] == 0) != (saved[0] == saved[2] == 0):
        saved = saved.decode("utf-16-be" if saved[0] == 0 else "utf-16-le", "replace").encode()
    saved = saved.removeprefix(codecs.BOM_UTF8)
    if not saved.isascii():
        try:
            decoded = saved.decode()
        except UnicodeDecodeError:
            decoded = saved.decode("latin-1")
        saved = re.sub(r'("(?:[^"\\\n]|\\.)*")|\xa0', lambda found: found[1] or " ", decoded).encode()
    return with_line_feeds(_COLOUR.sub(b"", saved) if b"\x1b" in saved else saved)


class LineIndex:
    """Lines count from 0. Line feeds are counted by block, and located only in the blocks that are asked about."""

    def __init__(self, text: Text) -> None:
        self._text = text
        self._starts = list(range(0, len(text), _BLOCK)) or [0]
        self._counts = []
        for start in self._starts:
            self._counts.append(text[start : start + _BLOCK].count(b"\n"))
            if start % WINDOW == 0 and start:
                release(text, start - WINDOW, start)
        self._feeds: list[list[int] | None] = [None] * len(self._starts)
        self._before = [0, *accumulate(self._counts)]

    @property
    def line_count(self) -> int:
        return self._before[-1] + 1

    def edited(self, text: Text, start: int, end: int, growth: int) -> None:
        """Follows a replacement of [start, end) that made the text `growth` bytes longer."""
        first, after = bisect_right(self._starts, start) - 1, bisect_right(self._starts, end)
        stop = self._starts[after] + growth if after < len(self._starts) else len(text)
        starts = list(range(self._starts[first], stop, 2 * _BLOCK)) or [self._starts[first]]
        self._counts[first:after] = [text[at : min(at + 2 * _BLOCK, stop)].count(b"\n") for at in starts]
        self._feeds[first:after] = [None] * len(starts)
        self._starts[first:] = starts + [at + growth for at in self._starts[after:]]
        self._before = [0, *accumulate(self._counts)]
        self._text = text

    def line_of(self, offset: int) -> int:
        block = bisect_right(self._starts, offset) - 1
        return self._before[block] + bisect_left(self._feeds_in(block), offset - self._starts[block])

    def start_of(self, line: int) -> int:
        if line <= 0:
            return 0
        if line >= self.line_count:
            return len(self._text)
        block = bisect_left(self._before, line) - 1
        return self._starts[block] + self._feeds_in(block)[line - self._before[block] - 1] + 1

    def end_of(self, line: int) -> int:
        """The offset of the line's end, before its line break."""
        if line + 1 >= self.line_count:
            return len(self._text)
        end = self.start_of(line + 1) - 1
        return end - (end > 0 and self._text[end - 1] == ord("\r"))

    def position(self, offset: int, encoding: str = "utf-32") -> tuple[int, int]:
        """The line, and the column in code units of `utf-8`, `utf-16` or `utf-32`."""
        line = self.line_of(offset)
        before = self._text[self.start_of(line) : offset]
        if encoding == "utf-8" or before.isascii():
            return line, len(before)
        decoded = before.decode("utf-8", "replace")
        return line, len(decoded) if encoding == "utf-32" else len(decoded.encode("utf-16-le")) // 2

    def offset(self, line: int, column: int, encoding: str = "utf-32") -> int:
        start = self.start_of(line)
        content = self._text[start : max(start, min(self.end_of(line), start + 4 * column))]
        if encoding == "utf-8" or content.isascii():
            return start + min(column, len(content))
        decoded = content.decode("utf-8", "ignore")
        if encoding == "utf-16":
            return start + len(decoded.encode("utf-16-le")[: 2 * column].decode("utf-16-le", "ignore").encode())
        return start + len(decoded[:column].encode())

    def _feeds_in(self, block: int) -> list[int]:
        feeds = self._feeds[block]
        if feeds is None:
            stop = self._starts[block + 1] if block + 1 < len(self._starts) else len(self._text)
            lengths = [len(line) + 1 for line in self._text[self._starts[block] : stop].split(b"\n")[:-1]]
            feeds = self._feeds[block] = list(accumulate(lengths, initial=-1))[1:]
        return feeds
