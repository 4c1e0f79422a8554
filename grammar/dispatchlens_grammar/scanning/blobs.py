"""Finds the blobs of a text: the long hexadecimal strings that hold a model's weights.

They are nearly all of a large file, so they are found at the speed of a byte search, and all else jumps over them.
"""

import re

from dispatchlens_grammar.positions import Span
from dispatchlens_grammar.text import WINDOW, PageReleaser, Text

_FEWEST_DIGITS = 128
_BLOB_START = re.compile(rb'"0x[0-9A-Fa-f]{%d}' % _FEWEST_DIGITS)


def find_blobs(text: Text) -> list[Span]:
    """Returns the spans of the blobs, quotes included."""
    blobs = []
    pages = PageReleaser(text)
    offset = 0
    while start := _BLOB_START.search(text, offset):
        offset = start.end()
        end = _string_end(text, offset, pages)
        if end is not None:
            blobs.append(Span(start.start(), end))
            offset = end
    return blobs


def _string_end(text: Text, offset: int, pages: PageReleaser) -> int | None:
    """Returns the offset after the next quote, or None if the line ends first. It searches a window at a time."""
    for window_start in range(offset, len(text), WINDOW):
        window_end = window_start + WINDOW
        quote = text.find(b'"', window_start, window_end)
        searched_end = window_end if quote < 0 else quote
        if text.find(b"\n", window_start, searched_end) >= 0:
            return None
        pages.passed(searched_end)
        if quote >= 0:
            return quote + 1
    return None
