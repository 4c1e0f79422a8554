"""Splits an op's text into tokens, where a whole type, attribute or dictionary is one token.

The shape of an op is the kind of each of its tokens. Keywords and punctuation are their own kinds. A large model has
many thousands of ops but few shapes, and only shapes are given to lark.
"""

import re

from dispatchlens_grammar.values.marks import REGION_MARK
from dispatchlens_grammar.values.patterns import ANGLES, BRACES, COMMENT, LOCATION, STRING, SYMBOL, VALUE

Shape = tuple[str, ...]


class Kind:
    """The kinds of token. They are plain strings, since a shape mixes them with keywords and punctuation."""

    # These are the terminals of `dialects/common.lark`.
    VALUE = "%"
    SYMBOL = "@"
    LABEL = "^"
    TYPE = "!"
    ENCODING = "&"
    ATTRIBUTE = "#"
    NUMBER = "0"
    STRING = "$"
    # No grammar takes a sigil with nothing after it.
    LONE_SIGIL = "?"
    # The grammars never see these.
    DICTIONARY = "{}"
    PROPERTIES = "<>"
    IGNORED = "_"


_TOKEN_PATTERNS = (
    rf"{VALUE}(?:#[1-9]\d*)?",
    rf"(?:tensor|memref|vector|dense) +{ANGLES}",
    rf"[!#]?[A-Za-z_][\w$.]*+(?:{ANGLES})?",  # A keyword, a type or an attribute.
    r"[-=]>|::",
    r"-?(?:0x[0-9A-Fa-f]+|\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)",
    SYMBOL,
    r"\^[\w$.-]+",
    STRING,
    BRACES,
    ANGLES,
    r"\S",
)
# `%name#0` is `%name`, so the suffix stays out of the token.
_TOKEN = re.compile(rf"({'|'.join(_TOKEN_PATTERNS)})(?:#0\b)?", re.ASCII)
_NOISE = re.compile(rf"(?P<string>{STRING})|{COMMENT}|{LOCATION}", re.ASCII)
_TYPE = re.compile(
    r"!.+|(?:tensor|memref|vector|complex|tuple) *<.*|(?:[su]?i\d+|b?f\d+(?:E\w+)?|tf32|index|none)", re.DOTALL
)
_PROPERTIES = re.compile(r"<\s*(?:\{|[\w.]+\s*=)")
_ARITHMETIC_FLAGS = ("fastmath<", "overflow<", "denormal<")
_SIGILS = '%@^!#$"'
_KIND_BY_FIRST_CHARACTER = {"%": Kind.VALUE, "@": Kind.SYMBOL, "^": Kind.LABEL, '"': Kind.STRING, "{": Kind.DICTIONARY}


def without_noise(text: str) -> str:
    """Returns a text with a space in place of each comment and location."""
    if "//" not in text and "loc(" not in text:
        return text
    return _NOISE.sub(lambda match: match["string"] or " ", text)


def tokenize(text: str) -> list[str]:
    """Returns the tokens of a text that has no comments or locations."""
    return _TOKEN.findall(text)


def shape_of(tokens: list[str]) -> Shape:
    """Returns the kind of each token."""
    return tuple(map(_kind_of, tokens))


def _classify(token: str) -> str:
    first = token[0]
    if len(token) == 1 and not token.isalnum():
        return _classify_punctuation(token)
    if first in _KIND_BY_FIRST_CHARACTER:
        return _KIND_BY_FIRST_CHARACTER[first]
    if first.isdigit() or (first == "-" and token != "->"):
        return Kind.NUMBER
    if _TYPE.fullmatch(token):
        return Kind.TYPE
    if token.startswith(_ARITHMETIC_FLAGS):
        return Kind.IGNORED
    if _PROPERTIES.match(token):
        return Kind.PROPERTIES
    if first == "#" or "<" in token:
        return Kind.ATTRIBUTE
    return token


def _classify_punctuation(character: str) -> str:
    if character == REGION_MARK:
        return Kind.IGNORED
    if character in _SIGILS:
        return Kind.LONE_SIGIL
    return character


class _KindCache(dict[str, str]):
    """Remembers the kinds of short tokens. Unlike `functools.lru_cache`, it does not keep long constants alive."""

    _MOST_TOKENS = 50_000
    _LONGEST_TOKEN = 400

    def __missing__(self, token: str) -> str:
        if len(self) > self._MOST_TOKENS:
            self.clear()
        kind = _classify(token)
        if len(token) < self._LONGEST_TOKEN:
            self[token] = kind
        return kind


_kind_of = _KindCache().__getitem__
