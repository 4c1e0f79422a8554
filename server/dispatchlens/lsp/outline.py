"""The outline, symbols across open documents, and folding."""

import itertools
from collections.abc import Iterator, Sequence

from lsprotocol import types

from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.server import server
from dispatchlens_analyses.model.executables import EXPORTS
from dispatchlens_analyses.model.program import FUNCTIONS
from dispatchlens_grammar.scanning.scanner import ALIAS
from dispatchlens_grammar.tree import Op

_MATCHES_SHOWN = 500
_FOLDS_SHOWN = 20_000


def _kind(op: Op) -> types.SymbolKind:
    kinds = types.SymbolKind
    if op.kind == ALIAS:
        return kinds.Constant
    if op.name in EXPORTS:
        return kinds.Interface
    return (
        kinds.Function if op.name in FUNCTIONS or "func" in op.name else kinds.Module if op.regions else kinds.Variable
    )


def _symbols(document: OpenDocument, ops: Sequence[Op]) -> Iterator[types.DocumentSymbol]:
    for op in ops:
        is_alias = op.kind == ALIAS and not op.name.startswith("#loc")
        kind = _kind(op) if op.symbol or is_alias or op.regions else None
        inner = list(_symbols(document, op.children())) if kind == types.SymbolKind.Module else []
        if kind and (op.symbol or is_alias or op.name == "util.initializer"):
            name = op.symbol or (op.name if is_alias else "initializer")
            spans = document.range(op.start, op.end), document.range(*op.symbol_span)
            yield types.DocumentSymbol(
                name if name.strip() else repr(name),
                kind,
                *spans,
                detail=None if is_alias else op.name,
                children=inner or None,
            )
        else:
            yield from inner


def _outline(document: OpenDocument) -> list[types.DocumentSymbol]:
    chunks = document.document.chunks
    if len(chunks) == 1:
        return list(_symbols(document, chunks[0].ops))
    return [
        types.DocumentSymbol(
            chunk.title or f"chunk {number}",
            types.SymbolKind.Namespace,
            document.range(chunk.start, chunk.end),
            document.range(chunk.start, chunk.start),
            detail=f"chunk {number}" if chunk.title else None,
            children=list(_symbols(document, chunk.ops)),
        )
        for number, chunk in enumerate(chunks, 1)
    ]


def _flattened(
    uri: str, symbols: Sequence[types.DocumentSymbol], container: str | None = None
) -> Iterator[types.SymbolInformation]:
    for symbol in symbols:
        yield types.SymbolInformation(
            types.Location(uri, symbol.selection_range), symbol.name, symbol.kind, container_name=container
        )
        yield from _flattened(uri, symbol.children or (), symbol.name)


@server.about_document(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
def document_symbols(
    document: OpenDocument, params: types.DocumentSymbolParams
) -> list[types.DocumentSymbol] | list[types.SymbolInformation]:
    if server.can("text_document.document_symbol.hierarchical_document_symbol_support"):
        return _outline(document)
    return list(_flattened(document.uri, _outline(document)))


@server.feature(types.WORKSPACE_SYMBOL)
def workspace_symbols(params: types.WorkspaceSymbolParams) -> list[types.SymbolInformation]:
    def matches(name: str) -> bool:
        letters = iter(name.lower())
        return all(letter in letters for letter in params.query.lower().removeprefix("@"))

    symbols = (
        symbol for document in server.documents.values() for symbol in _flattened(document.uri, _outline(document))
    )
    return list(itertools.islice((symbol for symbol in symbols if matches(symbol.name)), _MATCHES_SHOWN))


@server.about_document(types.TEXT_DOCUMENT_FOLDING_RANGE)
def folding_ranges(document: OpenDocument, params: types.FoldingRangeParams) -> list[types.FoldingRange]:
    """Outer ones first, so that a limit costs only the innermost."""
    lines, chunks = document.document.lines, document.document.chunks
    capabilities = server.client_capabilities.text_document
    limit = (capabilities and capabilities.folding_range and capabilities.folding_range.range_limit) or _FOLDS_SHOWN
    folds = {lines.line_of(chunk.start): lines.line_of(max(chunk.end - 1, 0)) for chunk in chunks if len(chunks) > 1}
    level = [op for chunk in chunks for op in chunk.ops]
    while level and len(folds) < limit:
        for start, end in (
            span for op in level for span in [(each.start, each.end) for each in op.regions] or [(op.start, op.end)]
        ):
            if document.document.text.find(b"\n", start, end) >= 0:
                folds.setdefault(lines.line_of(start), lines.line_of(end) - 1)
        level = [inner for op in level for inner in op.children()]
    return [types.FoldingRange(first, last) for first, last in itertools.islice(folds.items(), limit) if last > first]
