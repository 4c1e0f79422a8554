"""What the scanner found in a text: its table of nodes, and its problems."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from typing import NamedTuple

from dispatchlens_grammar.scanning.tables import AFTER, END, KIND, LABEL, NAME_END, NAME_START, NODE_WIDTH, START
from dispatchlens_grammar.text import Text

SYNTAX = "syntax"
"""The code of a problem with the syntax."""


class Problem(NamedTuple):
    """Something wrong with the text from the offset `start` up to `end`."""

    start: int
    end: int
    code: str
    message: str

    def moved(self, distance: int) -> Problem:
        """Returns the same problem, further on in the text."""
        return Problem(self.start + distance, self.end + distance, self.code, self.message)


class Scan(NamedTuple):
    """A text and its nodes, as `tables` describes them. It never changes, though the document may."""

    text: Text
    nodes: array[int]
    problems: list[Problem]

    def top_level(self) -> list[int]:
        """Returns the outermost ops, aliases and resources sections."""
        return [node for node in self._siblings(0, len(self.nodes)) if self.nodes[node + KIND] != LABEL]

    def has_top_level_label(self) -> bool:
        return any(self.nodes[node + KIND] == LABEL for node in self._siblings(0, len(self.nodes)))

    def children(self, node: int) -> Iterator[int]:
        """Yields the nodes directly inside a node."""
        return self._siblings(node + NODE_WIDTH, self.nodes[node + AFTER])

    def column(self, node: int, column: int) -> array[int]:
        """Returns one column of a node and of all the nodes inside it."""
        return self.nodes[node + column : self.nodes[node + AFTER] : NODE_WIDTH]

    def text_of(self, node: int) -> bytes:
        return self.text[self.nodes[node + START] : self.nodes[node + END]]

    def excerpt(self, node: int, text_start: int) -> Scan:
        """Returns a scan that has only this node, on a copy of the text from `text_start` to the node's end."""
        nodes = self.nodes[node : self.nodes[node + AFTER]]
        for column in (START, NAME_START, NAME_END, END):
            nodes[column::NODE_WIDTH] = array("i", [offset - text_start for offset in self.column(node, column)])
        nodes[AFTER::NODE_WIDTH] = array("i", [after - node for after in self.column(node, AFTER)])
        return Scan(self.text[text_start : self.nodes[node + END]], nodes, [])

    def _siblings(self, first: int, after: int) -> Iterator[int]:
        nodes = self.nodes
        while first < after:
            yield first
            first = nodes[first + AFTER]
