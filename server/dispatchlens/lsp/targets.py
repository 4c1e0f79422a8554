"""What the name under the cursor stands for, and everywhere that it is written."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dispatchlens.lsp.documents import OpenDocument
from dispatchlens_analyses.model.executables import EXECUTABLES, VARIANT, Export, exports_of
from dispatchlens_grammar.names import Definition, global_references, names_of
from dispatchlens_grammar.scanning.scanner import ALIAS
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import SYMBOL_PART, symbol_path

Span = tuple[int, int]
_PART = re.compile(SYMBOL_PART)


class Target(NamedTuple):
    span: Span  # Of the name under the cursor.
    definition: Definition | Op  # A value or block; or an alias or symbol.
    result: int = 0

    @property
    def defined_at(self) -> Span:
        found = self.definition
        return (
            found.span
            if isinstance(found, Definition)
            else found.name_span
            if found.kind == ALIAS
            else found.symbol_span
        )


def member_of(op: Op) -> Op:
    return next(each for each in (op, *op.ancestors()) if each.parent is None or each.parent is op.anchor.chunk.module)


def export_of(op: Op) -> Export | None:
    """The export that an op declares, or is the kernel of."""
    executable = next((each for each in op.ancestors() if each.name in EXECUTABLES), None)
    return (
        next((each for each in exports_of(executable) if op in (each.op, each.function)), None) if executable else None
    )


def _resolved(user: Op, offset: int, text: str) -> Iterator[tuple[Span, Op]]:
    chunk = user.anchor.chunk
    if text[0] != "@":
        if text in chunk.aliases:
            yield (offset, offset + len(text)), chunk.aliases[text]
        return
    path = symbol_path(text)
    trail = (
        [user]
        if user.symbol and offset == user.symbol_span[0] and user.name != "iree_codegen.dispatch_config"
        else chunk.resolve(path, user)
    )
    if len(trail) == 1 < len(path):
        # Sites of the first releases leave out the variant.
        trail += [found for op in trail[0].body if op.name == VARIANT and (found := chunk.symbols(op).get(path[1]))][:1]
    for part, op in zip(_PART.finditer(text), trail):
        yield (offset + part.start(), offset + part.end()), op


def target_at(document: OpenDocument, offset: int) -> Target | None:
    op = document.op_at(offset)
    if op is None:
        return None
    own = op.name_span if op.kind == ALIAS else op.symbol_span if op.symbol else None
    if own and own[0] <= offset <= own[1] and op.name != "iree_codegen.dispatch_config":
        return Target(own, op)
    for start, text in global_references(op):
        if start <= offset <= start + len(text):
            return next(
                (Target(span, found) for span, found in _resolved(op, start, text) if span[0] <= offset <= span[1]),
                None,
            )
    if op is op.anchor.chunk.module or op.name_span[0] <= offset < op.name_span[1]:
        return None
    found = names_of(member_of(op)).at(offset)
    return Target((found.start, found.end), found.definition, found.result) if found else None


def result_at(op: Op, offset: int) -> Target | None:
    """For a cursor on the one result that an op defines. It has no uses, and so needs no names resolved."""
    view = op.view_or_none if len(op.results) == 1 else None
    span = (op.start, op.start + len(op.results[0])) if view else (0, -1)
    if not view or not span[0] <= offset <= span[1]:
        return None
    return Target(span, Definition(op.results[0], span, op, [*view.result_types[:1]] or [None], True))


def uses_of(document: OpenDocument, definition: Definition | Op) -> list[Span]:
    if isinstance(definition, Definition):
        return definition.uses
    chunk, text = definition.anchor.chunk, document.document.text
    name = definition.name if definition.kind == ALIAS else definition.symbol or ""
    # A name with escapes may be spelled in several ways, so every quoted symbol is looked at then.
    needle = name.encode() if re.fullmatch(r"[\w#!$.-]+", name, re.ASCII) else b'@"'
    users, at = dict[Op, None](), chunk.start
    while (at := text.find(needle, at, chunk.end) + 1) > 0:
        if user := chunk.op_at(at - 1):
            users[user] = None
    spans = (
        span
        for user in users
        for start, found in global_references(user)
        for span, op in _resolved(user, start, found)
        if op is definition
    )
    return [span for span in spans if span != definition.symbol_span]
