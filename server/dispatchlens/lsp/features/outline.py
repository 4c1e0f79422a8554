"""The outline of a document, and the search for symbols across all open documents."""

from collections.abc import Iterator, Sequence

from lsprotocol import types

from dispatchlens.lsp.server import LensServer
from dispatchlens.lsp.snapshots import Snapshot
from dispatchlens_analyses.model.executables import EXPORTS
from dispatchlens_analyses.model.functions import FUNCTIONS
from dispatchlens_grammar.scanning.tables import ALIAS
from dispatchlens_grammar.tree import Chunk, Op

_MATCH_LIMIT = 500


def register(server: LensServer) -> None:
    server.on_query(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL, _document_symbols)
    server.on(types.WORKSPACE_SYMBOL, _workspace_symbols)


def _document_symbols(
    snapshot: Snapshot, params: types.DocumentSymbolParams
) -> list[types.DocumentSymbol] | list[types.SymbolInformation]:
    outline = _outline(snapshot)
    if snapshot.client.hierarchical_symbols:
        return outline
    return list(_flattened(snapshot.uri, outline))


async def _workspace_symbols(server: LensServer, params: types.WorkspaceSymbolParams) -> list[types.SymbolInformation]:
    query = params.query.lower().removeprefix("@")
    matches: list[types.SymbolInformation] = []
    for document in list(server.documents.values()):
        symbols = _flattened(document.uri, await document.query(_outline))
        matches += (symbol for symbol in symbols if _is_subsequence(query, symbol.name.lower()))
    return matches[:_MATCH_LIMIT]


def _is_subsequence(query: str, name: str) -> bool:
    """Returns whether a name has the letters of a query in their order, with any others between them."""
    remaining_letters = iter(name)
    return all(letter in remaining_letters for letter in query)


def _outline(snapshot: Snapshot) -> list[types.DocumentSymbol]:
    """Returns the tree of a document's symbols. In a split file or a pass log, each chunk is a node of it."""
    chunks = snapshot.content.chunks
    if len(chunks) == 1:
        return _symbols_among(snapshot, chunks[0].ops)
    return [_chunk_symbol(snapshot, chunk, number) for number, chunk in enumerate(chunks, start=1)]


def _chunk_symbol(snapshot: Snapshot, chunk: Chunk, number: int) -> types.DocumentSymbol:
    numbered = f"chunk {number}"
    return types.DocumentSymbol(
        name=chunk.title or numbered,
        kind=types.SymbolKind.Namespace,
        range=snapshot.range(chunk.start, chunk.end),
        selection_range=snapshot.range(chunk.start, chunk.start),
        detail=numbered if chunk.title else None,
        children=_symbols_among(snapshot, chunk.ops),
    )


def _symbols_among(snapshot: Snapshot, ops: Sequence[Op]) -> list[types.DocumentSymbol]:
    """Returns the symbols of some ops. An unnamed module is replaced by the symbols inside it."""
    symbols = []
    for op in ops:
        name = _outline_name(op)
        if name is None and not op.regions:
            continue
        kind = _symbol_kind(op)
        children = _symbols_among(snapshot, op.children()) if kind == types.SymbolKind.Module else []
        if name is None:
            symbols += children
            continue
        symbol = types.DocumentSymbol(
            name=name,
            kind=kind,
            range=snapshot.range(op.start, op.end),
            selection_range=snapshot.range(*op.symbol_span),
            detail=None if op.kind == ALIAS else op.name,
            children=children or None,
        )
        symbols.append(symbol)
    return symbols


def _outline_name(op: Op) -> str | None:
    """Returns the name under which an op is listed, or None if it is not listed."""
    if symbol := op.symbol:
        # LSP forbids a name that is only white space.
        return symbol if symbol.strip() else repr(symbol)
    if op.kind == ALIAS:
        return None if op.name.startswith("#loc") else op.name
    if op.name == "util.initializer":
        return "initializer"
    return None


def _symbol_kind(op: Op) -> types.SymbolKind:
    if op.kind == ALIAS:
        return types.SymbolKind.Constant
    if op.name in EXPORTS:
        return types.SymbolKind.Interface
    if op.name in FUNCTIONS or "func" in op.name:
        return types.SymbolKind.Function
    if op.regions:
        return types.SymbolKind.Module
    return types.SymbolKind.Variable


def _flattened(
    uri: str, symbols: Sequence[types.DocumentSymbol], container_name: str | None = None
) -> Iterator[types.SymbolInformation]:
    """Yields a tree of symbols as a flat list, each with the name of its parent."""
    for symbol in symbols:
        location = types.Location(uri, symbol.selection_range)
        yield types.SymbolInformation(location, symbol.name, symbol.kind, container_name=container_name)
        yield from _flattened(uri, symbol.children or (), symbol.name)
