"""What a check or a lint tells the user about a place in the text."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dispatchlens_analyses.rewrites.edits import Edit
from dispatchlens_grammar.positions import Span
from dispatchlens_grammar.tree import Op

SEVERITIES = ("error", "warning", "information", "hint")
"""The severities of a finding, in the order in which LSP numbers them."""


class Fix(NamedTuple):
    """A change to the text that resolves a finding."""

    title: str
    edits: Callable[[], Sequence[Edit]]
    """Works out the edits, which is put off until the user asks for the fix."""


class Finding(NamedTuple):
    """One diagnostic."""

    place: Op | tuple[int, int]
    """An op, or the start and end of some text. A finding at an op stays right when the op moves."""
    severity: str
    """One of `SEVERITIES`."""
    code: str
    """The name of the check or lint."""
    message: str
    related: Sequence[tuple[Op, str]] = ()
    """Other ops that take part, each with a note on its role."""
    fix: Fix | None = None

    @property
    def span(self) -> Span:
        """The text to underline, which for an op is its name."""
        if isinstance(self.place, Op):
            return Span(*self.place.name_span)
        return Span(*self.place)
