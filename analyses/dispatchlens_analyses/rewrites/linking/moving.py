"""Moves the text of ops from one region to another, together with their comments."""

import re
from collections.abc import Sequence

from dispatchlens_analyses.rewrites.edits import Edit, applied, insertion, line_break, text_of
from dispatchlens_grammar.text import Text
from dispatchlens_grammar.tree import Op

_TRAILING_COMMENT = re.compile(rb"[ \t]*//[^\r\n]*")


def body_start(op: Op) -> int:
    """Returns the offset after the brace that opens an op's first region."""
    return op.regions[0].start + 1


def moved_text(parent: Op, ops: Sequence[Op], edits: Sequence[Edit]) -> bytes:
    """Returns the text of some ops in the body of `parent`, after those of the edits that lie inside them.

    Each op brings the line break before it, the comments above it, and a comment that follows on its last line.
    """
    gap_starts = {}
    previous_end = body_start(parent)
    for op in parent.body:
        gap_starts[op] = previous_end
        previous_end = op.end
    return b"".join(_with_comments(op, gap_starts[op], edits) for op in ops)


def insertion_after(parent: Op, ops: Sequence[Op], text: bytes) -> Edit:
    """Returns the edit that puts moved text after the last of some ops in `parent`, or first if there are none."""
    offset = ops[-1].end if ops else body_start(parent)
    return insertion(_after_trailing_comment(text_of(parent), offset), text)


def _with_comments(op: Op, gap_start: int, edits: Sequence[Edit]) -> bytes:
    """Returns the edited text of an op with its comments. The text before it ends at `gap_start`."""
    text = text_of(op)
    previous_line_end = _first_line_end(text, gap_start, op.start)
    start = gap_start if previous_line_end is None else previous_line_end
    end = _after_trailing_comment(text, op.end)
    own_edits = [edit for edit in edits if op.start <= edit.start < op.end]
    moved = applied(text, own_edits, start, end)
    if previous_line_end is None and end > op.end:
        # Where ops share lines, the next one may bring no line break, and would become part of the comment.
        moved += line_break(op)
    return moved


def _first_line_end(text: Text, start: int, end: int) -> int | None:
    """Returns the offset of the first line break in a stretch of text, if it has one."""
    newline = text.find(b"\n", start, end)
    if newline < 0:
        return None
    return newline - 1 if text[newline - 1] == ord("\r") else newline


def _after_trailing_comment(text: Text, offset: int) -> int:
    comment = _TRAILING_COMMENT.match(text, offset)
    return comment.end() if comment else offset
