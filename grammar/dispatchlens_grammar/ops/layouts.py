"""Works out which tokens of an op in the custom form make which field. lark parses each shape of op only once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from dispatchlens_grammar.errors import UnreadableOpError
from dispatchlens_grammar.ops.registry import dialect_parser
from dispatchlens_grammar.ops.tokens import Kind, Shape
from dispatchlens_grammar.parsers import parser_version
from dispatchlens_native.cache import cached, digest

if TYPE_CHECKING:
    from lark import Lark, Token, Tree

_END_OF_INPUT = "$END"
_TERMINAL_DESCRIPTIONS = {
    "VALUE": "a value",
    "SYMBOL": "a symbol",
    "LABEL": "a block",
    "TYPE": "a type",
    "ENCODING": "a type and 'in'",
    "ATTRIBUTE": "an attribute",
    "NUMBER": "a number",
    "STRING": "a string",
    "WORD": "a keyword",
    _END_OF_INPUT: "the end of the op",
}
_MOST_CHOICES_IN_A_MESSAGE = 5


class Phrase(msgspec.Struct, frozen=True):
    """An option, or an item of a field, that is made of the tokens from `start` up to `end`."""

    field: str
    start: int
    end: int


class Layout(msgspec.Struct, frozen=True):
    """Says what the tokens of every op of one shape mean. Each number in it is the position of a token."""

    fields: dict[str, list[int]]
    """The items that are one token each, by field."""
    phrases: list[Phrase]
    dictionaries: list[int]
    """The op's attribute dictionaries and properties."""
    argument_dictionaries: dict[int, int]
    """The attribute dictionaries of a function's arguments, by the number of the argument."""


class _Sentence:
    """A shape as the grammars read it: a word for each token, without dictionaries and what introduces them."""

    def __init__(self, shape: Shape) -> None:
        self._words: list[str] = []
        self._length = 0
        self.positions: dict[int, int] = {}  # The position of the token, by the offset of its word in `text`.
        self.dictionaries: list[int] = []
        self.bracketed_dictionaries: list[int] = []
        self._depth = 0
        for position, kind in enumerate(shape):
            if kind != Kind.IGNORED and not _introduces_dictionary(shape, position):
                self._add_token(shape, position)
        self.text = " ".join(self._words)

    def position_of(self, offset: int | None) -> int:
        """Returns the position of the token whose word starts at an offset of `text`, or 0 if none does."""
        return self.positions.get(offset or 0, 0)

    def _add_token(self, shape: Shape, position: int) -> None:
        kind = shape[position]
        follows_equals = position > 0 and shape[position - 1] == "="
        if kind == Kind.PROPERTIES and (self._depth > 0 or follows_equals):
            self._add_word(Kind.ATTRIBUTE, position)  # The value of an option, such as `layout(<constants = 1>)`.
        elif kind in (Kind.DICTIONARY, Kind.PROPERTIES):
            dictionaries = self.bracketed_dictionaries if self._depth else self.dictionaries
            dictionaries.append(position)
        elif kind == Kind.TYPE and _is_encoding(shape, position):
            self._add_word(Kind.ENCODING, position)
        else:
            self._add_word(kind, position)

    def _add_word(self, word: str, position: int) -> None:
        if word in ("(", "[", "{"):
            self._depth += 1
        elif word in (")", "]", "}"):
            self._depth -= 1
        self.positions[self._length] = position
        self._words.append(word)
        self._length += len(word) + 1


@functools.lru_cache(maxsize=8192)
def layout_of(dialect: str, rule: str, shape: Shape) -> Layout:
    """Returns the layout of a shape under a grammar rule. Raises `UnreadableOpError` if the rule does not take it.

    Layouts are kept on disk, since starting lark takes longer than reading a usual model.
    """

    def build() -> bytes:
        return msgspec.json.encode(_parse_layout(dialect, rule, shape))

    key = digest(_grammar_version(), dialect, rule, " ".join(shape))
    return msgspec.json.decode(cached("plans", key, build), type=Layout)


