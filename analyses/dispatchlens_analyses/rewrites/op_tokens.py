"""Finds the places in an op's own text at which something can be inserted, and leaves the rest as it is written."""

import re
from collections.abc import Callable
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.rewrites.edits import Edit, insertion
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import STRING

# A string, a comment, an arrow, a word or name, or any other single character.
_TOKEN = re.compile(rf"{STRING}|//[^\n]*|->|[\w$.%@]+|[^\s\w]".encode())
_OPENING_BRACKETS = (b"(", b"[", b"{")
_CLOSING_BRACKETS = (b")", b"]", b"}")
_ACCESS_MODES = (b"ro", b"wo", b"rw")


class _Token(NamedTuple):
    text: bytes
    start: int
    depth: int  # How many brackets are open around it. A bracket is outside the list that it opens or closes.

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    def is_outermost(self, text: bytes) -> bool:
        return self.text == text and self.depth == 0


class OpTokens:
    """The tokens of an op in the custom form, without its regions and comments.

    A method raises `ProgramError` if the op lacks the part that it looks for.
    """

    def __init__(self, op: Op) -> None:
        self._op = op
        self._tokens = _tokenize(op)

    def appended_to_list(self, item: str, keyword: bytes | None = None) -> Edit:
        """Returns the edit that adds an item to the first list in parentheses, or to the one that follows a keyword."""
        opening = self._opening_parenthesis(keyword)
        last = self._last_inside_brackets(opening + 1)
        is_empty = last == opening
        text = item if is_empty else f", {item}"
        return insertion(self._tokens[last].end, text.encode())

    def colon_after_operands(self) -> int:
        """Returns the offset of the colon in `(%a, %b : i32, i32)`."""
        opening = self._opening_parenthesis()
        colon = self._find(opening + 1, lambda token: token.text == b":" and token.depth == 1)
        return self._tokens[colon].start

    def bindings_start(self) -> int:
        """Returns the offset of the brace that opens the bindings of a `stream.cmd.dispatch`."""
        before_bindings = self._tokens[: self._first_binding()]
        braces = [token for token in before_bindings if token.is_outermost(b"{")]
        if not braces:
            raise not_rewritten(self._op)
        return braces[-1].start

    def bindings_end(self) -> int:
        """Returns the offset after the last binding of a `stream.cmd.dispatch`."""
        return self._tokens[self._last_inside_brackets(self._first_binding())].end

    def _first_binding(self) -> int:
        for index, token in enumerate(self._tokens):
            if token.text in _ACCESS_MODES and token.depth == 1:
                return index
        raise ProgramError("a dispatch with no bindings cannot be instrumented", self._op)

    def _opening_parenthesis(self, keyword: bytes | None = None) -> int:
        for index, token in enumerate(self._tokens):
            if token.is_outermost(b"(") and (keyword is None or self._tokens[index - 1].text == keyword):
                return index
        raise not_rewritten(self._op)

    def _last_inside_brackets(self, start: int) -> int:
        """Returns the index of the token before the next bracket that closes an outermost list."""
        return self._find(start, lambda token: token.depth == 0) - 1

    def _find(self, start: int, is_wanted: Callable[[_Token], bool]) -> int:
        for index in range(start, len(self._tokens)):
            if is_wanted(self._tokens[index]):
                return index
        raise not_rewritten(self._op)


def not_rewritten(op: Op) -> ProgramError:
    """Returns the error for an op that is written in a way that we cannot safely edit."""
    return ProgramError(f"this spelling of {op.name} is not understood, so it is not rewritten", op)


def _tokenize(op: Op) -> list[_Token]:
    tokens = []
    depth = 0
    for offset, segment in op.own_segments():
        for match in _TOKEN.finditer(segment):
            text = match[0]
            if text.startswith(b"//"):
                continue
            if text in _CLOSING_BRACKETS:
                depth -= 1
            tokens.append(_Token(text, offset + match.start(), depth))
            if text in _OPENING_BRACKETS:
                depth += 1
    return tokens
