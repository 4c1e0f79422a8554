"""The one error that users see, and how a place in a file is shown."""

from collections.abc import Sequence
from typing import NamedTuple

_EXCERPT = 100


class Place(NamedTuple):
    """Lines and columns count from 1. `caret` is where the column falls in `excerpt`."""

    file: str
    line: int
    column: int
    excerpt: str = ""
    caret: int = 0

    @classmethod
    def in_line(cls, file: str, line: int, column: int, before: str, after: str) -> "Place":
        shown = "..." + before[-_EXCERPT:] if len(before) > _EXCERPT else before
        text = shown + after[:_EXCERPT] + ("..." if len(after) > _EXCERPT else "")
        return cls(file, line, column, printable(text), len(shown))

    def described(self, severity: str, message: str) -> str:
        head = f"{self.file}:{self.line}:{self.column}: {severity}: {printable(message)}"
        return f"{head}\n{self.excerpt}\n{' ' * self.caret}^" if self.excerpt.strip() else head


def printable(text: str) -> str:
    """Users' text must not reach a terminal as control codes."""
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)


class Error(Exception):
    """Something is wrong with the program, its inputs or its run. `line` is None where the cause has no place."""

    exit_status = 1

    def __init__(self, message: str, place: Place | None = None, related: Sequence[Place] = ()) -> None:
        super().__init__(message)
        self.message, self.place, self.related = message, place, related
        self.line = place.line if place else None

    def __str__(self) -> str:
        first = self.place.described("error", self.message) if self.place else f"error: {printable(self.message)}"
        return "\n".join([first, *(each.described("note", "see also") for each in self.related)])


class UsageError(Error):
    """A wrong call, or a file that cannot be read."""

    exit_status = 2
