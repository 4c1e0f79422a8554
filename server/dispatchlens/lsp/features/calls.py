"""The call hierarchy: from functions to the functions and exports that they call, and from exports to their kernels."""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from lsprotocol import types

from dispatchlens.lsp.features.targets import export_of, target_at, uses_of
from dispatchlens.lsp.server import LensServer
from dispatchlens.lsp.snapshots import Snapshot, program_at
from dispatchlens_analyses.model.executables import EXPORTS
from dispatchlens_analyses.model.functions import FUNCTIONS
from dispatchlens_analyses.model.sites import sites_in
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_path

_CALLABLES = (*FUNCTIONS, *EXPORTS)
_CALLS = ("util.call", "func.call")


class _CallEdge(NamedTuple):
    op: Op  # A call, a site, or an export, which calls its kernel.
    callee: Op


def register(server: LensServer) -> None:
    server.on_query(types.TEXT_DOCUMENT_PREPARE_CALL_HIERARCHY, _prepare)
    server.on_query(types.CALL_HIERARCHY_INCOMING_CALLS, _incoming_calls, uri_of=attrgetter("item.uri"))
    server.on_query(types.CALL_HIERARCHY_OUTGOING_CALLS, _outgoing_calls, uri_of=attrgetter("item.uri"))


def _prepare(snapshot: Snapshot, params: types.CallHierarchyPrepareParams) -> list[types.CallHierarchyItem] | None:
    """Returns the function or export that the cursor names, dispatches or is inside of, in that order."""
    for op in _ops_meant_at(snapshot, snapshot.offset(params.position)):
        if root := _enclosing_callable(op):
            return [_item(snapshot, root)]
    return None


def _ops_meant_at(snapshot: Snapshot, offset: int) -> Iterator[Op]:
    """Yields the op of the symbol under the cursor, the export of the site under it, and the op under it."""
    target = target_at(snapshot, offset)
    if target and isinstance(target.definition, Op):
        yield target.definition
    op = snapshot.op_at(offset)
    if op is None:
        return
    program = program_at(op)
    if site := program.site_of(op):
        export = program.export_at(site)
        if export and export.op:
            yield export.op
    yield op


def _incoming_calls(
    snapshot: Snapshot, params: types.CallHierarchyIncomingCallsParams
) -> list[types.CallHierarchyIncomingCall] | None:
    callee = _callable_at(snapshot, snapshot.offset(params.item.selection_range.start))
    if callee is None:
        return None
    ranges_by_caller = defaultdict[Op, list[types.Range]](list)
    export = export_of(callee)
    if export and export.op and export.op is not callee:
        ranges_by_caller[export.op].append(snapshot.range(*export.op.symbol_span))
    uses = uses_of(snapshot, callee) if callee.symbol else []
    for start, end in uses:
        if caller := _callable_at(snapshot, start):
            ranges_by_caller[caller].append(snapshot.range(start, end))
    return [
        types.CallHierarchyIncomingCall(_item(snapshot, caller), ranges) for caller, ranges in ranges_by_caller.items()
    ]


def _outgoing_calls(
    snapshot: Snapshot, params: types.CallHierarchyOutgoingCallsParams
) -> list[types.CallHierarchyOutgoingCall] | None:
    caller = _callable_at(snapshot, snapshot.offset(params.item.selection_range.start))
    if caller is None:
        return None
    ranges_by_callee = defaultdict[Op, list[types.Range]](list)
    for call in _calls_in(caller):
        ranges_by_callee[call.callee].append(snapshot.head_range(call.op))
    return [
        types.CallHierarchyOutgoingCall(_item(snapshot, callee), ranges) for callee, ranges in ranges_by_callee.items()
    ]


def _calls_in(caller: Op) -> Iterator[_CallEdge]:
    """Yields the calls of a function or an export whose callee can be found."""
    own_export = export_of(caller)
    if own_export and own_export.op is caller and own_export.function:
        yield _CallEdge(caller, own_export.function)
    for op in caller.find(*_CALLS):
        if callee := _called_function(op):
            yield _CallEdge(op, callee)
    program = program_at(caller)
    for site in sites_in(caller).values():
        for export in program.exports_at(site):
            if export.op:
                yield _CallEdge(site.op, export.op)


def _called_function(call: Op) -> Op | None:
    view = call.view_or_none
    if view is None:
        return None
    trail = call.anchor.chunk.resolve(symbol_path(view.require("callee")), call)
    return trail[-1] if trail else None


def _callable_at(snapshot: Snapshot, offset: int) -> Op | None:
    op = snapshot.op_at(offset)
    return _enclosing_callable(op) if op else None


def _enclosing_callable(op: Op) -> Op | None:
    """Returns the innermost function or export that contains an op, which may be the op itself."""
    return next((outer for outer in (op, *op.ancestors()) if outer.name in _CALLABLES), None)


def _item(snapshot: Snapshot, op: Op) -> types.CallHierarchyItem:
    return types.CallHierarchyItem(
        name=op.symbol or "initializer",
        kind=types.SymbolKind.Interface if op.name in EXPORTS else types.SymbolKind.Function,
        uri=snapshot.uri,
        range=snapshot.range(op.start, op.end),
        selection_range=snapshot.range(*op.symbol_span),
        detail=op.name,
    )
