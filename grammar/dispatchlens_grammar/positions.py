"""Positions in a text."""

from typing import NamedTuple


class Line(int):
    """A line of the analysed text, counted from 1.

    It is a type of its own so that every line in a result can be found, and moved to the user's file when the analysed
    text was compiled from it.
    """

    __slots__ = ()


class Span(NamedTuple):
    """The bytes from the offset `start` up to, but not including, the offset `end`."""

    start: int
    end: int
