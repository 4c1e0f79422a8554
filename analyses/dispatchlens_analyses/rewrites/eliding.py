"""Removes the large constants from a module. Sizes and types stay, so its statistics and timings still hold."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.rewrites.edits import Edit
from dispatchlens_grammar.scanning.tables import RESOURCES
from dispatchlens_grammar.text import Text
from dispatchlens_grammar.tree import Chunk, Op

_ELIDED = b"dense_resource<__elided__>"
_DENSE_LITERAL_START = re.compile(rb'dense<\s*(?:"0x|\[)')
_RESOURCE_USE = re.compile(rb"dense_resource<([^<>]*)>")
_RESOURCE_ENTRY_START = re.compile(rb'([\w$.-]+)\s*:\s*"0x')
_ENTRY_SEPARATOR = b",\n      "
_HEX_DIGITS_PER_BYTE = 2


class _ResourceSpan(NamedTuple):
    """A stretch of text that belongs to a resource: its entry in the resources section, or a use of it."""

    key: bytes
    start: int
    end: int


def elide_constants(chunk: Chunk, least_bytes: int = 1024) -> list[Edit]:
    """Returns the edits that elide each constant of more than about `least_bytes`.

    Constants inside kernels stay, because the kernels could not be compiled without them.
    """
    longest_kept = _HEX_DIGITS_PER_BYTE * least_bytes
    sections = [op for op in chunk.ops if op.kind == RESOURCES]
    end_of_ops = min((section.start for section in sections), default=chunk.end)
    edits = list(_elide_literals(chunk, end_of_ops, longest_kept))
    if sections:
        edits += _elide_resources(chunk, sections, end_of_ops, longest_kept)
    return edits


def _elide_literals(chunk: Chunk, end_of_ops: int, longest_kept: int) -> Iterator[Edit]:
    """Yields an edit for each `dense<...>` whose text is longer than `longest_kept`."""
    text = chunk.document.text
    position = chunk.start
    while literal := _DENSE_LITERAL_START.search(text, position, end_of_ops):
        closing = text.find(b">", literal.end(), end_of_ops)
        position = end_of_ops if closing < 0 else closing + 1
        if position - literal.start() > longest_kept and not _is_in_kernel(chunk, literal.start()):
            yield Edit(literal.start(), position, _ELIDED)


def _elide_resources(chunk: Chunk, sections: Sequence[Op], end_of_ops: int, longest_kept: int) -> list[Edit]:
    """Returns the edits that drop the long entries from the resources sections, and elide the uses of those."""
    text = chunk.document.text
    matches = _RESOURCE_USE.finditer(text, chunk.start, end_of_ops)
    uses = [_ResourceSpan(match[1].strip(), match.start(), match.end()) for match in matches]
    keys_in_kernels = {use.key for use in uses if _is_in_kernel(chunk, use.start)}
    edits = []
    dropped_keys = set()
    for section in sections:
        entries = _entries_in(text, section)
        kept = []
        for entry in entries:
            if entry.key in keys_in_kernels or entry.end - entry.start <= longest_kept:
                kept.append(text[entry.start : entry.end])
            else:
                dropped_keys.add(entry.key)
        if len(kept) == len(entries):
            continue
        if kept:
            edits.append(Edit(entries[0].start, entries[-1].end, _ENTRY_SEPARATOR.join(kept)))
        else:
            edits.append(Edit(section.start, section.end, b""))
    return edits + [Edit(use.start, use.end, _ELIDED) for use in uses if use.key in dropped_keys]


def _entries_in(text: Text, section: Op) -> list[_ResourceSpan]:
    entries = []
    for match in _RESOURCE_ENTRY_START.finditer(text, section.start, section.end):
        closing_quote = text.find(b'"', match.end())
        entries.append(_ResourceSpan(match[1], match.start(), closing_quote + 1))
    return entries


def _is_in_kernel(chunk: Chunk, offset: int) -> bool:
    op = chunk.op_at(offset)
    return op is not None and any(".executable" in ancestor.name for ancestor in op.ancestors())
