"""Semantic tokens for the lines on the screen."""

import re

from lsprotocol import types

from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.server import server
from dispatchlens_grammar.scanning.scanner import OP
from dispatchlens_grammar.values.patterns import NAME, STRING, SYMBOL_PART

_PATTERNS = {
    "comment": r"//[^\r\n]*",
    "function": SYMBOL_PART,
    "string": STRING,
    "variable": rf"%{NAME}(?:#\d+)?",
    "label": rf"\^{NAME}",
    "macro": r"#[A-Za-z_][\w$.]*",
    "type": r"![A-Za-z_][\w$.]*|\b(?:tensor|memref|vector|complex)(?=<)"
    r"|(?:\b|(?<=[\d?]x))(?:index|[su]?i\d+|b?f\d+(?:E\w+)?)\b",
    "number": r"(?<![\w$.])-?(?:0x[0-9A-Fa-f]+\b|\d+(?:\.\d*(?:[eE][-+]?\d+)?)?)|(?<=[\d?]x)\d+",
    "keyword": r"(?<![\w$.])[A-Za-z_][\w$.]*",
}
_KINDS = list(_PATTERNS)
_TOKEN = re.compile("|".join(f"({pattern})" for pattern in _PATTERNS.values()).encode())
_LINE_LIMIT = 4000  # Bytes of a line that get tokens. The rest of so long a line is a constant.


@server.about_document(types.TEXT_DOCUMENT_SEMANTIC_TOKENS_RANGE, types.SemanticTokensLegend(_KINDS, []))
def semantic_tokens(document: OpenDocument, params: types.SemanticTokensRangeParams) -> types.SemanticTokens:
    lines, text = document.document.lines, document.document.text
    op_names = {op.name_span[0] for op in document.ops_in(*document.lines_span(params.range)) if op.kind == OP}
    data: list[int] = []
    last = types.Position(0, 0)
    for line in range(params.range.start.line, min(params.range.end.line + 1, lines.line_count)):
        start = lines.start_of(line)
        for found in _TOKEN.finditer(text, start, min(lines.end_of(line), start + _LINE_LIMIT)):
            kind = "keyword" if found.start() in op_names else _KINDS[(found.lastindex or 1) - 1]
            if kind != "keyword" or found.start() in op_names:
                at, end = document.position(found.start()), document.position(found.end())
                data += [
                    line - last.line,
                    at.character - last.character * (line == last.line),
                    end.character - at.character,
                    _KINDS.index(kind),
                    0,
                ]
                last = at
    return types.SemanticTokens(data)
