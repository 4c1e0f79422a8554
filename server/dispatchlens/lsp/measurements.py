"""What runs have measured in a document, kept at places that move with the text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from dispatchlens.formats.saved_profiles import SavedProfile

# The codes of measurements. Those that are findings of `sanitize` or `verify` have the finding's code.
TIMING = "timing"
INSTRUMENTATION = "instrumentation"
OUTPUTS = "outputs"  # Shown only in a hover, never as a diagnostic.


@dataclass(eq=False)
class Mark:
    """A place that moves with the text. Its offset is None once the text there has been replaced."""

    offset: int | None


class Reach(Enum):
    """How much of a program a measurement depends on."""

    SITE = auto()  # The site, its kernel and its sizes, as a time does.
    PROGRAM = auto()  # All of it, as anything does that is about values or about what ran before.


class Fingerprint(NamedTuple):
    """What a measurement depends on, as it was when the run began."""

    reach: Reach
    text: object
    settings: object


class SiteTime(NamedTuple):
    """The figures of a timing that hints and the Dispatches view show."""

    symbol: str
    median_ns: float | None
    mean_ns: float | None  # An imported profile may have nothing better.
    calls: int | None


class Message(NamedTuple):
    """What a measurement says, as a diagnostic and in a hover."""

    code: str
    text: str
    severity: str = "information"
    time: SiteTime | None = None
    output_summaries: Sequence[str] = ()
    shell_commands: Sequence[str] = ()  # They reproduce a time that IREE's tools took.


class RelatedMark(NamedTuple):
    """Another op that a measurement points to, such as the one in a kernel that made a NaN."""

    mark: Mark
    text: str


@dataclass(eq=False)
class Measurement:
    """A message about an op. It is shown only while the op's fingerprint is what it was when the run began."""

    mark: Mark
    fingerprint: Fingerprint
    message: Message
    related: Sequence[RelatedMark] = ()


class MeasurementStore:
    """The measurements of one document, and the profiles that its next timings are compared with."""

    def __init__(self) -> None:
        self.items: list[Measurement] = []
        self.last_profile: SavedProfile | None = None
        self.baseline: SavedProfile | None = None
        self._marks: set[Mark] = set()
        self._runs_under_way = 0

    def clear(self) -> None:
        """Forgets all that was measured. A run that is under way will still add its results."""
        self.items = []
        self.last_profile = None
        self.baseline = None

    def new_mark(self, offset: int) -> Mark:
        """Returns a mark that follows edits until the run ends, and after that for as long as a measurement has it."""
        mark = Mark(offset)
        self._marks.add(mark)
        return mark

    def follow_edit(self, start: int, end: int, growth: int) -> None:
        """Moves the marks after a replacement of the text from `start` to `end`, and voids those inside it."""
        for mark in self._marks:
            if mark.offset is None or mark.offset < start:
                continue
            mark.offset = mark.offset + growth if mark.offset >= end else None

    def begin_run(self) -> None:
        self._runs_under_way += 1

    def end_run(self) -> None:
        """Drops the measurements whose text is gone and, unless another run needs them, the marks that are unused."""
        self._runs_under_way -= 1
        self.items = [measurement for measurement in self.items if measurement.mark.offset is not None]
        if self._runs_under_way:
            return
        self._marks = set()
        for measurement in self.items:
            self._marks.add(measurement.mark)
            self._marks.update(related.mark for related in measurement.related)
