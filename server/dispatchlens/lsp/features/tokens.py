"""Semantic tokens for the lines on the screen."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from lsprotocol import types

from dispatchlens.lsp.server import LensServer
from dispatchlens.lsp.snapshots import Snapshot
from dispatchlens_grammar.scanning.tables import OP
from dispatchlens_grammar.values.patterns import NAME, STRING, SYMBOL_PART

_TYPE_PATTERNS = (
    r"![A-Za-z_][\w$.]*",  # A dialect's type, or an alias.
    r"\b(?:tensor|memref|vector|complex)(?=<)",
    r"(?:\b|(?<=[\d?]x))(?:index|[su]?i\d+|b?f\d+(?:E\w+)?)\b",  # A scalar type, also at the end of `4x?xf32`.
)
_NUMBER_PATTERNS = (
    r"(?<![\w$.])-?(?:0x[0-9A-Fa-f]+\b|\d+(?:\.\d*(?:[eE][-+]?\d+)?)?)",
    r"(?<=[\d?]x)\d+",  # A later dimension of a shape.
)
# The pattern of each of LSP's token types. Where several match, the first wins.
_PATTERNS = {
    "comment": r"//[^\r\n]*",
    "function": SYMBOL_PART,
    "string": STRING,
    "variable": rf"%{NAME}(?:#\d+)?",
    "label": rf"\^{NAME}",
    "macro": r"#[A-Za-z_][\w$.]*",
    "type": "|".join(_TYPE_PATTERNS),
    "number": "|".join(_NUMBER_PATTERNS),
    "keyword": r"(?<![\w$.])[A-Za-z_][\w$.]*",
}
_TOKEN = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items()).encode())
_LEGEND = list(_PATTERNS)
_NO_MODIFIERS = 0
_LINE_LIMIT = 4000  # The bytes of a line that get tokens. The rest of so long a line is a constant.


class _Token(NamedTuple):
    start: int
    end: int
    kind: str


def register(server: LensServer) -> None:
    legend = types.SemanticTokensLegend(token_types=_LEGEND, token_modifiers=[])
    server.on_screen_query(types.TEXT_DOCUMENT_SEMANTIC_TOKENS_RANGE, _semantic_tokens, legend)


def _semantic_tokens(snapshot: Snapshot, params: types.SemanticTokensRangeParams) -> types.SemanticTokens:
    """Returns the tokens of a range in LSP's encoding: five numbers each, with a place relative to the token before."""
    data: list[int] = []
    previous = types.Position(0, 0)
    for token in _tokens_in(snapshot, params.range):
        start = snapshot.position(token.start)
        length = snapshot.position(token.end).character - start.character
        line_step = start.line - previous.line
        column_step = start.character if line_step else start.character - previous.character
        data += [line_step, column_step, length, _LEGEND.index(token.kind), _NO_MODIFIERS]
        previous = start
    return types.SemanticTokens(data)


def _tokens_in(snapshot: Snapshot, lsp_range: types.Range) -> Iterator[_Token]:
    ops = snapshot.ops_in(*snapshot.lines_of(lsp_range))
    op_name_starts = {op.name_span.start for op in ops if op.kind == OP}
    line_after = min(lsp_range.end.line + 1, snapshot.lines.line_count)
    for line in range(lsp_range.start.line, line_after):
        yield from _tokens_of_line(snapshot, line, op_name_starts)


def _tokens_of_line(snapshot: Snapshot, line: int, op_name_starts: Collection[int]) -> Iterator[_Token]:
    """Yields the tokens of one line. The names of ops are the keywords, even in quotes; other words get no token."""
    start = snapshot.lines.start_of(line)
    end = min(snapshot.lines.end_of(line), start + _LINE_LIMIT)
    for match in _TOKEN.finditer(snapshot.text, start, end):
        if match.start() in op_name_starts:
            yield _Token(match.start(), match.end(), "keyword")
        elif match.lastgroup and match.lastgroup != "keyword":
            yield _Token(match.start(), match.end(), match.lastgroup)
