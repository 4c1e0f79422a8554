"""Turns a file as someone saved it into UTF-8, without what terminals and web pages add to it."""

import codecs
import json
import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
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
    encoding = json.detect_encoding(text)  # By the byte order mark, or by the NULs in the first characters.
    if encoding != "utf-8" or not text.isascii() or b"\x1b" in text:
        text = _with_plain_spaces(_COLOUR.sub("", _decoded(text, encoding))).encode()
    return with_line_feeds(text)


def with_line_feeds(text: bytes) -> bytes:
    """Replaces the line ends of old Macs, which keeps every offset."""
    if b"\r" not in text:
        return text
    return _LONE_CARRIAGE_RETURN.sub(b"\n", text)


def _decoded(saved: bytes, encoding: str) -> str:
    try:
        return saved.decode(encoding)
    except UnicodeDecodeError:
        return saved.decode("latin-1")


def _with_plain_spaces(text: str) -> str:
    """Replaces the hard spaces of web pages, except in strings."""
    if _HARD_SPACE not in text:
        return text
    return _STRING_OR_HARD_SPACE.sub(lambda match: match["string"] or " ", text)
