"""Positions in a text."""

from typing import NamedTuple


class Line(int):
    """A line of the analysed text, counted from 1.

    It is a type of its own so that every line in a result can be found, and moved to the user's file when the analysed
    text was compiled from it.
    """

    __slots__ = ()


class UserFile(NamedTuple):
    """The file that IREE compiled a text from, as the locations in that text name it."""

    path: str
    first_line: int
    """Where the module starts, which stands for the ops that have no location in the file."""


class Span(NamedTuple):
    """The bytes from the offset `start` up to, but not including, the offset `end`."""

    start: int
    end: int
