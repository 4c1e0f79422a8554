"""Follows places in a text through its edits."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple


class Change(NamedTuple):
    """An edit that replaced the bytes from `start` to `end`, and made the text `growth` bytes longer."""

    start: int
    end: int
    growth: int

    def moved(self, offset: int) -> int | None:
        """Returns where an offset is after the edit, or None if the text there was replaced."""
        if offset < self.start:
            return offset
        return offset + self.growth if offset >= self.end else None

    def merged(self, later: Change) -> Change:
        """Returns one edit that covers this one and the next."""
        return Change(min(self.start, later.start), max(self.end, later.end - self.growth), self.growth + later.growth)


class Revision:
    """A point in a document's history. It links only to later ones, so history that nobody holds is freed."""

    def __init__(self) -> None:
        self._next: tuple[Change, Revision] | None = None

    def followed_by(self, change: Change) -> Revision:
        """Returns the revision after an edit."""
        revision = Revision()
        self._next = change, revision
        return revision

    def changes_until(self, last: Revision) -> Iterator[Change]:
        revision = self
        while revision is not last and revision._next:
            change, revision = revision._next
            yield change
