"""Text is UTF-8 bytes, either in memory or mapped from a file."""

import mmap
from typing import BinaryIO

Text = bytes | mmap.mmap

SIZE_LIMIT = (2 << 30) - 1
"""The most bytes that a text may have, since the scanner keeps offsets as signed 32-bit integers."""

WINDOW = 4 << 20
"""About how much of a mapped file a pass over it keeps in memory."""


def mapped_text(file: BinaryIO) -> mmap.mmap:
    """Maps a file into memory.

    The mapping is copy-on-write, though nothing writes to it, because ctypes gives the compiled scanner the address
    only of what could be written.
    """
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


class PageReleaser:
    """Lets the system take back the pages of a mapped file behind a pass over it. It does nothing for other text."""

    def __init__(self, text: Text) -> None:
        self._text = text
        self._released_end = 0

    def passed(self, offset: int) -> None:
        """Notes that the pass has no more use for the text before an offset."""
        if not isinstance(self._text, mmap.mmap) or not hasattr(mmap, "MADV_DONTNEED"):
            return
        end = min(offset, len(self._text))
        if end - self._released_end >= WINDOW:
            page_start = self._released_end - self._released_end % mmap.PAGESIZE
            self._text.madvise(mmap.MADV_DONTNEED, page_start, end - page_start)
            self._released_end = end
