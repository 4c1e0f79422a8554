"""What a piece of advice is."""

from collections.abc import Iterable

from msgspec import UNSET, Struct, UnsetType

from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Op

_LINES_NAMED = 5


class Advice(Struct, frozen=True, kw_only=True):
    """Something that costs time or memory, and what to try."""

    code: str
    """Which piece of advice it is, such as `generic-cpu`."""
    evidence: str
    """What was found."""
    remedy: str
    """The flag or the change to try."""
    lines: list[Line]
    """The first few lines that show it."""
    nodes: list[str] | UnsetType = UNSET
    """In an imported model, the nodes that those lines came from."""
    share: float | None = None
    """The part of the memory that is at stake."""
    saves_ns: float | None = None
    """The time that would be saved. No advice can tell that, so it is null except in older saved profiles."""
    saves_bytes: int | None = None
    """The memory that would no longer be needed."""


def lines_of(ops: Iterable[Op]) -> list[Line]:
    return sorted({op.line for op in ops})[:_LINES_NAMED]
