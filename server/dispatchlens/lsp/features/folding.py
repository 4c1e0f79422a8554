"""Folding of chunks, regions, and ops that take several lines."""

import itertools
from collections.abc import Iterator, Sequence

from lsprotocol import types

from dispatchlens.lsp.positions import Span
from dispatchlens.lsp.server import LensServer
from dispatchlens.lsp.snapshots import Snapshot
from dispatchlens_grammar.tree import Op

_DEFAULT_FOLD_LIMIT = 20_000


def register(server: LensServer) -> None:
    server.on_query(types.TEXT_DOCUMENT_FOLDING_RANGE, _folding_ranges)


def _folding_ranges(snapshot: Snapshot, params: types.FoldingRangeParams) -> list[types.FoldingRange]:
    """Returns the folds a level of nesting at a time, so that the editor's limit costs only the innermost."""
    limit = snapshot.client.folding_range_limit or _DEFAULT_FOLD_LIMIT
    text = snapshot.text
    lines = snapshot.lines
    last_line_by_first = _chunk_folds(snapshot)
    level = [op for chunk in snapshot.content.chunks for op in chunk.ops]
    while level and len(last_line_by_first) < limit:
        for start, end in _foldable_spans(level):
            if text.find(b"\n", start, end) >= 0:
                # The line with the closing brace stays visible.
                last_line_by_first.setdefault(lines.line_of(start), lines.line_of(end) - 1)
        level = [child for op in level for child in op.children()]
    folds = itertools.islice(last_line_by_first.items(), limit)
    return [types.FoldingRange(first, last) for first, last in folds if last > first]


def _chunk_folds(snapshot: Snapshot) -> dict[int, int]:
    """Returns the last line of each chunk by its first, if the document has several."""
    chunks = snapshot.content.chunks
    if len(chunks) == 1:
        return {}
    lines = snapshot.lines
    return {lines.line_of(chunk.start): lines.line_of(max(chunk.end - 1, 0)) for chunk in chunks}


def _foldable_spans(ops: Sequence[Op]) -> Iterator[Span]:
    """Yields the regions of each op, or the op itself if it has none."""
    for op in ops:
        for region in op.regions:
            yield region.start, region.end
        if not op.regions:
            yield op.start, op.end
