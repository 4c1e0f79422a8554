"""The places in source files that the locations of ops name."""

import re
from typing import NamedTuple

from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import LOCATION, STRING, unquote

_LOCATION = re.compile(f"{LOCATION}|{STRING}")
_PART = re.compile(rf"({STRING})(?::(\d{{1,9}})(?::(\d{{1,9}}))?)?|(#[\w$.-]+)")
_ALIAS_DEFINITION = re.compile(rf"^#[\w$.-]+\s*=\s*{LOCATION}|{LOCATION}|({STRING})".encode(), re.MULTILINE)


class Origin(NamedTuple):
    file: str
    line: int
    column: int


def origins_in(text: str, op: Op) -> list[Origin]:
    """In a location or the alias of one: the innermost place first."""
    found: list[Origin] = []
    aliases, seen, pending = op.anchor.chunk.aliases, set[str](), [text]
    while pending and len(seen) < 200:
        for name, line, column, alias in _PART.findall(pending.pop(0)):
            if line:
                found.append(Origin(unquote(name), int(line), int(column or 1)))
            elif alias in aliases and alias not in seen:
                seen.add(alias)
                pending.append(aliases[alias].own_text())
    return list(dict.fromkeys(found))


def origins_of(op: Op) -> list[Origin]:
    *_, (_, last) = op.own_segments()
    locations = (
        [each for each in _LOCATION.findall(last.decode("latin-1")) if each.startswith("loc")]
        if b"loc(" in last
        else []
    )
    return origins_in(locations[-1], op) if locations else []


def without_locations(text: bytes) -> bytes:
    """With every line and column where it was, so that IREE gives each op its place in this very text."""
    return (
        _ALIAS_DEFINITION.sub(lambda found: found[1] or re.sub(rb"[^\n]", b" ", found[0]), text)
        if b"loc(" in text
        else text
    )
