"""A copy of a module without its large constants. Sizes and types stay, so statistics and timings still hold."""

import re

from dispatchlens_analyses.rewrites.edits import Edit
from dispatchlens_grammar.document import Chunk
from dispatchlens_grammar.scanning.scanner import RESOURCES
from dispatchlens_grammar.tree import Op

_DENSE = re.compile(rb'dense<\s*(?:"0x|\[)')
_ELIDED = b"dense_resource<__elided__>"
_RESOURCE_USE = re.compile(rb"dense_resource<[^<>]*>")


def _is_in_kernel(op: Op | None) -> bool:
    return op is not None and any(".executable" in each.name for each in op.ancestors())


def elide_constants(chunk: Chunk, least_bytes: int = 1024) -> list[Edit]:
    """Constants inside kernels stay, as the kernels could not be compiled without them."""
    text, edits, at = chunk.document.text, [], chunk.start
    sections = [op for op in chunk.ops if op.kind == RESOURCES]
    end = min((op.start for op in sections), default=chunk.end)
    while found := _DENSE.search(text, at, end):
        at = text.find(b">", found.end(), end) + 1 or end
        if at - found.start() > 2 * least_bytes and not _is_in_kernel(chunk.op_at(found.start())):
            edits.append(Edit(found.start(), at, _ELIDED))
    uses = list(_RESOURCE_USE.finditer(text, chunk.start, end)) if sections else []
    needed = {use[0][15:-1].strip() for use in uses if _is_in_kernel(chunk.op_at(use.start()))}
    dropped = set()
    for section in sections:
        entries = list(re.finditer(rb'([\w$.-]+)\s*:\s*"0x', text[section.start : section.end]))
        spans = [
            (each[1], section.start + each.start(), text.find(b'"', section.start + each.end()) + 1) for each in entries
        ]
        kept = [text[start:stop] for key, start, stop in spans if key in needed or stop - start <= 2 * least_bytes]
        dropped |= {key for key, start, stop in spans if key not in needed and stop - start > 2 * least_bytes}
        if len(kept) < len(spans):
            edits.append(
                Edit(spans[0][1], spans[-1][2], b",\n      ".join(kept))
                if kept
                else Edit(section.start, section.end, b"")
            )
    return edits + [Edit(use.start(), use.end(), _ELIDED) for use in uses if use[0][15:-1].strip() in dropped]
