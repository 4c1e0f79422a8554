"""Splits a text into chunks that hold one module each.

A split file has `// -----` between its modules, a pass log has a header before each dump, and markdown has its code
between fences. In a log of errors, each op that a note prints is a chunk.
"""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

from dispatchlens_grammar.positions import Span
from dispatchlens_grammar.scanning.error_logs import NOTE, first_diagnostic, logged_ops
from dispatchlens_grammar.text import PageReleaser, Text

_FENCE = b"```"
_CODE_LANGUAGES = (b"", b"mlir", b"llvm", b"text")
_DUMP_HEADER = re.compile(rb"// (?:-----// |\*\*\* )(?P<title>IR Dump .*?)(?: //----- //| \*\*\*)")
_SEPARATOR = re.compile(rb"// -----\s*")
_BEFORE_A_MARKER = b" \t" + codecs.BOM_UTF8

_REPORT_RULE = b"===-----"  # It opens the tables of `--mlir-timing` and `--mlir-pass-statistics`.
_LINE_STARTS = (b"// -----", b"// *** IR Dump", _REPORT_RULE, _FENCE)
_LOGGED_OP_TITLE = "the op of an error"

MARKERS = (*_LINE_STARTS, NOTE)
"""Every line that divides chunks holds one of these."""


class ChunkRange(NamedTuple):
    """The offsets between which a module stands."""

    start: int
    end: int
    title: str | None
    """The header of a dump in a pass log."""
    complaint: str | None = None
    """What the compiler said of the op, if this is one that a log of errors prints."""


def find_chunks(text: Text, blobs: list[Span]) -> list[ChunkRange]:
    """Returns the chunks of a text, of which there is always at least one."""
    chunks = _divided(text, blobs)
    if not _has_logged_op(text, blobs):
        return chunks
    return [part for chunk in chunks for part in _with_logged_ops(text, chunk)]


def _has_logged_op(text: Text, blobs: list[Span]) -> bool:
    pages = PageReleaser(text)
    for gap in _between_blobs(text, blobs):
        if text.find(NOTE, *gap) >= 0:
            return True
        pages.passed(gap.end)
    return False


def _with_logged_ops(text: Text, chunk: ChunkRange) -> list[ChunkRange]:
    """Returns the ops that the diagnostics in a chunk print, after the dump that those follow if there is one."""
    span = Span(chunk.start, chunk.end)
    logged = [ChunkRange(*op.span, _LOGGED_OP_TITLE, op.complaint) for op in logged_ops(text, span)]
    if logged and chunk.title:
        return [chunk._replace(end=first_diagnostic(text, span)), *logged]
    return logged or [chunk]


def _divided(text: Text, blobs: list[Span]) -> list[ChunkRange]:
    lines = {span: text[span.start : span.end].strip() for span in _marker_lines(text, blobs)}
    is_markdown = any(line.startswith(_FENCE) for line in lines.values())
    chunks: list[ChunkRange] = []
    start = len(codecs.BOM_UTF8) if text[: len(codecs.BOM_UTF8)] == codecs.BOM_UTF8 else 0
    title = None
    is_in_code = not is_markdown
    is_in_report = False
    for span, line in lines.items():
        next_title = _dump_title(line)
        is_fence = line.startswith(_FENCE)
        starts_report = title is not None and line.startswith(_REPORT_RULE)
        if not (next_title or is_fence or starts_report or _SEPARATOR.fullmatch(line)):
            continue
        # What a compiler prints before its first dump is not IR.
        ends_preamble = next_title is not None and title is None and not chunks
        if is_in_code and not ends_preamble and not is_in_report:
            chunks.append(ChunkRange(start, span.start, title))
        start = span.end
        title = next_title
        is_in_report = starts_report
        if is_fence:
            language = line.removeprefix(_FENCE).strip().lower()
            is_in_code = not is_in_code and language in _CODE_LANGUAGES
    if (is_in_code and not is_in_report) or not chunks:
        chunks.append(ChunkRange(start, len(text), title))
    return chunks


def _dump_title(line: bytes) -> str | None:
    header = _DUMP_HEADER.fullmatch(line)
    return header["title"].decode("utf-8", "replace") if header else None


def _marker_lines(text: Text, blobs: list[Span]) -> list[Span]:
    """Returns the lines that start with a marker, in order and without their indentation."""
    lines: list[Span] = []
    pages = PageReleaser(text)
    for gap in _between_blobs(text, blobs):
        for marker in _LINE_STARTS:
            lines += _lines_starting_with(marker, text, gap)
        pages.passed(gap.end)
    return sorted(lines)


def _between_blobs(text: Text, blobs: list[Span]) -> Iterator[Span]:
    start = 0
    for blob in blobs:
        yield Span(start, blob.start)
        start = blob.end
    yield Span(start, len(text))


def _lines_starting_with(marker: bytes, text: Text, within: Span) -> Iterator[Span]:
    offset = text.find(marker, within.start, within.end)
    while offset >= 0:
        line_start = max(text.rfind(b"\n", within.start, offset) + 1, within.start)
        line_end = text.find(b"\n", offset, within.end)
        if line_end < 0:
            line_end = within.end
        if not text[line_start:offset].strip(_BEFORE_A_MARKER):
            yield Span(offset, line_end)
        offset = text.find(marker, line_end, within.end)
