"""Renaming a value, a block, an alias or a symbol."""

import re

from lsprotocol import types

from dispatchlens.errors import Error
from dispatchlens.lsp.features.targets import Named, definition_span, member_of, namesakes, target_at, uses_of
from dispatchlens.lsp.positions import Span
from dispatchlens.lsp.server import LensServer, response_error
from dispatchlens.lsp.snapshots import Snapshot
from dispatchlens_grammar.names import Definition, names_of
from dispatchlens_grammar.scanning.tables import ALIAS
from dispatchlens_grammar.values.patterns import quote, symbol_text

_SYMBOL_SIGIL = "@"
_LOCAL_NAME = r"\d+|[A-Za-z_$.-][\w$.-]*"
_ALIAS_NAME = r"[A-Za-z_][\w$-]*"
_ANY_NAME = ".+"  # A symbol that is no identifier gets quotes.
_NAME_PATTERNS = {"%": _LOCAL_NAME, "^": _LOCAL_NAME, "#": _ALIAS_NAME, "!": _ALIAS_NAME}


def register(server: LensServer) -> None:
    server.on_query(types.TEXT_DOCUMENT_PREPARE_RENAME, _prepare_rename)
    server.on_query(types.TEXT_DOCUMENT_RENAME, _rename, types.RenameOptions(prepare_provider=True))


def _prepare_rename(snapshot: Snapshot, params: types.PrepareRenameParams) -> types.Range | None:
    target = target_at(snapshot, snapshot.offset(params.position))
    return snapshot.range(*target.span) if target else None


def _rename(snapshot: Snapshot, params: types.RenameParams) -> types.WorkspaceEdit | None:
    """Returns the edits of a rename. A name that is not valid, or is already taken, fails the request."""
    target = target_at(snapshot, snapshot.offset(params.position))
    if target is None:
        return None
    sigil = _sigil_of(snapshot, target.definition)
    name = _bare_name(params.new_name, sigil)
    if not re.fullmatch(_NAME_PATTERNS.get(sigil, _ANY_NAME), name, re.ASCII):
        raise response_error(Error(f"'{params.new_name}' is not a valid name here"))
    spans: set[Span] = set()
    for named in namesakes(target.definition):
        if _is_taken(named, sigil, name):
            raise response_error(Error(f"{sigil}{name} is already defined"))
        spans.add(definition_span(named))
        spans.update(uses_of(snapshot, named))
    edits = [types.TextEdit(snapshot.range(*span), _spelling(snapshot, span, sigil, name)) for span in sorted(spans)]
    return types.WorkspaceEdit({snapshot.uri: edits})


def _first_character(snapshot: Snapshot, span: Span) -> str:
    start, _ = span
    return chr(snapshot.text[start])


def _sigil_of(snapshot: Snapshot, named: Named) -> str:
    """Returns the character that a name starts with. The generic form defines a symbol as a string, without its `@`."""
    character = _first_character(snapshot, definition_span(named))
    return _SYMBOL_SIGIL if character == '"' else character


def _bare_name(typed: str, sigil: str) -> str:
    """Returns the name that the user typed, without the sigil and the quotes, which are optional."""
    name = typed.strip().removeprefix(sigil)
    if sigil == _SYMBOL_SIGIL:
        return name.removeprefix('"').removesuffix('"')
    return name


def _is_taken(named: Named, sigil: str, name: str) -> bool:
    """Returns whether something else in the scope of `named` already has the name."""
    if isinstance(named, Definition):
        definitions = (occurrence.definition for occurrence in names_of(member_of(named.op)).occurrences)
        return any(other is not named and other.name == sigil + name for other in definitions)
    chunk = named.anchor.chunk
    holder = chunk.aliases.get(sigil + name) if named.kind == ALIAS else chunk.symbols(named.parent).get(name)
    return holder is not None and holder is not named


def _spelling(snapshot: Snapshot, span: Span, sigil: str, name: str) -> str:
    """Returns the new name in the form that the old one has at a span."""
    if sigil != _SYMBOL_SIGIL:
        return sigil + name
    if _first_character(snapshot, span) == '"':
        return quote(name)
    return symbol_text(name)
