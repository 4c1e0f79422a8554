"""Positions in a text."""

from collections.abc import Iterable
from typing import NamedTuple, Self


class Line(int):
    """A line of the analysed text, counted from 1.

    It is a type of its own so that every line in a result can be found, and moved to the user's file when the analysed
    text was compiled from it.
    """

    __slots__ = ()


class NodeLine(Line):
    """A line of the text that a model was imported as. The user never saw that text, and is told the node instead."""

    node: str | None
    """The node that the line came from. The function's own lines have none."""

    def __new__(cls, number: int, node: str | None = None) -> Self:
        line = super().__new__(cls, number)
        line.node = node
        return line


def node_at(line: int) -> str | None:
    """Returns the name of the model's node that a line stands for, if it does."""
    return line.node if isinstance(line, NodeLine) else None


def place_name(line: int) -> str:
    """Returns what a table shows for a line: its number, or the name of its node."""
    return (line.node or "(unnamed)") if isinstance(line, NodeLine) else str(line)


def place_heading(lines: Iterable[object]) -> str:
    """Returns the word for what `place_name` shows."""
    return "node" if any(isinstance(line, NodeLine) for line in lines) else "line"


def cited(*lines: int) -> str:
    """Returns lines as a message names them: `line 3`, `lines 3, 8` or, in a model, `node /fc/Gemm`."""
    names = dict.fromkeys(map(place_name, lines))
    return f"{place_heading(lines)}{'s' if len(names) > 1 else ''} {', '.join(names)}"


def is_citable(line: int) -> bool:
    """Returns whether the user can tell which place a line stands for."""
    return not isinstance(line, NodeLine) or line.node is not None


class ModelNames(NamedTuple):
    """The names that a model gives to the parts of the text that it was imported as."""

    nodes: dict[int, str]
    """The node of each line."""
    inputs: tuple[str, ...]

    def line(self, number: int) -> NodeLine:
        return NodeLine(number, self.nodes.get(number))


class UserFile(NamedTuple):
    """The file that IREE compiled a text from, as the locations in that text name it."""

    path: str
    first_line: int
    """Where the module starts, which stands for the ops that have no location in the file."""
    model_names: ModelNames | None = None


class Span(NamedTuple):
    """The bytes from the offset `start` up to, but not including, the offset `end`."""

    start: int
    end: int
