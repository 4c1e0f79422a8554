"""Splits an op's text into tokens, where a whole type, attribute or dictionary is one token."""

import re

from dispatchlens_grammar.values.patterns import ANGLES, BRACES, LOCATION, STRING, SYMBOL

REGION_MARK = "\x01"
VALUE = r"%(?:\d++|[\w$.]++(?:-(?!>)[\w$.]*+)*+)"
_TOKEN = re.compile(
    rf"({VALUE}(?:#[1-9]\d*)?|(?:tensor|memref|vector|dense) +{ANGLES}|[!#]?[A-Za-z_][\w$.]*+(?:{ANGLES})?"
    r"|[-=]>|::|-?(?:0x[0-9A-Fa-f]+|\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)"
    rf"|{SYMBOL}|\^[\w$.-]+|{STRING}|{BRACES}|{ANGLES}|\S)(?:#0\b)?",
    re.ASCII,
)
_NOISE = re.compile(rf"({STRING})|//[^\n]*|{LOCATION}", re.ASCII)
_TYPE = re.compile(
    r"!.+|(?:tensor|memref|vector|complex|tuple) *<.*|(?:[su]?i\d+|b?f\d+(?:E\w+)?|tf32|index|none)", re.DOTALL
)
_PROPERTIES = re.compile(r"<\s*(?:\{|[\w.]+\s*=)")
_FLAGS = ("fastmath<", "overflow<", "denormal<")

# Kinds of token that the grammars never see.
DICTIONARY, PROPERTIES, IGNORED = "{}", "<>", "_"


def without_noise(text: str) -> str:
    """Drops comments and locations."""
    return _NOISE.sub(lambda found: found[1] or " ", text) if "//" in text or "loc(" in text else text


def tokenize(text: str) -> list[str]:
    return _TOKEN.findall(text)


def _classify(token: str) -> str:
    first = token[0]
    if len(token) == 1 and not token.isalnum():
        return IGNORED if token == REGION_MARK else "?" if token in '%@^!#$"' else token
    if first in "%@^":
        return first
    if first == '"':
        return "$"
    if first == "{":
        return DICTIONARY
    if first.isdigit() or (first == "-" and token != "->"):
        return "0"
    if _TYPE.fullmatch(token):
        return "!"
    if token.startswith(_FLAGS):
        return IGNORED
    if _PROPERTIES.match(token):
        return PROPERTIES
    return "#" if first == "#" or "<" in token else token


class _Kinds(dict[str, str]):
    def __missing__(self, token: str) -> str:
        if len(self) > 50_000:
            self.clear()
        kind = _classify(token)
        if len(token) < 400:
            self[token] = kind
        return kind


_kind_of = _Kinds().__getitem__


def shape_of(tokens: list[str]) -> tuple[str, ...]:
    return tuple(map(_kind_of, tokens))
