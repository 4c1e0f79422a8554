"""The errors that users see, and how a place in a file is shown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.remedies import Remedy, Setting, Terms
from dispatchlens_grammar.positions import Line, NodeLine, cited, is_citable, node_at

FLAG_TERMS = Terms(
    {
        Setting.DIMENSIONS: "; set other sizes with --dim or --input",
        Setting.EMBEDDING: "; --runner runs it elsewhere, and --embed=all builds it unverified",
        Setting.RUNNER_TOOLS: "; --runner-tools names the folder that has IREE's runtime tools for that processor",
        Setting.EQUAL_SIZES: "; give inputs whose sizes agree, or fix a size of 1 with --dim",
        Setting.FUNCTION: "; say which function with --function",
        Setting.INPUTS: "; give them, as in",
        Setting.IREE_PATH: ", or name the folder of your own build's tools with --iree-path",
        Setting.MEMORY_LIMIT: " (--memory-limit)",
        Setting.PARAMETERS: "; give its file with --parameters",
        Setting.PROGRAM: "; name the program of the log with --program",
        Setting.TIMEOUT: " (--timeout)",
        Setting.TRUST: "; if you trust it, pass --trust (in Python, trust=True)",
    },
    example_prefix="--input=",
)
"""The remedies of the command line, and of the API, whose keywords are named for the flags."""

_EXCERPT_REACH = 100  # How many characters of a line are shown on each side of the caret.


class Place(NamedTuple):
    """A position in a user's file, with the text around it. Lines and columns count from 1."""

    file: str
    line: Line
    column: int
    excerpt: str = ""
    caret: int = 0  # Where the column falls in the excerpt.

    @classmethod
    def in_line(cls, file: str, line: int, column: int, before: str, after: str) -> Place:
        """Returns the place between the texts `before` and `after`, which it shortens if they are long."""
        if len(before) > _EXCERPT_REACH:
            before = "..." + before[-_EXCERPT_REACH:]
        if len(after) > _EXCERPT_REACH:
            after = after[:_EXCERPT_REACH] + "..."
        return cls(file, Line(line), column, printable(before + after), len(before))

    def described(self, severity: str, message: str) -> str:
        """Returns the message as a compiler prints it: the position, then the source line and a caret.

        In a model, the position is a node.
        """
        if isinstance(self.line, NodeLine):
            node = f": {cited(self.line)}" if self.line.node else ""
            return f"{self.file}{printable(node)}: {severity}: {printable(message)}"
        heading = f"{self.file}:{self.line}:{self.column}: {severity}: {printable(message)}"
        if not self.excerpt.strip():
            return heading
        return f"{heading}\n{self.excerpt}\n{' ' * self.caret}^"


def printable(text: str) -> str:
    """Returns the text with spaces for its control codes, which must not reach a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else " " for character in text)


class Error(Exception):
    """Something is wrong with the program, its inputs or its run. `line` is None where the cause has no place.

    In a model, `node` names that place.
    """

    exit_status = 1

    def __init__(
        self, cause: str, place: Place | None = None, related: Sequence[Place] = (), remedy: Remedy | None = None
    ) -> None:
        self.cause = cause
        self.remedy = remedy
        self.message = FLAG_TERMS.advise(cause, remedy)
        super().__init__(self.message)
        self.place = place
        self.related = related
        self.line = place.line if place else None
        self.node = node_at(place.line) if place else None

    def __str__(self) -> str:
        heading = self.place.described("error", self.message) if self.place else f"error: {printable(self.message)}"
        notes = [place.described("note", "see also") for place in self._other_places()]
        return "\n".join([heading, *notes])

    def _other_places(self) -> list[Place]:
        """Returns the related places, but for those in a model that name no other node."""
        return [
            place
            for place in self.related
            if not isinstance(place.line, NodeLine) or place.line.node not in (None, self.node)
        ]

    def with_line(self, terms: Terms) -> str:
        """Returns the message on one line, for a reader who knows which file it is about."""
        message = terms.advise(self.cause, self.remedy)
        return f"{cited(self.line)}: {message}" if self.line and is_citable(self.line) else message


class UsageError(Error):
    """A call is wrong, or a file cannot be read."""

    exit_status = 2
