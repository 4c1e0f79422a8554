"""Finds the IR in a compiler's diagnostics, which print the op that an error is about."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dispatchlens_grammar.positions import Span
from dispatchlens_grammar.text import Text

NOTE = b": note: see current operation:"

_DIAGNOSTIC = re.compile(
    rb"^(?!//)[^\s%\"}^][^\n]{0,500}?:\d+: (?P<severity>error|warning|remark|note): ?(?P<message>.*)", re.MULTILINE
)
_OUTERMOST_CLOSER = re.compile(rb"^\}.*", re.MULTILINE)
_NOT_BLANK = re.compile(rb"\S.*")
_MESSAGE_LENGTH = 600


class LoggedOp(NamedTuple):
    """The text of an op in a log, and what the compiler said of it."""

    span: Span
    complaint: str


def first_diagnostic(text: Text, within: Span) -> int:
    """Returns the offset at which the diagnostics in some text start, or its end if it has none."""
    diagnostic = _DIAGNOSTIC.search(text, *within)
    return diagnostic.start() if diagnostic else within.end


def logged_ops(text: Text, within: Span) -> Iterator[LoggedOp]:
    """Yields the ops that some text prints in notes. The source lines and carets around them are passed over."""
    diagnostics = list(_DIAGNOSTIC.finditer(text, *within))
    ends = [*(diagnostic.start() for diagnostic in diagnostics[1:]), within.end]
    complaint = "the compiler stopped at this op"
    for diagnostic, end in zip(diagnostics, ends):
        note = diagnostic[0].find(NOTE)
        if diagnostic["severity"] != b"note":
            complaint = diagnostic["message"][:_MESSAGE_LENGTH].decode("utf-8", "replace").strip()
        elif note >= 0 and (first_line := _NOT_BLANK.search(text, diagnostic.start() + note + len(NOTE), end)):
            yield LoggedOp(Span(first_line.start(), _op_end(text, first_line, end)), complaint)


def _op_end(text: Text, first_line: re.Match[bytes], limit: int) -> int:
    """Returns the end of the first line of an op that leaves no region open. A log may be cut off before that."""
    for line in (first_line, *_OUTERMOST_CLOSER.finditer(text, first_line.end(), limit)):
        if not line[0].rstrip().endswith(b"{"):
            return line.end()
    return limit
