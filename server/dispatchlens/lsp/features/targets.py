"""Finds what the name under the cursor stands for, and everywhere that it is written."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dispatchlens.lsp.positions import Span
from dispatchlens.lsp.snapshots import Snapshot
from dispatchlens.lsp.urgency import QUICK_OPS
from dispatchlens_analyses.model.executables import VARIANT, Export, enclosing_executable, exports_of
from dispatchlens_grammar.names import Definition, Occurrence, global_references, names_of
from dispatchlens_grammar.scanning.tables import ALIAS
from dispatchlens_grammar.searching import value_at
from dispatchlens_grammar.tree import Chunk, Op
from dispatchlens_grammar.values.patterns import SYMBOL_PART, symbol_path

Named = Definition | Op  # A value or a block; or the op that defines an alias or a symbol.

_SYMBOL_PART = re.compile(SYMBOL_PART)
_NAME_WITHOUT_ESCAPES = re.compile(r"[\w#!$.-]+", re.ASCII)
_QUOTED_SYMBOL_START = b'@"'
_REFERS_LIKE_A_DEFINITION = "iree_codegen.dispatch_config"  # Its leading symbol is a use of a kernel's name.


class Target(NamedTuple):
    """A name in the text, and what it stands for."""

    span: Span
    definition: Named
    result: int = 0  # Which of a group of results is meant, as in `%0#1`.


def definition_span(named: Named) -> Span:
    """Returns where a name is written in its definition."""
    if isinstance(named, Definition):
        return named.span
    return named.name_span if named.kind == ALIAS else named.symbol_span


def member_of(op: Op) -> Op:
    """Returns the top-level op of the module that contains an op, which may be the op itself."""
    module = op.anchor.chunk.module
    while op.parent is not None and op.parent is not module:
        op = op.parent
    return op


def export_of(named: Named) -> Export | None:
    """Returns the export that an op declares, or is the kernel of."""
    if isinstance(named, Definition):
        return None
    executable = enclosing_executable(named)
    if executable is None:
        return None
    return next((export for export in exports_of(executable) if named in (export.op, export.function)), None)


def namesakes(named: Named) -> list[Named]:
    """Returns the definitions that must be renamed together: an export and its kernel, or else just this one."""
    export = export_of(named)
    if export and export.op and export.function and export.function.symbol == export.name:
        return [export.op, export.function]
    return [named]


def target_at(snapshot: Snapshot, offset: int) -> Target | None:
    """Returns the name that the cursor is in or just after, if it can be resolved."""
    op = snapshot.op_at(offset)
    if op is None:
        return None
    return _global_name_at(op, offset) or _local_name_at(op, offset)


def _global_name_at(op: Op, offset: int) -> Target | None:
    if _defines_global_name(op) and _touches(definition_span(op), offset):
        return Target(definition_span(op), op)
    for start, reference in global_references(op):
        if start <= offset <= start + len(reference):
            parts = _resolve_reference(op, start, reference)
            return next((part for part in parts if _touches(part.span, offset)), None)
    return None


def described_at(snapshot: Snapshot, op: Op, offset: int) -> Target | None:
    """Returns the target for a hover in an op, which does not wait for all names of a long function to be bound.

    The definition of a value may list no uses.
    """
    if offset >= op.name_span.start and member_of(op).node_count <= QUICK_OPS:
        return target_at(snapshot, offset)
    return _global_name_at(op, offset) or _target_of(value_at(op, offset))


def uses_of(snapshot: Snapshot, named: Named) -> list[Span]:
    """Returns everywhere that a name is written, except in its definition."""
    if isinstance(named, Definition):
        return named.uses
    spans = []
    for user in _ops_that_may_use(snapshot, named):
        for start, reference in global_references(user):
            for part in _resolve_reference(user, start, reference):
                if part.definition is named and part.span != named.symbol_span:
                    spans.append(part.span)
    return spans


def _touches(span: Span, offset: int) -> bool:
    start, end = span
    return start <= offset <= end


def _defines_global_name(op: Op) -> bool:
    return op.kind == ALIAS or (bool(op.symbol) and op.name != _REFERS_LIKE_A_DEFINITION)


def _local_name_at(op: Op, offset: int) -> Target | None:
    """Returns the value or block that is named at an offset in an op."""
    if op is op.anchor.chunk.module or op.name_span.start <= offset < op.name_span.end:
        return None
    return _target_of(names_of(member_of(op)).at(offset))


def _target_of(occurrence: Occurrence | None) -> Target | None:
    if occurrence is None:
        return None
    return Target((occurrence.start, occurrence.end), occurrence.definition, occurrence.result)


def _resolve_reference(user: Op, offset: int, reference: str) -> Iterator[Target]:
    """Yields the target of an alias, or of each part of `@executable::@export` as far as it resolves."""
    chunk = user.anchor.chunk
    if not reference.startswith("@"):
        if reference in chunk.aliases:
            yield Target((offset, offset + len(reference)), chunk.aliases[reference])
        return
    path = symbol_path(reference)
    is_own_name = _defines_global_name(user) and offset == user.symbol_span.start
    trail = [user] if is_own_name else chunk.resolve(path, user)
    # Sites of IREE's first releases leave out the variant.
    if len(trail) == 1 and len(path) > 1 and (export := _symbol_in_a_variant(chunk, trail[0], path[1])):
        trail = [*trail, export]
    for part, op in zip(_SYMBOL_PART.finditer(reference), trail):
        yield Target((offset + part.start(), offset + part.end()), op)


def _symbol_in_a_variant(chunk: Chunk, executable: Op, name: str) -> Op | None:
    for op in executable.body:
        if op.name == VARIANT and name in chunk.symbols(op):
            return chunk.symbols(op)[name]
    return None


def _ops_that_may_use(snapshot: Snapshot, definition: Op) -> list[Op]:
    """Returns the ops whose text holds the name of an alias or symbol. Searching the text spares reading other ops."""
    name = definition.name if definition.kind == ALIAS else definition.symbol or ""
    # A name with escapes may be spelled in several ways, so every quoted symbol is looked at then.
    needle = name.encode() if _NAME_WITHOUT_ESCAPES.fullmatch(name) else _QUOTED_SYMBOL_START
    chunk = definition.anchor.chunk
    text = snapshot.text
    users = []
    offset = text.find(needle, chunk.start, chunk.end)
    while offset >= 0:
        if user := chunk.op_at(offset):
            users.append(user)
        offset = text.find(needle, offset + 1, chunk.end)
    return list(dict.fromkeys(users))
