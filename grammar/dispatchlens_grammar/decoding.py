"""Turns a file as someone saved it into UTF-8, without what terminals and web pages add to it."""

import codecs
import math
import re

# The likeliest comes first. Any bytes are valid Latin-1, so the library always has an answer.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "latin_1", "utf_16_le", "utf_16_be"]
_HEAD_BYTES = 4

_COLOUR = re.compile(
    rb"\x1b\[[0-9;]*[mK]"  # UTF-8 and Latin-1.
    rb"|\x1b\0\[\0(?:[0-9;]\0)*[mK]\0"  # UTF-16, little-endian.
    rb"|\0\x1b\0\[(?:\0[0-9;])*\0[mK]"  # UTF-16, big-endian.
)
_HARD_SPACE = "\N{NO-BREAK SPACE}"
_STRING_OR_HARD_SPACE = re.compile(rf'(?P<string>"(?:[^"\\\n]|\\.)*")|{_HARD_SPACE}')
_LONE_CARRIAGE_RETURN = re.compile(rb"\r(?!\n)")
_NEEDS_REWRITING = re.compile(rb"[\x00\x1b]|\r[^\n]")


def is_plain(head: bytes) -> bool:
    """Returns whether a file that starts like this can be read in place, without `to_utf8`."""
    return head.isascii() and not _NEEDS_REWRITING.search(head)


def to_utf8(saved: bytes) -> bytes:
    """Returns a file in UTF-8, UTF-16 or Latin-1 as UTF-8, without terminal colours, hard spaces or Mac line ends.

    What is in none of these encodings keeps its NUL bytes, by which the caller can tell that it is not text.
    """
    text = saved.removeprefix(codecs.BOM_UTF8)
    if b"\x1b" in text:  # First, since the library counts control characters against an encoding.
        text = _COLOUR.sub(b"", text)
    needs_no_decoding = text.isascii() and b"\0" not in text[:_HEAD_BYTES]
    if not needs_no_decoding:
        text = _with_plain_spaces(_decoded(text)).encode()
    return with_line_feeds(text)


def with_line_feeds(text: bytes) -> bytes:
    """Replaces the line ends of old Macs, which keeps every offset."""
    if b"\r" not in text:
        return text
    return _LONE_CARRIAGE_RETURN.sub(b"\n", text)


def _decoded(saved: bytes) -> str:
    """Returns the reading that charset-normalizer finds least garbled. Of equals, the likeliest encoding wins."""
    from charset_normalizer import from_bytes  # Most files are ASCII, and need not wait for this import.

    readings = from_bytes(
        saved,
        cp_isolation=_ENCODINGS,
        threshold=math.inf,  # IR has too much punctuation to pass for prose.
        preemptive_behaviour=False,  # An `encoding = ...` in IR is about tensors.
    )
    return str(min(readings, key=lambda reading: (reading.chaos, _ENCODINGS.index(reading.encoding))))


def _with_plain_spaces(text: str) -> str:
    """Replaces the hard spaces of web pages, except in strings."""
    if _HARD_SPACE not in text:
        return text
    return _STRING_OR_HARD_SPACE.sub(lambda match: match["string"] or " ", text)
