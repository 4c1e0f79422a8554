"""Text edits, and the layout around ops."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from dispatchlens_grammar.text import Text
from dispatchlens_grammar.tree import Op


class Edit(NamedTuple):
    start: int
    end: int
    text: bytes


def applied(text: Text, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> bytes:
    """The text from `start` to `end` after edits that do not overlap. Insertions at one place keep their order."""
    pieces = []
    for edit in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [text[start : edit.start], edit.text]
        start = edit.end
    return b"".join([*pieces, text[start:end]])


def text_of(op: Op) -> Text:
    return op.anchor.chunk.document.text


def line_start(op: Op) -> int:
    """Where the op's indentation starts; or the op, if it is not the first on its line."""
    text, start = text_of(op), op.start
    while start and text[start - 1] in b" \t":
        start -= 1
    return start if start == 0 or text[start - 1] == ord("\n") else op.start


def indentation(op: Op) -> bytes:
    return text_of(op)[line_start(op) : op.start]


def line_break(op: Op) -> bytes:
    text = text_of(op)
    return b"\r\n" if text[max(text.find(b"\n", op.start) - 1, 0)] == ord("\r") else b"\n"


def removal(op: Op) -> Edit:
    """Takes the op's lines with it, if it has them to itself."""
    rest = re.match(rb"[ \t]*\r?\n", text_of(op)[op.end : op.end + 200])
    is_alone = rest and (line_start(op) == 0 or text_of(op)[line_start(op) - 1] == ord("\n"))
    return Edit(line_start(op), op.end + rest.end(), b"") if rest and is_alone else Edit(op.start, op.end, b"")


def spelled_name(op: Op) -> str:
    """The op's name as this file's release spells it."""
    return text_of(op)[slice(*op.name_span)].decode("latin-1").strip('"')