@functools.cache
def _grammar_version() -> str:
    """Returns a digest of all that decides a layout: the grammars, the code of this package, and the parser."""
    folder = Path(__file__).parent
    sources = sorted([*folder.glob("*.py"), *folder.glob("*/*.lark")])
    return digest(parser_version(), *(path.read_bytes() for path in sources))


def _parse_layout(dialect: str, rule: str, shape: Shape) -> Layout:
    sentence = _Sentence(shape)
    fields: dict[str, list[int]] = {}
    phrases = []
    for item in _parse(dialect_parser(dialect), rule, sentence).children:
        if isinstance(item, str):
            continue  # A token that belongs to no field.
        field = str(item.data)
        words = list(item.scan_values(lambda _: True))
        first = sentence.position_of(words[0].start_pos)
        last = sentence.position_of(words[-1].start_pos)
        if first == last:
            fields.setdefault(field, []).append(first)
        else:
            phrases.append(Phrase(field, first, last + 1))
    argument_dictionaries = {
        argument: type_position + 1
        for argument, type_position in enumerate(fields.get("argument_type", ()))
        if type_position + 1 in sentence.bracketed_dictionaries
    }
    return Layout(fields, phrases, sentence.dictionaries, argument_dictionaries)


def _introduces_dictionary(shape: Shape, position: int) -> bool:
    """Returns whether a token is `attributes`, or a part of `attrs =`."""
    kind = shape[position]
    if kind == "attrs":
        return shape[position + 1 : position + 3] == ("=", Kind.DICTIONARY)
    return kind == "attributes" or (kind == "=" and shape[position - 1] == "attrs")


def _is_encoding(shape: Shape, position: int) -> bool:
    """Returns whether `in` follows a type and its dimensions, which is further than an LALR parser looks."""
    following = position + 1
    if shape[following : following + 1] == ("{",):
        following = next((later + 1 for later in range(following, len(shape)) if shape[later] == "}"), following)
    return shape[following : following + 1] == ("in",)


def _parse(parser: Lark, rule: str, sentence: _Sentence) -> Tree[Any]:
    """Parses a sentence, and turns lark's errors into ours."""
    from lark import UnexpectedCharacters, UnexpectedToken

    parsing = parser.parse_interactive(sentence.text, start=rule)
    try:
        tokens = parsing.exhaust_lexer()
        tree: Tree[Any] = parsing.feed_eof(tokens[-1] if tokens else None)  # type: ignore[no-untyped-call]
    except UnexpectedToken as error:
        message = _expectation(parser, parsing.accepts() or error.expected)  # type: ignore[no-untyped-call]
        if error.token.type == _END_OF_INPUT:
            raise UnreadableOpError(message, None) from None
        raise UnreadableOpError(message, sentence.position_of(error.token.start_pos)) from None
    except UnexpectedCharacters as error:
        message = _expectation(parser, error.allowed or ())
        raise UnreadableOpError(message, sentence.position_of(error.pos_in_stream)) from None
    _refuse_joined_keywords(tokens, sentence)
    return tree


def _refuse_joined_keywords(tokens: Iterable[Token], sentence: _Sentence) -> None:
    """Raises `UnreadableOpError` if lark, whose lexer needs no spaces, has read two keywords in one word."""
    for previous, token in itertools.pairwise(tokens):
        if token.start_pos not in sentence.positions:
            raise UnreadableOpError(f"expected a space after '{previous}'", sentence.position_of(previous.start_pos))


def _expectation(parser: Lark, terminal_names: Iterable[str]) -> str:
    """Returns a message such as `expected ',' or a value`."""
    descriptions = {terminal.name: f"'{terminal.pattern.value}'" for terminal in parser.terminals}
    descriptions.update(_TERMINAL_DESCRIPTIONS)
    choices = sorted({descriptions.get(name, name) for name in terminal_names})
    return "expected " + " or ".join(choices[:_MOST_CHOICES_IN_A_MESSAGE])
