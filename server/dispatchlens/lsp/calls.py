"""The call hierarchy: from functions to the functions and exports that they call, and from exports to their kernels."""

from collections.abc import Iterator

from lsprotocol import types

from dispatchlens.lsp.documents import OpenDocument, program_at
from dispatchlens.lsp.server import server
from dispatchlens.lsp.targets import export_of, target_at, uses_of
from dispatchlens_analyses.model.executables import EXPORTS
from dispatchlens_analyses.model.program import FUNCTIONS, sites_in
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_path


def _item(document: OpenDocument, op: Op) -> types.CallHierarchyItem:
    kind = types.SymbolKind.Interface if op.name in EXPORTS else types.SymbolKind.Function
    return types.CallHierarchyItem(
        op.symbol or "initializer",
        kind,
        document.uri,
        document.range(op.start, op.end),
        document.range(*op.symbol_span),
        detail=op.name,
    )


def _caller(op: Op | None) -> Op | None:
    return next((each for each in ([op, *op.ancestors()] if op else []) if each.name in (*FUNCTIONS, *EXPORTS)), None)


def _op_of(item: types.CallHierarchyItem) -> tuple[OpenDocument | None, Op | None]:
    document = server.documents.get(item.uri)
    return document, _caller(document.op_at(document.offset(item.selection_range.start))) if document else None


@server.about_document(types.TEXT_DOCUMENT_PREPARE_CALL_HIERARCHY)
def prepare(document: OpenDocument, params: types.CallHierarchyPrepareParams) -> list[types.CallHierarchyItem] | None:
    offset = document.offset(params.position)
    target, op = target_at(document, offset), document.op_at(offset)
    site = op and program_at(op).site_of(op)
    export = site and program_at(site.op).export_at(site)
    named = _caller(target.definition) if target and isinstance(target.definition, Op) else None
    found = named or (export and _caller(export.op)) or _caller(op)
    return [_item(document, found)] if found else None


@server.feature(types.CALL_HIERARCHY_INCOMING_CALLS)
def incoming(params: types.CallHierarchyIncomingCallsParams) -> list[types.CallHierarchyIncomingCall] | None:
    document, op = _op_of(params.item)
    if not document or not op:
        return None
    export, callers = export_of(op), dict[Op, list[types.Range]]()
    if export and export.op and export.op is not op:
        callers[export.op] = [document.range(*export.op.symbol_span)]
    for span in uses_of(document, op) if op.symbol else ():
        if caller := _caller(document.op_at(span[0])):
            callers.setdefault(caller, []).append(document.range(*span))
    return [types.CallHierarchyIncomingCall(_item(document, caller), ranges) for caller, ranges in callers.items()]


def _callees(op: Op) -> Iterator[tuple[Op | None, Op]]:
    program, export = program_at(op), export_of(op)
    if export and export.op is op:
        yield export.function, op
    for call in op.find("util.call", "func.call"):
        if view := call.view_or_none:
            yield next(reversed(op.anchor.chunk.resolve(symbol_path(view.require("callee")), call)), None), call
    yield from ((each.op, site.op) for site in sites_in(op).values() for each in program.exports_at(site))


@server.feature(types.CALL_HIERARCHY_OUTGOING_CALLS)
def outgoing(params: types.CallHierarchyOutgoingCallsParams) -> list[types.CallHierarchyOutgoingCall] | None:
    document, op = _op_of(params.item)
    if not document or not op:
        return None
    callees: dict[Op, list[types.Range]] = {}
    for callee, call in _callees(op):
        if callee:
            callees.setdefault(callee, []).append(document.head_range(call))
    return [types.CallHierarchyOutgoingCall(_item(document, callee), ranges) for callee, ranges in callees.items()]
