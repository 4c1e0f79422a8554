"""The places in source files that the `loc(...)` of an op names."""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from dispatchlens_grammar.positions import Line, UserFile, cited, is_citable
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import LOCATION, STRING, unquote

# Strings are matched too, so that a `loc(` inside one is passed over.
_LOCATION_OR_STRING = re.compile(f"{LOCATION}|{STRING}")
_ALIAS_LOCATION_OR_STRING = re.compile(rf"^#[\w$.-]+\s*=\s*{LOCATION}|{LOCATION}|({STRING})".encode(), re.MULTILINE)
_PLACE_OR_ALIAS = re.compile(rf"({STRING})(?::(\d{{1,9}})(?::(\d{{1,9}}))?)?|(#[\w$.-]+)")
_FOLDER_OF_PLACE = re.compile(rb'"[^"]*(?:/|\\\\|\\5C)([^"]*":\d)')
_MOST_ALIASES = 200  # A fused location can name thousands, of which the first few are enough.


class Origin(NamedTuple):
    """A place in the file that an op was compiled from. Lines and columns count from 1."""

    file: str
    line: int
    column: int


def origins_in(location: str, op: Op) -> list[Origin]:
    """Returns the places that a location, or the alias of one, names. The innermost comes first."""
    origins = (Origin(text, int(line), int(column or 1)) for text, line, column in _parts_of(location, op) if line)
    return list(dict.fromkeys(origins))


def origins_of(op: Op) -> list[Origin]:
    """Returns the places that the location at the end of an op names."""
    return origins_in(_location_of(op), op)


def origin_in(user_file: UserFile, op: Op | None) -> Origin:
    """Returns the place in the user's file that an op, or else the nearest op around it, was compiled from."""
    origins = (origin for each in (op, *op.ancestors()) for origin in origins_of(each)) if op else ()
    start = Origin(user_file.path, user_file.first_line, 1)
    return next((origin for origin in origins if origin.file == user_file.path), start)


def cited_line(op: Op) -> Line:
    """Returns the line by which a message names an op: that of the user's file, if IREE compiled the text from one."""
    user_file = op.anchor.chunk.document.compiled_from
    if user_file is None:
        return op.line
    number = origin_in(user_file, op).line
    return user_file.model_names.line(number) if user_file.model_names else Line(number)


def with_place(message: str, op: Op) -> str:
    """Returns a message followed by the line or the node of the op that it is about."""
    line = cited_line(op)
    return f"{message} ({cited(line)})" if is_citable(line) else message


def name_of(op: Op) -> str | None:
    """Returns the first name, such as that of an ONNX node, in the location at the end of an op."""
    return next((text for text, line, _ in _parts_of(_location_of(op), op) if text and not line), None)


def _parts_of(location: str, op: Op) -> Iterator[tuple[str, str, str]]:
    """Yields each string in a location, with the line and the column that follow it if it names a file."""
    aliases = op.anchor.chunk.aliases
    followed: set[str] = set()
    pending = deque([location])
    while pending and len(followed) < _MOST_ALIASES:
        for string, line, column, alias in _PLACE_OR_ALIAS.findall(pending.popleft()):
            if string:
                yield unquote(string), line, column
            elif alias in aliases and alias not in followed:
                followed.add(alias)
                pending.append(aliases[alias].own_text())


def _location_of(op: Op) -> str:
    *_, (_, tail) = op.own_segments()
    if b"loc(" not in tail:
        return ""
    locations = [text for text in _LOCATION_OR_STRING.findall(tail.decode("latin-1")) if text.startswith("loc")]
    return locations[-1] if locations else ""


def without_locations(text: bytes) -> bytes:
    """Returns the text with blanks for its locations, so that IREE gives each op its place in this very text."""

    def blanked(match: re.Match[bytes]) -> bytes:
        string = match[1]
        return string or re.sub(rb"[^\n]", b" ", match[0])

    if b"loc(" not in text:
        return text
    return _ALIAS_LOCATION_OR_STRING.sub(blanked, text)


def without_folders(text: bytes) -> bytes:
    """Returns the text with only the names of the files in its locations, and not the folders that hold them."""

    def shortened(match: re.Match[bytes]) -> bytes:
        string = match[1]
        return string or _FOLDER_OF_PLACE.sub(rb'"\1', match[0])

    return _ALIAS_LOCATION_OR_STRING.sub(shortened, text) if b"loc(" in text else text
