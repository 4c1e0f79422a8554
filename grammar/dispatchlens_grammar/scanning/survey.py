"""The pass before the scanner: it finds long constants, and splits the text into chunks."""

import re
from typing import NamedTuple

from dispatchlens_grammar.text import WINDOW, Text, release

BLOB_MINIMUM = 128
_HEX_RUN = re.compile(rb'"0x[0-9A-Fa-f]{%d}' % BLOB_MINIMUM)
_DUMP_HEADER = re.compile(rb"// (?:-----// |\*\*\* )(IR Dump .*?)(?: //----- //| \*\*\*)")
_SEPARATOR = re.compile(rb"// -----\s*")
MARKERS = (b"// -----", b"// *** IR Dump", b"```")


class Piece(NamedTuple):
    """A range that holds one module. `title` is the header of a dump in a pass log."""

    start: int
    end: int
    title: str | None


def find_blobs(text: Text) -> list[tuple[int, int]]:
    """The ranges, quotes included, of long hexadecimal strings."""
    blobs, at, released = [], 0, 0
    while found := _HEX_RUN.search(text, at):
        at, stop = found.end(), -1
        while stop < 0 and at < len(text):
            stop = text.find(b'"', at, at + WINDOW)
            if text.find(b"\n", at, at + WINDOW if stop < 0 else stop) >= 0:
                stop = -1
                break
            at = at + WINDOW if stop < 0 else stop + 1
            if at - released >= WINDOW:
                release(text, released, at)
                released = at
        if stop >= 0:
            blobs.append((found.start(), at))
    return blobs


def find_pieces(text: Text, blobs: list[tuple[int, int]]) -> list[Piece]:
    lines = _marker_lines(text, blobs)
    fenced = any(text[start:end].lstrip().startswith(b"```") for start, end in lines)
    pieces: list[Piece] = []
    start, title, is_code = 3 if text[:3] == b"\xef\xbb\xbf" else 0, None, not fenced
    for first, last in lines:
        line = text[first:last].strip()
        header, is_fence = _DUMP_HEADER.fullmatch(line), line.startswith(b"```")
        if not (header or is_fence or _SEPARATOR.fullmatch(line)):
            continue
        # What a compiler prints before its first dump is not IR.
        if is_code and not (header and not pieces and title is None):
            pieces.append(Piece(start, first, title))
        start, title = last, header[1].decode("utf-8", "replace") if header else None
        if is_fence:
            is_code = not is_code and line[3:].strip().lower() in (b"", b"mlir", b"llvm", b"text")
    if is_code or not pieces:
        pieces.append(Piece(start, len(text), title))
    return pieces


def _marker_lines(text: Text, blobs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    lines, edges, released = set(), [0, *(edge for blob in blobs for edge in blob), len(text)], 0
    for start, end in zip(edges[::2], edges[1::2]):
        for marker in MARKERS:
            at = text.find(marker, start, end)
            while at >= 0:
                first, last = text.rfind(b"\n", start, at) + 1 or start, text.find(b"\n", at, end)
                last = end if last < 0 else last
                if not text[first:at].strip(b" \t\xef\xbb\xbf"):
                    lines.add((at, last))
                at = text.find(marker, last, end)
        if end - released >= WINDOW:
            release(text, released, end)
            released = end
    return sorted(lines)
