"""Text edits, and the layout of the text around ops."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dispatchlens_grammar.text import Text
from dispatchlens_grammar.tree import Op

_BLANKS = b" \t"
_BLANK_REST_OF_LINE = re.compile(rb"[ \t]*\r?\n")


class Edit(NamedTuple):
    """Replaces the bytes from `start` up to `end` with `text`."""

    start: int
    end: int
    text: bytes


def insertion(offset: int, text: bytes) -> Edit:
    """Returns the edit that inserts text at an offset."""
    return Edit(offset, offset, text)


def removal(op: Op) -> Edit:
    """Returns the edit that deletes an op, together with its lines if it has them to itself."""
    text = text_of(op)
    start = line_start(op)
    rest_of_line = _BLANK_REST_OF_LINE.match(text, op.end)
    if rest_of_line and _is_start_of_line(text, start):
        return Edit(start, rest_of_line.end(), b"")
    return Edit(op.start, op.end, b"")


def applied(text: Text, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> bytes:
    """Returns the text from `start` to `end` after the edits.

    The edits must not overlap. Insertions at one offset keep their order.
    """
    pieces = []
    copied_up_to = start
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        pieces.append(text[copied_up_to : edit.start])
        pieces.append(edit.text)
        copied_up_to = edit.end
    pieces.append(text[copied_up_to:end])
    return b"".join(pieces)


def text_of(op: Op) -> Text:
    """Returns the whole text of the document that holds an op."""
    return op.anchor.chunk.document.text


def line_start(op: Op) -> int:
    """Returns where an op's line starts, or where the op starts if it is not the first thing on its line."""
    text = text_of(op)
    start = op.start
    while start and text[start - 1] in _BLANKS:
        start -= 1
    return start if _is_start_of_line(text, start) else op.start


def indentation(op: Op) -> bytes:
    """Returns the blanks before an op that is the first thing on its line, and otherwise nothing."""
    return text_of(op)[line_start(op) : op.start]


def line_break(op: Op) -> bytes:
    """Returns the line break that ends an op's first line, so that inserted lines can end in the same way."""
    text = text_of(op)
    newline = text.find(b"\n", op.start)
    return b"\r\n" if newline > 0 and text[newline - 1] == ord("\r") else b"\n"


def spelled_name(op: Op) -> str:
    """Returns an op's name as the file spells it, which in an older release may differ from `op.name`."""
    start, end = op.name_span
    return text_of(op)[start:end].decode("latin-1").strip('"')


def _is_start_of_line(text: Text, offset: int) -> bool:
    return offset == 0 or text[offset - 1] == ord("\n")


def lines_before(op: Op, texts: Sequence[str]) -> Edit:
    """Returns the edit that puts some ops above another, at its indentation."""
    separator = line_break(op) + indentation(op)
    lines = [line for text in texts for line in text.split("\n")]
    return insertion(op.start, b"".join(line.encode() + separator for line in lines))
