"""Selection ranges: from the word under the cursor through its brackets, op and regions to the whole document."""

import re
from collections.abc import Iterator

from lsprotocol import types

from dispatchlens.lsp.positions import Span
from dispatchlens.lsp.server import LensServer
from dispatchlens.lsp.snapshots import Snapshot
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import COMMENT, STRING

# An arrow and a comparison are matched so that they do not count as brackets.
_TOKEN = re.compile(
    rf"(?P<word>{STRING}|[%^@#!]?[\w$.]+(?:#\d+)?)|{COMMENT}|[-=]>|[<>]=|(?P<opening>[(\[{{<])|(?P<closing>[)\]}}>])".encode()
)


def register(server: LensServer) -> None:
    server.on_screen_query(types.TEXT_DOCUMENT_SELECTION_RANGE, _selection_ranges)


def _selection_ranges(snapshot: Snapshot, params: types.SelectionRangeParams) -> list[types.SelectionRange]:
    return [_selection_range(snapshot, snapshot.offset(position)) for position in params.positions]


def _selection_range(snapshot: Snapshot, offset: int) -> types.SelectionRange:
    outer = (0, len(snapshot.text))
    selection = types.SelectionRange(snapshot.range(*outer))
    for start, end in sorted(_spans_near(snapshot, offset), key=lambda span: (span[0] - span[1], span[0])):
        if outer[0] <= start <= offset <= end <= outer[1] and (start, end) != outer:
            outer = (start, end)
            selection = types.SelectionRange(snapshot.range(start, end), selection)
    return selection


def _spans_near(snapshot: Snapshot, offset: int) -> Iterator[Span]:
    """Yields all that is worth selecting around an offset, among other spans."""
    chunk = snapshot.content.chunk_at(offset)
    yield chunk.start, chunk.end
    if innermost := chunk.op_at(offset):
        yield from _spans_in_own_text(innermost)
        for op in (innermost, *innermost.ancestors()):
            yield op.start, op.end
            for region in op.regions:
                yield region.start, region.end
                for block in region.blocks:
                    if block.ops:
                        label = block.label_segment()
                        yield label.offset if label else block.ops[0].start, block.ops[-1].end


def _spans_in_own_text(op: Op) -> Iterator[Span]:
    """Yields the words of an op, and each pair of brackets both without and with them."""
    head = op.anchor.chunk.document.text[op.start : op.name_span.end]
    opened: list[tuple[int, int]] = []  # Where each open bracket starts, and where its content does.
    for offset, text in [(op.start, head), *op.own_segments()]:
        word_start = word_end = -1
        for token in _TOKEN.finditer(text):
            start, end = offset + token.start(), offset + token.end()
            if token["word"]:
                word_start, word_end = start, end
                yield start, end
            elif token["opening"]:
                # The name of a type belongs with its parameters, as in `tensor<4xf32>`.
                opened.append((word_start if word_end == start and token["opening"] == b"<" else start, end))
            elif token["closing"] and opened:
                outside, inside = opened.pop()
                yield inside, start
                yield outside, end
