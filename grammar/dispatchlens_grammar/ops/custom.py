"""Reads the custom form. lark parses each shape once, into a plan of which tokens make which field."""

import functools
import itertools
import json
from pathlib import Path
from typing import Any, NamedTuple

from dispatchlens_grammar.ops.registry import OpSyntax, dialect_parser
from dispatchlens_grammar.ops.tokens import DICTIONARY, IGNORED, PROPERTIES, shape_of
from dispatchlens_grammar.ops.view import View
from dispatchlens_grammar.values.patterns import MalformedError
from dispatchlens_native.cache import cached, digest

_TERMINAL_NAMES = {
    "VALUE": "a value",
    "SYMBOL": "a symbol",
    "LABEL": "a block",
    "TYPE": "a type",
    "ENCODING": "a type and 'in'",
    "ATTRIBUTE": "an attribute",
    "NUMBER": "a number",
    "STRING": "a string",
    "WORD": "a keyword",
    "$END": "the end of the op",
}


class UnreadableOpError(MalformedError):
    """`token` is the position of the token that does not fit, or None if the op ends too early."""

    def __init__(self, message: str, token: int | None) -> None:
        super().__init__(message)
        self.token = token


class _Plan(NamedTuple):
    fields: dict[str, list[int]]
    phrases: list[tuple[str, int, int]]  # Fields and options of several tokens: name, first and past last.
    dictionaries: list[int]


def read_custom(name: str, syntax: OpSyntax, tokens: list[str]) -> View:
    plan = _plan(syntax.dialect, syntax.rule, shape_of(tokens))
    fields = {field: [tokens[place] for place in places] for field, places in plan.fields.items()}
    dictionaries = [tokens[place] for place in plan.dictionaries]
    for field, first, last in plan.phrases:
        if field == "option":
            content = tokens[first + 2 : last - (tokens[first + 1] == "(")]
            dictionaries.append(f"{{{tokens[first]} = {''.join(content)}}}")
        elif field == "argument_attributes":
            fields.setdefault(field, ["{}"] * len(fields["argument_type"]))[last] = tokens[first]
        else:
            fields.setdefault(field, []).append("".join(tokens[first:last]))
    if "tied" in fields and "operand" in fields:
        _align_ties(fields, plan.fields, tokens)
    return View(name, syntax, fields, dictionaries)


def _align_ties(fields: dict[str, list[str]], places: dict[str, list[int]], tokens: list[str]) -> None:
    """Gives every result one entry in `tied` (empty if it is not) and one in `result_type`."""
    operand_types = dict(zip(fields["operand"], fields.get("operand_type", ())))
    tied, types = [], []
    for place in sorted(places["tied"] + places.get("result_type", [])):
        if place in places["tied"]:
            tied.append(tokens[place])
            types.append(operand_types.get(tokens[place], ""))
        elif tokens[place - 1] == "as":
            types[-1] = tokens[place]
        else:
            tied.append("")
            types.append(tokens[place])
    fields["tied"], fields["result_type"] = tied, types


@functools.cache
def _grammar_version() -> str:
    folder = Path(__file__).parent
    return digest(*(path.read_bytes() for path in sorted([*folder.glob("*.py"), *folder.glob("*/*.lark")])))


@functools.lru_cache(maxsize=8192)
def _plan(dialect: str, rule: str, shape: tuple[str, ...]) -> _Plan:
    """Plans are kept on disk, since starting lark takes longer than reading a usual model."""
    key = digest(_grammar_version(), dialect, rule, " ".join(shape))
    stored = cached("plans", key, lambda: json.dumps(_new_plan(dialect, rule, shape)).encode())
    return _Plan(*json.loads(stored))


def _new_plan(dialect: str, rule: str, shape: tuple[str, ...]) -> _Plan:
    words, place_at, dictionaries, inner_dictionaries = [], {}, list[int](), list[int]()
    depth = length = 0
    for place, kind in enumerate(shape):
        following = shape[place + 1 : place + 3]
        introduces = kind == "attributes" or (kind == "attrs" and following == ("=", DICTIONARY))
        if kind == IGNORED or introduces or (kind == "=" and shape[place - 1] == "attrs"):
            continue
        is_option_value = kind == PROPERTIES and (depth > 0 or shape[place - 1 : place] == ("=",))
        if kind in (DICTIONARY, PROPERTIES) and not is_option_value:
            (inner_dictionaries if depth else dictionaries).append(place)
            continue
        depth += (kind in ("(", "[", "{")) - (kind in (")", "]", "}"))
        words.append("#" if is_option_value else "&" if kind == "!" and _is_encoding(shape, place) else kind)
        place_at[length] = place
        length += len(words[-1]) + 1

    fields: dict[str, list[int]] = {}
    phrases = []
    for node in _parse(dialect, rule, " ".join(words), place_at).children:
        if isinstance(node, str):
            continue
        first, last = (place_at[node.children[end].start_pos] for end in (0, -1))
        if first == last:
            fields.setdefault(str(node.data), []).append(first)
        else:
            phrases.append((str(node.data), first, last + 1))
    arguments = {place: position for position, place in enumerate(fields.get("argument_type", ()))}
    phrases += [("argument_attributes", at, arguments[at - 1]) for at in inner_dictionaries if at - 1 in arguments]
    return _Plan(fields, phrases, dictionaries)


def _is_encoding(shape: tuple[str, ...], place: int) -> bool:
    """Whether `in` follows this type and its dimensions, which is further than an LALR parser looks."""
    place += 1
    if shape[place : place + 1] == ("{",):
        while place < len(shape) and shape[place - 1] != "}":
            place += 1
    return shape[place : place + 1] == ("in",)


def _parse(dialect: str, rule: str, text: str, place_at: dict[int, int]) -> Any:
    from lark import UnexpectedCharacters, UnexpectedToken

    parser = dialect_parser(dialect)
    try:
        tree = parser.parse(text, start=rule)
        # The lexer needs no space between keywords, and would read two of them in one word.
        for before, token in itertools.pairwise(parser.parse_interactive(text, start=rule).exhaust_lexer()):
            if token.start_pos not in place_at:
                raise UnreadableOpError(f"expected a space after '{before}'", place_at[before.start_pos])
        return tree
    except UnexpectedToken as error:
        wanted, at = error.accepts or error.expected, None if error.token.type == "$END" else error.token.start_pos
    except UnexpectedCharacters as error:
        wanted, at = error.allowed or set(), error.pos_in_stream
    spelled = {terminal.name: f"'{terminal.pattern.value}'" for terminal in parser.terminals} | _TERMINAL_NAMES
    choices = " or ".join(sorted({spelled.get(name, name) for name in wanted})[:5])
    raise UnreadableOpError(f"expected {choices}", None if at is None else place_at.get(at, 0))
