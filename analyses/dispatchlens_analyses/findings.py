"""Something to tell the user about a place in the text."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dispatchlens_analyses.rewrites.edits import Edit
from dispatchlens_grammar.tree import Op

SEVERITIES = ("error", "warning", "information", "hint")


class Fix(NamedTuple):
    title: str
    edits: Callable[[], Sequence[Edit]]


class Finding(NamedTuple):
    """A finding at an op stays right when the op moves."""

    place: Op | tuple[int, int]
    severity: str
    code: str
    message: str
    related: Sequence[tuple[Op, str]] = ()
    fix: Fix | None = None

    @property
    def span(self) -> tuple[int, int]:
        return self.place.name_span if isinstance(self.place, Op) else self.place
