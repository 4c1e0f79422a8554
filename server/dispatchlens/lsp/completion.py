"""Completion of values, blocks, symbols, aliases and op names."""

import re
from collections.abc import Iterator

from lsprotocol import types

from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.server import server
from dispatchlens.lsp.targets import member_of
from dispatchlens_analyses.host.evaluator import HANDLERS
from dispatchlens_analyses.kernels.builder import LOWERINGS
from dispatchlens_grammar.names import names_of
from dispatchlens_grammar.ops.registry import op_syntaxes
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import SYMBOL_PART, symbol_path, symbol_text

_TYPED = re.compile(rf"(?:((?:{SYMBOL_PART}::)+)|(?<![\w$.]))([%^@#!]?[\w$.]*)$".encode())
_SHOWN = 2000
_Kind = types.CompletionItemKind
Choice = tuple[str, types.CompletionItemKind, str | None]


def _locals(op: Op, sigil: str, offset: int) -> Iterator[Choice]:
    """The nearest first."""
    if op is op.anchor.chunk.module:
        return
    scopes = [scope for region, scope in names_of(member_of(op)).scopes.items() if region.start <= offset <= region.end]
    definitions = [
        each for scope in scopes[-1 if sigil == "^" else 0 :] for name, each in scope.items() if name[0] == sigil
    ]
    for each in sorted(definitions, key=lambda each: -each.span[0]):
        if sigil == "^" or (each.op.end if each.is_result else each.span[1]) < offset:
            for number, kind in enumerate(each.types):
                yield each.name + (f"#{number}" if len(each.types) > 1 else ""), _Kind.Variable, kind


def _symbols(op: Op, prefix: str) -> Iterator[Choice]:
    chunk, path = op.anchor.chunk, symbol_path(prefix[:-2]) if prefix else ()
    trail = chunk.resolve(path, op) if path else []
    tables: list[Op | None] = [*(each for each in op.ancestors() if each.name == "builtin.module"), None]
    for table in (trail[-1:] if len(trail) == len(path) else []) if path else tables:
        yield from (
            (symbol_text(name), _Kind.Function, found.name) for name, found in reversed(chunk.symbols(table).items())
        )


def _op_names() -> Iterator[Choice]:
    return ((name, _Kind.Keyword, None) for name in sorted({*op_syntaxes(), *LOWERINGS, *HANDLERS}) if "*" not in name)


@server.about_document(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=list("%^@#.")))
def completion(document: OpenDocument, params: types.CompletionParams) -> types.CompletionList | None:
    offset, lines = document.offset(params.position), document.document.lines
    before = document.document.text[max(lines.start_of(params.position.line), offset - 600) : offset]
    typed = _TYPED.search(before)
    if not typed or b"//" in before:
        return None
    word, start = typed[2].decode(), offset - len(typed[2])
    op = document.op_at(start) or document.op_at(max(start - 1, 0))
    choices: Iterator[Choice] = iter(())
    if op and word[:1] in ("%", "^"):
        choices = _locals(op, word[0], start)
    elif op and (word[:1] == "@" or typed[1]):
        choices = _symbols(op, (typed[1] or b"").decode("latin-1"))
    elif word[:1] in ("#", "!"):
        choices = (
            (name, _Kind.Constant, None) for name in document.document.chunk_at(offset).aliases if name[0] == word[0]
        )
    elif before[: typed.start(2)].rstrip()[-1:] in (b"", b"=", b"{"):
        choices = _op_names()
    span, unique = document.range(start, offset), {choice[0]: choice for choice in choices}
    kept = (
        list(unique.values())
        if len(unique) <= _SHOWN
        else [choice for name, choice in unique.items() if word[1:] in name]
    )
    items = [
        types.CompletionItem(
            name, kind=kind, detail=detail, sort_text=f"{place:05}", text_edit=types.TextEdit(span, name)
        )
        for place, (name, kind, detail) in enumerate(kept[:_SHOWN])
    ]
    return types.CompletionList(len(unique) > _SHOWN, items)
