"""Removes the large constants from a module. Sizes and types stay, so its statistics and timings still hold."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.rewrites.edits import Edit
from dispatchlens_grammar.scanning.tables import RESOURCES
from dispatchlens_grammar.text import Text
from dispatchlens_grammar.tree import Chunk, Op
from dispatchlens_grammar.values.patterns import DICTIONARY_KEY, unquote

_ELIDED = b"dense_resource<__elided__>"
_DENSE_LITERAL_START = re.compile(rb'dense<\s*(?:"0x|\[)')
_KEY = f"({DICTIONARY_KEY})".encode()
_RESOURCE_USE = re.compile(rb"dense_resource<\s*" + _KEY + rb"\s*>")
_RESOURCE_ENTRY_START = re.compile(_KEY + rb'\s*:\s*"0x')
_ENTRY_SEPARATOR = b",\n      "
_HEX_DIGITS_PER_BYTE = 2


class _ResourceSpan(NamedTuple):
    """A stretch of text that belongs to a resource: its entry in the resources section, or a use of it."""

    key: str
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
    uses = [_ResourceSpan(_key_of(match), match.start(), match.end()) for match in matches]
    keys_in_kernels = {use.key for use in uses if _is_in_kernel(chunk, use.start)}
    edits = []
    dropped_keys: set[str] = set()
    for section in sections:
        groups = _entry_groups(text, section)
        for entries in groups:
            long_keys = {entry.key for entry in entries if entry.end - entry.start > longest_kept} - keys_in_kernels
            kept = [text[entry.start : entry.end] for entry in entries if entry.key not in long_keys]
            dropped_keys |= long_keys
            if not kept and len(groups) == 1 and text.find(b"external_resources", section.start, section.end) < 0:
                edits.append(Edit(section.start, section.end, b""))
            elif long_keys:
                edits.append(Edit(entries[0].start, entries[-1].end, _ENTRY_SEPARATOR.join(kept)))
    return edits + [Edit(use.start, use.end, _ELIDED) for use in uses if use.key in dropped_keys]


def _entry_groups(text: Text, section: Op) -> list[list[_ResourceSpan]]:
    """Returns the entries of a resources section that hold data, with one list for each dialect's."""
    groups: list[list[_ResourceSpan]] = []
    position = section.start
    while match := _RESOURCE_ENTRY_START.search(text, position, section.end):
        if text[position : match.start()].strip() != b",":
            groups.append([])
        position = text.find(b'"', match.end(), section.end) + 1 or section.end
        groups[-1].append(_ResourceSpan(_key_of(match), match.start(), position))
    return groups


def _key_of(match: re.Match[bytes]) -> str:
    return unquote(match[1].decode("latin-1"))


def _is_in_kernel(chunk: Chunk, offset: int) -> bool:
    op = chunk.op_at(offset)
    return op is not None and any(".executable" in ancestor.name for ancestor in op.ancestors())
