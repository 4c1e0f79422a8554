"""Completion of values, blocks, symbols, aliases and op names."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lsprotocol import types

from dispatchlens.lsp.features.targets import member_of
from dispatchlens.lsp.server import LensServer
from dispatchlens.lsp.snapshots import Snapshot
from dispatchlens_analyses.host.evaluator import HANDLERS
from dispatchlens_analyses.kernels.builder import LOWERINGS
from dispatchlens_grammar.names import Definition, Scope, names_of
from dispatchlens_grammar.ops.registry import op_syntaxes
from dispatchlens_grammar.tree import Chunk, Op
from dispatchlens_grammar.values.patterns import SYMBOL_PART, symbol_path, symbol_text

_QUALIFIER = rf"(?P<qualifier>(?:{SYMBOL_PART}::)+)"
_WORD_BOUNDARY = r"(?<![\w$.])"
_WORD_BEFORE_CURSOR = re.compile(rf"(?:{_QUALIFIER}|{_WORD_BOUNDARY})(?P<word>[%^@#!]?[\w$.]*)$".encode())
_TRIGGER_CHARACTERS = ["%", "^", "@", "#", "."]
_BEFORE_AN_OP_NAME = (b"", b"=", b"{")
_LOOK_BEHIND_BYTES = 600
_ITEM_LIMIT = 2000


class _Typed(NamedTuple):
    """The word that the user is typing."""

    start: int
    word: str  # With its sigil, if it has one.
    qualifier: str  # The `@executable::@variant` before the last `::` of a nested symbol, or nothing.
    may_be_op_name: bool


class _Candidate(NamedTuple):
    name: str
    kind: types.CompletionItemKind
    detail: str | None = None


def register(server: LensServer) -> None:
    options = types.CompletionOptions(trigger_characters=_TRIGGER_CHARACTERS)
    server.on_query(types.TEXT_DOCUMENT_COMPLETION, _completion, options)


def _completion(snapshot: Snapshot, params: types.CompletionParams) -> types.CompletionList | None:
    cursor = snapshot.offset(params.position)
    typed = _typed_before(snapshot, params.position.line, cursor)
    if typed is None:
        return None
    by_name = {candidate.name: candidate for candidate in _candidates(snapshot, typed, cursor)}
    candidates = list(by_name.values())
    # The editor filters a complete list itself. For an incomplete one, it asks again at each key.
    is_incomplete = len(candidates) > _ITEM_LIMIT
    if is_incomplete:
        matching = [candidate for candidate in candidates if typed.word[1:] in candidate.name]
        candidates = matching[:_ITEM_LIMIT]
    replaced = snapshot.range(typed.start, cursor)
    items = [_item(candidate, rank, replaced) for rank, candidate in enumerate(candidates)]
    return types.CompletionList(is_incomplete, items)


def _item(candidate: _Candidate, rank: int, replaced: types.Range) -> types.CompletionItem:
    return types.CompletionItem(
        label=candidate.name,
        kind=candidate.kind,
        detail=candidate.detail,
        sort_text=f"{rank:05}",
        text_edit=types.TextEdit(replaced, candidate.name),
    )


def _typed_before(snapshot: Snapshot, line: int, cursor: int) -> _Typed | None:
    """Returns the word that ends at the cursor, which may be empty, or None in a comment."""
    start = max(snapshot.lines.start_of(line), cursor - _LOOK_BEHIND_BYTES)
    before_cursor = snapshot.text[start:cursor]
    match = _WORD_BEFORE_CURSOR.search(before_cursor)
    if match is None or b"//" in before_cursor:
        return None
    before_word = before_cursor[: match.start("word")].rstrip()
    qualifier = match["qualifier"] or b""
    return _Typed(
        start=cursor - len(match["word"]),
        word=match["word"].decode(),
        qualifier=qualifier.decode("latin-1").removesuffix("::"),
        may_be_op_name=before_word[-1:] in _BEFORE_AN_OP_NAME,
    )


def _candidates(snapshot: Snapshot, typed: _Typed, cursor: int) -> Iterable[_Candidate]:
    """Returns what may stand in place of the typed word, the likeliest first."""
    sigil = typed.word[:1]
    op = snapshot.op_at(typed.start) or snapshot.op_at(max(typed.start - 1, 0))
    if op and sigil == "%":
        return _values(op, typed.start)
    if op and sigil == "^":
        return _blocks(op, typed.start)
    if op and (sigil == "@" or typed.qualifier):
        return _symbols(op, typed.qualifier)
    if sigil in ("#", "!"):
        return _aliases(snapshot.content.chunk_at(cursor), sigil)
    if typed.may_be_op_name:
        return _op_names()
    return ()


def _values(op: Op, offset: int) -> Iterator[_Candidate]:
    """Yields the values that are defined before an offset and are visible there."""
    for definition in _latest_first(_scopes_around(op, offset), "%"):
        # An op's results cannot be used inside the op itself.
        visible_from = definition.op.end if definition.is_result else definition.span[1]
        if visible_from < offset:
            yield from _spellings(definition)


def _blocks(op: Op, offset: int) -> Iterator[_Candidate]:
    """Yields the blocks of the innermost region, as a branch may go forwards but cannot leave its region."""
    innermost = _scopes_around(op, offset)[-1:]
    for definition in _latest_first(innermost, "^"):
        yield from _spellings(definition)


def _scopes_around(op: Op, offset: int) -> list[Scope]:
    """Returns the names of each region that holds an offset, the outermost first."""
    if op is op.anchor.chunk.module:
        return []
    scopes = names_of(member_of(op)).scopes
    return [scope for region, scope in scopes.items() if region.start <= offset <= region.end]


def _latest_first(scopes: Iterable[Scope], sigil: str) -> list[Definition]:
    definitions: list[Definition] = []
    for scope in scopes:
        definitions += (definition for name, definition in scope.items() if name.startswith(sigil))
    return sorted(definitions, key=lambda definition: definition.span[0], reverse=True)


def _spellings(definition: Definition) -> Iterator[_Candidate]:
    """Yields the name of a definition, or for a group of results `%0#0`, `%0#1` and so on."""
    is_group = len(definition.types) > 1
    for number, value_type in enumerate(definition.types):
        name = f"{definition.name}#{number}" if is_group else definition.name
        yield _Candidate(name, types.CompletionItemKind.Variable, value_type)


def _symbols(op: Op, qualifier: str) -> Iterator[_Candidate]:
    for table in _symbol_tables(op, qualifier):
        for name, definition in reversed(op.anchor.chunk.symbols(table).items()):
            yield _Candidate(symbol_text(name), types.CompletionItemKind.Function, definition.name)


def _symbol_tables(op: Op, qualifier: str) -> list[Op | None]:
    """Returns the op that a qualifier names, or without one the modules around `op`. None is the top level."""
    if not qualifier:
        modules = [ancestor for ancestor in op.ancestors() if ancestor.name == "builtin.module"]
        return [*modules, None]
    path = symbol_path(qualifier)
    trail = op.anchor.chunk.resolve(path, op)
    is_resolved = len(trail) == len(path)
    return [trail[-1]] if is_resolved else []


def _aliases(chunk: Chunk, sigil: str) -> list[_Candidate]:
    return [_Candidate(name, types.CompletionItemKind.Constant) for name in chunk.aliases if name.startswith(sigil)]


def _op_names() -> list[_Candidate]:
    """Returns every op that we can read, lower or evaluate. A name with `*` stands for a family of ops."""
    names = sorted({*op_syntaxes(), *LOWERINGS, *HANDLERS})
    return [_Candidate(name, types.CompletionItemKind.Keyword) for name in names if "*" not in name]
